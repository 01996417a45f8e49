package store

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/gateway/token"
)

// An admission is a node with the thumbprint of a key that was attested for it.
type admission struct{ node, key string }

// A stretchEnd is a key of the table of stretches.
type stretchEnd struct {
	runID
	last int64
}

func (c *checker) checkEvent(ctx context.Context, entry ledger.Entry) error {
	logged := LoggedEvent{Entry: entry}
	var columns [5]string
	err := c.q.QueryRowContext(ctx, `SELECT id, kind, node, admitted_key, model, record FROM events WHERE place = $1`, entry.Index).
		Scan(&columns[0], &columns[1], &columns[2], &columns[3], &columns[4], &logged.Record)
	if errors.Is(err, sql.ErrNoRows) {
		return damagedAt(entry.Index, "its event is missing")
	} else if err != nil {
		return err
	}
	e, err := logged.Open()
	if err != nil {
		return damagedAt(entry.Index, "%w", err)
	}
	if columns != [5]string{e.ID, e.Kind, e.Node, e.admittedKey(), e.modelName()} {
		return damagedAt(entry.Index, "its event is indexed as another")
	}
	for _, digest := range e.Blobs() {
		if !c.blobs[digest] {
			if _, err := readBlob(ctx, c.q, digest); err != nil {
				return fmt.Errorf("%w; entry %d refers to it", err, entry.Index)
			}
			c.blobs[digest] = true
		}
	}
	c.admitted[admission{e.Node, e.admittedKey()}] = true
	c.Checked.Events++
	return nil
}

// readBatch does the part of a batch's check that needs no earlier entry. It is safe
// for concurrent use.
func (c *checker) readBatch(ctx context.Context, place int64) (LoggedBatch, error) {
	b, err := c.batch(ctx, c.q, place)
	if err != nil {
		return b, err
	}
	x := newIndex(b.Contents)
	if b.run.run != int64(b.Opened.Run) || b.number != int64(b.Opened.Number) || b.earliest != x.earliest || b.latest != x.latest {
		return b, damagedAt(place, "its batch is indexed as another")
	}
	if len(x.terms) == 0 {
		return b, nil
	}
	terms := make([][]byte, len(x.terms))
	for i, t := range x.terms {
		terms[i] = []byte(t)
	}
	list, args := placeholders(terms)
	var found int
	err = c.q.QueryRowContext(ctx, fmt.Sprintf(`SELECT count(*) FROM lookups WHERE term IN (%s) AND place = $%d`, list, len(args)+1), append(args, place)...).Scan(&found)
	if err == nil && found != len(terms) {
		err = damagedAt(place, "the index does not lead to all of its records")
	}
	return b, err
}

func (c *checker) checkBatch(ctx context.Context, b LoggedBatch, leaf ledger.Leaf) error {
	if _, known := c.signers[b.run.signer]; !known {
		if err := c.checkSigner(ctx, b, leaf.Node); err != nil {
			return err
		}
		c.signers[b.run.signer] = leaf.Node
	}
	if !c.admitted[admission{leaf.Node, b.Thumbprint}] {
		return damagedAt(b.Index, "no earlier entry admits its key for node %.80q", leaf.Node)
	}
	if slices.ContainsFunc(b.Contents, func(r receipt.Record) bool { return r.Node != leaf.Node }) {
		return damagedAt(b.Index, "a record is not of node %.80q", leaf.Node)
	}
	x := newIndex(b.Contents)
	c.hours.add(x.hours, b.Index)
	s, before := ledger.NewStretch(b.Signed, b.Opened), stretchEnd{b.run, b.number - 1}
	if earlier, ok := c.stretches[before]; ok {
		if joined, ok := earlier.Join(s); ok {
			s = joined
			delete(c.stretches, before)
		}
	}
	c.stretches[stretchEnd{b.run, b.number}] = s
	c.Batches, c.Checked.Records, c.lookups = c.Batches+1, c.Checked.Records+int64(len(b.Contents)), c.lookups+int64(len(x.terms))
	return nil
}

