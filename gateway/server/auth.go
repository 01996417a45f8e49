package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
)

// A question is a router's: may this request reach the service behind it?
type question struct {
	method, scheme, host, uri string
	header                    http.Header
	// terms are the service's own, from the router's configuration.
	terms url.Values
}

// authorize checks the entitlement and the proof of the request in question, and
// that its node may serve at this moment. It returns the headers that tell the
// service who is calling.
func (s *server) authorize(ctx context.Context, q question) (api.NodeHealth, http.Header, error) {
	var health api.NodeHealth
	// A misspelt term must not let every node in.
	for _, name := range slices.Sorted(maps.Keys(q.terms)) {
		if !slices.Contains([]string{"audience", "pool", "jurisdiction", "origin", "allow_declared"}, name) {
			return health, nil, api.Refuse(api.BadRequest, "the router asks for %.40q; want audience, pool, jurisdiction, origin or allow_declared", name)
		}
	}
	if q.terms.Has("origin") {
		q.scheme, q.host, _ = strings.Cut(strings.TrimRight(q.terms.Get("origin"), "/"), "://")
	}
	asked := (&http.Request{Method: q.method, Host: q.host, RequestURI: q.uri, URL: &url.URL{}, Header: q.header}).WithContext(ctx)
	if scheme := strings.ToLower(q.scheme); scheme == "https" || scheme == "wss" {
		asked.TLS = &tls.ConnectionState{}
	}
	e, err := s.tokens.Request(asked)
	if err != nil {
		return health, nil, err
	}
	if health, err = gateway.Settled(ctx, s.gateway, func() (api.NodeHealth, error) { return s.gateway.Standing(e) }); err != nil {
		return health, nil, err
	}
	assurance := "attested"
	if e.Declared {
		if assurance = "declared"; !slices.Equal(q.terms["allow_declared"], []string{"true"}) {
			return health, nil, api.Refuse(api.NotAllowed, "node %q is declared, not attested, and this service does not ask with allow_declared=true", e.Subject)
		}
	}
	for _, term := range []struct {
		name string
		held []string
	}{{"audience", e.Audience}, {"pool", []string{e.Pool}}, {"jurisdiction", []string{e.Jurisdiction}}} {
		wanted := q.terms[term.name]
		if len(wanted) > 0 && !slices.ContainsFunc(wanted, func(w string) bool { return slices.Contains(term.held, w) }) {
			return health, nil, api.Refuse(api.NotAllowed, "%s: this service wants %.200q, and node %q has %q", term.name, wanted, e.Subject, term.held)
		}
	}
	return health, http.Header{
		"Attestgate-Node": {e.Subject}, "Attestgate-Pool": {e.Pool}, "Attestgate-Jurisdiction": {e.Jurisdiction}, "Attestgate-Assurance": {assurance},
	}, nil
}

// auth is forward authentication. Without X-Forwarded headers, the request in
// question is this one. Failures do not count against the address, which is the
// router's and so every caller's.
func (s *server) auth(w http.ResponseWriter, r *http.Request) {
	terms, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		s.fail(w, r, api.Refuse(api.BadRequest, "the query: %v", err))
		return
	}
	forwarded := func(name, own string) string { return cmp.Or(r.Header.Get("X-Forwarded-"+name), own) }
	health, identity, err := s.authorize(r.Context(), question{
		method: forwarded("Method", r.Method), scheme: forwarded("Proto", "https"), host: forwarded("Host", r.Host),
		uri: forwarded("Uri", r.RequestURI), header: r.Header, terms: terms,
	})
	maps.Copy(w.Header(), identity)
	answer(s, w, r, health, err)
}
