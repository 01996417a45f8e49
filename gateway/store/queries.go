package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/verifiers"
)

// ErrSpent means that a change's challenge was used before.
var ErrSpent = errors.New("the challenge was used before")

// A writer runs statements until one fails.
type writer struct {
	tx       *sql.Tx
	err      error
	prepared map[string]*sql.Stmt
	signer   *ledger.Signer
	// tree is nil until the log is locked.
	tree *ledger.Tree
}

func (w *writer) prepare(ctx context.Context, query string) *sql.Stmt {
	if w.err == nil && w.prepared[query] == nil {
		w.prepared[query], w.err = w.tx.PrepareContext(ctx, query) //nolint:sqlclosecheck // The transaction closes it.
	}
	return w.prepared[query]
}

// exec returns the number of rows changed.
func (w *writer) exec(ctx context.Context, query string, args ...any) (n int64) {
	statement := w.prepare(ctx, query) //nolint:sqlclosecheck // The transaction closes it.
	if w.err != nil {
		return 0
	}
	var result sql.Result
	// The transaction already ends with its context, and watching that again for each
	// statement costs the driver a goroutine.
	if result, w.err = statement.ExecContext(context.WithoutCancel(ctx), args...); w.err == nil {
		n, w.err = result.RowsAffected()
	}
	return n
}

func encode[T any](w *writer, record T) string {
	data, err := json.Marshal(record)
	w.err = errors.Join(w.err, err)
	return string(data)
}

func (s *Store) write(ctx context.Context, statements func(*writer)) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	w := &writer{tx: tx, prepared: map[string]*sql.Stmt{}, signer: s.signer}
	statements(w)
	if w.seal(ctx); w.err != nil {
		_ = tx.Rollback() // the first error is the one to report
		return w.err
	}
	return tx.Commit()
}

func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// Digest returns the digest by which evidence is stored.
func Digest(e *verifiers.Evidence) (string, error) {
	data, err := json.Marshal(e)
	return ledger.BlobDigest(data), err
}

// Commit makes a change durable. After an error it may or may not have landed.
func (s *Store) Commit(ctx context.Context, c Change) error {
	return s.write(ctx, func(w *writer) {
		if c.Spent != nil {
			w.exec(ctx, `DELETE FROM spent_challenges WHERE expires_at < $1`, nanos(c.Now))
			added := w.exec(ctx, `INSERT INTO spent_challenges VALUES ($1, $2) ON CONFLICT DO NOTHING`, c.Spent.ID, nanos(c.Spent.ExpiresAt))
			if w.err == nil && added == 0 {
				w.err = ErrSpent
			}
		}
		for _, n := range c.Nodes {
			w.exec(ctx, `INSERT INTO nodes VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET evidence_at = $2, record = $3`,
				n.Name, nanos(n.EvidenceAt), encode(w, n))
		}
		for _, n := range c.Attested {
			w.exec(ctx, `UPDATE nodes SET evidence_at = $2 WHERE name = $1`, n.Name, nanos(n.EvidenceAt))
		}
		for _, name := range c.Removed {
			w.exec(ctx, `DELETE FROM nodes WHERE name = $1`, name)
		}
		for _, secret := range c.Secrets {
			w.exec(ctx, `INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = $2`, secret.ID, encode(w, secret))
		}
		for _, m := range c.Models {
			w.exec(ctx, `INSERT INTO models VALUES ($1, $2, $3) ON CONFLICT (name, version) DO UPDATE SET record = $3`, m.Name, m.Ref.Version, encode(w, m))
		}
		blobs := ledger.Blobs{}
		if c.Policy != "" {
			blobs.Add([]byte(c.Policy))
			w.exec(ctx, `INSERT INTO policies (source) VALUES ($1)`, c.Policy)
		}
		for _, e := range c.Events {
			w.event(ctx, e, blobs)
		}
		w.batches(ctx, c.Batches, blobs)
		w.blobs(ctx, blobs)
	})
}

// A querier is a database or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// scan returns what read makes of each row.
func scan[T any](ctx context.Context, db querier, read func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		value, err := read(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, rows.Err()
}

// query reads rows of one number and one text.
func query[T any](ctx context.Context, db querier, read func(int64, []byte) (T, error), statement string, args ...any) ([]T, error) {
	return scan(ctx, db, func(rows *sql.Rows) (value T, err error) {
		var number int64
		var text []byte
		if err := rows.Scan(&number, &text); err != nil {
			return value, err
		}
		return read(number, text)
	}, statement, args...)
}

func decode[T any](_ int64, text []byte) (record T, err error) {
	err = json.Unmarshal(text, &record)
	return record, err
}

// Load reads the state that a gateway starts from.
func (s *Store) Load(ctx context.Context) (State, error) {
	var state State
	var errs [5]error
	state.Nodes, errs[0] = query(ctx, s.db, func(evidenceAt int64, text []byte) (*Node, error) {
		n, err := decode[Node](0, text)
		if evidenceAt != 0 {
			n.EvidenceAt = time.Unix(0, evidenceAt).UTC()
		}
		return &n, err
	}, `SELECT evidence_at, record FROM nodes ORDER BY name`)
	state.Secrets, errs[1] = query(ctx, s.db, decode[Secret], `SELECT 0, record FROM secrets ORDER BY id`)
	state.Spent, errs[2] = query(ctx, s.db, func(expiresAt int64, id []byte) (Challenge, error) {
		return Challenge{string(id), time.Unix(0, expiresAt).UTC()}, nil
	}, `SELECT expires_at, id FROM spent_challenges`)
	errs[3] = s.db.QueryRowContext(ctx, `SELECT source FROM policies ORDER BY sequence DESC LIMIT 1`).Scan(&state.Policy)
	if errors.Is(errs[3], sql.ErrNoRows) {
		errs[3] = nil
	}
	state.Models, errs[4] = query(ctx, s.db, decode[*Model], `SELECT 0, record FROM models ORDER BY name, version`)
	if err := errors.Join(errs[:]...); err != nil {
		return state, err
	}
	for _, n := range state.Nodes {
		if n.Pass == nil {
			continue
		}
		found, err := query(ctx, s.db, decode[*verifiers.Evidence], `SELECT 0, data FROM blobs WHERE digest = $1`, n.Pass.EvidenceDigest)
		if err != nil {
			return state, err
		}
		if len(found) == 0 {
			return state, fmt.Errorf("the evidence of node %q is missing", n.Name)
		}
		n.Pass.Evidence = found[0]
	}
	return state, nil
}

// Events returns a node's last events, at most limit, oldest first.
func (s *Store) Events(ctx context.Context, node string, limit int) ([]Event, error) {
	events, err := query(ctx, s.db, decode[Event], `SELECT 0, record FROM events WHERE node = $1 ORDER BY place DESC LIMIT $2`, node, limit)
	slices.Reverse(events)
	return events, err
}

// LoadCollateral implements [certs.Storage].
func (s *Store) LoadCollateral(ctx context.Context) ([]certs.Record, error) {
	return query(ctx, s.db, decode[certs.Record], `SELECT 0, record FROM collateral`)
}

// SaveCollateral implements [certs.Storage].
func (s *Store) SaveCollateral(ctx context.Context, records ...certs.Record) error {
	return s.write(ctx, func(w *writer) {
		for _, r := range records {
			w.exec(ctx, `INSERT INTO collateral VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET record = $2`, r.Key, encode(w, r))
		}
	})
}
