package gateway

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/verifiers"
)

const (
	// maxVendorWaits bounds the attestations and appraisals that wait for a vendor.
	maxVendorWaits = 64
	// maxPerNode bounds one node's places in the queue, so that it cannot crowd
	// out the others. The second is for a retry.
	maxPerNode = 2
)

// A queue bounds verification, the one costly thing that a gateway does, so that
// renewals and health always find a core.
type queue struct {
	limit int
	// A newcomer needs one of each, so few of them are ever ahead of a node that
	// is already in.
	cores, newcomers chan struct{}
	vendorWaits      chan struct{}

	mu      sync.Mutex
	waiting int
	places  map[string]int // by node
}

func newQueue(limit int) *queue {
	cores := runtime.GOMAXPROCS(0)
	return &queue{
		limit: limit, cores: make(chan struct{}, cores), newcomers: make(chan struct{}, cores),
		vendorWaits: make(chan struct{}, maxVendorWaits), places: map[string]int{},
	}
}

func errOverloaded() *api.Problem {
	return api.Refuse(api.Overloaded, "the gateway has too many attestations to verify; leases stand, so try again shortly")
}

// full reports whether there is no place for a caller. The caller holds q.mu.
func (q *queue) full(current bool) bool {
	return q.waiting >= q.limit || !current && q.waiting >= q.limit/2
}

func (q *queue) enter(node string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.full(node != "") || node != "" && q.places[node] >= maxPerNode {
		return false
	}
	q.waiting++
	q.places[node]++
	return true
}

func (q *queue) leave(node string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting--
	if q.places[node]--; q.places[node] == 0 {
		delete(q.places, node)
	}
}

// run calls work in its turn, unless the queue is full. The node is the one whose
// current key asks, or empty for a newcomer.
func (q *queue) run(ctx context.Context, node string, work func()) error {
	if !q.enter(node) {
		return errOverloaded()
	}
	defer q.leave(node)
	lanes := []chan struct{}{q.newcomers, q.cores}
	if node != "" {
		lanes = lanes[1:]
	}
	for _, lane := range lanes {
		select {
		case lane <- struct{}{}:
			defer func() { <-lane }()
		case <-ctx.Done():
			return errOverloaded()
		}
	}
	work()
	return nil
}

// Room refuses an attestation that would be shed, so that its evidence need not
// be gathered or read. The caller is a node's current key, or else a newcomer.
func (g *Gateway) Room(current bool) error {
	g.queue.mu.Lock()
	defer g.queue.mu.Unlock()
	if g.queue.full(current) {
		return errOverloaded()
	}
	return nil
}

// examine runs a verification in its turn, with the collateral at hand. If some
// is missing and the caller is patient, it verifies again as the vendors answer,
// without holding up the queue.
func (g *Gateway) examine(ctx context.Context, node string, patient bool, verify func(context.Context, certs.Patience) verifiers.Report) (report verifiers.Report, err error) {
	err = g.queue.run(ctx, node, func() { report = verify(ctx, certs.Background) })
	lacking := slices.ContainsFunc(report.Reasons, inconclusive) ||
		slices.ContainsFunc(report.Warnings, func(f verifiers.Finding) bool { return f.Code == verifiers.RevocationUnchecked })
	if !patient || !lacking || g.config.Offline {
		return report, err
	}
	select {
	case g.queue.vendorWaits <- struct{}{}:
		defer func() { <-g.queue.vendorWaits }()
	default:
		return report, nil
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.Timers.VendorWait)
	defer cancel()
	return verify(ctx, certs.Wait), nil
}
