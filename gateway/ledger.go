package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/store"
)

const eventArchived = "archived"

// Ledger returns the gateway's log, for reading.
func (g *Gateway) Ledger() *store.Log { return g.store.Log() }

// errReading turns an error of the log's into a problem.
func (g *Gateway) errReading(err error) error {
	if err == nil {
		return nil
	}
	if !errors.Is(err, context.Canceled) {
		g.log.Error("reading the ledger failed", "error", err)
	}
	if errors.Is(err, store.ErrDamaged) {
		return api.Refuse(api.StoreUnavailable, "%v; see 'attestgate ledger check'", err)
	}
	return api.Refuse(api.StoreUnavailable, "the gateway cannot read its database; try again")
}

// locate gives an event the pool and the jurisdiction of its node, if there is one.
// The caller holds g.mu.
func (g *Gateway) locate(e *store.Event, n *store.Node) {
	if n == nil {
		return
	}
	pool, exists := g.policy.Pool(n.Pool)
	if e.Pool, e.Jurisdiction = n.Pool, pool.Jurisdiction; !exists && n.Hold != nil {
		e.Jurisdiction = n.Hold.Terms.Jurisdiction
	}
}

// locateAll is locate for the events of nodes that a change brings in or moves.
func (g *Gateway) locateAll(c store.Change) {
	nodes := make(map[string]*store.Node, len(c.Nodes))
	for _, n := range c.Nodes {
		nodes[n.Name] = n
	}
	for i := range c.Events {
		g.locate(&c.Events[i], nodes[c.Events[i].Node])
	}
}

// Checkpoint returns the log's checkpoint of this moment, and those that were cosigned.
func (g *Gateway) Checkpoint(ctx context.Context) (api.Checkpoints, error) {
	reply := api.Checkpoints{Key: g.keys().Ledger.String()}
	err := g.addCosigned(ctx, &reply)
	if err == nil {
		reply.Latest, err = g.Ledger().Checkpoint(ctx)
	}
	if len(reply.Cosigned) > 0 && reply.Cosigned[0].Size == reply.Latest.Size && reply.Cosigned[0].Root == reply.Latest.Root {
		reply.Latest = reply.Cosigned[0]
	}
	return reply, g.errReading(err)
}

// Tile returns what lies at a path of C2SP's tlog-tiles.
func (g *Gateway) Tile(ctx context.Context, path string) ([]byte, error) {
	data, err := g.Ledger().Tile(ctx, path)
	if errors.Is(err, store.ErrNoTile) {
		return nil, api.Refuse(api.NotFound, "the log has no tile %.80q", path)
	}
	return data, g.errReading(err)
}

// Archive moves one file's worth of old records out of the database.
func (g *Gateway) Archive(ctx context.Context, admin Admin, req api.ArchiveRequest) (api.Archive, error) {
	if req.Before.IsZero() {
		return api.Archive{}, api.Refuse(api.BadRequest, "before: want the time by which the records were logged")
	}
	busy := api.Refuse(api.Conflict, "another archive is being made; try again once it is done")
	if !g.archiving.TryLock() {
		return api.Archive{}, busy
	}
	defer g.archiving.Unlock()
	g.mu.RLock()
	event := g.event(eventArchived, "", admin.id)
	g.mu.RUnlock()
	made, err := g.store.Archive(ctx, req.Before, event)
	if errors.Is(err, store.ErrOvertaken) {
		return api.Archive{}, busy
	} else if err != nil {
		g.log.Error("archiving failed", "error", err)
		return api.Archive{}, api.Refuse(api.StoreUnavailable, "archiving failed, and no record is lost: %v", err)
	}
	return api.Archive(made), nil
}

// OpenLedger opens the log of a data folder for reading, without its private keys.
func OpenLedger(dir string, key ledger.Key) (*store.Log, error) {
	config, err := LoadConfig(filepath.Join(dir, ConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // a copy of the SQLite file and the archives is enough
	}
	if err != nil {
		return nil, err
	}
	return store.OpenLog(store.Location{Dir: dir, URL: config.Database}, key)
}

func parseReceiptID(text string) (uuid.UUID, error) {
	id, err := uuid.Parse(text)
	if err != nil {
		return id, api.Refuse(api.BadRequest, "want a receipt's id, as in the header Attestgate-Receipt, got %.80q", text)
	}
	return id, nil
}

// Receipt returns the records with an id, each proven up to one checkpoint.
func (g *Gateway) Receipt(ctx context.Context, text string) (reply api.Receipts, err error) {
	id, err := parseReceiptID(text)
	if err != nil {
		return reply, err
	}
	log := g.Ledger()
	page, err := log.Records(ctx, store.RecordQuery{ID: &id})
	if err != nil {
		return reply, g.errReading(err)
	}
	if len(page.Records) == 0 && page.Next == 0 {
		return reply, api.Refuse(api.NotFound, "the ledger has no receipt %s; a node sends its receipts within seconds, or after an outage", id)
	}
	if reply.Checkpoint, err = log.Checkpoint(ctx); err != nil {
		return reply, g.errReading(err)
	}
	reply.More = page.Next != 0
	for _, found := range page.Records {
		r := api.ProvenRecord{Content: found.Content, Record: found.Record}
		if r.Logged, err = ledger.ParseLeaf(found.Leaf); err == nil {
			r.Proof, err = log.Inclusion(ctx, found.Index, reply.Checkpoint.Size)
		}
		if err != nil {
			return reply, g.errReading(err)
		}
		if err := reply.Checkpoint.Includes(found.Entry, r.Proof); err != nil {
			return reply, g.errReading(fmt.Errorf("%w: %w", store.ErrDamaged, err))
		}
		reply.Records = append(reply.Records, r)
	}
	return reply, nil
}

// Runs says how whole the receipts of a node are, or with no name, of every node.
func (g *Gateway) Runs(ctx context.Context, node string) ([]api.Run, error) {
	found, err := g.Ledger().Runs(ctx, node)
	if err != nil {
		return nil, g.errReading(err)
	}
	if len(found) == 0 && node != "" {
		return nil, api.Refuse(api.NotFound, "no node named %.80q was ever admitted", node)
	}
	g.catchUp()
	g.mu.RLock()
	defer g.mu.RUnlock()
	runs := make([]api.Run, len(found))
	for i, r := range slices.Backward(found) {
		_, _, err := g.leased(r.Key)
		runs[i] = api.Run{Run: r, Running: err == nil && !r.Closed && (i+1 == len(found) || found[i+1].Key != r.Key)}
	}
	return runs, nil
}
