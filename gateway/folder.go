package gateway

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/store"
)

// The files of a data folder.
const (
	ConfigFile     = "config.yaml"
	CredentialFile = "admin.credential"
	CAFile         = "ca.pem"
	NodeCAFile     = "node-ca.pem"
	LedgerKeyFile  = "ledger.pub"
	keysFile       = "keys.json"
	databaseFile   = store.File
	// markFile holds the last checkpoint that was seen, apart from the database.
	markFile = "last-checkpoint"
)

// A folder is a data folder with its database open and its keys unsealed.
type folder struct {
	dir   string
	root  *keys.Root
	store *store.Store
	ring  atomic.Pointer[keys.Keys]

	closers []func() error
}

func (f *folder) keys() *keys.Keys { return f.ring.Load() }

// open returns the stored state. Release the folder even after an error.
func (f *folder) open(ctx context.Context, dir, database string) (state store.State, err error) {
	f.dir = dir
	data, err := os.ReadFile(f.path(keysFile))
	if errors.Is(err, fs.ErrNotExist) {
		return state, fmt.Errorf("%s has no %s, so it is not a whole data folder; 'attestgate init' makes one", dir, keysFile)
	} else if err != nil {
		return state, err
	}
	if f.root, err = keys.ParseRoot(data); err != nil {
		return state, fmt.Errorf("%s: %w", f.path(keysFile), err)
	}
	if database == "" { // replicas may share a folder
		lock, err := disk.Lock(dir)
		if err != nil {
			return state, fmt.Errorf("%s: %w", dir, err)
		}
		f.closers = append(f.closers, lock.Close)
	}
	if f.store, err = store.Open(ctx, store.Location{Dir: dir, URL: database}); err != nil {
		return state, err
	}
	f.closers = append(f.closers, f.store.Close)
	if state, err = f.store.Load(ctx); err != nil {
		return state, fmt.Errorf("reading the database: %w", err)
	}
	k, err := f.root.Open(state.Keyring)
	if err != nil {
		return state, fmt.Errorf("%s: %w", f.path(keysFile), err)
	}
	f.use(k)
	return state, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) use(k *keys.Keys) {
	f.ring.Store(k)
	f.store.SetSigner(k.Ledger)
}

func (f *folder) release() error {
	var errs []error
	for _, release := range slices.Backward(f.closers) {
		errs = append(errs, release())
	}
	f.closers = nil
	return errors.Join(errs...)
}

// publicFiles returns the files that tell others of the keys.
func publicFiles(k *keys.Keys) map[string][]byte {
	return map[string][]byte{CAFile: bundle(k.GatewayCAs()), NodeCAFile: bundle(k.NodeCAs()), LedgerKeyFile: []byte(k.Ledger.Lines())}
}

// publish brings the folder's public files up to the keys.
func (f *folder) publish() (err error) {
	for name, data := range publicFiles(f.keys()) {
		if held, _ := os.ReadFile(f.path(name)); !bytes.Equal(held, data) {
			err = errors.Join(err, disk.Write(f.path(name), data, 0o644))
		}
	}
	return err
}

func certificatePEM(chain ...[]byte) (text []byte) {
	for _, der := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

func bundle(certificates []*x509.Certificate) (text []byte) {
	for _, c := range certificates {
		text = append(text, certificatePEM(c.Raw)...)
	}
	return text
}

// fillFolder lets fill write into a folder that holds nothing, and empties it again if
// that fails.
func fillFolder(dir string, fill func() error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := disk.Lock(dir)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	contents := func() ([]fs.DirEntry, error) {
		entries, err := os.ReadDir(dir)
		return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" }), err
	}
	entries, err := contents()
	if len(entries) > 0 {
		err = fmt.Errorf("%s is not empty (it holds %s); a gateway is never initialised over anything", dir, entries[0].Name())
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, unfinishedFile), nil, 0o600) // from here on it is ours
	}
	if err := errors.Join(err, lock.Close()); err != nil {
		return err
	}
	if err = fill(); err == nil {
		return os.Remove(filepath.Join(dir, unfinishedFile))
	}
	entries, _ = contents()
	for _, e := range entries {
		_ = os.RemoveAll(filepath.Join(dir, e.Name())) // the first error is the one to report
	}
	return err
}

// unfinishedFile is in a folder for as long as it is being filled.
const unfinishedFile = "unfinished"

func requireFinished(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, unfinishedFile)); err == nil {
		return fmt.Errorf("%s is unfinished: the command that made it was interrupted, so remove it and run that again", dir)
	}
	return nil
}
