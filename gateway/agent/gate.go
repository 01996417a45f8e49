package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/attestgate/attestgate/verifiers"
)

// A gate is what the GPUs were last told.
type gate struct {
	sync.Mutex
	known, ready bool
}

// keepGate follows the lease in a loop of its own, so that a stuck GPU delays
// neither a renewal nor a denial.
func (a *Agent) keepGate(ctx context.Context) {
	for sleep(ctx, time.Hour, a.gateDue) {
		a.setReady(ctx)
	}
}

// setReady makes the GPUs accept work once the node is admitted, and stops them
// when its streams are cut. Until then those streams need them. It touches the
// GPUs only when that changes.
func (a *Agent) setReady(ctx context.Context) {
	a.gate.Lock()
	defer a.gate.Unlock()
	_, ready := a.Grant()
	if stop := a.Streams().Err() != nil && !a.observe; !ready && !stop || a.gate.known && a.gate.ready == ready {
		return
	}
	a.mu.Lock()
	devices := a.required(a.kinds)
	a.mu.Unlock()
	a.gate.known, a.gate.ready = len(devices) > 0, ready
	for _, d := range devices {
		if err := d.SetReady(ctx, ready); err != nil && !errors.Is(err, verifiers.ErrAbsent) {
			a.log.Error("setting the GPUs' ready state failed", "ready", ready, "error", err)
			a.gate.known = false // so the next answer tries again
		}
	}
}
