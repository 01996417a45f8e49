package sim

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/input"
)

// Serve offers one machine's simulated devices over HTTP, so that an agent in
// another process can use them through [Connect].
func Serve(devices ...verifiers.Collector) http.Handler {
	mux := http.NewServeMux()
	for _, d := range devices {
		mux.HandleFunc("GET /"+string(d.Kind())+"/{nonce...}", func(w http.ResponseWriter, r *http.Request) {
			nonce, err := hex.DecodeString(r.PathValue("nonce"))
			var e verifiers.Evidence
			if err == nil {
				e, err = d.Collect(r.Context(), nonce)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			_, _ = w.Write(must(json.Marshal(e))) // a caller that has gone cannot be told
		})
	}
	return mux
}

// Connect returns collectors for the devices that [Serve] offers at an address.
func Connect(address string) []verifiers.Collector {
	var collectors []verifiers.Collector
	for _, kind := range verifiers.Kinds() {
		collectors = append(collectors, remote{strings.TrimRight(address, "/"), kind})
	}
	return collectors
}

type remote struct {
	address string
	kind    verifiers.Kind
}

func (r remote) Kind() verifiers.Kind { return r.kind }

// Collect ignores the end of ctx, as a call into a driver does.
func (r remote) Collect(ctx context.Context, nonce []byte) (e verifiers.Evidence, err error) {
	req, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodGet, fmt.Sprintf("%s/%s/%x", r.address, r.kind, nonce), nil)
	if err != nil {
		return e, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return e, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, input.MaxFile))
	switch {
	case err != nil:
		return e, err
	case resp.StatusCode == http.StatusNotFound:
		return e, fmt.Errorf("%w: the simulator has no such device", verifiers.ErrAbsent)
	case resp.StatusCode != http.StatusOK:
		return e, fmt.Errorf("the simulator: %.200s", body)
	}
	err = input.StrictJSON(body, &e)
	return e, err
}
