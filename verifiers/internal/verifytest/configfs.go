package verifytest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"syscall"
)

// Configfs stands in for Linux's configfs-tsm, with one entry at a time.
type Configfs struct {
	// Provider is the driver's name. Without one the kernel makes no entry.
	Provider string
	// Floor is the lowest privilege level that may be asked for.
	Floor int
	// Report answers the reading of outblob and auxblob.
	Report func(inblob []byte, level int) (out, aux []byte)
	// Denied refuses an entry, as the kernel does to all but root.
	Denied bool
	// Entries counts the entries that have not been removed.
	Entries int

	inblob            []byte
	level, generation int
}

// MkdirTemp makes an entry.
func (c *Configfs) MkdirTemp(dir, _ string) (string, error) {
	switch {
	case c.Denied:
		return "", &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.EACCES}
	case c.Provider == "":
		return "", &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENXIO}
	}
	c.Entries++
	c.inblob, c.level, c.generation = nil, 0, 0
	return path.Join(dir, "entry1"), nil
}

// RemoveAll removes the entry.
func (c *Configfs) RemoveAll(string) error {
	c.Entries--
	return nil
}

// ReadDir is not used to get a report.
func (*Configfs) ReadDir(string) ([]os.DirEntry, error) { return nil, errors.ErrUnsupported }

// WriteFile sets an attribute.
func (c *Configfs) WriteFile(name string, data []byte) (err error) {
	c.generation++
	switch attribute := path.Base(name); {
	case attribute == "inblob":
		c.inblob = data
	case attribute == "privlevel" && c.Provider == "sev_guest":
		c.level, err = strconv.Atoi(string(data))
	default:
		err = fs.ErrNotExist
	}
	return err
}

// ReadFile reads an attribute. Only SEV has levels and an auxblob.
func (c *Configfs) ReadFile(name string) ([]byte, error) {
	switch attribute, sev := path.Base(name), c.Provider == "sev_guest"; {
	case attribute == "provider":
		return fmt.Appendln(nil, c.Provider), nil
	case attribute == "generation":
		return fmt.Appendln(nil, c.generation), nil
	case attribute == "privlevel_floor" && sev:
		return fmt.Appendln(nil, c.Floor), nil
	case len(c.inblob) != 64 || c.level < c.Floor:
		return nil, syscall.EINVAL
	case attribute == "outblob":
		out, _ := c.Report(c.inblob, c.level)
		return out, nil
	case attribute == "auxblob" && sev:
		_, aux := c.Report(c.inblob, c.level)
		return aux, nil
	}
	return nil, fs.ErrNotExist
}
