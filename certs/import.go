package certs

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// An Import brings records from another cache into this one. Only a [Need] can
// authenticate an issue, so the caller first resolves its needs with the Import
// in their [Query], and then commits. It is safe for concurrent use.
type Import struct {
	items map[string]*imported
}

type imported struct {
	Record
	once sync.Once
	// staged is nil until a need has asked for the item.
	staged staged
	err    error
}

// staged holds the checked issues of an item of any type.
type staged interface {
	// commit adds them to the cache that it returns.
	commit(fetchedAt time.Time, result *ImportResult) *Cache
}

type stagedIssues[T any] struct {
	entry  *entry[T]
	issues []Issue[T] // newest first
}

// An ImportResult says what became of an import's items.
type ImportResult struct {
	Loaded    int `json:"loaded"`
	Unchanged int `json:"unchanged"`
	// Unused counts items that no need asked for, so nothing could check them.
	Unused int `json:"unused"`
	// Older names the items that were refused because newer issues are held.
	Older []string `json:"older,omitempty"`
}

// NewImport returns an Import of records, which need not be trusted.
func NewImport(records []Record) *Import {
	im := &Import{items: map[string]*imported{}}
	for _, r := range records {
		if earlier := im.items[r.Key]; earlier != nil {
			r.Issues = slices.Concat(earlier.Issues, r.Issues)
		}
		if len(r.Issues) > 0 {
			im.items[r.Key] = &imported{Record: r}
		}
	}
	return im
}

// stage checks the issues that an import has for a need, and returns them.
func stage[T any](c *Cache, need Need[T], im *Import) []Issue[T] {
	if c == nil || im == nil || im.items[need.Key] == nil {
		return nil
	}
	item := im.items[need.Key]
	item.once.Do(func() {
		s := &stagedIssues[T]{entry: lookUp(c, need)}
		for _, raw := range item.Issues {
			issue, err := s.entry.check(raw)
			if err != nil {
				item.err = fmt.Errorf("%s is %w: %s", need.What, ErrInvalid, err.Error())
				return
			}
			s.issues = append(s.issues, issue)
		}
		slices.SortStableFunc(s.issues, newestFirst)
		item.staged = s
	})
	if s, ok := item.staged.(*stagedIssues[T]); ok {
		return slices.Clone(s.issues)
	}
	return nil
}

// Commit adds the checked issues to the cache and its storage. If any issue
// failed its check it adds none, and the error wraps [ErrInvalid].
func (im *Import) Commit() (ImportResult, error) {
	var result ImportResult
	keys := slices.Sorted(maps.Keys(im.items))
	for _, key := range keys {
		if err := im.items[key].err; err != nil {
			return result, err
		}
	}
	var cache *Cache
	for _, key := range keys {
		if item := im.items[key]; item.staged == nil {
			result.Unused++
		} else {
			cache = item.staged.commit(item.FetchedAt, &result)
		}
	}
	if cache == nil {
		return result, nil
	}
	return result, cache.saveAll()
}

func (s *stagedIssues[T]) commit(fetchedAt time.Time, result *ImportResult) *Cache {
	e, newest := s.entry, s.issues[0]
	if now := e.cache.config.Now(); fetchedAt.IsZero() || fetchedAt.After(now) {
		fetchedAt = now
	}
	e.mu.Lock()
	switch {
	case slices.ContainsFunc(e.issues, func(held Issue[T]) bool { return bytes.Equal(held.raw, newest.raw) }):
		result.Unchanged++
	case len(e.issues) > 0 && !e.need.Reissued && newestFirst(e.issues[0], newest) < 0:
		result.Older = append(result.Older, e.need.What)
		fetchedAt = e.fetchedAt // or a rollback would put off the next refresh
	default:
		result.Loaded++
	}
	// Even an older issue is merged, which keeps it only for a revocation that
	// the newer one omits.
	for _, issue := range slices.Backward(s.issues) {
		e.accept(issue, fetchedAt)
	}
	e.mu.Unlock()
	return e.cache
}
