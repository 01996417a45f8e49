package keys

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func generate(t *testing.T, roots ...*x509.Certificate) *Keys {
	t.Helper()
	k, err := Generate(roots)
	check(t, err)
	return k
}

func verify(der []byte, root *x509.Certificate, host string, at time.Time) error {
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AddCert(root)
	_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: at})
	return err
}

func TestKeysSurviveTheirFile(t *testing.T) {
	for _, roots := range [][]*x509.Certificate{nil, {generate(t).NodeCA()}} {
		k := generate(t, roots...)
		data, err := k.Marshal()
		check(t, err)
		read, err := Parse(data)
		check(t, err)
		if !read.Token.Equal(k.Token) || !read.GatewayCA().Equal(k.GatewayCA()) || !read.NodeCA().Equal(k.NodeCA()) || !bytes.Equal(read.MAC("p"), k.MAC("p")) {
			t.Error("the keys read back differ")
		}
		if !slices.EqualFunc(read.SimulationRoots, roots, (*x509.Certificate).Equal) || read.Simulated() != (roots != nil) {
			t.Errorf("got %d simulation roots, want %d", len(read.SimulationRoots), len(roots))
		}
	}
}

func TestParseRefusesDamage(t *testing.T) {
	root := generate(t).NodeCA()
	simulated := generate(t, root)
	for _, c := range []struct {
		keys   *Keys
		damage func(*file)
		want   string
	}{
		{simulated, func(f *file) { f.Format = "attestgate-keys/2" }, "this release reads"},
		{simulated, func(f *file) { f.Secret = f.Secret[1:] }, "secret is damaged"},
		{simulated, func(f *file) { f.TokenKey = nil }, "asn1"},
		{simulated, func(f *file) { f.NodeCA = nil }, "x509"},
		{simulated, func(f *file) { f.NodeCAKey = f.GatewayCAKey }, "not its certificate's"},
		{simulated, func(f *file) { f.SimulationRoots = nil }, "added or removed"},
		{generate(t), func(f *file) { f.SimulationRoots = [][]byte{root.Raw} }, "added or removed"},
	} {
		data, err := c.keys.Marshal()
		check(t, err)
		var f file
		check(t, json.Unmarshal(data, &f))
		c.damage(&f)
		data, err = json.Marshal(f)
		check(t, err)
		if _, err := Parse(data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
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
	end := now.Add(time.Hour)
	id := Identity{Name: "node", URI: &url.URL{Scheme: "spiffe", Host: "gateway.example", Path: "/node"}, Hosts: []string{"node"}}
	der, err := k.Lease(id, &generate(t).Token.PublicKey, now, end)
	check(t, err)
	check(t, verify(der, k.NodeCA(), "node", now.Add(-time.Minute)))
	check(t, verify(der, k.NodeCA(), "node", end))
	if verify(der, k.NodeCA(), "node", end.Add(time.Second)) == nil {
		t.Error("the certificate outlasts the lease")
	}
	if verify(der, k.GatewayCA(), "node", now) == nil {
		t.Error("the certificate verifies under the gateway's CA")
	}
}

func TestServerCertificateNamesItsHostsAndCarriesItsCA(t *testing.T) {
	k, hosts := generate(t), []string{"gateway.example", "127.0.0.1", "::1"}
	served, err := k.ServerTLS(hosts).GetCertificate(new(tls.ClientHelloInfo))
	check(t, err)
	for _, host := range hosts {
		check(t, verify(served.Certificate[0], k.GatewayCA(), host, time.Now()))
	}
	if verify(served.Certificate[0], k.GatewayCA(), "other.example", time.Now()) == nil {
		t.Error("the certificate is good for another host")
	}
	if !bytes.Equal(served.Certificate[1], k.GatewayCA().Raw) {
		t.Error("the chain lacks the CA")
	}
}
