package certs

import (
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
