package agent

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/token"
)

// The files of a state folder that other programs read. Each is replaced
// atomically, and the first two exist only while the node is admitted.
const (
	EntitlementFile = "entitlement.jwt"
	CertificateFile = "lease.crt"
	KeyFile         = "lease.key"
)

const (
	encryptionKeyFile = "encryption.key"
	// ownerFile holds the folder's format and the node that its keys are for.
	ownerFile   = "owner"
	ownerFormat = "attestgate-state/1 %s\n"
)

// A folder is the agent's state folder. With no path it stores nothing.
type folder struct {
	path     string
	inMemory bool
	lock     io.Closer
}

func openFolder(path string) (*folder, error) {
	if path == "" {
		return &folder{}, nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("the state folder: %w", err)
	}
	lock, err := disk.Lock(path)
	if err != nil {
		return nil, fmt.Errorf("the state folder %s: %w", path, err)
	}
	return &folder{path: path, inMemory: disk.InMemory(path), lock: lock}, nil
}

func (f *folder) close() error {
	if f.lock == nil {
		return nil
	}
	return f.lock.Close()
}

// publish writes a grant's files, or removes them if it is nil.
func (f *folder) publish(grant *api.Grant) error {
	if f.path == "" {
		return nil
	}
	if grant != nil {
		// The entitlement comes last, so whoever sees it finds the certificate too.
		return errors.Join(f.write(CertificateFile, []byte(grant.Certificate)), f.write(EntitlementFile, []byte(grant.Entitlement)))
	}
	for _, name := range []string{EntitlementFile, CertificateFile} {
		if err := os.Remove(filepath.Join(f.path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f *folder) write(name string, data []byte) error {
	return disk.Write(filepath.Join(f.path, name), data, 0o600)
}

type nodeKeys struct {
	signing                 *ecdsa.PrivateKey
	encryptionJWK           token.JWK
	signingID, encryptionID string
	// restored is set if the keys are those of an earlier run.
	restored bool
}

// keys returns the node's keys. A memory-backed folder keeps them over a restart
// of the agent, and a reboot empties it.
func (f *folder) keys(node string) (k nodeKeys, err error) {
	owner := fmt.Sprintf(ownerFormat, node)
	var encryption *ecdsa.PrivateKey
	if held, _ := os.ReadFile(filepath.Join(f.path, ownerFile)); f.inMemory && string(held) == owner { // without it, the keys are new
		k.signing, encryption = f.readKey(KeyFile), f.readKey(encryptionKeyFile)
		k.restored = k.signing != nil && encryption != nil
	}
	if !k.restored {
		var errs [4]error
		errs[0] = f.publish(nil) // it was for other keys
		k.signing, errs[1] = f.newKey(KeyFile)
		encryption, errs[2] = f.newKey(encryptionKeyFile)
		if f.inMemory {
			errs[3] = f.write(ownerFile, []byte(owner))
		}
		if err := errors.Join(errs[:]...); err != nil {
			return k, err
		}
	}
	var errs [3]error
	k.signingID, errs[0] = token.Thumbprint(&k.signing.PublicKey)
	k.encryptionID, errs[1] = token.Thumbprint(&encryption.PublicKey)
	k.encryptionJWK, errs[2] = token.NewJWK(&encryption.PublicKey)
	return k, errors.Join(errs[:]...)
}

// readKey returns nil for a key that is missing or damaged, which costs only a
// new admission.
func (f *folder) readKey(name string) *ecdsa.PrivateKey {
	data, _ := os.ReadFile(filepath.Join(f.path, name))
	block, _ := pem.Decode(data)
	if block == nil {
		return nil
	}
	key, _ := keys.ParsePrivateKey(block.Bytes)
	return key
}

func (f *folder) newKey(name string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil || !f.inMemory {
		return key, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, f.write(name, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}
