package local

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/agent/workload"
	"github.com/attestgate/attestgate/gateway/weights"
)

// A Folder is one that a workload has opened.
type Folder struct {
	// Dir is its absolute path, as the agent sees it.
	Dir string `json:"dir"`
	// ID is that of the release. Closing needs none.
	ID string `json:"id,omitempty"`
}

func modelRoutes(mux *http.ServeMux, k *workload.Keeper) {
	mux.Handle("POST /v1/keys", posted(k.ModelKey))
	mux.Handle("POST /v1/opened", posted(func(_ context.Context, f Folder) (weights.Version, error) { return k.Watch(f.ID, f.Dir) }))
	mux.Handle("POST /v1/closed", posted(func(_ context.Context, f Folder) (weights.Version, error) { return k.Forget(f.Dir) }))
}

// posted returns a route that takes a JSON body.
func posted[Request, Reply any](handle func(context.Context, Request) (Reply, error)) http.Handler {
	return route(func(r *http.Request) (reply Reply, err error) {
		req, err := decode[Request](r)
		if err != nil {
			return reply, err
		}
		return handle(r.Context(), req)
	})
}

func post[Reply, Request any](ctx context.Context, c *Client, path string, req Request) (reply Reply, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return reply, err
	}
	return call[Reply](ctx, c, http.MethodPost, path, body)
}

// ModelKey gets a model's key and manifest through the agent.
func (c *Client) ModelKey(ctx context.Context, ref weights.Ref) (agent.Release, error) {
	return post[agent.Release](ctx, c, "/v1/keys", ref)
}

// Opened has the agent re-hash a folder from now on, and remove its files when the
// node or the model is revoked.
func (c *Client) Opened(ctx context.Context, f Folder) (weights.Version, error) {
	return post[weights.Version](ctx, c, "/v1/opened", f)
}

// Close has the agent remove a folder's plaintext and stop watching it.
func (c *Client) Close(ctx context.Context, dir string) (weights.Version, error) {
	return post[weights.Version](ctx, c, "/v1/closed", Folder{Dir: dir})
}
