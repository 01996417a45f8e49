package certs

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestManyFetchesShareFewWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const items = 1000
		storage := newShelf()
		c, v := newCache(t, CacheConfig{Storage: storage}), newVendor(ServiceConfig{Interval: time.Millisecond})
		for i := range items {
			resolve(t, c, v.need(fmt.Sprint(i)), Background)
		}
		time.Sleep(2 * time.Second)
		records, err := storage.LoadCollateral(t.Context())
		if writes := storage.writes.Load(); err != nil || len(records) != items || writes > items/40 {
			t.Errorf("%d writes stored %d of %d items, error %v", writes, len(records), items, err)
		}
	})
}

func TestAwaitStoredOutlastsASlowOrFailingWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := newShelf()
		storage.delay = time.Second
		c, v, trail := newCache(t, CacheConfig{Storage: storage}), newVendor(ServiceConfig{}), new(Trail)
		storage.down.Store(true)
		if found := Resolve(t.Context(), c, v.need("a"), Query{Now: time.Now(), Trail: trail}); found.Err != nil {
			t.Fatal(found.Err)
		}
		brief, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if err := c.AwaitStored(brief, trail); err == nil {
			t.Error("an item counts as stored while storage is down")
		}
		if err := c.AwaitStored(brief, new(Trail)); err != nil {
			t.Errorf("what rests on no such item had to wait: %v", err)
		}
		storage.down.Store(false)
		err := c.AwaitStored(t.Context(), trail)
		if records, _ := storage.LoadCollateral(t.Context()); err != nil || len(records) != 1 {
			t.Errorf("storage has %d items, error %v", len(records), err)
		}
	})
}
