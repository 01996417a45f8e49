package certs

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const day = 24 * time.Hour

// A document is the collateral of these tests: JSON after an Ed25519 signature.
type document struct {
	Item                            string
	Edition                         int
	NotBefore, NextUpdate, NotAfter time.Time
	Revokes, Holds                  []string
}

var vendorKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

// issued returns an edition of an item that is in force for another day.
func issued(item string, edition int) document {
	return document{Item: item, Edition: edition, NotBefore: time.Now().Add(-time.Hour), NextUpdate: time.Now().Add(day)}
}

func (d document) signed() []byte {
	content, err := json.Marshal(d)
	if err != nil {
		panic(err)
	}
	return append(ed25519.Sign(vendorKey, content), content...)
}

func (d document) forged() []byte {
	raw := d.signed()
	raw[0] ^= 1
	return raw
}

// needFor returns the need for an item. The service may be nil.
func needFor(item string, service *Service) Need[document] {
	return Need[document]{
		Key: item, What: "item " + item, Service: service, Request: Request{Path: "/" + item},
		Check: func(raw []byte) (issue Issue[document], err error) {
			const size = ed25519.SignatureSize
			if len(raw) < size || !ed25519.Verify(ed25519.PublicKey(vendorKey[ed25519.SeedSize:]), raw[size:], raw[:size]) {
				return issue, errors.New("its signature does not verify")
			}
			var d document
			if err := json.Unmarshal(raw[size:], &d); err != nil {
				return issue, err
			}
			if d.Item != item {
				return issue, ErrUnrelated
			}
			return Issue[document]{
				Value: d, Edition: d.Edition, NotBefore: d.NotBefore, NextUpdate: d.NextUpdate, NotAfter: d.NotAfter,
				Revokes: d.Revokes, Substance: fmt.Sprint(d.Edition, d.Revokes, d.Holds),
			}, nil
		},
	}
}

// A vendor answers a service's requests in memory, since virtual time stands
// still while a goroutine waits on a socket.
type vendor struct {
	*Service

	mu      sync.Mutex
	handler http.HandlerFunc
	calls   []time.Time
}

func newVendor(config ServiceConfig) *vendor {
	config.Name, config.URL = "vendor", "http://127.0.0.1"
	v := &vendor{Service: NewService(config), handler: healthy}
	v.client.Transport = v
	return v
}

func (v *vendor) RoundTrip(r *http.Request) (*http.Response, error) {
	v.mu.Lock()
	v.calls = append(v.calls, time.Now())
	handler := v.handler
	v.mu.Unlock()
	reply := httptest.NewRecorder()
	if handler(reply, r); r.Context().Err() != nil {
		return nil, r.Context().Err()
	}
	return reply.Result(), nil
}

func (v *vendor) answer(handler http.HandlerFunc) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.handler = handler
}

// times returns when each request came, once all that can happen now has.
func (v *vendor) times() []time.Time {
	synctest.Wait()
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.calls)
}

func (v *vendor) wantCalls(t *testing.T, want int) {
	t.Helper()
	if got := len(v.times()); got != want {
		t.Errorf("the vendor has had %d requests, want %d", got, want)
	}
}

func (v *vendor) need(item string) Need[document] { return needFor(item, v.Service) }

func healthy(w http.ResponseWriter, r *http.Request) {
	serving(issued(strings.TrimPrefix(r.URL.Path, "/"), 1).signed())(w, r)
}

func hanging(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func serving(body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }
}

func failing(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func slow(delay time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(delay):
			healthy(w, r)
		case <-r.Context().Done():
		}
	}
}

// A shelf is storage in memory that can be made to fail.
type shelf struct {
	down   atomic.Bool
	writes atomic.Int64
	// delay is how long a write takes.
	delay time.Duration

	mu      sync.Mutex
	records map[string]Record
}

var errShelf = errors.New("the storage is down")

func newShelf() *shelf { return &shelf{records: map[string]Record{}} }

func (s *shelf) LoadCollateral(context.Context) ([]Record, error) {
	if s.down.Load() {
		return nil, errShelf
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.records)), nil
}

func (s *shelf) SaveCollateral(_ context.Context, records ...Record) error {
	s.writes.Add(1)
	time.Sleep(s.delay)
	if s.down.Load() {
		return errShelf
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		s.records[r.Key] = r
	}
	return nil
}

// recordOf returns a record of one item that was fetched now.
func recordOf(item string, issues ...[]byte) Record {
	return Record{Item: Item{Key: item, FetchedAt: time.Now()}, Issues: issues}
}

func newCache(t *testing.T, config CacheConfig) *Cache {
	t.Helper()
	c, err := NewCache(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func resolve(t *testing.T, c *Cache, need Need[document], patience Patience) Found[document] {
	t.Helper()
	return Resolve(t.Context(), c, need, Query{Now: time.Now(), Patience: patience})
}

// republish has the vendor serve a document, and the cache fetch it.
func republish(c *Cache, v *vendor, d document) {
	v.answer(serving(d.signed()))
	time.Sleep(time.Minute)
	c.Refetch(d.Item)
	synctest.Wait()
}

func editions(documents []document) []int {
	var all []int
	for _, d := range documents {
		all = append(all, d.Edition)
	}
	return all
}

func wantUsable(t *testing.T, found Found[document], want ...int) {
	t.Helper()
	if got := editions(found.Usable); found.Err != nil || !slices.Equal(got, want) {
		t.Errorf("got editions %v and error %v, want %v", got, found.Err, want)
	}
}

func wantSeen(t *testing.T, found Found[document], want ...int) {
	t.Helper()
	if got := editions(found.Seen); !slices.Equal(got, want) {
		t.Errorf("saw editions %v, want %v", got, want)
	}
}

func wantUnmet(t *testing.T, found Found[document], kind error, text string) {
	t.Helper()
	if len(found.Usable) > 0 || !errors.Is(found.Err, kind) || !strings.Contains(found.Err.Error(), text) {
		t.Errorf("got editions %v and error %v, want %v with %q", editions(found.Usable), found.Err, kind, text)
	}
}
