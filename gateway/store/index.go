package store

import (
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// A term leads to the batches that may hold some records. Terms are short and may
// collide, so the records that they lead to are always compared too.
type term string

func idTerm(id receipt.ID) term         { return term("i" + string(id[:])) }
func chainTerm(chain receipt.Hash) term { return nameTerm("c", string(chain[:])) }
func nodeTerm(node string) term         { return nameTerm("n", node) }
func modelTerm(model string) term       { return nameTerm("m", unversioned(model)) }

func nameTerm(prefix, name string) term {
	sum := sha256.Sum256([]byte(name))
	return term(prefix + string(sum[:8]))
}

// unversioned returns what comes before any "@".
func unversioned(model string) string {
	name, _, _ := strings.Cut(model, "@")
	return name
}

// An index is what finds one batch's records.
type index struct {
	terms []term
	// These describe the records' ends.
	earliest, latest int64
	hours            []int64
}

func hourOf(nanos int64) int64 { return nanos / int64(time.Hour) }

func newIndex(records []receipt.Record) (x index) {
	for i, r := range records {
		x.terms, x.hours = append(x.terms, idTerm(r.ID)), append(x.hours, hourOf(r.End))
		if i == 0 {
			x.earliest, x.latest = r.End, r.End
		}
		x.earliest, x.latest = min(x.earliest, r.End), max(x.latest, r.End)
		if i == 0 || r.Node != records[i-1].Node || r.Model != records[i-1].Model {
			x.terms = append(x.terms, nodeTerm(r.Node), modelTerm(r.Model))
		}
		if r.Anchor != nil {
			x.terms = append(x.terms, chainTerm(r.Anchor.Chain))
			if r.Anchor.Receipt != nil {
				x.terms = append(x.terms, idTerm(*r.Anchor.Receipt))
			}
		}
	}
	slices.Sort(x.terms)
	slices.Sort(x.hours)
	x.terms, x.hours = slices.Compact(x.terms), slices.Compact(x.hours)
	return x
}

type placeRange struct{ first, last int64 }

// hourRanges holds rows of the table of hours.
type hourRanges map[int64]placeRange

// add takes places in rising order.
func (h hourRanges) add(hours []int64, place int64) {
	for _, hour := range hours {
		r, ok := h[hour]
		if !ok {
			r.first = place
		}
		h[hour] = placeRange{r.first, place}
	}
}
