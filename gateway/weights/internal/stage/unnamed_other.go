//go:build !linux

package stage

import (
	"errors"
	"io/fs"
	"os"
)

// Only Linux has files without names.

func createUnnamed(string, fs.FileMode) (*os.File, error) { return nil, errors.ErrUnsupported }

func link(*os.File, string) error { return errors.ErrUnsupported }
