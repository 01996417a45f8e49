package server

import (
	"net/http"
	"reflect"
	"time"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
)

const (
	exportType = "application/jsonl"
	// exportStall is how long an export waits for its reader to take more.
	exportStall = time.Minute
)

func (s *server) exportRoute() route {
	e := admin(s, func(r *http.Request, _ gateway.Admin, req api.ExportRequest) (http.HandlerFunc, error) {
		export, err := s.gateway.Export(r.Context(), req)
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", exportType)
			w.Header().Set("Cache-Control", "no-store")
			setDeadlines(w, time.Time{})
			_ = export.Write(r.Context(), stallWriter{w}) // its last part tells a reader that is still there
		}, err
	}, auditing)
	e.reply = reflect.TypeFor[string]()
	return route{http.MethodPost, "/v1/admin/audit/exports", "Selected records with all that proves them", e.as(exportType)}
}

// A stallWriter limits the time of each write, not of the whole reply.
type stallWriter struct{ http.ResponseWriter }

func (w stallWriter) Write(p []byte) (int, error) {
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(exportStall)) // a writer that has none needs none
	defer control.SetWriteDeadline(time.Time{})               //nolint:errcheck // Likewise.
	return w.ResponseWriter.Write(p)
}
