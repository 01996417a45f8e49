//go:build !cgo

package keys

import "errors"

var errNoCgo = errors.New("this build has no cgo, so it cannot load a module")

func (*Module) wrap([]byte) ([]byte, error)   { return nil, errNoCgo }
func (*Module) unwrap([]byte) ([]byte, error) { return nil, errNoCgo }