// checkSigner checks the row of signers that a key's first batch made.
func (c *checker) checkSigner(ctx context.Context, b LoggedBatch, node string) error {
	key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), b.Key)
	if err != nil {
		return err
	}
	thumbprint, err := token.Thumbprint(key)
	if err != nil {
		return err
	}
	var stored string
	if err := c.q.QueryRowContext(ctx, `SELECT node FROM signers WHERE id = $1`, b.run.signer).Scan(&stored); err != nil {
		return err
	}
	if b.run.signer != b.Index || b.Thumbprint != thumbprint || stored != node {
		return damagedAt(b.Index, "its key is indexed as another")
	}
	return nil
}

// checkBlobs reads every blob, whether or not an entry refers to it.
func (c *checker) checkBlobs(ctx context.Context) error {
	for after := ""; ; {
		read, err := scan(ctx, c.q, func(rows *sql.Rows) (_ struct{}, err error) {
			var data sql.RawBytes
			if err = rows.Scan(&after, &data); err == nil && ledger.BlobDigest(data) != after {
				err = damaged(fmt.Errorf("blob %.64q has been changed", after))
			}
			return struct{}{}, err
		}, `SELECT digest, data FROM blobs WHERE digest > $1 ORDER BY digest LIMIT $2`, after, checkStep)
		if c.Blobs += int64(len(read)); err != nil || len(read) < checkStep {
			return err
		}
	}
}

// checkCounts finds rows that no entry accounts for.
func (c *checker) checkCounts(ctx context.Context) error {
	for _, table := range []struct {
		name, rest string
		want       int64
	}{
		{"leaves", "", c.tree.Size()}, {"events", "", c.Checked.Events}, {"batches", "", c.Batches},
		{"signers", "", int64(len(c.signers))}, {"lookups", "", c.lookups},
		{"bodies", " WHERE NOT EXISTS (SELECT 1 FROM batches b WHERE b.place = bodies.place)", 0},
	} {
		var rows int64
		if err := c.q.QueryRowContext(ctx, `SELECT count(*) FROM `+table.name+table.rest).Scan(&rows); err != nil {
			return err
		}
		if rows != table.want {
			return damaged(fmt.Errorf("the table of %s has rows that its checkpoint does not cover: %d", table.name, rows-table.want))
		}
	}
	return nil
}

func (c *checker) checkHours(ctx context.Context) error {
	stored := hourRanges{}
	_, err := scan(ctx, c.q, func(rows *sql.Rows) (hour int64, err error) {
		var r placeRange
		err = rows.Scan(&hour, &r.first, &r.last)
		stored[hour] = r
		return hour, err
	}, `SELECT hour, first_place, last_place FROM hours`)
	if err == nil && !maps.Equal(stored, c.hours) {
		err = damaged(errors.New("the index of hours does not match the records"))
	}
	return err
}

func (c *checker) checkStretches(ctx context.Context) error {
	mismatch := damaged(errors.New("the index of runs and gaps does not match the batches"))
	stored := map[stretchEnd]ledger.Stretch{}
	_, err := scan(ctx, c.q, func(rows *sql.Rows) (end stretchEnd, err error) {
		var record []byte
		if err := rows.Scan(&end.signer, &end.run, &end.last, &record); err != nil {
			return end, err
		}
		if stored[end], err = decode[ledger.Stretch](0, record); err != nil {
			return end, mismatch
		}
		return end, nil
	}, `SELECT signer, run, last_number, record FROM stretches`)
	if err != nil {
		return err
	}
	if !maps.Equal(stored, c.stretches) {
		return mismatch
	}
	runs, err := readRuns(ctx, c.q, "")
	for _, r := range runs {
		if c.Gaps += len(r.Gaps); r.MissingRuns > 0 {
			c.Gaps++
		}
	}
	return err
}
