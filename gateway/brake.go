package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// A failure is a standing verdict that no longer holds.
type failure struct {
	node    *store.Node
	report  verifiers.Report
	reasons []verifiers.Finding // the definite ones
}

func definite(reasons []verifiers.Finding) []verifiers.Finding {
	return slices.DeleteFunc(slices.Clone(reasons), inconclusive)
}

func inconclusive(f verifiers.Finding) bool { return f.Code.Inconclusive() }

// permanent reports whether a vendor has revoked something for good, which no
// hold covers.
func permanent(reasons []verifiers.Finding) bool {
	return slices.ContainsFunc(reasons, func(f verifiers.Finding) bool { return f.Code == verifiers.Revoked })
}

// among reports whether each of the reasons is one of the others.
func among(reasons, others []verifiers.Finding) bool {
	return !slices.ContainsFunc(reasons, func(f verifiers.Finding) bool { return !slices.Contains(others, f) })
}

func (g *Gateway) holdEnd(h *store.Hold) time.Time {
	return h.At.Add(g.config.Timers.Hold).Truncate(time.Second)
}

// rejudge applies the policy in force to every standing verdict: to its new
// report if it has one, and otherwise to its stored claims. No node's own
// evidence has changed, so the brake applies to whatever fails. The policy
// before is the one under which the nodes passed. The caller holds g.mu.
func (g *Gateway) rejudge(before *policy.Policy, reports map[*store.Packed]verifiers.Report) (evicted, held []string) {
	now := g.now()
	leases, failures := map[string]int{}, map[string][]failure{}
	evict := func(f failure, byVendor bool) {
		g.deny(f.node, store.Denial{Reasons: f.reasons, ByVendor: byVendor, Report: keptReport(f.report)}, nil)
		evicted = append(evicted, f.node.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(g.nodes)) {
		n := g.nodes[name]
		if n.Pass == nil || n.Denial != nil {
			continue
		}
		leased := g.health(n).State.Leased()
		if leased {
			leases[n.Pool]++
		}
		report, verdict := g.judgeAgain(n, reports, now)
		switch f := (failure{n, report, definite(verdict.Reasons)}); {
		case verdict.Result != policy.Fail:
			g.uphold(n, verdict)
		case !leased || permanent(f.reasons) || g.outclassed(n):
			evict(f, false)
		case n.Hold != nil && sameCauses(f.reasons, n.Hold.Reasons):
			g.hold(f, before)
		default:
			failures[n.Pool] = append(failures[n.Pool], f)
		}
	}

	for _, pool := range slices.Sorted(maps.Keys(failures)) {
		failed, brake, byVendor := failures[pool], g.config.Brake, reports != nil
		hit, of := len(failed), leases[pool]
		if byVendor {
			onHold, out := g.hitEarlier(failed, now)
			hit, of = hit+onHold+out, of+out
		}
		mass := brake.isMass(hit, of) && g.config.Timers.Hold >= time.Second
		for _, f := range failed {
			if mass {
				g.hold(f, before)
			} else {
				evict(f, byVendor)
			}
		}
		if mass {
			g.log.Error("a mass eviction is on hold; undo its cause, or run 'attestgate brake confirm'", "pool", pool,
				"nodes", hit, "of", of, "ends", g.holdEnd(g.nodes[failed[0].node.Name].Hold), "reasons", summarise(failed[0].reasons))
		}
	}

	g.nextEnd, _ = g.policy.NextEnd(now)
	for name, n := range g.nodes {
		if n.Hold == nil {
			continue
		}
		held = append(held, name)
		if end := g.holdEnd(n.Hold); g.nextEnd.IsZero() || end.Before(g.nextEnd) {
			g.nextEnd = end
		}
	}
	g.foresight.request()
	slices.Sort(evicted)
	slices.Sort(held)
	return evicted, held
}

// hitEarlier counts the other nodes of a pool that the same kind of failure has
// put on hold, or put out within one round of refreshes. Each GPU has its own
// OCSP reply, so one act of a vendor can reach the gateway a node at a time.
func (g *Gateway) hitEarlier(failed []failure, now time.Time) (onHold, out int) {
	names, codes := map[string]bool{}, map[verifiers.Code]bool{}
	for _, f := range failed {
		names[f.node.Name] = true
		for _, reason := range f.reasons {
			codes[reason.Code] = true
		}
	}
	similar := func(f verifiers.Finding) bool { return codes[f.Code] }
	for name, n := range g.nodes {
		switch d := n.Denial; {
		case names[name] || n.Pool != failed[0].node.Pool:
		case n.Hold != nil && slices.ContainsFunc(n.Hold.Reasons, similar):
			onHold++
		case d != nil && d.ByVendor && now.Sub(d.At) <= g.config.Timers.CollateralRefresh && slices.ContainsFunc(d.Reasons, similar):
			out++
		}
	}
	return onHold, out
}

// judgeAgain decides on the latest that is known of a node. A new report that
// lacks collateral may hide a failure, so the last one stands unless the new one
// shows a further cause.
func (g *Gateway) judgeAgain(n *store.Node, reports map[*store.Packed]verifiers.Report, now time.Time) (verifiers.Report, policy.Verdict) {
	last := verifiers.Report{Devices: n.Pass.Devices}
	var held []verifiers.Finding
	if n.Hold != nil {
		last, held = n.Hold.Report, n.Hold.Reasons
	}
	if report, ok := reports[n.Pass.Evidence]; ok {
		verdict := g.policy.DecideNode(n.Pool, report, now)
		if !slices.ContainsFunc(verdict.Reasons, inconclusive) || !sameCauses(definite(verdict.Reasons), held) {
			return report, verdict
		}
	}
	return last, g.policy.DecideNode(n.Pool, last, now)
}

// sameCauses reports whether each of the reasons has a counterpart among those
// held, whatever values it now quotes.
func sameCauses(reasons, held []verifiers.Finding) bool {
	return !slices.ContainsFunc(reasons, func(f verifiers.Finding) bool {
		return !slices.ContainsFunc(held, func(h verifiers.Finding) bool { return sameCause(f, h) })
	})
}

func sameCause(a, b verifiers.Finding) bool {
	return a.Code == b.Code && a.Device == b.Device && a.Field == b.Field
}

// uphold lifts the hold on a node that no longer fails, and keeps its claims up
// with collateral for the next policy to judge.
func (g *Gateway) uphold(n *store.Node, verdict policy.Verdict) {
	next := *n
	if verdict.Result == policy.Pass && !alike(steady(verdict.Devices), steady(n.Pass.Devices)) {
		next.Pass = new(*n.Pass)
		next.Pass.Devices = verdict.Devices
	}
	if next.Hold = nil; n.Hold != nil {
		g.putNow(&next, g.event(eventHoldLifted, n.Name, ""))
	} else if next.Pass != n.Pass {
		g.putNow(&next)
	}
}

// hold keeps a failed node serving. Nothing makes a hold start again.
func (g *Gateway) hold(f failure, before *policy.Policy) {
	next, old := *f.node, f.node.Hold
	next.Hold = &store.Hold{At: g.now().UTC(), Reasons: f.reasons, Report: f.report, Terms: termsOf(before, f.node)}
	if old != nil {
		next.Hold.At, next.Hold.Terms = old.At, old.Terms
	}
	if old == nil || !slices.Equal(old.Reasons, f.reasons) {
		event := g.event(eventHeld, next.Name, "")
		event.Reasons = firstReasons(f.reasons)
		g.putNow(&next, event)
	} else if !alike(old.Report, f.report) {
		g.putNow(&next)
	}
}

// termsOf returns the terms of a node's pool. A node on hold goes on showing the
// kinds of evidence that it passed with, and outlasts the removal of its pool.
// A policy that refuses it can take models and audiences away, but adds none.
func termsOf(p *policy.Policy, n *store.Node) store.Terms {
	pool, exists := p.Pool(n.Pool)
	if n.Hold != nil {
		terms := n.Hold.Terms
		if exists {
			terms.Jurisdiction, terms.Models, terms.Audiences = pool.Jurisdiction, common(terms.Models, pool.Models), common(terms.Audiences, pool.Audiences)
		}
		return terms
	}
	terms := store.Terms{Jurisdiction: pool.Jurisdiction, Models: pool.Models, Audiences: pool.Audiences}
	for _, d := range n.Pass.Devices {
		if !slices.Contains(terms.Evidence, d.Kind) {
			terms.Evidence = append(terms.Evidence, d.Kind)
		}
	}
	return terms
}

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(s string) bool { return !slices.Contains(b, s) })
}

