package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/attestgate/attestgate/gateway/ledger"
)

// checkStep is how many entries a check reads at once.
const checkStep = 256

// Checked describes a log in which a check found nothing amiss.
type Checked struct {
	Checkpoint ledger.Checkpoint `json:"checkpoint"`
	Events     int64             `json:"events"`
	Batches    int64             `json:"batches"`
	Records    int64             `json:"records"`
	Blobs      int64             `json:"blobs"`
	Archives   int64             `json:"archives"`
	// Gaps counts the places where a run's batches do not follow each other. The log
	// holds these faithfully: they are the nodes' losses, not damage.
	Gaps int `json:"gaps"`
	// Cosigned are the stored checkpoints that the given witnesses cosigned.
	Cosigned []ledger.Checkpoint `json:"cosigned,omitempty"`
}

// A checker walks a log from its start, and works out what each table must hold.
type checker struct {
	*Log
	Checked
	q querier
	// workers is how many batches are read at once.
	workers int
	tree    ledger.Tree

	blobs     map[string]bool
	admitted  map[admission]bool
	signers   map[int64]string
	lookups   int64
	hours     hourRanges
	stretches map[stretchEnd]ledger.Stretch
}

// Check reads the whole log, and returns its first damage as an [ErrDamaged]. The log
// must begin with what an earlier checkpoint signs, if there is one. After any other
// error, nothing is known.
func (l *Log) Check(ctx context.Context, earlier *ledger.Checkpoint, witnesses []ledger.Witness) (Checked, error) {
	c := &checker{
		Log: l, q: l.db, workers: min(runtime.GOMAXPROCS(0), maxConnections),
		blobs: map[string]bool{}, admitted: map[admission]bool{}, signers: map[int64]string{}, hours: hourRanges{}, stretches: map[stretchEnd]ledger.Stretch{},
	}
	err := c.check(ctx, earlier, witnesses)
	if cause, ok := errors.AsType[*sqlite.Error](err); ok && slices.Contains([]int{sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}, cause.Code()&0xff) {
		err = damaged(err) // a table is missing, or the file is broken
	}
	return c.Checked, err
}

// check does most of its work outside a transaction, since a long one would keep a
// live database from reclaiming space. Only the last entries, and the tables that are
// changed in place, are read in a snapshot.
func (c *checker) check(ctx context.Context, earlier *ledger.Checkpoint, witnesses []ledger.Witness) error {
	for _, step := range []func(context.Context) error{c.walk, c.checkBlobs, c.checkArchives, c.checkFile, c.walk} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	tx, err := c.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It wrote nothing.
	c.q, c.workers = tx, 1
	for _, step := range []func(context.Context) error{c.walk, c.checkCounts, c.checkHours, c.checkStretches} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if earlier != nil {
		if err := c.beginsWith(ctx, *earlier, "the earlier checkpoint"); err != nil {
			return err
		}
	}
	return c.checkCosigned(ctx, witnesses)
}

func damagedAt(place int64, format string, args ...any) error {
	return damaged(fmt.Errorf("entry %d: %w", place, fmt.Errorf(format, args...)))
}

// walk checks the entries from the last one checked up to the stored checkpoint.
func (c *checker) walk(ctx context.Context) (err error) {
	if c.Checked.Checkpoint, err = readHead(ctx, c.q, c.Key()); err != nil {
		return err
	}
	head := c.Checked.Checkpoint
	for c.tree.Size() < head.Size {
		if err := c.step(ctx, c.tree.Size(), min(c.tree.Size()+checkStep, head.Size)); err != nil {
			return err
		}
	}
	if c.tree.Root() != head.Root {
		return damaged(fmt.Errorf("its %d entries are not those that its checkpoint signs", head.Size))
	}
	return nil
}

// A checkedEntry is a row of leaves, with its batch if it has one.
type checkedEntry struct {
	ledger.Entry
	hashes   []byte
	leaf     ledger.Leaf
	batch    LoggedBatch
	batchErr error
}

