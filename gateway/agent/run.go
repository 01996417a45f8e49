package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
)

const (
	firstPause = 250 * time.Millisecond
	// maxPause bounds the pause between failed attempts.
	maxPause = 30 * time.Second
	// minPause keeps a node with very short timers from spinning.
	minPause = 50 * time.Millisecond
)

// Run attests and renews until ctx ends. It outlasts every refusal and outage:
// a node that was denied returns by passing again.
func (a *Agent) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { a.keepAttesting(ctx) })
	wg.Go(func() { a.keepRenewing(ctx) })
	wg.Wait()
}

// sleep reports false if ctx ended first. A signal on wake cuts it short.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(max(d, minPause)):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A backoff paces the attempts after failures, and logs each new cause once.
type backoff struct {
	agent    *Agent
	what     string
	failures int
	logged   string
}

func (b *backoff) reset() { b.failures, b.logged = 0, "" }

// after returns the pause that follows an error, at most limit unless the
// gateway asked for more.
func (b *backoff) after(err error, limit time.Duration) time.Duration {
	if cause := err.Error(); cause != b.logged {
		b.logged = cause
		b.agent.logFailure(b.what, err)
	}
	b.failures++
	pause := jitter(min(firstPause<<min(b.failures-1, 16), limit))
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.RetryAfter > 0 {
		// The gateway expects this to clear up, so the pause stays short.
		return min(max(pause, problem.RetryAfter), jitter(3*problem.RetryAfter))
	}
	return pause
}

func (a *Agent) logFailure(what string, err error) {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		a.log.Warn(what+" failed", "error", err)
		return
	}
	a.log.Warn(what+" refused", "code", problem.Code, "detail", problem.Detail)
	for _, r := range problem.Reasons {
		a.log.Warn("reason", "code", r.Code, "device", r.Device, "message", r.Message)
	}
}

func (a *Agent) keepAttesting(ctx context.Context) {
	retry := backoff{agent: a, what: "attestation"}
	interval := maxPause
	for {
		grant, err := a.Attest(ctx)
		var pause time.Duration
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			pause = retry.after(err, min(interval, maxPause))
		default:
			retry.reset()
			interval = max(grant.AttestAt.Sub(grant.IssuedAt), firstPause)
			pause = jitter(interval)
		}
		if !sleep(ctx, pause, nil) {
			return
		}
	}
}

// keepRenewing replaces the entitlement halfway through its life if no
// attestation has, and lets go of the lease when it ends.
func (a *Agent) keepRenewing(ctx context.Context) {
	retry := backoff{agent: a, what: "renewal"}
	if a.keys.restored {
		// The lease may still stand while the devices are slow to answer.
		_, _ = a.Renew(ctx) // if not, attestation says why
	}
	for {
		a.mu.Lock()
		held := a.lease
		a.mu.Unlock()
		pause := time.Until(held.renewAt)
		switch now := time.Now(); {
		case held.grant == nil:
			pause = time.Hour
		case !now.Before(held.ends):
			a.log.Error("the lease has ended", "node", a.name)
			// An answer that is newer than this lease, or on its way, still counts.
			_ = a.settle(ctx, held.asked, nil, api.Refuse(api.LeaseExpired, "the lease has ended")) // it returns that error
		case !now.Before(held.renewAt):
			bounded, cancel := context.WithDeadline(ctx, held.ends)
			if _, err := a.Renew(bounded); err != nil && ctx.Err() == nil {
				pause = min(retry.after(err, maxPause), time.Until(held.ends))
			} else {
				retry.reset()
			}
			cancel()
		}
		if !sleep(ctx, pause, a.changed) {
			return
		}
	}
}
