package keys

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/verifiers/input"
)

const (
	rootFormat = "attestgate-root/1"
	// ringFormat begins the sealed keys. AES-256-GCM of their JSON follows.
	ringFormat = "attestgate keyring 1\n"
)

// ErrOtherRoot means that sealed keys do not open under a root.
var ErrOtherRoot = errors.New("the database's keys do not open under this root key: it is another gateway's, or the keys have been resealed since")

// A Root seals a gateway's keys.
type Root struct {
	// The first seals. A second is there only while the keys pass from it to the first.
	secrets [][]byte
	file    rootFile
}

type rootFile struct {
	Format string      `json:"format"`
	Roots  []storedKey `json:"roots"`
}

// A storedKey is a root's 32 bytes, which a module's key has encrypted if one is named.
type storedKey struct {
	Secret []byte  `json:"secret"`
	Module *Module `json:"pkcs11,omitempty"`
}

// A Module names an AES key in a PKCS #11 token, which never leaves it.
type Module struct {
	// Path is the library's.
	Path  string `json:"module"`
	Token string `json:"token"`
	// PINFile holds the user's PIN, unless $ATTESTGATE_PKCS11_PIN does.
	PINFile string `json:"pin_file,omitempty"`
	// Key is a label, which [NewRoot] chooses.
	Key string `json:"key"`
}

// NewRoot makes a root. With a module, it also makes the key there that guards it.
func NewRoot(module *Module) (r *Root, err error) {
	secret := make([]byte, 32)
	rand.Read(secret)
	stored := storedKey{Secret: secret}
	if module != nil {
		stored.Module = new(*module)
		stored.Module.Key = "attestgate-root-" + strings.ToLower(rand.Text()[:12])
		if stored.Secret, err = stored.Module.wrap(secret); err != nil {
			return nil, stored.Module.explain(err)
		}
	}
	return &Root{secrets: [][]byte{secret}, file: rootFile{rootFormat, []storedKey{stored}}}, nil
}

// ParseRoot reads what [Root.Marshal] wrote, and calls any module that it names.
func ParseRoot(data []byte) (*Root, error) {
	r := &Root{}
	if err := input.JSON(input.Unwrap(data), &r.file); err != nil {
		return nil, err
	}
	if r.file.Format != rootFormat {
		return nil, fmt.Errorf("its format is %.40q, and this release reads %q", r.file.Format, rootFormat)
	}
	for _, stored := range r.file.Roots {
		secret, err := stored.Secret, error(nil)
		if stored.Module != nil {
			if secret, err = stored.Module.unwrap(secret); err != nil {
				return nil, stored.Module.explain(err)
			}
		}
		r.secrets = append(r.secrets, secret)
	}
	if len(r.secrets) == 0 || slices.ContainsFunc(r.secrets, func(secret []byte) bool { return len(secret) != 32 }) {
		return nil, errors.New("its root key is damaged")
	}
	return r, nil
}

// Marshal returns the root's stored form.
func (r *Root) Marshal() ([]byte, error) { return json.MarshalIndent(r.file, "", "  ") }

// Module returns the module that guards the root, or nil.
func (r *Root) Module() *Module { return r.file.Roots[0].Module }

// After returns a root that seals as r does, and also opens what an old one sealed.
func (r *Root) After(old *Root) *Root {
	return &Root{slices.Concat(r.secrets, old.secrets), rootFile{rootFormat, slices.Concat(r.file.Roots, old.file.Roots)}}
}

// Seal returns the keys' stored form.
func (r *Root) Seal(k *Keys) ([]byte, error) {
	plain, err := json.Marshal(k.ring)
	if err != nil {
		return nil, err
	}
	sealed, err := encrypt(r.secrets[0], plain, ringFormat)
	return append([]byte(ringFormat), sealed...), err
}

// Open reads what [Root.Seal] wrote.
func (r *Root) Open(data []byte) (*Keys, error) {
	sealed, ok := bytes.CutPrefix(data, []byte(ringFormat))
	if !ok {
		return nil, errors.New("the database's keys are missing, or in a format that this release does not read")
	}
	for _, secret := range r.secrets {
		if plain, err := decrypt(secret, sealed, ringFormat); err == nil {
			var stored ring
			if err := json.Unmarshal(plain, &stored); err != nil {
				return nil, err
			}
			return stored.parse()
		}
	}
	return nil, ErrOtherRoot
}

func (m *Module) explain(err error) error {
	return fmt.Errorf("PKCS #11 token %q of %s: %w", m.Token, m.Path, err)
}
