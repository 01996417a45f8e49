package split

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fleet is the nodes of one gateway, and all that they have recorded. Pool "eu" may
// hold the data classes "personal" and "open", and pool "us" only the second.
type fleet struct {
	t       testing.TB
	keys    *keys.Keys
	records []receipt.Record
}

func newFleet(t testing.TB) *fleet {
	k, err := keys.Generate(nil, time.Now())
	check(t, err)
	return &fleet{t: t, keys: k}
}

type node struct {
	Witness
	fleet *fleet
	grant api.Grant
	lease *tls.Certificate
	// diskError fails every write.
	diskError error
}

func (n *node) Grant() (api.Grant, bool)      { return n.grant, n.lease != nil }
func (n *node) Certificate() *tls.Certificate { return n.lease }

func (f *fleet) node(name, pool string) *node {
	return f.nodeUntil(name, pool, time.Now().Add(time.Hour))
}

func (f *fleet) nodeUntil(name, pool string, end time.Time) *node {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(f.t, err)
	id := keys.Identity{URI: &url.URL{Scheme: "spiffe", Host: "gateway.example", Path: "/pool/" + pool + "/node/" + name}}
	der, err := f.keys.Lease(id, &key.PublicKey, time.Now(), end)
	check(f.t, err)
	classes := []api.DataClass{{Name: "personal", Pools: []string{"eu"}}, {Name: "open", Pools: []string{"eu", "us"}}}
	n := &node{fleet: f, lease: &tls.Certificate{Certificate: der, PrivateKey: key}, grant: api.Grant{Node: name, Pool: pool, Split: api.SplitTerms{
		NodeCA: f.keys.NodeCAs()[0].Raw, ChainKey: f.keys.MAC("chain/1"),
		DataClasses: slices.DeleteFunc(classes, func(c api.DataClass) bool { return !slices.Contains(c.Pools, pool) }),
	}}}
	n.Witness = Witness{Node: n, Keep: n.keep}
	return n
}

// keep stores a record as the ledger would get it.
func (n *node) keep(_ context.Context, r receipt.Record) error {
	if n.diskError != nil {
		return n.diskError
	}
	r.Node = n.grant.Node
	data, err := r.Marshal()
	check(n.fleet.t, err)
	r, err = receipt.Parse(data)
	check(n.fleet.t, err)
	check(n.fleet.t, r.Anchor.Check(r.Node))
	n.fleet.records = append(n.fleet.records, r)
	return nil
}

func (f *fleet) last() *receipt.Anchor { return f.records[len(f.records)-1].Anchor }

func (f *fleet) compose(chain receipt.Hash) receipt.Composite {
	var members []receipt.Member
	for _, r := range f.records {
		if r.Anchor.Chain == chain {
			members = append(members, receipt.Member{Record: r, Attested: true, Jurisdiction: "EU"})
		}
	}
	return receipt.Compose(chain, members, []string{"EU"})
}
