package local

import (
	"context"
	"net/http"

	"github.com/attestgate/attestgate/gateway/agent/split"
)

func witnessRoutes(mux *http.ServeMux, w split.Witness) {
	mux.Handle("POST /v1/reports", posted(w.Report))
	mux.Handle("POST /v1/departures", posted(w.Send))
	mux.Handle("POST /v1/arrivals", posted(w.Receive))
}

// Report calls the agent's [split.Witness.Report].
func (c *Client) Report(ctx context.Context, r split.Report) (split.Anchored, error) {
	return post[split.Anchored](ctx, c, "/v1/reports", r)
}

// Send calls the agent's [split.Witness.Send].
func (c *Client) Send(ctx context.Context, d split.Departure) (split.Anchored, error) {
	return post[split.Anchored](ctx, c, "/v1/departures", d)
}

// Receive calls the agent's [split.Witness.Receive].
func (c *Client) Receive(ctx context.Context, a split.Arrival) (split.Anchored, error) {
	return post[split.Anchored](ctx, c, "/v1/arrivals", a)
}
