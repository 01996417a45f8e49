package gateway

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// maxKept bounds what is kept of refused evidence, which anyone with a join token can send.
const maxKept = 512 << 10

// ifSmall returns a value, or nil if its JSON is over maxKept.
func ifSmall[T any](value T) *T {
	if data, err := json.Marshal(value); err != nil || len(data) > maxKept {
		return nil
	}
	return &value
}

func keptReport(r verifiers.Report) *verifiers.Report {
	r.Warnings = nil
	return ifSmall(r)
}

// noteOutcome logs a refusal and keeps it for the operator, unless the node's
// state already shows it.
func (g *Gateway) noteOutcome(a *admission, s standing, err error) {
	problem, refused := errors.AsType[*api.Problem](err)
	if !refused || problem.Code == api.PendingApproval || s.current && problem.Result == policy.Fail {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.forgetAttempt(s.name)
		return
	}
	next := attempt{
		Pool: s.pool, Inconclusive: problem.RetryAfter > 0,
		Attempt: api.Attempt{At: g.now().UTC(), Code: problem.Code, Detail: problem.Detail, Reasons: firstReasons(problem.Reasons)},
	}
	switch problem.Result {
	case policy.Unknown:
		next.evidence = ifSmall(a.record.Evidence.WithoutLogs())
	case policy.Fail:
		next.Report = keptReport(a.report)
	default:
	}
	shared, err := json.Marshal(next)
	if err != nil {
		shared = nil // the other replicas then only forget the last
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	last := g.attempts[s.name]
	if last.Code != problem.Code {
		g.log.Warn("attestation refused", "node", s.name, "code", problem.Code, "detail", problem.Detail, "reasons", summarise(problem.Reasons))
	}
	if last.Code != problem.Code || !slices.Equal(last.Reasons, next.Reasons) {
		g.note(store.Attempt, s.name, string(shared))
	}
	g.remember(s.name, next)
}

// forgetAttempt drops a name's last refusal. The caller holds g.mu.
func (g *Gateway) forgetAttempt(name string) {
	if _, known := g.attempts[name]; known {
		delete(g.attempts, name)
		g.note(store.Attempt, name, "")
	}
}
