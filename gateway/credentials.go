package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
)

const (
	eventCredentialCreated, eventCredentialRevoked = "credential_created", "credential_revoked"
	defaultCredentialTTL                           = 90 * 24 * time.Hour
)

// An Admin is a caller whose credential has been checked. Its role says what it may do.
type Admin struct {
	id   string
	role api.Role
}

// ID returns the id of the credential.
func (a Admin) ID() string { return a.id }

// Role returns the role of the credential.
func (a Admin) Role() api.Role { return a.role }

func isCredential(s store.Secret) bool { return slices.Contains(api.Roles(), api.Role(s.Role)) }

func expired(s store.Secret, now time.Time) bool {
	return !s.ExpiresAt.IsZero() && !now.Before(s.ExpiresAt)
}

// Authenticate checks a credential of any role.
func (g *Gateway) Authenticate(credential string) (Admin, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	switch record, ok := g.secret(credential); {
	case !ok || !isCredential(record):
		return Admin{}, api.Refuse(api.CredentialInvalid, "this route needs \"Authorization: Bearer\" with one of this gateway's credentials")
	case record.Revoked:
		return Admin{}, api.Refuse(api.CredentialInvalid, "credential %s was revoked", record.ID)
	case expired(record, g.now()):
		return Admin{}, api.Refuse(api.CredentialInvalid, "credential %s expired at %s", record.ID, stamp(record.ExpiresAt))
	case g.status.Status == store.Restored && record.CreatedAt.Before(g.status.Since):
		// It may have been revoked after the backup.
		return Admin{}, api.Refuse(api.CredentialInvalid, "until the restore is confirmed, only the credential that it wrote is accepted")
	default:
		return Admin{record.ID, api.Role(record.Role)}, nil
	}
}

func describeCredential(s store.Secret) api.Credential {
	return api.Credential{ID: s.ID, Name: s.Name, Role: api.Role(s.Role), CreatedAt: s.CreatedAt, ExpiresAt: s.ExpiresAt, Revoked: s.Revoked}
}

// CreateCredential makes a credential, whose text is given this once.
func (g *Gateway) CreateCredential(ctx context.Context, admin Admin, req api.CredentialRequest) (created api.Credential, err error) {
	switch err := policy.CheckName(req.Name); {
	case err != nil:
		return created, api.Refuse(api.BadRequest, "name: %v", err)
	case !slices.Contains(api.Roles(), req.Role):
		return created, api.Refuse(api.BadRequest, "role: want one of %v, got %.40q", api.Roles(), req.Role)
	case req.TTL < 0 || req.TTL > int64(maxTokenTTL.Seconds()):
		return created, api.Refuse(api.BadRequest, "a credential lasts between a second and ten years")
	}
	err = g.update(ctx, func(c *store.Change) error {
		now := g.now().UTC()
		record, text := newSecret(g.keys(), store.Secret{
			Role: store.Role(req.Role), Name: req.Name, CreatedAt: now, ExpiresAt: now.Add(cmp.Or(time.Duration(req.TTL)*time.Second, defaultCredentialTTL)),
		})
		event := g.event(eventCredentialCreated, "", admin.id)
		event.Subject = record.ID
		c.Secrets, c.Events, created = []store.Secret{record}, []store.Event{event}, describeCredential(record)
		created.Credential = text
		return nil
	}, nil)
	if err != nil {
		return api.Credential{}, err // the write may have landed, so no one may learn the text
	}
	return created, nil
}

// Credentials lists the credentials, oldest first.
func (g *Gateway) Credentials() []api.Credential {
	g.mu.RLock()
	defer g.mu.RUnlock()
	list := []api.Credential{}
	for _, s := range g.secrets {
		if isCredential(s) {
			list = append(list, describeCredential(s))
		}
	}
	slices.SortFunc(list, func(a, b api.Credential) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// RevokeCredential ends a credential at once, unless it is the last admin's.
func (g *Gateway) RevokeCredential(ctx context.Context, admin Admin, id string) (api.Credential, error) {
	g.mu.Lock()
	record, another := g.secrets[id], false
	for _, s := range g.secrets {
		another = another || s.ID != id && s.Role == store.Admin && !s.Revoked && !expired(s, g.now())
	}
	var err error
	switch {
	case !isCredential(record):
		err = api.Refuse(api.NotFound, "no credential has the id %.40q", id)
	case !another:
		err = api.Refuse(api.Conflict, "credential %s is the last admin's; make another first", id)
	case !record.Revoked:
		event := g.event(eventCredentialRevoked, "", admin.id)
		record.Revoked, event.Subject = true, id
		g.secrets[id] = record
		g.unwritten.secrets, g.unwritten.events = append(g.unwritten.secrets, id), append(g.unwritten.events, event)
	}
	g.mu.Unlock()
	if err != nil {
		return api.Credential{}, err
	}
	return describeCredential(record), g.flushRevocation(ctx)
}

// RecoverAdmin writes a new admin credential into a data folder, on the authority of
// its root key.
func RecoverAdmin(ctx context.Context, dir string, config Config) error {
	return inFolder(ctx, dir, config.Database, func(f *folder, _ store.State) error { return f.addAdmin(ctx, "recovered", store.Change{}) })
}

// addAdmin commits a change with a new admin credential, and writes that to its file.
func (f *folder) addAdmin(ctx context.Context, name string, c store.Change) error {
	record, text := newSecret(f.keys(), store.Secret{Role: store.Admin, Name: name, CreatedAt: time.Now().UTC()})
	c.Secrets = []store.Secret{record}
	c.Events = append(c.Events, store.Event{ID: rand.Text(), At: record.CreatedAt, Kind: eventCredentialCreated, Subject: record.ID})
	if err := f.store.Commit(ctx, c); err != nil {
		return err
	}
	return disk.Write(f.path(CredentialFile), []byte(text+"\n"), 0o600)
}
