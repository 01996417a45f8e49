package farm

import (
	"context"
	"io"
	"net"
	"slices"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/rig"
)

// A Replica is a further gateway on the farm's folder and database.
type Replica struct {
	// Address has no scheme.
	Address string
	Admin   *api.Client
	Process *rig.Process

	farm *Farm
}

// AddReplica starts one. The farm must be on PostgreSQL.
func (f *Farm) AddReplica(ctx context.Context) (r *Replica, err error) {
	r = &Replica{farm: f}
	if r.Address, err = rig.FreeAddress(ctx); err == nil {
		r.Admin, err = api.NewClient("https://"+r.Address, f.Credential)
	}
	if err != nil {
		return nil, err
	}
	return r, r.Start(ctx)
}

// Start starts a replica that has ended.
func (r *Replica) Start(ctx context.Context) (err error) {
	r.Admin.HTTP().CloseIdleConnections()
	if r.Process, err = r.farm.Run(ctx, r.farm.Program, "serve", "--listen", r.Address); err != nil {
		return err
	}
	return r.Process.Await(ctx, "gateway listening")
}

// Balance passes each connection to the farm's address on to the next replica that
// takes it, as a Kubernetes service does.
func (f *Farm) Balance(ctx context.Context, replicas ...*Replica) error {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", f.Address)
	if err != nil {
		return err
	}
	f.closers = append(f.closers, l.Close)
	go func() {
		for turn := 0; ; turn++ {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			first := turn % len(replicas)
			go relay(ctx, conn, slices.Concat(replicas[first:], replicas[:first]))
		}
	}()
	return nil
}

func relay(ctx context.Context, conn net.Conn, replicas []*Replica) {
	defer conn.Close()
	for _, r := range replicas {
		if far, err := new(net.Dialer).DialContext(ctx, "tcp", r.Address); err == nil {
			go func() {
				_, _ = io.Copy(far, conn) // either end may hang up
				far.Close()
			}()
			_, _ = io.Copy(conn, far)
			return
		}
	}
}

// StartReplicas puts several gateways in the place of the farm's one, behind its address.
func (f *Farm) StartReplicas(ctx context.Context, count int) (replicas []*Replica, err error) {
	if _, err := f.Gateway.Stop(ctx); err != nil {
		return nil, err
	}
	f.Admin.HTTP().CloseIdleConnections()
	for range count {
		r, err := f.AddReplica(ctx)
		if err != nil {
			return nil, err
		}
		replicas = append(replicas, r)
	}
	return replicas, f.Balance(ctx, replicas...)
}