func (c *checker) step(ctx context.Context, from, to int64) error {
	entries, err := scan(ctx, c.q, func(rows *sql.Rows) (*checkedEntry, error) {
		e := new(checkedEntry)
		return e, rows.Scan(&e.Index, &e.Leaf, &e.hashes)
	}, `SELECT place, leaf, hashes FROM leaves WHERE place >= $1 AND place < $2 ORDER BY place`, from, to)
	if err != nil {
		return err
	}
	var readers errgroup.Group
	readers.SetLimit(c.workers)
	for _, e := range entries {
		readers.Go(func() error {
			if e.leaf, e.batchErr = ledger.ParseLeaf(e.Leaf); e.batchErr != nil {
				e.batchErr = damagedAt(e.Index, "%w", e.batchErr)
			} else if e.leaf.Kind == ledger.Receipts {
				e.batch, e.batchErr = c.readBatch(ctx, e.Index)
			}
			return nil // errors are reported in the log's order
		})
	}
	_ = readers.Wait()
	for _, e := range entries {
		if e.Index != c.tree.Size() {
			break
		}
		switch {
		case !bytes.Equal(c.tree.Append(ledger.LeafHash(e.Leaf)), e.hashes):
			err = damagedAt(e.Index, "its leaf does not match the hashes stored with it")
		case e.batchErr != nil:
			err = e.batchErr
		case e.leaf.Kind == ledger.Receipts:
			err = c.checkBatch(ctx, e.batch, e.leaf)
		default:
			err = c.checkEvent(ctx, e.Entry)
		}
		if err != nil {
			return err
		}
	}
	if c.tree.Size() < to {
		return damagedAt(c.tree.Size(), "its leaf is missing")
	}
	return nil
}

// beginsWith relies on the stored hashes, which the walk has checked.
func (c *checker) beginsWith(ctx context.Context, old ledger.Checkpoint, name string) error {
	if old.Size > c.tree.Size() {
		return damaged(fmt.Errorf("it has %d entries, and %s signs %d: it was cut short or rolled back", c.tree.Size(), name, old.Size))
	}
	tree, err := readTree(ctx, c.q, old.Size)
	if err == nil && tree.Root() != old.Root {
		err = damaged(fmt.Errorf("its first %d entries are not those that %s signs: its history was rewritten", old.Size, name))
	}
	return err
}

func (c *checker) checkCosigned(ctx context.Context, witnesses []ledger.Witness) error {
	type row struct {
		witness, note string
		size          int64
	}
	rows, err := scan(ctx, c.q, func(rows *sql.Rows) (r row, err error) {
		err = rows.Scan(&r.witness, &r.size, &r.note)
		return r, err
	}, `SELECT witness, size, checkpoint FROM cosigned ORDER BY witness`)
	if err != nil {
		return err
	}
	for _, r := range rows {
		w, err := ledger.ParseWitness(r.witness)
		if err != nil {
			return damaged(err)
		}
		name := fmt.Sprintf("the checkpoint that %.100q cosigned", w.Name())
		cosigned, err := c.Key().Open(r.note, w)
		if err != nil {
			return damaged(fmt.Errorf("%s: %w", name, err))
		}
		if cosigned.Size != r.size || len(cosigned.Cosignatures) == 0 {
			return damaged(fmt.Errorf("%s has been replaced", name))
		}
		if err := c.beginsWith(ctx, cosigned, name); err != nil {
			return err
		}
		if slices.ContainsFunc(witnesses, func(given ledger.Witness) bool { return given.String() == r.witness }) {
			c.Checked.Cosigned = append(c.Checked.Cosigned, cosigned)
		}
	}
	return nil
}

// checkFile has SQLite compare the indexes by which events are found with their table.
func (c *checker) checkFile(ctx context.Context) error {
	if _, ok := c.db.Driver().(*sqlite.Driver); !ok {
		return nil
	}
	var finding string
	err := c.q.QueryRowContext(ctx, `PRAGMA integrity_check(events)`).Scan(&finding)
	if err == nil && finding != "ok" {
		err = damaged(errors.New(finding))
	}
	return err
}
