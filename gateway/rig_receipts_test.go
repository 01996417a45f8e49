package gateway

import (
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/gateway/store"
)

// A scribe signs the batches of one run, as an agent does.
type scribe struct {
	*machine
	token string
	next  receipt.Header
	// ids are those of every record that it has signed.
	ids []receipt.ID
}

// scribe attests, and starts run 0.
func (m *machine) scribe() *scribe { return &scribe{machine: m, token: m.pass().Entitlement} }

// batch signs the run's next batch. Each change is made to every record.
func (s *scribe) batch(count int, changes ...func(*receipt.Record)) receipt.Batch {
	t := s.rig.t
	t.Helper()
	s.next.First += s.next.Lost
	var records [][]byte
	for i := range count {
		now := s.rig.Now()
		r := receipt.Record{
			ID: receipt.NewID(), Sequence: s.next.First + uint64(i), Start: now.Add(-time.Second).UnixNano(), End: now.UnixNano(),
			Standing: receipt.Standing{Node: s.name, Jurisdiction: "EU", State: "admitted", Model: "small@1"}, Receipt: &receipt.Receipt{Outcome: receipt.Completed},
		}
		for _, change := range changes {
			change(&r)
		}
		data, err := r.Marshal()
		check(t, err)
		records, s.ids = append(records, data), append(s.ids, r.ID)
	}
	b, err := receipt.Sign(s.signing, s.next, s.token, records)
	check(t, err)
	s.next = receipt.Header{Run: s.next.Run, Number: s.next.Number + 1, Previous: b.Digest(), First: s.next.First + uint64(count)}
	return b
}

// upload returns the code of each refusal, by the batch's place in the upload.
func (r *rig) upload(batches ...receipt.Batch) map[int]api.Code {
	r.t.Helper()
	reply, err := r.Upload(r.t.Context(), api.Upload{Batches: batches})
	check(r.t, err)
	codes := map[int]api.Code{}
	for _, refusal := range reply.Refused {
		codes[refusal.Index] = refusal.Code
	}
	return codes
}

// accept uploads batches of which none may be refused.
func (r *rig) accept(batches ...receipt.Batch) {
	r.t.Helper()
	equal(r.t, "refusals", r.upload(batches...), map[int]api.Code{})
}

func (r *rig) head() ledger.Checkpoint {
	r.t.Helper()
	head, err := r.Ledger().Checkpoint(r.t.Context())
	check(r.t, err)
	return head
}

// prove requires an entry to be in the log.
func (r *rig) prove(e ledger.Entry) {
	r.t.Helper()
	head := r.head()
	proof, err := r.Ledger().Inclusion(r.t.Context(), e.Index, head.Size)
	check(r.t, err)
	check(r.t, head.Includes(e, proof))
}

// find reads every page of a query, checks the links of each record, and returns the ids.
func (r *rig) find(q store.RecordQuery) (ids []receipt.ID) {
	r.t.Helper()
	for {
		page, err := r.Ledger().Records(r.t.Context(), q)
		check(r.t, err)
		for i, found := range page.Records {
			if i == 0 || i == len(page.Records)-1 {
				content, _, err := found.Open()
				check(r.t, err)
				equal(r.t, "content", found.Content, content)
				r.prove(found.Entry)
			}
			ids = append(ids, found.Content.ID)
		}
		if q.From = page.Next; q.From == 0 {
			return ids
		}
	}
}

// logged returns the events that a query selects, once each is proven, with their blobs.
func (r *rig) logged(q store.EventQuery) (events []store.Event, blobs ledger.Blobs) {
	r.t.Helper()
	found, err := r.Ledger().Events(r.t.Context(), q)
	check(r.t, err)
	blobs = ledger.Blobs{}
	for _, entry := range found {
		e, err := entry.Open()
		check(r.t, err)
		r.prove(entry.Entry)
		check(r.t, r.Ledger().AddBlobs(r.t.Context(), blobs, e.Blobs()...))
		events = append(events, e)
	}
	return events, blobs
}
