package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// A page of records ends with the batch in which it reaches either of these.
const pageBatches, pageRecords = 128, 1024

// A RecordQuery selects the records that meet all of its fields that are set.
type RecordQuery struct {
	// ID may match several records, since a node can claim another's id.
	ID *receipt.ID
	// AnchorsOf selects the anchors that name a receipt, and Chain those of a chain.
	AnchorsOf *receipt.ID
	Chain     *receipt.Hash
	Node      string
	// Model is NAME@VERSION, or NAME for every version.
	Model string
	// Since and Until select the records that ended from one time up to another, on
	// their nodes' clocks.
	Since, Until time.Time
	// From is the first index to consider: 0, and then [Page.Next].
	From int64
}

// period returns the first and the last time that the query selects.
func (q RecordQuery) period() (first, last int64) {
	clamped := func(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) } // unlike UnixNano, for any year
	first, last = math.MinInt64, math.MaxInt64
	if !q.Since.IsZero() {
		first = clamped(q.Since)
	}
	if !q.Until.IsZero() {
		last = max(clamped(q.Until), math.MinInt64+1) - 1
	}
	return first, last
}

// Matches reports whether the query selects a record.
func (q RecordQuery) Matches(r receipt.Record) bool {
	first, last := q.period()
	a := r.Anchor
	return (q.ID == nil || r.ID == *q.ID) &&
		(q.AnchorsOf == nil || a != nil && a.Receipt != nil && *a.Receipt == *q.AnchorsOf) &&
		(q.Chain == nil || a != nil && a.Chain == *q.Chain) &&
		(q.Node == "" || r.Node == q.Node) &&
		(q.Model == "" || r.Model == q.Model || unversioned(r.Model) == q.Model) &&
		first <= r.End && r.End <= last
}

// term returns the query's narrowest term, if it has any.
func (q RecordQuery) term() term {
	switch {
	case q.ID != nil:
		return idTerm(*q.ID)
	case q.AnchorsOf != nil:
		return idTerm(*q.AnchorsOf)
	case q.Chain != nil:
		return chainTerm(*q.Chain)
	case q.Node != "":
		return nodeTerm(q.Node)
	case q.Model != "":
		return modelTerm(q.Model)
	}
	return ""
}

// A Found is a record with its links to the log, which have been checked up to its leaf.
type Found struct {
	ledger.Record
	Content receipt.Record
	// Key is the thumbprint of its batch's key.
	Key string
}

// A Page is part of the answer to a query. It may be empty and still have a next.
type Page struct {
	Records []Found
	// Next is the [RecordQuery.From] of the next page, or 0 after the last.
	Next int64
}

// Records returns one page of records, in the log's order.
func (l *Log) Records(ctx context.Context, q RecordQuery) (page Page, err error) {
	places, err := l.candidates(ctx, q)
	if err != nil {
		return page, err
	}
	for i, place := range places {
		b, err := l.Batch(ctx, place)
		if err != nil {
			return page, err
		}
		for n, r := range b.Contents {
			if q.Matches(r) {
				inclusion, err := b.Prove(n)
				if err != nil {
					return page, err
				}
				page.Records = append(page.Records, Found{ledger.Record{Entry: b.Entry, Batch: b.Signed, Inclusion: inclusion}, r, b.Thumbprint})
			}
		}
		if i+1 == pageBatches || len(page.Records) >= pageRecords {
			page.Next = place + 1
			break
		}
	}
	return page, nil
}

// candidates returns the places of a page's worth of batches that may hold a match.
func (l *Log) candidates(ctx context.Context, q RecordQuery) ([]int64, error) {
	first, last := q.period()
	from, to := q.From, int64(math.MaxInt64)
	if !q.Since.IsZero() || !q.Until.IsZero() {
		err := l.db.QueryRowContext(ctx, `SELECT coalesce(min(first_place), 0), coalesce(max(last_place), -1) FROM hours WHERE hour BETWEEN $1 AND $2`,
			hourOf(first), hourOf(last)).Scan(&from, &to)
		if err != nil {
			return nil, err
		}
	}
	args := []any{max(from, q.From), to, first, last, pageBatches}
	statement := `SELECT place FROM batches WHERE place BETWEEN $1 AND $2 AND latest >= $3 AND earliest <= $4 ORDER BY place LIMIT $5`
	if t := q.term(); t != "" {
		args = append(args, []byte(t))
		statement = `SELECT k.place FROM lookups k JOIN batches b ON b.place = k.place
			WHERE k.term = $6 AND k.place BETWEEN $1 AND $2 AND b.latest >= $3 AND b.earliest <= $4 ORDER BY k.place LIMIT $5`
	}
	return scan(ctx, l.db, func(rows *sql.Rows) (place int64, err error) {
		err = rows.Scan(&place)
		return place, err
	}, statement, args...)
}

// A LoggedBatch is a batch that has been checked against its signature and its leaf.
type LoggedBatch struct {
	ledger.Entry
	receipt.Batch
	Opened     receipt.Header
	Contents   []receipt.Record
	Thumbprint string

	// These are as stored, for a check to compare.
	run                      runID
	number, earliest, latest int64
}

// Batch returns the batch at an index.
func (l *Log) Batch(ctx context.Context, index int64) (LoggedBatch, error) {
	return l.batch(ctx, l.db, index)
}

func (l *Log) batch(ctx context.Context, q querier, place int64) (b LoggedBatch, err error) {
	fail := func(err error) (LoggedBatch, error) { return b, damaged(fmt.Errorf("entry %d: %w", place, err)) }
	var body []byte
	b.Index = place
	err = q.QueryRowContext(ctx, `SELECT l.leaf, b.header, b.signature, s.point, s.thumbprint, b.signer, b.run, b.number, b.earliest, b.latest, d.data
		FROM batches b JOIN leaves l ON l.place = b.place JOIN signers s ON s.id = b.signer LEFT JOIN bodies d ON d.place = b.place WHERE b.place = $1`, place,
	).Scan(&b.Leaf, &b.Header, &b.Signature, &b.Key, &b.Thumbprint, &b.run.signer, &b.run.run, &b.number, &b.earliest, &b.latest, &body)
	if errors.Is(err, sql.ErrNoRows) {
		return fail(errors.New("its batch is missing"))
	} else if err != nil {
		return b, err
	}
	if _, err := b.MatchBatch(b.Signed); err != nil {
		return fail(err)
	}
	if body == nil {
		if body, err = l.archived(ctx, q, place); err != nil {
			return b, err
		}
	}
	digest, err := b.EntitlementDigest()
	if err != nil {
		return fail(err)
	}
	entitlement, err := readBlob(ctx, q, digest.String())
	if err != nil {
		return b, err
	}
	b.Entitlement = string(entitlement)
	if b.Opened, _, err = b.Open(); err == nil {
		b.Records, err = decompress(body)
	}
	if err == nil {
		b.Contents, err = b.Batch.Contents(b.Opened)
	}
	if err != nil {
		return fail(err)
	}
	return b, nil
}
