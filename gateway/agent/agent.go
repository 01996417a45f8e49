// Package agent is the node's half of attestation: it gathers evidence, is
// admitted, and keeps its entitlement fresh.
//
// Renewal never waits for a device, so a stuck TPM or GPU costs a node nothing
// until its lease ends.
//
// # Trust
//
// The agent trusts the gateway that its join token pins. Its keys are as safe as
// the machine's memory: they are never written to a disk.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// Config configures an [Agent].
type Config struct {
	// Gateway is the gateway's address.
	Gateway   string
	JoinToken string
	// Name is the node's name.
	Name string
	// Collectors are the machine's. Only those that the pool requires are used.
	Collectors []verifiers.Collector
	// StateDir, if set, is where the entitlement and its certificate are kept
	// for other programs and, if it is memory-backed, the keys too.
	StateDir string
	// DeviceTimeout bounds each call to a device. Default 30 s.
	DeviceTimeout time.Duration
	Log           *slog.Logger
}

// An Agent attests one node. It is safe for concurrent use.
type Agent struct {
	name    string
	log     *slog.Logger
	client  *api.Client
	devices []*verifiers.Guarded
	folder  *folder
	keys    nodeKeys
	// changed wakes the renewal loop.
	changed chan struct{}
	gate    gate

	mu    sync.Mutex
	lease lease
	// kinds are those that the pool required at the last challenge.
	kinds []verifiers.Kind
}

// New returns an Agent with new keys, or those that its state folder kept.
func New(c Config) (*Agent, error) {
	if err := policy.CheckName(c.Name); err != nil {
		return nil, fmt.Errorf("the node's name: %w", err)
	}
	if secret, err := api.ParseSecret(c.JoinToken); err != nil {
		return nil, fmt.Errorf("the join token: %w", err)
	} else if secret.Pool == "" {
		return nil, errors.New("the join token is an admin credential, which must not be on a node; make a token with 'attestgate join-token create'")
	}
	a := &Agent{name: c.Name, log: cmp.Or(c.Log, slog.New(slog.DiscardHandler)), changed: make(chan struct{}, 1)}
	var err error
	if a.client, err = api.NewClient(c.Gateway, c.JoinToken); err != nil {
		return nil, err
	}
	for _, collector := range c.Collectors {
		a.devices = append(a.devices, verifiers.Guard(collector, cmp.Or(c.DeviceTimeout, 30*time.Second)))
	}
	if a.folder, err = openFolder(c.StateDir); err != nil {
		return nil, err
	}
	if a.keys, err = a.folder.keys(c.Name); err != nil {
		return nil, errors.Join(err, a.folder.close())
	}
	if c.StateDir != "" && !a.folder.inMemory {
		a.log.Warn("the state folder is not memory-backed, so the keys stay in this process and no other program can prove them", "folder", c.StateDir)
	}
	return a, nil
}

// Close releases the state folder. The lease stays valid until it ends.
func (a *Agent) Close() error {
	a.client.HTTP().CloseIdleConnections()
	return a.folder.close()
}

// Attest gathers fresh evidence and presents it once. A refusal is an
// [*api.Problem].
func (a *Agent) Attest(ctx context.Context) (*api.Grant, error) {
	req, err := a.gather(ctx)
	if err != nil {
		return nil, a.settle(ctx, time.Now(), nil, err)
	}
	asked := time.Now()
	grant, err := a.client.Admit(ctx, a.keys.signing, req)
	return grant, a.settle(ctx, asked, grant, err)
}

// Renew gets a new entitlement without touching any device.
func (a *Agent) Renew(ctx context.Context) (*api.Grant, error) {
	asked := time.Now()
	grant, err := a.client.Renew(ctx, a.keys.signing)
	if api.CodeOf(err) == api.JoinTokenRevoked {
		// The gateway looks at the token only for a key that it no longer knows.
		err = api.Refuse(api.UnknownKey, "this key is no node's current key, and %v", err)
	}
	return grant, a.settle(ctx, asked, grant, err)
}

// Authorize adds the node's entitlement and a proof of its key to a request.
func (a *Agent) Authorize(r *http.Request) error {
	grant, ok := a.Grant()
	if !ok {
		return errors.New("the node holds no entitlement")
	}
	return token.Authorize(r, grant.Entitlement, a.keys.signing)
}
