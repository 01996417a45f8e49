package keys

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/token"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var start = time.Now()

func generate(t *testing.T, roots ...*x509.Certificate) *Keys {
	t.Helper()
	k, err := Generate(roots, start)
	check(t, err)
	return k
}

func newRoot(t *testing.T) *Root {
	t.Helper()
	r, err := NewRoot(nil)
	check(t, err)
	return r
}

// rotate passes the result through its stored form.
func rotate(t *testing.T, k *Keys, r Rotation) *Keys {
	t.Helper()
	root := newRoot(t)
	k, err := k.Rotate(r)
	check(t, err)
	sealed, err := root.Seal(k)
	check(t, err)
	k, err = root.Open(sealed)
	check(t, err)
	return k
}

func verify(chain [][]byte, root *x509.Certificate, host string, at time.Time) error {
	all, err := x509.ParseCertificates(slices.Concat(chain...))
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: host, CurrentTime: at}
	options.Roots.AddCert(root)
	for _, c := range all[1:] {
		options.Intermediates.AddCert(c)
	}
	_, err = all[0].Verify(options)
	return err
}

func lease(t *testing.T, k *Keys, now time.Time) [][]byte {
	t.Helper()
	id := Identity{Name: "node", URI: &url.URL{Scheme: "spiffe", Host: "gateway.example", Path: "/node"}, Hosts: []string{"node"}}
	chain, err := k.Lease(id, &generate(t).gatewayCA().key.PublicKey, now, now.Add(time.Hour))
	check(t, err)
	return chain
}

func TestKeysOpenOnlyUnderTheirRoot(t *testing.T) {
	for _, roots := range [][]*x509.Certificate{nil, generate(t).NodeCAs()} {
		k, root := generate(t, roots...), newRoot(t)
		sealed, err := root.Seal(k)
		check(t, err)
		file, err := newRoot(t).After(root).Marshal()
		check(t, err)
		both, err := ParseRoot(file)
		check(t, err)
		read, err := both.Open(sealed)
		check(t, err)
		if !reflect.DeepEqual(read.Describe(start), k.Describe(start)) || !bytes.Equal(read.MAC("p"), k.MAC("p")) || read.Simulated() != (roots != nil) {
			t.Error("the keys read back differ")
		}
		if _, err := newRoot(t).Open(sealed); !errors.Is(err, ErrOtherRoot) {
			t.Errorf("under another root: %v", err)
		}
		sealed[len(sealed)/2] ^= 1
		if _, err := root.Open(sealed); err == nil {
			t.Error("changed keys opened")
		}
	}
}

func TestParseRootRefusesDamage(t *testing.T) {
	for file, want := range map[string]string{
		`{"format": "attestgate-root/2"}`:                                                 "this release reads",
		`{"format": "attestgate-root/1"}`:                                                 "damaged",
		`{"format": "attestgate-root/1", "roots": [{"secret": "AAAA"}]}`:                  "damaged",
		`{"format": "attestgate-root/1", "roots": [{"pkcs11": {"module": "absent.so"}}]}`: "PKCS #11",
	} {
		if _, err := ParseRoot([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}

func TestTokenKeyIsPublishedBeforeAndAfterItsUse(t *testing.T) {
	first := generate(t)
	k, switchAt := rotate(t, first, Rotation{Purpose: Token, Now: start, Lead: time.Hour}), start.Add(time.Hour)
	old, next := first.Signer(start).KeySet().Keys, k.Signer(switchAt).KeySet().Keys
	burnt := rotate(t, k, Rotation{Purpose: Token, Now: start, Lead: time.Hour, Compromised: true})
	for what, c := range map[string][2][]token.JWK{
		"signs until the switch":               {k.Signer(switchAt.Add(-time.Second)).KeySet().Keys, old},
		"published at once":                    {k.Published(start).Keys, slices.Concat(next, old)},
		"published once its tokens have ended": {k.Published(switchAt).Keys, next},
		"published after a compromise, and signing on a clock that is behind": {burnt.Published(time.Time{}).Keys, burnt.Signer(start.Add(-time.Minute)).KeySet().Keys},
		"kept for receipts": {burnt.PastTokenKeys().Keys[:2], slices.Concat(old, next)},
	} {
		if !slices.Equal(c[0], c[1]) || slices.Equal(old, next) {
			t.Errorf("%s: got %v, want %v", what, c[0], c[1])
		}
	}
}

func TestEarlierNodeCAsGoOnWorkingUnlessCompromised(t *testing.T) {
	k := generate(t)
	for range 2 {
		k = rotate(t, k, Rotation{Purpose: NodeCA, Now: start})
	}
	burnt := rotate(t, k, Rotation{Purpose: NodeCA, Now: start, Compromised: true})
	for i, ca := range k.NodeCAs() {
		if err := verify(lease(t, k, start), ca, "node", start); err != nil || verify(lease(t, burnt, start), ca, "node", start) == nil {
			t.Errorf("CA %d: error %v, or it outlasts a compromise", i, err)
		}
	}
	if len(k.NodeCAs()) != 3 || len(burnt.NodeCAs()) != 1 {
		t.Errorf("%d and %d CAs are published", len(k.NodeCAs()), len(burnt.NodeCAs()))
	}
}

func TestAReplacedKeyIsErased(t *testing.T) {
	for _, purpose := range []Purpose{Token, Ledger, GatewayCA, NodeCA, Models} {
		if k := rotate(t, generate(t), Rotation{Purpose: purpose, Now: start}); k.ring.Generations[purpose][0].Private != nil {
			t.Errorf("the old %s key is kept", purpose)
		}
	}
}

func TestMACSeparatesItsInputs(t *testing.T) {
	k, a, b := generate(t), []byte("a"), []byte("b")
	first := k.MAC("p", a, b)
	for i, other := range [][]byte{k.MAC("q", a, b), k.MAC("pa", b), k.MAC("p", []byte("ab")), k.MAC("p", b, a), generate(t).MAC("p", a, b)} {
		if bytes.Equal(first, other) {
			t.Errorf("case %d has the same MAC", i)
		}
	}
}

func TestLeaseEndsOnTimeAndCannotPassForTheGateway(t *testing.T) {
	k, now := generate(t), time.Now().Truncate(time.Second)
	chain, end := lease(t, k, now), now.Add(time.Hour)
	check(t, verify(chain, k.NodeCAs()[0], "node", now.Add(-time.Minute)))
	check(t, verify(chain, k.NodeCAs()[0], "node", end))
	if verify(chain, k.NodeCAs()[0], "node", end.Add(time.Second)) == nil {
		t.Error("the certificate outlasts the lease")
	}
	if verify(chain, k.GatewayCAs()[0], "node", now) == nil {
		t.Error("the certificate verifies under the gateway's CA")
	}
}

func TestServerCertificateNamesItsHostsAndCarriesItsCA(t *testing.T) {
	k, hosts := generate(t), []string{"gateway.example", "127.0.0.1", "::1"}
	served, err := ServerTLS(func() *Keys { return k }, hosts).GetCertificate(new(tls.ClientHelloInfo))
	check(t, err)
	for _, host := range hosts {
		check(t, verify(served.Certificate, k.GatewayCAs()[0], host, time.Now()))
	}
	if verify(served.Certificate, k.GatewayCAs()[0], "other.example", time.Now()) == nil {
		t.Error("the certificate is good for another host")
	}
	if !bytes.Equal(served.Certificate[1], k.GatewayCAs()[0].Raw) {
		t.Error("the chain lacks the CA")
	}
}
