package gateway

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/verifiers"
)

// maxVendorWaits bounds the attestations and appraisals that wait for a vendor.
const maxVendorWaits = 64

// A queue bounds verification, the one costly thing that a gateway does, so that
// renewals and health always find a core.
type queue struct {
	limit   int64
	waiting atomic.Int64
	// A newcomer needs one of each, so few of them are ever ahead of a node that
	// is already in.
	cores, newcomers chan struct{}
	vendorWaits      chan struct{}
}

func newQueue(limit int) *queue {
	cores := runtime.GOMAXPROCS(0)
	return &queue{
		limit: int64(limit), cores: make(chan struct{}, cores), newcomers: make(chan struct{}, cores),
		vendorWaits: make(chan struct{}, maxVendorWaits),
	}
}

func errOverloaded() *api.Problem {
	return api.Refuse(api.Overloaded, "the gateway has too many attestations to verify; leases stand, so try again shortly")
}

func (q *queue) admits(current bool) error {
	if waiting := q.waiting.Load(); waiting >= q.limit || !current && waiting >= q.limit/2 {
		return errOverloaded()
	}
	return nil
}

// run calls work in its turn, unless the queue is full.
func (q *queue) run(ctx context.Context, current bool, work func()) error {
	if err := q.admits(current); err != nil {
		return err
	}
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	lanes := []chan struct{}{q.newcomers, q.cores}
	if current {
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
func (g *Gateway) Room(current bool) error { return g.queue.admits(current) }

// examine runs a verification in its turn, with the collateral at hand. If some
// is missing and the caller is patient, it verifies again as the vendors answer,
// without holding up the queue.
func (g *Gateway) examine(ctx context.Context, current, patient bool, verify func(context.Context, certs.Patience) verifiers.Report) (report verifiers.Report, err error) {
	err = g.queue.run(ctx, current, func() { report = verify(ctx, certs.Background) })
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
