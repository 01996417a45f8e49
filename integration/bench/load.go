package main

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/internal/farm"
)

const (
	concurrentStreams = 1000
	streamEvents      = 100
	streamTime        = 20 * time.Second
)

// A tally counts the outcomes of the requests that began while it was current.
type tally struct {
	whole, dropped, refused, running atomic.Int64
}

// A load keeps streams running, and never sends one again.
type load struct {
	tally      atomic.Pointer[tally]
	open, peak atomic.Int64
	// stop cuts the running streams, and finish lets them end.
	stop, finish func()

	mu sync.Mutex
	// receipts are those that the callers were told of.
	receipts []receipt.ID
}

// startLoad starts its callers evenly over the time of one stream.
func startLoad(ctx context.Context, address string, streams int) (*load, *tally) {
	ctx, cancel := context.WithCancel(ctx)
	var callers sync.WaitGroup
	starting, last := context.WithCancel(ctx)
	l := &load{stop: func() { cancel(); callers.Wait() }, finish: func() { last(); callers.Wait() }}
	first := l.newTally()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: streams}, Timeout: 3 * streamTime}
	var ids atomic.Int64
	for i := range streams {
		callers.Go(func() {
			for wait := streamTime * time.Duration(i) / time.Duration(streams); pause(starting, wait) == nil; {
				if wait = 0; !l.stream(ctx, client, address, ids.Add(1)) {
					wait = time.Second
				}
			}
		})
	}
	return l, first
}

func (l *load) newTally() *tally {
	t := &tally{}
	l.tally.Store(t)
	return t
}

func (l *load) stream(ctx context.Context, client *http.Client, address string, id int64) (whole bool) {
	t := l.tally.Load()
	t.running.Add(1)
	defer t.running.Add(-1)
	stream, err := farm.Prompt{ID: id, Events: streamEvents, Gap: streamTime / streamEvents}.Open(ctx, client, address)
	if err == nil {
		if id, err := uuid.Parse(stream.Response.Header.Get(receipt.IDHeader)); err == nil {
			l.mu.Lock()
			l.receipts = append(l.receipts, id)
			l.mu.Unlock()
		}
		raise(&l.peak, l.open.Add(1))
		err = stream.Finish()
		l.open.Add(-1)
	}
	switch _, refused := errors.AsType[*farm.Refusal](err); {
	case err == nil:
		t.whole.Add(1)
	case ctx.Err() != nil:
	case refused && t.refused.Add(1) == 1:
		say("the first refusal: %q", err)
	case !refused && t.dropped.Add(1) == 1:
		say("the first drop: %v", err)
	}
	return err == nil
}

// raise makes a value at least n.
func raise(value *atomic.Int64, n int64) {
	for old := value.Load(); n > old && !value.CompareAndSwap(old, n); {
		old = value.Load()
	}
}
