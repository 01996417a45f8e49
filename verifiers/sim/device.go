package sim

import (
	"context"
	"sync"
)

// A device is what every simulated device has: settings that a test may change
// while an agent is using it.
type device[S any] struct {
	mu       sync.Mutex
	settings S
	stall    chan struct{}
}

// Set changes the device's settings.
func (d *device[S]) Set(change func(*S)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.settings)
}

// Stall makes calls to the device block, past any deadline as a stuck driver's
// do, until the returned function is called.
func (d *device[S]) Stall() (resume func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	stall := make(chan struct{})
	d.stall = stall
	return sync.OnceFunc(func() { close(stall) })
}

// read returns the settings once the device answers.
func (d *device[S]) read(ctx context.Context) (S, error) {
	d.mu.Lock()
	stall := d.stall
	d.mu.Unlock()
	if stall != nil {
		<-stall
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.settings, ctx.Err()
}
