package certs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// maxGroup bounds one write to storage, and savePause is the rest after it, so
	// that a fleet's refreshes leave the database to others most of the time.
	maxGroup    = 256
	savePause   = 50 * time.Millisecond
	saveTimeout = 5 * time.Second
)

// markUnsaved queues entries for storage.
func (c *Cache) markUnsaved(entries map[string]slot, novel bool) {
	if c.config.Storage == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, e := range entries {
		if c.unsaved[key] = e; novel && c.novel[key] == nil {
			c.novel[key] = make(chan struct{})
		}
	}
}

// AwaitStored returns once what was judged by a trail's items could be judged so again
// after a crash. It does not wait for an issue in which only the dates have moved.
func (c *Cache) AwaitStored(ctx context.Context, t *Trail) error {
	for _, r := range t.Records() {
		c.mu.Lock()
		stored := c.novel[r.Key]
		c.mu.Unlock()
		if stored == nil {
			continue
		}
		c.saveSoon()
		select {
		case <-stored:
		case <-ctx.Done():
			return fmt.Errorf("storing %s: %w", r.What, ctx.Err())
		}
	}
	return nil
}

func (c *Cache) saveSoon() {
	select {
	case c.saveDue <- struct{}{}:
	default:
	}
}

// keepSaving writes what has been fetched. What comes during one write, or the pause
// after it, goes into the next.
func (c *Cache) keepSaving() {
	for failing := false; ; {
		select {
		case <-c.ctx.Done():
			return
		case <-c.saveDue:
		}
		saved, err := c.saveGroup()
		if err != nil && !failing {
			c.config.Log.Warn("storing collateral failed", "error", err)
		}
		if failing = err != nil; saved > 0 {
			c.saveSoon()
			sleep(c.ctx, savePause, nil)
		}
	}
}

// saveAll returns once all that was queued before the call is in storage.
func (c *Cache) saveAll() error {
	for {
		if saved, err := c.saveGroup(); saved < maxGroup {
			return err
		}
	}
}

func (c *Cache) saveGroup() (saved int, err error) {
	c.saving.Lock()
	defer c.saving.Unlock()
	group := map[string]slot{}
	c.mu.Lock()
	for key, e := range c.unsaved {
		if len(group) == maxGroup {
			break
		}
		group[key] = e
		delete(c.unsaved, key)
	}
	c.mu.Unlock()
	if len(group) == 0 {
		return 0, nil
	}
	// Closing the cache does not end the write, so that what was just fetched survives a restart.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), saveTimeout)
	defer cancel()
	if err := c.config.Storage.SaveCollateral(ctx, storedForms(group)...); err != nil {
		c.markUnsaved(group, false)
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range group {
		if stored := c.novel[key]; stored != nil && c.unsaved[key] == nil {
			close(stored)
			delete(c.novel, key)
		}
	}
	return len(group), nil
}

func storedForms(entries map[string]slot) (records []Record) {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		r := entries[key].record()
		r.Fetching, r.Error, r.UsedAt = false, "", time.Time{}
		records = append(records, r)
	}
	return records
}

// sleep waits for a time, or until ctx ends or wake is ready.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}
