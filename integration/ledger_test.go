package integration_test

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/follow"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
)

// A batcher is an admitted node that signs and sends batches at a test's pace.
type batcher struct {
	*caller
	entitlement string
	next        receipt.Header
	ids         []receipt.ID
}

func (f *testFarm) batcher(t *testing.T, name string) *batcher {
	t.Helper()
	client, err := api.NewClient(f.URL(), f.JoinToken)
	check(t, err)
	c := &caller{client, name, newKey(t), newKey(t)}
	grant, err := client.Admit(t.Context(), c.key, c.answer(t, f.NewMachine(name).Devices()...))
	check(t, err)
	return &batcher{caller: c, entitlement: grant.Entitlement}
}

// sign returns the next batches, of one receipt each.
func (b *batcher) sign(count int) (upload api.Upload, err error) {
	for range count {
		r := receipt.Record{ID: receipt.NewID(), Sequence: b.next.First, End: time.Now().UnixNano(), Standing: receipt.Standing{Node: b.name}, Receipt: &receipt.Receipt{}}
		data, err := r.Marshal()
		if err != nil {
			return upload, err
		}
		batch, err := receipt.Sign(b.key, b.next, b.entitlement, [][]byte{data})
		if err != nil {
			return upload, err
		}
		upload.Batches, b.ids = append(upload.Batches, batch), append(b.ids, r.ID)
		b.next = receipt.Header{Number: b.next.Number + 1, First: b.next.First + 1, Previous: batch.Digest()}
	}
	return upload, nil
}

func (b *batcher) send(t *testing.T, count int) {
	t.Helper()
	upload, err := b.sign(count)
	check(t, err)
	if reply, err := b.client.Upload(t.Context(), b.key, upload); err != nil || len(reply.Refused) > 0 {
		t.Fatalf("got %v, %v", reply, err)
	}
}

// followedFarm returns a farm whose reader in the folder "office" sees all.
func followedFarm(t *testing.T) (f *testFarm, address string) {
	address, err := rig.FreeAddress(t.Context())
	check(t, err)
	f = newFarm(t, "limits: {node_rate: 10000}\nledger: {follow_listen: '"+address+"'}")
	_, err = f.Admin.ApplyPolicy(t.Context(), api.PolicyRequest{Source: f.Policy() + "readers:\n  EU: {jurisdictions: [EU], gateway_events: true}\n"})
	check(t, err)
	f.run(t, 0, "ledger", "readers", "add", "office", "--jurisdiction", "EU", "--out", "office")
	return f, address
}

// followedIDs returns the records in a follower's output, whose entries must count from 0.
func followedIDs(t *testing.T, output string) (ids []receipt.ID) {
	t.Helper()
	for i, line := range slices.Collect(strings.Lines(output)) {
		e := fromJSON[follow.Entry](t, line)
		if e.Index != int64(i) {
			t.Fatalf("line %d has entry %d", i, e.Index)
		}
		for _, r := range e.Records {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

// Nodes send again only what was not acknowledged, while an admin archives and a
// reader follows.
func TestKilledGatewayLosesAndDoublesNothing(t *testing.T) {
	f, address := followedFarm(t)
	reader := start(t, f.Program, `"index":0`, "ledger", "follow", address, "--reader", "office", "--json")
	ctx, finish := context.WithCancel(t.Context())
	var work sync.WaitGroup
	defer work.Wait()
	defer finish()
	var acknowledged, interrupted atomic.Int64
	nodes := []*batcher{f.batcher(t, "a"), f.batcher(t, "b"), f.batcher(t, "c")}
	for _, n := range nodes {
		work.Go(func() {
			for ctx.Err() == nil {
				upload, err := n.sign(1 + rand.IntN(4))
				if err != nil {
					t.Error(err)
					return
				}
				for limit := patience(t); limit.Err() == nil; time.Sleep(10 * time.Millisecond) {
					if reply, err := n.client.Upload(limit, n.key, upload); err == nil && len(reply.Refused) == 0 {
						acknowledged.Add(1)
						break
					} else if err == nil {
						t.Errorf("refused: %v", reply.Refused)
						return
					} else if !strings.Contains(err.Error(), "connection refused") {
						interrupted.Add(1)
					}
				}
			}
		})
	}
	work.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = f.Admin.Archive(ctx, api.ArchiveRequest{Before: time.Now()}) // many are cut short
		}
	})
	for range 8 {
		before := acknowledged.Load()
		testenv.Eventually(t, "uploads go on", func() bool { return acknowledged.Load() > before+3 })
		time.Sleep(rand.N(50 * time.Millisecond))
		seen, err := f.Admin.Checkpoints(t.Context())
		check(t, err)
		time.Sleep(rand.N(5 * time.Millisecond))
		f.Gateway.Kill()
		check(t, os.WriteFile(f.Path("seen"), []byte(seen.Latest.Note), 0o600))
		f.run(t, 0, "ledger", "check", "--earlier", "seen")
		check(t, f.Serve(t.Context()))
	}
	finish()
	work.Wait()
	if interrupted.Load() == 0 {
		t.Error("no kill met an upload")
	}

	mentions(t, f.run(t, 0, "ledger", "gaps").Stdout, "no gaps")
	mentions(t, f.run(t, 0, "ledger", "check", "--json").Stdout, `"gaps": 0`)
	whole := f.run(t, 0, "ledger", "follow", address, "--reader", "office", "--json", "--once").Stdout
	got, want := followedIDs(t, whole), slices.Concat(nodes[0].ids, nodes[1].ids, nodes[2].ids)
	for _, ids := range [][]receipt.ID{got, want} {
		slices.SortFunc(ids, func(a, b receipt.ID) int { return slices.Compare(a[:], b[:]) })
	}
	if !slices.Equal(got, want) {
		t.Errorf("the log's %d receipts are not the %d that were acknowledged", len(got), len(want))
	}
	testenv.Eventually(t, "the live reader has the same log", func() bool { return strings.HasPrefix(reader.Stdout(), whole) })
	stop(t, reader)
	t.Logf("%d receipts, %d uploads interrupted", len(want), interrupted.Load())
}

