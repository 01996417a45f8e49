package verifiers_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
)

// A driver is a fake with every optional method.
type driver struct{ fake }

func (d driver) SetReady(context.Context, bool) error                    { return d.run() }
func (d driver) Activate(context.Context, verifiers.TPMCredential) error { return d.run() }

func (d driver) Identity(context.Context) (*verifiers.TPMIdentity, error) {
	return &verifiers.TPMIdentity{}, d.run()
}

func TestGuardAllowsOneStuckCall(t *testing.T) {
	methods := map[string]func(context.Context, *verifiers.Guarded) error{
		"Collect":  func(ctx context.Context, g *verifiers.Guarded) error { _, err := g.Collect(ctx, nil); return err },
		"Identity": func(ctx context.Context, g *verifiers.Guarded) error { _, err := g.Identity(ctx); return err },
		"Activate": func(ctx context.Context, g *verifiers.Guarded) error {
			return g.Activate(ctx, verifiers.TPMCredential{})
		},
		"SetReady": func(ctx context.Context, g *verifiers.Guarded) error { return g.SetReady(ctx, true) },
	}
	for name, first := range methods {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var calls atomic.Int32
				answer := make(chan struct{})
				g := verifiers.Guard(driver{fake{run: func() error { calls.Add(1); <-answer; return nil }}}, time.Minute)
				start := time.Now() // on the bubble's clock
				vt.Refused(t, first(t.Context(), g), "did not answer within 1m0s")
				for _, later := range methods {
					vt.Refused(t, later(t.Context(), g), "still stuck")
				}
				if waited := time.Since(start); waited != time.Minute || calls.Load() != 1 {
					t.Errorf("waited %s and made %d calls, want one deadline and one call", waited, calls.Load())
				}
				close(answer)
				synctest.Wait()
				if err := first(t.Context(), g); err != nil || calls.Load() != 2 {
					t.Errorf("once the device is back: %v after %d calls", err, calls.Load())
				}
			})
		})
	}
}

func TestGuardObeysTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan struct{})
		defer close(answer)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if _, err := verifiers.Guard(fake{run: func() error { <-answer; return nil }}, time.Minute).Collect(ctx, nil); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the caller's cancellation", err)
		}
	})
}

func TestGuardOfAPlainCollector(t *testing.T) {
	g := verifiers.Guard(fake{verifiers.SNP, func() error { return verifiers.ErrAbsent }}, time.Minute)
	if _, err := g.Collect(t.Context(), nil); !errors.Is(err, verifiers.ErrAbsent) || g.Kind() != verifiers.SNP {
		t.Errorf("got %v from kind %s", err, g.Kind())
	}
	id, err := g.Identity(t.Context())
	if err := errors.Join(err, g.Activate(t.Context(), verifiers.TPMCredential{}), g.SetReady(t.Context(), true)); id != nil || err != nil {
		t.Errorf("the methods that it lacks gave %v and %v", id, err)
	}
}