// unchanged reports whether fresh evidence says of a node what its standing
// verdict says, apart from what collateral adds.
func unchanged(n *store.Node, report verifiers.Report) bool {
	own := func(devices []verifiers.Device) []verifiers.Device {
		devices = steady(devices)
		for i, d := range devices {
			switch claims := d.Claims.(type) {
			case *verifiers.TDXClaims:
				c := *claims
				c.TCBStatus, c.PlatformStatus, c.ModuleStatus, c.QEStatus, c.Advisories, c.TCBEvaluation = "", "", "", "", nil, 0
				devices[i].Claims = &c
			case *verifiers.NVIDIAClaims:
				c := *claims
				c.Matched = 0
				devices[i].Claims = &c
			}
		}
		return devices
	}
	return len(report.Unverified) == 0 && alike(own(n.Pass.Devices), own(report.Devices))
}

// alike also compares claims that were read back from the database, which are equal
// only as JSON.
func alike[T any](a, b T) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

// covers reports whether a node's hold excuses all that fresh evidence fails for.
func covers(n *store.Node, report verifiers.Report, verdict policy.Verdict) bool {
	return n.Hold != nil && among(definite(verdict.Reasons), n.Hold.Reasons) && unchanged(n, report)
}

// holds lists the evictions on hold, by pool. The caller holds g.mu.
func (g *Gateway) holds() []api.Hold {
	var holds []api.Hold
	for _, name := range slices.Sorted(maps.Keys(g.nodes)) {
		n := g.nodes[name]
		if n.Hold == nil {
			continue
		}
		end := g.holdEnd(n.Hold)
		i := slices.IndexFunc(holds, func(h api.Hold) bool { return h.Pool == n.Pool })
		if i < 0 {
			i, holds = len(holds), append(holds, api.Hold{Pool: n.Pool, EndsAt: end})
		}
		h := &holds[i]
		if h.Nodes = append(h.Nodes, name); end.Before(h.EndsAt) {
			h.EndsAt = end
		}
		for _, reason := range n.Hold.Reasons {
			if !slices.Contains(h.Codes, api.Code(reason.Code)) {
				h.Codes = append(h.Codes, api.Code(reason.Code))
			}
		}
	}
	return holds
}

// Confirm lets held evictions go ahead at once.
func (g *Gateway) Confirm(ctx context.Context, admin Admin, req api.ConfirmRequest) (api.Confirmation, error) {
	result := api.Confirmation{Evicted: []string{}}
	g.mu.Lock()
	g.catchUpTo(g.now())
	_, err := g.pool(req.Pool)
	for _, hold := range g.holds() {
		if req.Pool != "" && req.Pool != hold.Pool {
			continue
		}
		for _, name := range hold.Nodes {
			g.unwritten.events = append(g.unwritten.events, g.event(eventConfirmed, name, admin.id))
			g.deny(g.nodes[name], store.Denial{Reasons: g.nodes[name].Hold.Reasons, Report: keptReport(g.nodes[name].Hold.Report)}, nil)
		}
		result.Evicted = append(result.Evicted, hold.Nodes...)
	}
	g.mu.Unlock()
	if req.Pool != "" && len(result.Evicted) == 0 && err != nil {
		return result, err
	}
	return result, g.flushRevocation(ctx)
}
