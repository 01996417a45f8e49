package token_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/attestgate/attestgate/gateway/token"
)

// A publisher serves a gateway's two documents. As a transport it needs no
// socket, so that tests can use virtual time.
type publisher struct {
	mu        sync.Mutex
	discovery token.Discovery
	keys      token.KeySet
	fault     http.HandlerFunc
	requests  int
}

func (p *publisher) set(keys token.KeySet, fault http.HandlerFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys, p.fault = keys, fault
}

func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.requests++
	fault, document := p.fault, must(json.Marshal(p.discovery))
	if r.URL.Path == token.JWKSPath {
		document = must(json.Marshal(p.keys))
	}
	p.mu.Unlock()
	if fault != nil {
		fault(w, r)
		return
	}
	fmt.Fprintf(w, "%s", document)
}

func (p *publisher) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if p.ServeHTTP(w, r); r.Context().Err() != nil {
		return nil, r.Context().Err()
	}
	return w.Result(), nil
}

func discovering() (*fixture, *publisher) {
	p := &publisher{discovery: token.NewDiscovery(issuer)}
	f := newFixture(func(c *token.Config) { c.Keys = token.Discover(issuer+"/", &http.Client{Transport: p}) })
	p.keys = f.signer.KeySet()
	return f, p
}

func (f *fixture) check(t *testing.T, jwt string, want token.Code) {
	t.Helper()
	_, err := f.verifier.Entitlement(t.Context(), jwt)
	wantCode(t, err, want)
}

func TestDiscoverWithoutAClient(t *testing.T) {
	p := &publisher{}
	server := httptest.NewUnstartedServer(p)
	url := "http://" + server.Listener.Addr().String()
	f := newFixture(func(c *token.Config) { c.Keys = token.Discover(url, nil) })
	p.discovery, p.keys = token.NewDiscovery(url), f.signer.KeySet()
	server.Start()
	defer server.Close()
	f.check(t, f.jwt, "")
}

func TestDiscoveredKeysFollowRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := discovering()
		next := must(token.NewSigner(newKey()))
		nextJWT := must(next.Entitlement(f.claims))
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				f.check(t, f.jwt, "")
				f.check(t, nextJWT, token.TokenSignature)
			})
		}
		if wg.Wait(); p.requests != 2 {
			t.Errorf("%d requests, want one for each document", p.requests)
		}
		p.set(next.KeySet(), nil)
		time.Sleep(5 * time.Second)
		f.check(t, nextJWT, "")
		f.check(t, f.jwt, token.TokenSignature)

		// A withdrawn key goes even if no token names another.
		p.set(f.signer.KeySet(), nil)
		time.Sleep(6 * time.Minute)
		f.check(t, nextJWT, "")
		synctest.Wait()
		f.check(t, nextJWT, token.TokenSignature)
	})
}

func TestIssuerFaults(t *testing.T) {
	answer := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	for name, fault := range map[string]http.HandlerFunc{
		"hang":           func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"not found":      http.NotFound,
		"a web page":     answer("<html>"),
		"another issuer": answer(string(must(json.Marshal(token.NewDiscovery(service))))),
		"keys elsewhere": answer(`{"issuer":"` + issuer + `","jwks_uri":"` + issuer + `.net/keys","keys":[{}]}`),
		"no keys":        answer(string(must(json.Marshal(token.NewDiscovery(issuer))))),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, p := discovering()
				p.set(p.keys, fault)
				f.check(t, f.jwt, token.KeysUnavailable)
				w := httptest.NewRecorder()
				f.verifier.Middleware(http.NotFoundHandler()).ServeHTTP(w, request(t, address, "DPoP "+f.jwt))
				if w.Code != http.StatusServiceUnavailable || w.Header().Get("Retry-After") != "5" {
					t.Errorf("got HTTP %d, %v", w.Code, w.Header())
				}

				p.set(p.keys, nil)
				time.Sleep(5 * time.Second)
				f.check(t, f.jwt, "")

				// Keys once fetched keep working, and no caller waits for the refresh.
				p.set(p.keys, fault)
				for range 2 {
					time.Sleep(10 * time.Minute)
					before := time.Now()
					if f.check(t, f.jwt, ""); time.Since(before) != 0 {
						t.Error("the caller waited for the issuer")
					}
				}
				time.Sleep(time.Minute) // for the last refresh to give up
			})
		})
	}
}