func TestAnAuthorityFollowsAndAnOperatorArchives(t *testing.T) {
	f, address := followedFarm(t)
	n := f.batcher(t, "a")
	n.send(t, 2)
	follow := func(status int, reader string, more ...string) rig.Result {
		return f.run(t, status, append([]string{"ledger", "follow", address, "--reader", reader, "--once"}, more...)...)
	}
	first := follow(0, "office", "--json", "--state", "position").Stdout
	check(t, os.WriteFile(f.Path("monday"), []byte("\ufeff"+strings.ReplaceAll(f.run(t, 0, "ledger", "checkpoint").Stdout, "\n", "\r\n")), 0o600))

	archives := fromJSON[[]api.Archive](t, f.run(t, 0, "ledger", "archive", "--before", "2999-01-01", "--json").Stdout)
	mentions(t, f.run(t, 0, "ledger", "archive", "--older-than", "0s").Stdout, "nothing that old")
	mentions(t, f.run(t, 0, "ledger", "receipt", n.ids[0].String()).Stdout, n.ids[0].String())
	n.send(t, 1)
	if got := followedIDs(t, first+follow(0, "office", "--json", "--state", "position").Stdout); !slices.Equal(got, n.ids) {
		t.Errorf("got %v, want %v", got, n.ids)
	}
	mentions(t, f.run(t, 0, "ledger", "check", "--earlier", "monday").Stdout, "pass", "entries are unchanged", "simulated")

	added := f.run(t, 0, "ledger", "readers", "add", "abroad", "--jurisdiction", "US", "--out", "abroad", "--json")
	if seen := follow(0, "abroad").Stdout; seen == "" || strings.Count(seen, "withheld") != strings.Count(seen, "\n") {
		t.Errorf("a reader from elsewhere sees:\n%s", seen)
	}
	mentions(t, follow(1, "abroad", "--from", "1000").Stderr, "cannot be followed from 1000")
	f.run(t, 0, "ledger", "readers", "revoke", fromJSON[api.Reader](t, added.Stdout).ID)
	mentions(t, follow(1, "abroad").Stderr, "revoked")
	mentions(t, f.run(t, 0, "ledger", "readers", "list").Stdout, "office", "revoked")
	mentions(t, f.run(t, 2, "ledger", "readers", "add", "again", "--jurisdiction", "EU", "--out", "office").Stderr, "not empty")
	mentions(t, follow(2, "office", "--state", "monday").Stderr, "--state monday")
	check(t, os.Rename(f.Path("office/reader.key"), f.Path("abroad/reader.key")))
	mentions(t, follow(2, "abroad").Stderr, "is not the key of reader.crt")
	check(t, os.Rename(f.Path("abroad/reader.key"), f.Path("office/reader.key")))
	check(t, os.Rename(filepath.Join(f.Data, gateway.NodeCAFile), f.Path("office/ca.pem")))
	mentions(t, follow(3, "office").Stderr, "unknown authority")

	check(t, os.Remove(f.Path(archives[0].Path)))
	mentions(t, f.run(t, 1, "ledger", "check").Stdout, "fail", filepath.Base(archives[0].Path))
}
