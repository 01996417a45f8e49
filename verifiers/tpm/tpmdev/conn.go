package tpmdev

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/attestgate/attestgate/verifiers"
)

const (
	// socketTimeout bounds one use of a TPM behind a socket.
	socketTimeout = 2 * time.Minute
	maxResponse   = 8192
	// nvChunk is a read size that every TPM accepts.
	nvChunk = 512
)

// A Conn is an open TPM. It is not safe for concurrent use.
type Conn struct {
	tpm transport.TPMCloser
}

// Open opens a TPM: a device, a Unix socket, or "tcp://HOST:PORT" for swtpm.
// Hold it briefly, since an emulator serves one connection at a time.
func Open(ctx context.Context, address string) (*Conn, error) {
	network := "tcp"
	target, isTCP := strings.CutPrefix(address, "tcp://")
	if !isTCP {
		info, err := os.Stat(address)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("%w: there is no %s", verifiers.ErrAbsent, address)
		case err != nil:
			return nil, err
		case info.Mode()&fs.ModeCharDevice != 0:
			device, err := os.OpenFile(address, os.O_RDWR, 0)
			if err != nil {
				return nil, fmt.Errorf("%w; run as root or in the device's group", err)
			}
			return &Conn{transport.FromReadWriteCloser(device)}, nil
		case info.Mode()&fs.ModeSocket == 0:
			return nil, fmt.Errorf("%s is neither a TPM device nor a socket", address)
		}
		network = "unix"
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, target)
	if err != nil {
		return nil, err
	}
	if err := socket.SetDeadline(time.Now().Add(socketTimeout)); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &Conn{transport.FromReadWriteCloser(framed{socket})}, nil
}

// framed makes a stream return one whole response per read, as a device does.
type framed struct{ io.ReadWriteCloser }

func (f framed) Read(p []byte) (int, error) {
	const header = 10
	if _, err := io.ReadFull(f.ReadWriteCloser, p[:header]); err != nil {
		return 0, err
	}
	size := int(binary.BigEndian.Uint32(p[2:]))
	if size < header || size > min(len(p), maxResponse) {
		return 0, fmt.Errorf("the socket sent a response of %d bytes, so it is not a TPM's", size)
	}
	_, err := io.ReadFull(f.ReadWriteCloser, p[header:size])
	return size, err
}

// Close closes the TPM.
func (c *Conn) Close() error { return c.tpm.Close() }

// ReadNV returns the content of an NV index, or nil if there is none.
func (c *Conn) ReadNV(index uint32) ([]byte, error) {
	handle := tpm2.TPMHandle(index)
	described, err := tpm2.NVReadPublic{NVIndex: handle}.Execute(c.tpm)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading NV index %#x: %w", index, err)
	}
	public, err := described.NVPublic.Contents()
	if err != nil || !public.Attributes.Written {
		return nil, err
	}
	named := tpm2.NamedHandle{Handle: handle, Name: described.NVName}
	auth := tpm2.AuthHandle{Handle: tpm2.TPMRHOwner, Auth: tpm2.PasswordAuth(nil)}
	if public.Attributes.AuthRead {
		auth.Handle, auth.Name = handle, described.NVName
	}
	var data []byte
	for size := int(public.DataSize); len(data) < size; {
		read, err := tpm2.NVRead{AuthHandle: auth, NVIndex: named, Size: uint16(min(nvChunk, size-len(data))), Offset: uint16(len(data))}.Execute(c.tpm)
		if err == nil && len(read.Data.Buffer) == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, fmt.Errorf("reading NV index %#x: %w", index, err)
		}
		data = append(data, read.Data.Buffer...)
	}
	return data, nil
}

// A Key is a key that is loaded in a TPM.
type Key struct {
	handle tpm2.NamedHandle
	public tpm2.TPM2BPublic
}

// PersistentKey returns the key at a persistent handle.
func (c *Conn) PersistentKey(handle uint32) (Key, error) {
	read, err := tpm2.ReadPublic{ObjectHandle: tpm2.TPMHandle(handle)}.Execute(c.tpm)
	if err != nil {
		return Key{}, fmt.Errorf("reading the key at %#x: %w", handle, err)
	}
	return Key{tpm2.NamedHandle{Handle: tpm2.TPMHandle(handle), Name: read.Name}, read.OutPublic}, nil
}

// primary derives a key in the endorsement hierarchy. The same template gives
// the same key for the life of the TPM, so nothing has to be stored in it.
func (c *Conn) primary(template tpm2.TPMTPublic) (Key, error) {
	made, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(c.tpm)
	if errors.Is(err, tpm2.TPMRCBadAuth) || errors.Is(err, tpm2.TPMRCAuthFail) {
		return Key{}, fmt.Errorf("the endorsement hierarchy has a password, and attestation needs it empty: %w", err)
	} else if err != nil {
		return Key{}, fmt.Errorf("deriving a key: %w", err)
	}
	return Key{tpm2.NamedHandle{Handle: made.ObjectHandle, Name: made.Name}, made.OutPublic}, nil
}

// unload frees a key's slot. A device's resource manager would, but an emulator
// has none.
func (c *Conn) unload(k Key) {
	if k.handle.Handle>>24 == tpm2.TPMHandle(tpm2.TPMHTTransient) {
		_, _ = tpm2.FlushContext{FlushHandle: k.handle}.Execute(c.tpm) // a TPM that cannot do this fails the next call too
	}
}
