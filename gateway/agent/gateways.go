package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
)

const (
	// quickTimeout is for calls that a gateway answers from memory.
	quickTimeout = 5 * time.Second
	// admitTimeout leaves room for a queue, a wait for vendors and a write.
	admitTimeout = 45 * time.Second
)

// gateways are the addresses of one gateway. The agent stays with the one that
// answered last.
type gateways struct {
	clients []*api.Client
	current atomic.Int64
}

func (g *gateways) connect(addresses []string, joinToken string) error {
	for _, address := range addresses {
		client, err := api.NewClient(address, joinToken)
		if err != nil {
			return err
		}
		g.clients = append(g.clients, client)
	}
	return nil
}

func (g *gateways) close() {
	for _, client := range g.clients {
		client.HTTP().CloseIdleConnections()
	}
}

// elsewhere reports whether another address might answer better.
func elsewhere(err error) bool {
	code := api.CodeOf(err)
	return err != nil && (code == "" || code == api.Overloaded || code == api.StoreUnavailable || code == api.Internal)
}

// ask makes a call at each address in turn, until one gives an answer that is
// about the node and not about itself.
func ask[Reply any](ctx context.Context, g *gateways, timeout time.Duration, call func(context.Context, *api.Client) (*Reply, error)) (reply *Reply, err error) {
	first, count := g.current.Load(), int64(len(g.clients))
	for tried := range count {
		i := (first + tried) % count
		bounded, cancel := context.WithTimeout(ctx, timeout)
		reply, err = call(bounded, g.clients[i])
		cancel()
		if !elsewhere(err) || ctx.Err() != nil {
			break
		}
		g.current.CompareAndSwap(i, (i+1)%count)
	}
	return reply, err
}
