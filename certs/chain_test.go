package certs

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"
	"time"
)

// certify returns a certificate that is valid from 2020 to the start of a year.
// Keys follow from names, and only a name that ends in "CA" may issue.
func certify(t *testing.T, name, issuer string, until int) *x509.Certificate {
	t.Helper()
	key := func(name string) ed25519.PrivateKey {
		seed := Digest([]byte(name))
		return ed25519.NewKeyFromSeed(seed[:])
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: newYear(2020), NotAfter: newYear(until),
		BasicConstraintsValid: true, IsCA: strings.HasSuffix(name, "CA"),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, &x509.Certificate{Subject: pkix.Name{CommonName: issuer}}, key(name).Public(), key(issuer))
	if err != nil {
		t.Fatal(err)
	}
	c, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func newYear(year int) time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }

func TestChain(t *testing.T) {
	type pool = []*x509.Certificate
	root, leaf := certify(t, "root CA", "root CA", 2040), certify(t, "leaf", "middle CA", 2035)
	middle, renewed := certify(t, "middle CA", "root CA", 2021), certify(t, "middle CA", "root CA", 2030)
	pinned := Anchors{Pins: []string{Fingerprint(root)}}
	for name, c := range map[string]struct {
		anchors Anchors
		leaf    *x509.Certificate
		others  pool
		want    Chain
	}{
		"expired, since dates come later": {Anchors{Certificates: pool{root}}, leaf, pool{middle}, Chain{leaf, middle, root}},
		"the path that lasts longest":     {pinned, leaf, pool{middle, renewed, root}, Chain{leaf, renewed, root}},
		"the longest path":                {Anchors{Certificates: pool{renewed, root}}, leaf, pool{middle}, Chain{leaf, middle, root}},
		"an intermediate as the anchor":   {Anchors{Certificates: pool{middle}}, leaf, nil, Chain{leaf, middle}},
		"no anchors":                      {Anchors{}, leaf, pool{middle, root}, nil},
		"a pin without its root":          {pinned, leaf, pool{middle}, nil},
		"another root of the same name":   {pinned, leaf, pool{middle, certify(t, "root CA", "root CA", 2041)}, nil},
		"issued by a leaf":                {pinned, certify(t, "below", "leaf", 2035), pool{leaf, middle, root}, nil},
	} {
		if got, err := c.anchors.Chain(c.leaf, c.others); !slices.Equal(got, c.want) || (err == nil) != (c.want != nil) {
			t.Errorf("%s: got a chain of %d and %v, want one of %d", name, len(got), err, len(c.want))
		}
	}

	chain, before := Chain{leaf, renewed, root}, newYear(2020).Add(-time.Minute)
	for _, c := range []struct {
		err  error
		want string
	}{
		{chain.ValidAt(newYear(2030), 0), ""},
		{chain.ValidAt(newYear(2030).Add(time.Second), time.Hour), `"middle CA" expired at 2030-01-01`},
		{chain.ValidAt(before, time.Minute), ""},
		{chain.ValidAt(before, 0), `"leaf" is not valid before 2020-01-01`},
	} {
		if (c.err == nil) != (c.want == "") || c.err != nil && !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
}
