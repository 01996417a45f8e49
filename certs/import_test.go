package certs

import (
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"
)

// load imports records, with needs for the given items.
func load(t *testing.T, c *Cache, records []Record, items ...string) (ImportResult, error) {
	t.Helper()
	im := NewImport(records)
	for _, item := range items {
		Resolve(t.Context(), c, needFor(item, nil), Query{Now: time.Now(), Patience: Peek, Import: im})
	}
	return im.Commit()
}

func wantImport(t *testing.T, c *Cache, want ImportResult, records []Record, items ...string) {
	t.Helper()
	if got, err := load(t, c, records, items...); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestImportCrossesAnAirGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connected, v := newCache(t, CacheConfig{}), newVendor(ServiceConfig{})
		for _, item := range []string{"a", "b", "unasked"} {
			wantUsable(t, resolve(t, connected, v.need(item), Wait), 1)
		}
		resolve(t, connected, v.need("missing"), Peek)
		records, storage := connected.InUse(), newShelf()

		c := newCache(t, CacheConfig{Storage: storage})
		wantUsable(t, Resolve(t.Context(), c, needFor("a", nil), Query{Now: time.Now(), Import: NewImport(records)}), 1)
		wantUnmet(t, resolve(t, c, needFor("a", nil), Wait), ErrUnavailable, "item a") // that import was never committed

		wantImport(t, c, ImportResult{Loaded: 2, Unused: 1}, records, "a", "b", "missing")
		wantImport(t, c, ImportResult{Unchanged: 2, Unused: 1}, records, "a", "b")
		c = newCache(t, CacheConfig{Storage: storage})
		wantUsable(t, resolve(t, c, needFor("b", nil), Wait), 1)
		wantUnmet(t, resolve(t, c, needFor("unasked", nil), Wait), ErrUnavailable, "item unasked")
	})
}

func TestImportRefusesRollback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage, start := newShelf(), time.Now()
		wantImport(t, newCache(t, CacheConfig{Storage: storage}), ImportResult{Loaded: 1}, []Record{recordOf("a", issued("a", 5).signed())}, "a")

		// After a restart the newer issue is in storage alone.
		time.Sleep(time.Hour)
		c, refused := newCache(t, CacheConfig{Storage: storage}), ImportResult{Older: []string{"item a"}}
		wantImport(t, c, refused, []Record{recordOf("a", issued("a", 4).signed())}, "a")
		wantSeen(t, resolve(t, c, needFor("a", nil), Wait), 5)
		if at := c.InUse()[0].FetchedAt; !at.Equal(start) {
			t.Errorf("a refused issue moved the time of the last fetch to %s, which puts off the next", at)
		}

		revoking := issued("a", 3)
		revoking.Revokes = []string{"x"}
		wantImport(t, c, refused, []Record{recordOf("a", revoking.signed())}, "a")
		found := resolve(t, c, needFor("a", nil), Wait)
		wantUsable(t, found, 5)
		wantSeen(t, found, 5, 3)

		wantImport(t, c, ImportResult{Loaded: 1}, []Record{recordOf("a", issued("a", 6).signed()), recordOf("a", issued("a", 2).signed())}, "a")
		wantSeen(t, resolve(t, c, needFor("a", nil), Wait), 6, 3)
	})
}

func TestOneBadItemRefusesTheWholeImport(t *testing.T) {
	future := issued("b", 1)
	future.NotBefore = time.Now().Add(time.Hour)
	for name, issues := range map[string][][]byte{
		"forged":            {issued("b", 1).forged()},
		"beside a good one": {issued("b", 2).signed(), issued("b", 1).forged()},
		"of another item":   {issued("a", 1).signed()},
		"not yet in force":  {future.signed()},
		"empty":             {nil},
	} {
		t.Run(name, func(t *testing.T) {
			storage := newShelf()
			c := newCache(t, CacheConfig{Storage: storage})
			_, err := load(t, c, []Record{recordOf("a", issued("a", 1).signed()), recordOf("b", issues...)}, "a", "b")
			if !errors.Is(err, ErrInvalid) || len(storage.records) > 0 {
				t.Errorf("got %v, and stored %d items", err, len(storage.records))
			}
			wantUnmet(t, resolve(t, c, needFor("a", nil), Wait), ErrUnavailable, "item a")
		})
	}
}

func TestImportDistrustsItsDatesAndReportsAFailedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := newShelf()
		c, record := newCache(t, CacheConfig{Storage: storage}), recordOf("a", issued("a", 1).signed())
		record.FetchedAt, record.ExpiresAt = time.Now().Add(30*day), time.Now().Add(60*day)
		storage.down.Store(true)
		if _, err := load(t, c, []Record{record}, "a"); !errors.Is(err, errShelf) {
			t.Errorf("got %v, want the storage's error", err)
		}
		storage.down.Store(false)
		wantImport(t, c, ImportResult{Unchanged: 1}, []Record{record}, "a")
		if got := storage.records["a"]; !got.FetchedAt.Equal(time.Now()) || !got.ExpiresAt.Equal(time.Now().Add(day)) {
			t.Errorf("stored %+v", got.Item)
		}
	})
}
