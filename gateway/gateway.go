// Package gateway decides which nodes may work: it runs the admission sequence
// and keeps each node's state.
//
// Renewals and health read memory alone. A grant is on disk before it is
// answered; a denial holds in memory at once and is written as soon as it can be.
// Replicas on one database decide each change in turn, after reading the others'.
//
// # Trust
//
// The gateway trusts its data folder, its clock and the vendors' roots. A node
// is believed only through its evidence, and its pool only through its join
// token. Callers of the admin methods must have passed [Gateway.Authenticate].
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// CollateralSkew is how far a vendor's clock may run ahead of ours.
const CollateralSkew = 5 * time.Minute

// Options are what a program, not an operator, chooses about a gateway.
type Options struct {
	// Now defaults to time.Now.
	Now func() time.Time
	Log *slog.Logger
}

// committer is the one way in which state is written.
type committer interface {
	Commit(ctx context.Context, c store.Change) error
}

// A Gateway is an open data folder. It is safe for concurrent use.
type Gateway struct {
	folder
	config    Config
	now       func() time.Time
	log       *slog.Logger
	suite     *suite.Suite
	trust     []byte // as events record it
	cache     *certs.Cache
	queue     *queue
	intake    *intake
	cosigners []*cosigner
	// archiving and paging each let one call at a time read the log in bulk.
	archiving, paging sync.Mutex
	reviews           reviews
	contacts          contacts
	foresight         foresight
	poller            *poller
	// mark is the last checkpoint seen, and rolledBack is set once the database lacks it.
	mark       ledger.Checkpoint
	rolledBack atomic.Bool

	stop context.CancelFunc
	work sync.WaitGroup

	// writing is held from deciding a change until it is in memory. Denials and
	// reads never take it, so a stuck database delays neither.
	writing chan struct{}
	writer  committer

	mu sync.RWMutex
	memory
}

// Open starts the gateway of a data folder that [Init] made. The configuration
// is usually the folder's own, from [LoadConfig].
func Open(ctx context.Context, dir string, config Config, options Options) (_ *Gateway, err error) {
	if err := config.check(nil); err != nil {
		return nil, fmt.Errorf("the configuration: %w", err)
	}
	g := &Gateway{config: config, now: options.Now, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), writing: make(chan struct{}, 1)}
	if g.now == nil {
		g.now = time.Now
	}
	g.queue, g.reviews.due = newQueue(config.Limits.Queue), make(chan struct{}, 1)
	g.intake, g.poller, g.foresight.due = newIntake(), newPoller(), make(chan struct{}, 1)
	g.contacts.started = g.now()
	defer func() {
		if err != nil {
			err = errors.Join(err, g.release())
		}
	}()
	state, err := g.openFolder(ctx, dir)
	if err != nil {
		return nil, err
	}
	if err := g.openSuite(ctx); err != nil {
		return nil, err
	}
	if g.cosigners, err = newCosigners(config.Ledger.Witnesses); err != nil {
		return nil, err
	}
	g.memory = newMemory(state)
	if state.Policy != "" {
		if g.policy, err = policy.Parse([]byte(state.Policy)); err != nil {
			return nil, fmt.Errorf("the stored policy: %w", err)
		}
	}
	// A crash may have come between storing a policy and its evictions.
	g.mu.Lock()
	g.absorbNotes(state.Notes)
	g.rejudge(g.policy, nil)
	g.announceAll()
	g.mu.Unlock()
	g.reviews.request() // or between storing collateral and its evictions

	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	g.stop = stop
	for _, loop := range []func(context.Context){
		g.recordBacklog, g.keepReviewing, g.keepTime, g.keepCosigning, g.keepPolling, g.keepTelling, g.keepMarking, g.keepRotating, g.keepForeseeing,
	} {
		g.work.Go(func() { loop(background) })
	}
	return g, nil
}

func (g *Gateway) openFolder(ctx context.Context, dir string) (state store.State, err error) {
	if err := requireFinished(dir); err != nil {
		return state, err
	}
	if state, err = g.open(ctx, dir, g.config.Database); err != nil {
		return state, err
	}
	if err := state.Standing.Status.Err(); err != nil {
		return state, fmt.Errorf("the database of %s: %w", dir, err)
	}
	g.writer = g.store
	return state, g.checkMark(ctx)
}

func (g *Gateway) openSuite(ctx context.Context) error {
	tpmTrust, err := loadTPMTrust(g.config.Trust.TPM, g.keys())
	if err != nil {
		return err
	}
	var group certs.Group
	if g.store.Shared() {
		group = g.store
	}
	g.cache, err = certs.NewCache(ctx, certs.CacheConfig{
		Storage: g.store, Group: group, MaxAge: g.config.Timers.CollateralRefresh, Retry: g.config.Timers.CollateralRetry, Now: g.now, Log: g.log,
		Changed: g.reviews.request,
	})
	if err != nil {
		return err
	}
	g.closers = append(g.closers, func() error { g.cache.Close(); return nil })
	config := suite.Config{
		Trust: certs.Anchors{Certificates: g.keys().SimulationRoots}, TPMTrust: tpmTrust,
		Cache: g.cache, Vendors: g.config.Vendors, Offline: g.config.Offline,
	}
	if g.trust, err = ledger.MarshalTrust(config, g.config.Revocation); err != nil {
		return err
	}
	g.suite, err = suite.New(config)
	return err
}

func loadTPMTrust(paths []string, k *keys.Keys) (certs.Anchors, error) {
	anchors, err := suite.LoadTrust(paths)
	if err != nil {
		return anchors, fmt.Errorf("TPM trust: %w", err)
	}
	if i := slices.IndexFunc(anchors.Certificates, certs.Simulated); i >= 0 && !k.Simulated() {
		return anchors, fmt.Errorf("TPM trust: %q is a simulator's certificate, and this gateway was not initialised for simulation", certs.Name(anchors.Certificates[i]))
	}
	return anchors, nil
}

// Close writes any denial that is not yet on disk, and releases the folder.
func (g *Gateway) Close() error {
	g.stop()
	g.work.Wait()
	err := g.flush(context.Background())
	if !g.poller.cutOff.Load() {
		g.moveMark(context.Background())
	}
	return errors.Join(err, g.release())
}

// Config returns the gateway's configuration.
func (g *Gateway) Config() Config { return g.config }

// Now returns the time on the gateway's clock.
func (g *Gateway) Now() time.Time { return g.now() }

// Simulated reports whether the gateway was initialised for simulation.
func (g *Gateway) Simulated() bool { return g.keys().Simulated() }

// TLS returns the settings with which to serve.
func (g *Gateway) TLS() *tls.Config { return keys.ServerTLS(g.keys, g.config.Hosts()) }
