package gateway

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/gateway/store"
)

const (
	// pollEvery is how often a replica asks what the others have changed, and pollGap the
	// least time between two such questions, whoever prompts them.
	pollEvery, pollGap = 100 * time.Millisecond, 5 * time.Millisecond
	// freshenTime bounds the wait for news before an answer is given without them.
	freshenTime = time.Second
)

// A poller keeps a replica's memory up with a shared database.
type poller struct {
	due chan struct{}
	// cutOff is set while the last poll has failed.
	cutOff atomic.Bool

	mu sync.Mutex
	// next is the first poll that has yet to begin.
	next *poll
}

type poll struct {
	done chan struct{}
	err  error
}

func newPoller() *poller {
	return &poller{due: make(chan struct{}, 1), next: &poll{done: make(chan struct{})}}
}

// Freshen returns true once memory has all that other replicas had written before the
// call, or false if the database does not say in time. Without replicas it returns
// true at once.
func (g *Gateway) Freshen(ctx context.Context) bool {
	if !g.store.Shared() {
		return true
	}
	p := g.poller
	if p.cutOff.Load() {
		return false
	}
	p.mu.Lock()
	next := p.next
	p.mu.Unlock()
	select {
	case p.due <- struct{}{}:
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, freshenTime)
	defer cancel()
	select {
	case <-next.done:
		return next.err == nil
	case <-ctx.Done():
		return false
	}
}

func (g *Gateway) keepPolling(ctx context.Context) {
	p := g.poller
	for g.store.Shared() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollEvery):
		case <-p.due:
		}
		p.mu.Lock()
		this := p.next
		p.next = &poll{done: make(chan struct{})}
		p.mu.Unlock()
		this.err = g.readNews(ctx)
		close(this.done)
		switch was := p.cutOff.Swap(this.err != nil); {
		case this.err != nil && !was && ctx.Err() == nil:
			g.log.Error("this replica cannot read what the others have changed, and answers from memory", "error", this.err)
		case this.err == nil && was:
			g.log.Info("this replica follows the others again")
		}
		time.Sleep(pollGap)
	}
}

// readNews does not wait for a write, which may be stuck behind another replica's. What
// it has read is of no use if a write came between, and that write has caught up anyway.
func (g *Gateway) readNews(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for {
		g.mu.RLock()
		since := g.revision
		g.mu.RUnlock()
		news, err := g.store.News(ctx, since)
		if err != nil || news.Revision == since {
			return g.noteRollback(err)
		}
		g.mu.Lock()
		// During a turn, the only news is that turn's own.
		busy, moved := g.inTurn, g.revision != since
		if !busy && !moved {
			err = g.absorb(news)
		}
		behind := g.revision < news.Revision
		g.mu.Unlock()
		if err != nil || !behind {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// takeTurn brings memory up with the database ahead of a write. For a shared one it
// returns the turn that keeps the other replicas waiting, which endTurn ends. The
// caller holds g.writing.
func (g *Gateway) takeTurn(ctx context.Context) (*store.Turn, error) {
	g.mu.RLock()
	since, doubt := g.revision, g.unwritten.keys
	g.mu.RUnlock()
	if !g.store.Shared() {
		if !doubt {
			return nil, nil //nolint:nilnil // Only replicas take turns.
		}
		state, err := g.store.Load(ctx)
		if err != nil {
			return nil, err
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		return nil, g.absorb(store.State{Keyring: state.Keyring, Models: state.Models})
	}
	turn, err := g.store.Begin(ctx, since)
	if err != nil {
		return nil, g.noteRollback(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if turn.News.Revision > g.revision { // or a poll has just read the same
		err = g.absorb(turn.News)
	}
	if g.inTurn = err == nil; err != nil {
		turn.Close()
		return nil, err
	}
	return turn, nil
}

// endTurn notes how far the database has come. The caller holds g.mu.
func (g *Gateway) endTurn(turn *store.Turn, committed bool) {
	if g.inTurn = false; turn != nil && committed {
		g.revision = turn.News.Revision
	}
}

func (g *Gateway) noteRollback(err error) error {
	if errors.Is(err, store.ErrRolledBack) && !g.rolledBack.Swap(true) {
		g.store.Halt(errRolledBack)
		g.log.Error("this gateway writes nothing more, and answers from memory", "error", errRolledBack)
	}
	return err
}
