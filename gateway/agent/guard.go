package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/attestgate/attestgate/verifiers"
)

// A guarded is a collector behind a deadline. A driver call cannot be cancelled,
// so while one is stuck the device's breaker is open: further calls fail at once
// instead of piling up behind it.
type guarded struct {
	verifiers.Collector
	timeout time.Duration

	turn  sync.Mutex
	stuck chan struct{} // closed when the abandoned call returns
}

func guard(c verifiers.Collector, timeout time.Duration) *guarded {
	return &guarded{Collector: c, timeout: timeout}
}

func call[T any](ctx context.Context, g *guarded, f func(context.Context) (T, error)) (T, error) {
	var none T
	g.turn.Lock()
	defer g.turn.Unlock()
	if g.stuck != nil {
		select {
		case <-g.stuck:
			g.stuck = nil
		default:
			return none, errors.New("an earlier call to the device is still stuck")
		}
	}
	limited, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = f(limited)
	}()
	select {
	case <-done:
		return value, err
	case <-limited.Done():
		g.stuck = done
		if ctx.Err() != nil {
			return none, ctx.Err()
		}
		return none, fmt.Errorf("the device did not answer within %s", g.timeout)
	}
}

// Collect implements [verifiers.Collector].
func (g *guarded) Collect(ctx context.Context, nonce []byte) (verifiers.Evidence, error) {
	return call(ctx, g, func(ctx context.Context) (verifiers.Evidence, error) { return g.Collector.Collect(ctx, nonce) })
}

// identity returns nil for a device that cannot activate credentials.
func (g *guarded) identity(ctx context.Context) (identity *verifiers.TPMIdentity, err error) {
	if tpm, ok := g.Collector.(verifiers.Activator); ok {
		identity, err = call(ctx, g, tpm.Identity)
	}
	return identity, err
}

func (g *guarded) activate(ctx context.Context, credential verifiers.TPMCredential) (err error) {
	if tpm, ok := g.Collector.(verifiers.Activator); ok {
		_, err = call(ctx, g, func(ctx context.Context) (struct{}, error) { return struct{}{}, tpm.Activate(ctx, credential) })
	}
	return err
}

func (g *guarded) setReady(ctx context.Context, ready bool) (err error) {
	if gate, ok := g.Collector.(verifiers.Gate); ok {
		_, err = call(ctx, g, func(ctx context.Context) (struct{}, error) { return struct{}{}, gate.SetReady(ctx, ready) })
	}
	return err
}
