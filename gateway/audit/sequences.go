package audit

import (
	"cmp"
	"maps"
	"slices"
)

// A run is one start of an agent under one key.
type run struct {
	node, key string
	number    uint64
}

// A span is the sequence numbers from start up to end.
type span struct {
	start, end uint64
	// whole is set if the selection would have taken any record between two such spans.
	whole bool
}

// sequences finds records that are missing between others, or that come twice.
type sequences map[run][]span

func (s sequences) add(r run, sequence uint64, whole bool) {
	if spans := s[r]; len(spans) > 0 && spans[len(spans)-1].end == sequence && spans[len(spans)-1].whole == whole {
		spans[len(spans)-1].end++
		return
	}
	s[r] = append(s[r], span{sequence, sequence + 1, whole})
}

func (s sequences) report(warnings *Findings) {
	runs := slices.SortedFunc(maps.Keys(s), func(a, b run) int {
		return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.key, b.key), cmp.Compare(a.number, b.number))
	})
	for _, r := range runs {
		spans := s[r]
		slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
		before := spans[0]
		for _, next := range spans[1:] {
			if next.start < before.end {
				warnings.add(SequenceRepeat, "node %q has sequence number %d twice in run %d of key %.12s", r.node, next.start, r.number, r.key)
			} else if next.start > before.end && before.whole && next.whole {
				warnings.add(SequenceGap, "node %q lacks sequence numbers %d to %d in run %d of key %.12s", r.node, before.end, next.start-1, r.number, r.key)
			}
			if next.end > before.end {
				before = next
			}
		}
	}
}
