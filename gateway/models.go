package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/policy"
)

const maxAttachments, maxAttachmentName = 64, 255

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// wrapLabel ties a wrapped key to its version, so that none can be moved to another
// in the database.
func wrapLabel(v weights.Version) string {
	return fmt.Sprint("model ", v.Ref, " ", v.ID, " ", v.Digest)
}

func describeModel(m *store.Model) api.Model {
	return api.Model{Version: m.Version, RevokedAt: m.RevokedAt}
}

// versions returns a model's versions, oldest first. The caller holds g.mu.
func (m *memory) versions(name string) (all []*store.Model) {
	for ref := (weights.Ref{Name: name, Version: 1}); m.models[ref] != nil; ref.Version++ {
		all = append(all, m.models[ref])
	}
	return all
}

// model finds a version. Without a number, that is the latest which is not revoked,
// or if all are, the latest. The caller holds g.mu.
func (m *memory) model(ref weights.Ref) (*store.Model, error) {
	found := m.models[ref]
	if ref.Version == 0 {
		for _, v := range m.versions(ref.Name) {
			if found == nil || v.RevokedAt.IsZero() || !found.RevokedAt.IsZero() {
				found = v
			}
		}
	}
	if found == nil {
		return nil, api.Refuse(api.NotFound, "no model is registered as %.80q", ref.String())
	}
	return found, nil
}

func checkModelRequest(req api.ModelRequest) error {
	if err := cmp.Or(policy.CheckName(req.Name), req.Manifest.Check()); err != nil {
		return err
	}
	if len(req.Attachments) > maxAttachments {
		return fmt.Errorf("the attachments are over the limit of %d", maxAttachments)
	}
	for _, a := range req.Attachments {
		if err := policy.CheckName(a.Kind); err != nil {
			return fmt.Errorf("an attachment's kind: %w", err)
		}
		if !sha256Pattern.MatchString(a.SHA256) || len(a.Name) > maxAttachmentName {
			return fmt.Errorf("attachment %s: want a SHA-256 in lower-case hex, and a name of at most %d bytes", a.Kind, maxAttachmentName)
		}
	}
	return nil
}

// RegisterModel stores a sealed model's key and manifest as its next version.
func (g *Gateway) RegisterModel(ctx context.Context, admin Admin, req api.ModelRequest) (api.Model, error) {
	if err := checkModelRequest(req); err != nil {
		return api.Model{}, api.Refuse(api.BadRequest, "%v", err)
	}
	key, err := json.Marshal(req.Key)
	if err != nil {
		return api.Model{}, api.Refuse(api.BadRequest, "the request has no key")
	}
	m := &store.Model{Manifest: req.Manifest, Version: weights.Version{
		ID: strings.ToLower(rand.Text()), Digest: req.Manifest.Digest(), Files: len(req.Manifest.Files), Attachments: req.Attachments,
	}}
	for _, f := range req.Manifest.Files {
		m.Bytes += f.Size
	}
	err = g.update(ctx, func(c *store.Change) (err error) {
		if req.Parent != nil {
			parent, err := g.model(*req.Parent)
			if err != nil {
				return err
			}
			m.Parent = &weights.Parent{Ref: parent.Ref, Digest: parent.Digest}
		}
		m.Ref, m.CreatedAt = weights.Ref{Name: req.Name, Version: len(g.versions(req.Name)) + 1}, g.now().UTC()
		m.WrappedKey, err = g.keys().Wrap(key, wrapLabel(m.Version))
		c.Models, c.Events = []*store.Model{m}, []store.Event{g.modelEvent(eventModelRegistered, m, "", admin.id)}
		return err
	}, nil)
	return describeModel(m), err
}

// modelEvent returns a new event about a version. The caller holds g.mu.
func (g *Gateway) modelEvent(kind string, m *store.Model, node, actor string) store.Event {
	event := g.event(kind, node, actor)
	event.Model = &m.Version
	return event
}

// Models lists every version, by name and then by number.
func (g *Gateway) Models() []api.Model {
	g.mu.RLock()
	defer g.mu.RUnlock()
	models := []api.Model{}
	for m := range maps.Values(g.models) {
		models = append(models, describeModel(m))
	}
	slices.SortFunc(models, func(a, b api.Model) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Ref.Version, b.Ref.Version))
	})
	return models
}

// Model returns one version with its manifest and lineage.
func (g *Gateway) Model(ref weights.Ref) (api.Model, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	m, err := g.model(ref)
	if err != nil {
		return api.Model{}, err
	}
	model := describeModel(m)
	model.Manifest = &m.Manifest
	for m.Parent != nil && g.models[m.Parent.Ref] != nil && len(model.Lineage) < len(g.models) {
		m = g.models[m.Parent.Ref]
		model.Lineage = append(model.Lineage, describeModel(m))
	}
	return model, nil
}

// RevokeModel ends a version at once and for good, or without a number, every
// version so far. The nodes that hold one are told.
func (g *Gateway) RevokeModel(ctx context.Context, admin Admin, ref weights.Ref) (revoked []api.Model, err error) {
	g.mu.Lock()
	_, err = g.model(ref)
	for _, m := range g.versions(ref.Name) {
		if ref.Version != 0 && m.Ref != ref {
			continue
		}
		if m.RevokedAt.IsZero() {
			m = new(*m)
			m.RevokedAt = g.now().UTC()
			g.putModel(m)
			g.unwritten.models = append(g.unwritten.models, m.Ref)
			g.unwritten.events = append(g.unwritten.events, g.modelEvent(eventModelRevoked, m, "", admin.id))
			g.log.Warn("model revoked", "model", m.Ref.String())
		}
		revoked = append(revoked, describeModel(m))
	}
	g.feed.wake()
	g.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return revoked, g.flushRevocation(ctx)
}

// putModel never undoes a revocation, which may not have been written yet.
func (m *memory) putModel(model *store.Model) {
	if old := m.models[model.Ref]; old != nil && old.ID == model.ID && model.RevokedAt.IsZero() && !old.RevokedAt.IsZero() {
		model = new(*model)
		model.RevokedAt = old.RevokedAt
	}
	m.models[model.Ref] = model
	if !model.RevokedAt.IsZero() && !slices.Contains(m.revokedModels, model.ID) {
		m.revokedModels = append(slices.Clip(m.revokedModels), model.ID)
	}
}
