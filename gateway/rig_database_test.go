package gateway

import (
	"context"
	"errors"
	"sync"

	"github.com/attestgate/attestgate/gateway/store"
)

// A writeFault is how writes fail.
type writeFault string

const (
	sound writeFault = "sound"
	// A lost write changes nothing. One that landed is on disk. Both report an error.
	lost   writeFault = "lost"
	landed writeFault = "landed"
)

// A database stands between a gateway and its real store.
type database struct {
	store committer

	mu    sync.Mutex
	fault writeFault
	gate  *gate
}

// A gate stops one write.
type gate struct {
	reached, open chan struct{}
}

func interpose(g *Gateway) *database {
	g.writing <- struct{}{}
	defer func() { <-g.writing }()
	d := &database{store: g.writer, fault: sound}
	g.writer = d
	return d
}

func (d *database) fail(fault writeFault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

func (d *database) Commit(ctx context.Context, c store.Change) error {
	d.mu.Lock()
	fault, gate := d.fault, d.gate
	d.gate = nil
	d.mu.Unlock()
	if gate != nil {
		close(gate.reached)
		<-gate.open
	}
	var err error
	if fault != lost {
		err = d.store.Commit(context.WithoutCancel(ctx), c) // a slow disk must not fail a test
	}
	if err == nil && fault != sound {
		err = errors.New("the disk reported an error")
	}
	return err
}

// stuck starts a call and returns once it is stuck in its write. The result lets
// the write go on, and returns the call's error.
func (r *rig) stuck(call func() error) (finish func() error) {
	r.t.Helper()
	check(r.t, r.flush(r.t.Context())) // or the backlog's write could be the one to stick
	g := &gate{make(chan struct{}), make(chan struct{})}
	open := sync.OnceFunc(func() { close(g.open) })
	r.t.Cleanup(open)
	r.database.mu.Lock()
	r.database.gate = g
	r.database.mu.Unlock()
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case <-g.reached:
	case err := <-done:
		r.t.Fatalf("the call wrote nothing, and returned %v", err)
	}
	return func() error { open(); return <-done }
}

// impatient returns a context for a caller who will not wait for the turn to write.
func (r *rig) impatient() context.Context {
	ctx, cancel := context.WithCancel(r.t.Context())
	cancel()
	return ctx
}
