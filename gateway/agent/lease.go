package agent

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// A lease is the agent's last word from the gateway. Its times are on the
// node's own clock, counted from when it asked.
type lease struct {
	// grant is nil while the node is not admitted.
	grant         *api.Grant
	renewAt, ends time.Time
	// asked orders answers: an older one never replaces a newer.
	asked time.Time
}

// jitter returns between 80% and all of d, so that a fleet spreads out.
func jitter(d time.Duration) time.Duration {
	return d - time.Duration(rand.Float64()*0.2*float64(d)) //nolint:gosec // Timing needs no secrecy.
}

// Grant returns the node's grant, if its lease stands.
func (a *Agent) Grant() (api.Grant, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lease.grant == nil || !time.Now().Before(a.lease.ends) {
		return api.Grant{}, false
	}
	return *a.lease.grant, true
}

// putsOut reports whether an error is the gateway's word that the node may not
// serve. An outage, or a verdict of unknown, is not.
func putsOut(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		return false
	}
	switch problem.Code {
	case api.NodeRevoked, api.LeaseExpired, api.UnknownKey, api.PendingApproval, api.DeviceBanned, api.DeviceClaimed:
		return true
	default:
		return problem.Result == policy.Fail
	}
}

// settle applies the answer to a request made at asked, and returns its error.
func (a *Agent) settle(ctx context.Context, asked time.Time, grant *api.Grant, err error) error {
	if err != nil && !putsOut(err) {
		return err
	}
	next := lease{grant: grant, asked: asked}
	if grant != nil {
		next.renewAt = asked.Add(jitter(grant.ExpiresAt.Sub(grant.IssuedAt) / 2))
		next.ends = asked.Add(grant.LeaseEndsAt.Sub(grant.IssuedAt))
	}
	if storeErr := a.replace(next); storeErr != nil {
		a.log.Error("writing the state folder failed", "error", storeErr)
	}
	a.setReady(ctx)
	return err
}

func (a *Agent) replace(next lease) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if next.asked.Before(a.lease.asked) {
		return nil
	}
	if old := a.lease.grant; next.grant != nil && (old == nil || old.State != next.grant.State) {
		a.log.Info("node "+string(next.grant.State), "node", a.name, "pool", next.grant.Pool, "lease_ends", next.grant.LeaseEndsAt)
	}
	a.lease = next
	select {
	case a.changed <- struct{}{}:
	default:
	}
	return a.folder.publish(next.grant)
}

// A gate is what the GPUs were last told.
type gate struct {
	sync.Mutex
	known, ready bool
}

// setReady makes the GPUs accept work exactly while the node is admitted. It
// touches them only when that changes.
func (a *Agent) setReady(ctx context.Context) {
	a.gate.Lock()
	defer a.gate.Unlock()
	a.mu.Lock()
	ready, devices := a.lease.grant != nil, a.required(a.kinds)
	a.mu.Unlock()
	if a.gate.known && a.gate.ready == ready {
		return
	}
	a.gate.known, a.gate.ready = len(devices) > 0, ready
	for _, d := range devices {
		if err := d.SetReady(ctx, ready); err != nil && !errors.Is(err, verifiers.ErrAbsent) {
			a.log.Error("setting the GPUs' ready state failed", "ready", ready, "error", err)
			a.gate.known = false // so the next answer tries again
		}
	}
}
