// Package keys holds a gateway's private keys and its two certificate
// authorities: one for its own TLS, and one for nodes' leases. They are apart
// so that no node's certificate can pass for the gateway's.
//
// # Trust
//
// The keys rest unencrypted in one file. Whoever reads it can impersonate the
// gateway and any node; losing it means enrolling every node again.
package keys

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/verifiers/input"
)

const format = "attestgate-keys/1"

// Keys are a gateway's secrets. They are immutable.
type Keys struct {
	// Token signs entitlements and appraisals.
	Token *ecdsa.PrivateKey
	// Ledger signs checkpoints.
	Ledger *ledger.Signer
	// SimulationRoots are set only for a gateway that was initialised for
	// simulation. They are kept with the keys, so that no setting can make keys
	// that have vouched for simulators pass for a real gateway's.
	SimulationRoots []*x509.Certificate

	secret, ledgerSeed []byte
	gatewayCA, nodeCA  authority
}

// file is the stored form. Keys are PKCS #8, except that the ledger's is an Ed25519
// seed, and certificates DER.
type file struct {
	Format          string   `json:"format"`
	Secret          []byte   `json:"secret"`
	TokenKey        []byte   `json:"token_key"`
	LedgerKey       []byte   `json:"ledger_key"`
	GatewayCAKey    []byte   `json:"gateway_ca_key"`
	GatewayCA       []byte   `json:"gateway_ca"`
	NodeCAKey       []byte   `json:"node_ca_key"`
	NodeCA          []byte   `json:"node_ca"`
	SimulationRoots [][]byte `json:"simulation_roots,omitempty"`
}

// Generate makes new keys. With simulation roots, the gateway is a simulated one.
func Generate(simulationRoots []*x509.Certificate) (*Keys, error) {
	k := &Keys{SimulationRoots: simulationRoots, secret: make([]byte, 32)}
	rand.Read(k.secret)
	seed := make([]byte, 32)
	rand.Read(seed)
	errs := [4]error{3: k.setLedger(seed)}
	k.Token, errs[0] = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	k.gatewayCA, errs[1] = newAuthority(k.subject("attestgate gateway CA"))
	k.nodeCA, errs[2] = newAuthority(k.subject("attestgate node CA"))
	return k, errors.Join(errs[:]...)
}

// Simulated reports whether the gateway trusts simulators.
func (k *Keys) Simulated() bool { return len(k.SimulationRoots) > 0 }

// MAC authenticates parts under the gateway's secret, for one purpose.
func (k *Keys) MAC(purpose string, parts ...[]byte) []byte {
	digest := certs.Digest(append([][]byte{[]byte(purpose)}, parts...)...)
	mac := hmac.New(sha256.New, k.secret)
	mac.Write(digest[:])
	return mac.Sum(nil)
}

// Marshal returns the keys' stored form.
func (k *Keys) Marshal() ([]byte, error) {
	f := file{Format: format, Secret: k.secret, LedgerKey: k.ledgerSeed, GatewayCA: k.gatewayCA.certificate.Raw, NodeCA: k.nodeCA.certificate.Raw}
	var errs [3]error
	f.TokenKey, errs[0] = x509.MarshalPKCS8PrivateKey(k.Token)
	f.GatewayCAKey, errs[1] = x509.MarshalPKCS8PrivateKey(k.gatewayCA.key)
	f.NodeCAKey, errs[2] = x509.MarshalPKCS8PrivateKey(k.nodeCA.key)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	for _, root := range k.SimulationRoots {
		f.SimulationRoots = append(f.SimulationRoots, root.Raw)
	}
	return json.MarshalIndent(f, "", "  ")
}

// Parse reads what Marshal wrote.
func Parse(data []byte) (*Keys, error) {
	var f file
	if err := input.JSON(input.Unwrap(data), &f); err != nil {
		return nil, err
	}
	if f.Format != format {
		return nil, fmt.Errorf("its format is %q, and this release reads %q", f.Format, format)
	}
	if len(f.Secret) != 32 {
		return nil, errors.New("its secret is damaged")
	}
	k := &Keys{secret: f.Secret}
	var errs [5]error
	k.Token, errs[0] = ParsePrivateKey(f.TokenKey)
	k.gatewayCA.key, errs[1] = ParsePrivateKey(f.GatewayCAKey)
	k.nodeCA.key, errs[2] = ParsePrivateKey(f.NodeCAKey)
	k.gatewayCA.certificate, errs[3] = x509.ParseCertificate(f.GatewayCA)
	k.nodeCA.certificate, errs[4] = x509.ParseCertificate(f.NodeCA)
	for _, der := range f.SimulationRoots {
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		k.SimulationRoots = append(k.SimulationRoots, root)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	for _, a := range []authority{k.gatewayCA, k.nodeCA} {
		subject := a.certificate.Subject
		if !a.key.PublicKey.Equal(a.certificate.PublicKey) {
			return nil, fmt.Errorf("the key of %q is not its certificate's", subject.CommonName)
		}
		if !slices.Equal(subject.OrganizationalUnit, k.subject("").OrganizationalUnit) {
			return nil, errors.New("simulation roots were added or removed after the keys were made")
		}
	}
	if err := k.setLedger(f.LedgerKey); err != nil {
		return nil, err
	}
	return k, nil
}

// ParsePrivateKey reads a P-256 key in PKCS #8 DER.
func ParsePrivateKey(der []byte) (*ecdsa.PrivateKey, error) {
	parsed, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok || key.Curve != elliptic.P256() {
		return nil, errors.New("the key is not a P-256 key")
	}
	return key, nil
}
