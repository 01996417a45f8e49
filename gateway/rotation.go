package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/keys"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/gateway/token"
)

const (
	eventKeyRotated, eventKeyWithdrawn = "key_rotated", "key_withdrawn"
	// keySkew keeps a replaced token key published a little past its last token.
	keySkew = 5 * time.Minute
)

// KeysConfig is the schedule of keys.
type KeysConfig struct {
	// TokenEvery is how long a token key signs. Zero leaves its rotation to an admin.
	TokenEvery time.Duration `yaml:"token_every"`
	// PublishAhead is how long a new token key or node CA is published before it is used.
	PublishAhead time.Duration `yaml:"publish_ahead"`
}

// KeySet returns the keys of every token that may be valid now or soon.
func (g *Gateway) KeySet() token.KeySet {
	return g.keys().Published(g.now().Add(-g.config.Timers.Entitlement - keySkew))
}

// Keys describes every generation of every key.
func (g *Gateway) Keys() api.Keys {
	k := g.keys()
	files := publicFiles(k)
	list := api.Keys{CA: string(files[CAFile]), NodeCA: string(files[NodeCAFile]), LedgerKey: string(files[LedgerKeyFile]), InModule: g.root.Module() != nil}
	for _, d := range k.Describe(g.now()) {
		list.Keys = append(list.Keys, api.Key{Purpose: string(d.Purpose), ID: d.ID, NotBefore: d.NotBefore, Status: d.Status})
	}
	return list
}

// RotateKey replaces one key.
func (g *Gateway) RotateKey(ctx context.Context, admin Admin, req api.RotationRequest) (api.Keys, error) {
	r := keys.Rotation{Purpose: keys.Purpose(req.Purpose), Compromised: req.Compromised}
	if !slices.Contains(keys.Purposes(), r.Purpose) {
		return api.Keys{}, api.Refuse(api.BadRequest, "no key is named %.40q; the keys are %v", req.Purpose, keys.Purposes())
	}
	err := g.rotate(ctx, admin.id, r, func() bool { return true })
	return g.Keys(), err
}

// rotate does nothing unless due says so in its turn.
func (g *Gateway) rotate(ctx context.Context, actor string, r keys.Rotation, due func() bool) error {
	var next *keys.Keys
	err := g.update(ctx, func(c *store.Change) (err error) {
		if !due() {
			return nil
		}
		r.Now, r.Lead = g.now(), g.config.Keys.PublishAhead
		if next, err = g.keys().Rotate(r); err != nil {
			return err
		}
		if r.Purpose == keys.Models {
			if c.Models, err = g.rewrap(next); err != nil {
				return err
			}
		}
		event := g.event(eventKeyRotated, "", actor)
		if event.Subject = string(r.Purpose); r.Compromised {
			event.Kind = eventKeyWithdrawn
		}
		c.Signer, c.Events = next.Ledger, []store.Event{event}
		c.Keyring, err = g.root.Seal(next)
		return err
	}, func() {
		if next != nil {
			g.use(next)
		}
	})
	if err == nil && next != nil {
		g.log.Info("key rotated", "key", r.Purpose, "in_use_from", next.Newest(r.Purpose), "compromised", r.Compromised)
		_ = g.publish() // the folder may be read-only
	}
	return err
}

// rewrap returns every model with its key wrapped anew. The caller holds g.mu.
func (g *Gateway) rewrap(next *keys.Keys) (models []*store.Model, err error) {
	for m := range maps.Values(g.models) {
		m = new(*m)
		key, err := g.keys().Unwrap(m.WrappedKey, wrapLabel(m.Version))
		if err == nil {
			m.WrappedKey, err = next.Wrap(key, wrapLabel(m.Version))
		}
		if err != nil && m.RevokedAt.IsZero() {
			return nil, api.Refuse(api.Conflict, "model %s: %v; revoke it, and rotate again", m.Ref, err)
		}
		models = append(models, m)
	}
	return models, nil
}

// keepRotating publishes each token key ahead of its time. Of several replicas, the
// first to take its turn does so.
func (g *Gateway) keepRotating(ctx context.Context) {
	c := g.config.Keys
	due := func() bool { return !g.now().Before(g.keys().Newest(keys.Token).Add(c.TokenEvery - c.PublishAhead)) }
	for c.TokenEvery > 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if due() && g.Unconfirmed() == nil {
			_ = g.rotate(ctx, "", keys.Rotation{Purpose: keys.Token}, due) // update has logged it, and the old key signs on
		}
	}
}

// Reseal puts a folder's keys under a new root, in a module if one is given. Replicas
// that have the old root go on from memory until they are restarted with the new.
//
// The folder holds both roots while the database changes, so a crash loses nothing.
func Reseal(ctx context.Context, dir string, config Config, module *keys.Module) error {
	return inFolder(ctx, dir, config.Database, func(f *folder, state store.State) error {
		root, err := keys.NewRoot(module)
		if err != nil {
			return err
		}
		save := func(r *keys.Root) error {
			data, err := r.Marshal()
			if err != nil {
				return err
			}
			return disk.Write(f.path(keysFile), data, 0o600)
		}
		if err := save(root.After(f.root)); err != nil {
			return err
		}
		change := store.Change{Events: []store.Event{{ID: rand.Text(), At: time.Now(), Kind: eventKeyRotated, Subject: "root"}}}
		if f.store.Shared() {
			if change.Turn, err = f.store.Begin(ctx, state.Revision); err != nil {
				return err
			}
			defer change.Turn.Close()
			if change.Turn.News.Keyring != nil {
				return errors.New("a gateway has just rotated a key; run this again")
			}
		}
		if change.Keyring, err = root.Seal(f.keys()); err == nil {
			err = f.store.Commit(ctx, change)
		}
		if err != nil {
			return fmt.Errorf("%w; %s holds both roots, so run this again", err, keysFile)
		}
		return save(root)
	})
}
