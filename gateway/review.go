package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// maxRounds bounds how often a review starts again, so that a run of changes
// cannot put off a revocation.
const maxRounds = 3

// reviews orders the re-verification of standing verdicts.
type reviews struct {
	// requested counts the changes of collateral.
	requested atomic.Int64
	due       chan struct{}

	running sync.Mutex
	done    int64 // the changes that the last review took in
}

func (r *reviews) request() {
	r.requested.Add(1)
	select {
	case r.due <- struct{}{}:
	default:
	}
}

func (g *Gateway) keepReviewing(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.reviews.due:
			g.review(ctx, nil)
		}
	}
}

// review verifies the evidence behind every standing verdict again, with the
// collateral at hand, and judges the results together. It does so if collateral
// has changed since the last review, or if wanted says so once its turn has come.
func (g *Gateway) review(ctx context.Context, wanted func() bool) {
	r := &g.reviews
	r.running.Lock()
	defer r.running.Unlock()
	if r.requested.Load() == r.done && (wanted == nil || !wanted()) {
		return
	}
	// A change that comes midway shows on only some of the nodes that it hits,
	// which could be too few for the brake.
	var changes int64
	var reports map[*store.Packed]verifiers.Report
	for range maxRounds {
		changes = r.requested.Load()
		if reports = g.verifyFleet(ctx); r.requested.Load() == changes {
			break
		}
	}
	if ctx.Err() != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rejudge(g.policy, reports)
	r.done = changes
}

func (g *Gateway) verifyFleet(ctx context.Context) map[*store.Packed]verifiers.Report {
	g.mu.RLock()
	nodes := slices.Collect(maps.Values(g.nodes))
	g.mu.RUnlock()
	reports := map[*store.Packed]verifiers.Report{}
	for _, n := range nodes {
		if n.Pass != nil && n.Denial == nil && ctx.Err() == nil {
			g.queue.cores <- struct{}{} // in turn with attestations
			reports[n.Pass.Evidence] = g.verifyStored(ctx, n.Pass.Evidence.Open())
			<-g.queue.cores
		}
	}
	return reports
}

// storedRequest returns the terms for evidence whose freshness was checked when it came.
func (g *Gateway) storedRequest() verifiers.Request {
	req := g.request()
	req.Patience, req.Grace = certs.Background, g.config.Timers.CollateralGrace
	req.Activated = func(ekID string, akName, secret []byte) bool {
		return g.keys().WasMAC(secret, activationPurpose, []byte(ekID), akName)
	}
	return req
}

func (g *Gateway) verifyStored(ctx context.Context, e *verifiers.Evidence) verifiers.Report {
	report := g.suite.Verify(ctx, e, g.storedRequest())
	report.Warnings = nil
	return report
}

// reviewCause is for fresh evidence that may fail through no fault of its node.
// If the node's stored evidence fails in the same way, the cause came from
// outside, and the whole fleet is judged so that the brake sees how many it hits.
func (g *Gateway) reviewCause(ctx context.Context, a *admission) {
	uncovered := func() (*store.Node, []verifiers.Finding) {
		g.mu.RLock()
		defer g.mu.RUnlock()
		n := g.nodes[g.keyHolders[a.caller.Thumbprint]]
		if n == nil || !g.health(n).State.Leased() {
			return nil, nil
		}
		verdict := g.policy.DecideNode(n.Pool, a.report, g.now())
		if verdict.Result != policy.Fail || permanent(verdict.Reasons) || covers(n, a.report, verdict) || !unchanged(n, a.report) {
			return nil, nil
		}
		return n, definite(verdict.Reasons)
	}
	n, reasons := uncovered()
	if n == nil {
		return
	}
	stored := g.verifyStored(ctx, n.Pass.Evidence.Open())
	g.mu.RLock()
	outside := among(reasons, g.policy.DecideNode(n.Pool, stored, g.now()).Reasons)
	g.mu.RUnlock()
	if outside {
		// A node that hangs up must not be denied for the lack of this review.
		g.review(context.WithoutCancel(ctx), func() bool { n, _ := uncovered(); return n != nil })
	}
}

// reviewPass is for a pass that has just been recorded. Collateral may have
// changed or an image ended since it was judged, and the fleet been judged again
// without it.
func (g *Gateway) reviewPass(ctx context.Context, a *admission) {
	report := a.report
	if a.changes != g.reviews.requested.Load() {
		report = g.verifyStored(ctx, a.record.Evidence)
	}
	overlooked := func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		n := g.nodes[g.keyHolders[a.caller.Thumbprint]]
		if n == nil || n.Pass == nil || n.Denial != nil {
			return false
		}
		verdict := g.policy.DecideNode(n.Pool, report, g.now())
		if verdict.Result != policy.Fail {
			return false
		}
		if permanent(verdict.Reasons) || a.leased == nil || !unchanged(a.leased, a.report) {
			// The brake is not for these, nor for a node that is new or has changed.
			g.deny(n, store.Denial{Reasons: verdict.Reasons, Report: keptReport(report)}, &a.record)
			return false
		}
		return n.Hold == nil
	}
	if overlooked() {
		g.review(ctx, overlooked)
	}
}
