package gateway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/store"
)

const (
	markEvery = 2 * time.Second

	eventRestored, eventRestoreConfirmed = "restored", "restore_confirmed"
)

var errRolledBack = fmt.Errorf("%w: it lacks changes that this gateway has seen; if that was meant, stop every gateway and run 'attestgate restore --in-place'", store.ErrRolledBack)

// extends returns the log's checkpoint, or errRolledBack if the log does not begin with
// one that was seen before.
func (f *folder) extends(ctx context.Context, seen ledger.Checkpoint) (ledger.Checkpoint, error) {
	log := f.store.Log()
	head, err := log.Checkpoint(ctx)
	if err != nil || seen.Size == 0 || head.Root == seen.Root {
		return head, err
	}
	if head.Size < seen.Size {
		return head, errRolledBack
	}
	tree, err := log.Tree(ctx, seen.Size)
	if err == nil && tree.Root() != seen.Root {
		err = errRolledBack
	}
	return head, err
}

// checkMark refuses a database that is older than the checkpoint kept in the folder.
// A log that is damaged is for 'ledger check' to name, and stops no renewal.
func (g *Gateway) checkMark(ctx context.Context) error {
	note, err := os.ReadFile(g.path(markFile))
	if err != nil || len(note) == 0 {
		return nil //nolint:nilerr // A folder that cannot be written has no mark.
	}
	// A checkpoint that these keys cannot open was signed by a later one.
	if g.mark, err = g.keys().Ledger.Open(string(note)); err != nil {
		return fmt.Errorf("%s: %w, so %w", g.path(markFile), err, errRolledBack)
	}
	if _, err := g.extends(ctx, g.mark); errors.Is(err, store.ErrRolledBack) {
		return err
	}
	return nil
}

// keepMarking notices a database that goes back in time under a running gateway, as
// after a failover to a standby that was behind. It also keeps the folder's files current.
func (g *Gateway) keepMarking(ctx context.Context) {
	for {
		g.moveMark(ctx)
		select {
		case <-ctx.Done():
			return
		case <-time.After(markEvery):
		}
	}
}

func (g *Gateway) moveMark(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	head, err := g.extends(ctx, g.mark)
	if g.noteRollback(err) == nil && head.Note != g.mark.Note {
		g.mark = head
		// The folder may be read-only.
		_, _ = disk.Write(g.path(markFile), []byte(head.Note), 0o644), g.publish()
	}
}

// Unconfirmed returns a problem while a restored database waits for an admin. Until
// then nodes and routers must be told nothing, which they ride out as an outage.
func (g *Gateway) Unconfirmed() error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.status.Status != store.Restored {
		return nil
	}
	return api.Refuse(api.RestoreUnconfirmed, "this gateway was restored at %s, and serves once an admin has run 'attestgate restore confirm'", stamp(g.status.Since))
}

// ConfirmRestore puts a restored gateway into service.
func (g *Gateway) ConfirmRestore(ctx context.Context, admin Admin) (api.Health, error) {
	err := g.update(ctx, func(c *store.Change) error {
		if g.status.Status != store.Restored {
			return api.Refuse(api.Conflict, "no restore waits to be confirmed")
		}
		c.Standing, c.Events = &store.Standing{Since: g.now().UTC()}, []store.Event{g.event(eventRestoreConfirmed, "", admin.id)}
		return nil
	}, nil)
	return g.Health(), err
}
