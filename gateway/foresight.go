package gateway

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

const (
	foreseeEvery = time.Minute
	// earlyEvery is how long a report under Intel's early collateral is reused.
	earlyEvery = time.Hour
)

// foresight knows of the days on which nodes that pass now will fail.
type foresight struct {
	due     chan struct{}
	notices atomic.Pointer[[]api.Notice]

	running sync.Mutex
	// early holds reports under Intel's early collateral, as of some changes and a time.
	early   map[*store.Packed]verifiers.Report
	changes int64
	since   time.Time
}

func (f *foresight) request() {
	select {
	case f.due <- struct{}{}:
	default:
	}
}

func (f *foresight) upcoming() []api.Notice {
	if notices := f.notices.Load(); notices != nil {
		return *notices
	}
	return nil
}

func (g *Gateway) keepForeseeing(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.foresight.due:
		case <-time.After(foreseeEvery):
		}
		g.foresee(ctx)
	}
}

// foresee works out the notices, and logs those that are new.
func (g *Gateway) foresee(ctx context.Context) {
	f := &g.foresight
	f.running.Lock()
	defer f.running.Unlock()
	g.mu.RLock()
	rules := g.policy
	fleet := slices.DeleteFunc(slices.Collect(maps.Values(g.nodes)), func(n *store.Node) bool { return n.Hold != nil || !g.health(n).State.Leased() })
	g.mu.RUnlock()
	slices.SortFunc(fleet, func(a, b *store.Node) int { return strings.Compare(a.Name, b.Name) })
	notices := slices.Concat(g.endingImages(rules, fleet), g.endingSigners(), g.comingTCB(ctx, rules, fleet))
	if ctx.Err() != nil {
		return
	}
	for _, n := range notices {
		if !slices.ContainsFunc(f.upcoming(), func(old api.Notice) bool { return old.Code == n.Code && old.Pool == n.Pool && old.Detail == n.Detail }) {
			g.log.Warn("nodes will fail", "code", n.Code, "pool", n.Pool, "nodes", len(n.Nodes), "detail", n.Detail)
		}
	}
	f.notices.Store(&notices)
}

// addNode puts a node on the notice that is like one, or adds that notice.
func addNode(notices []api.Notice, like api.Notice, n *store.Node) []api.Notice {
	i := slices.IndexFunc(notices, func(other api.Notice) bool { return other.Pool == n.Pool && other.Detail == like.Detail })
	if like.Pool = n.Pool; i < 0 {
		i, notices = len(notices), append(notices, like)
	}
	notices[i].Nodes = append(notices[i].Nodes, n.Name)
	return notices
}

func (g *Gateway) endingImages(rules *policy.Policy, fleet []*store.Node) (notices []api.Notice) {
	horizon := g.now().Add(g.config.Timers.WarnAhead)
	for end, ok := rules.NextEnd(g.now()); ok && !end.After(horizon); end, ok = rules.NextEnd(end) {
		fleet = slices.DeleteFunc(slices.Clone(fleet), func(n *store.Node) bool {
			verdict := rules.DecideNode(n.Pool, verifiers.Report{Devices: n.Pass.Devices}, end)
			if verdict.Result == policy.Fail {
				detail := strings.Replace(verdict.Reasons[0].Message, " ended at ", " ends at ", 1)
				notices = addNode(notices, api.Notice{Code: api.ImageEnding, At: end.UTC(), Detail: detail}, n)
			}
			return verdict.Result == policy.Fail
		})
	}
	return notices
}

// endingSigners finds the RIMs in use that no grace will extend.
func (g *Gateway) endingSigners() (notices []api.Notice) {
	now := g.now()
	for _, item := range g.cache.InUse() {
		end := item.SignerEndsAt
		if strings.HasPrefix(item.What, "the RIM ") && !end.IsZero() && end.Sub(now) <= g.config.Timers.WarnAhead && now.Sub(item.UsedAt) <= g.config.Timers.Lease {
			notices = append(notices, api.Notice{Code: api.SignerEnding, At: end, Detail: fmt.Sprintf("the signer of %s expires at %s", item.What, stamp(end))})
		}
	}
	slices.SortFunc(notices, func(a, b api.Notice) int { return strings.Compare(a.Detail, b.Detail) })
	return notices
}

// comingTCB judges TDX nodes by the evaluation that Intel publishes ahead of making it
// the standard one.
func (g *Gateway) comingTCB(ctx context.Context, rules *policy.Policy, fleet []*store.Node) (notices []api.Notice) {
	if g.config.Offline || g.config.Vendors.Intel.Early || g.config.Timers.WarnAhead == 0 {
		return nil
	}
	f := &g.foresight
	if changes := g.reviews.requested.Load(); changes != f.changes || g.now().Sub(f.since) >= earlyEvery {
		f.early, f.changes, f.since = nil, changes, g.now()
	}
	reports := map[*store.Packed]verifiers.Report{}
	for _, n := range fleet {
		if ctx.Err() != nil || !slices.ContainsFunc(n.Pass.Devices, func(d verifiers.Device) bool { return d.Kind == verifiers.TDX }) {
			continue
		}
		report, known := f.early[n.Pass.Evidence]
		if !known {
			req := g.storedRequest()
			req.IntelEarly = true
			report = g.suite.Verify(ctx, n.Pass.Evidence.Open(), req)
		}
		reports[n.Pass.Evidence] = report
		if verdict := rules.DecideNode(n.Pool, report, g.now()); verdict.Result == policy.Fail {
			notices = addNode(notices, api.Notice{Code: api.TCBDemotionComing, Detail: "under Intel's early collateral: " + verdict.Reasons[0].Message}, n)
		}
	}
	f.early = reports
	return notices
}
