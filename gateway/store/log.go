package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"

	"filippo.io/torchwood"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/attestgate/attestgate/gateway/ledger"
)

// ErrDamaged is wrapped by every error that shows the stored log to be other than
// what was written.
var ErrDamaged = errors.New("the ledger is damaged")

func damaged(err error) error { return fmt.Errorf("%w: %w", ErrDamaged, err) }

// A Log reads a gateway's ledger, on connections of its own so that it delays no
// write. It is safe for concurrent use.
//
// The log only grows, so whatever has been read is within any checkpoint that is
// read after it.
type Log struct {
	db  *sql.DB
	key atomic.Pointer[ledger.Key]
	// archive is the folder of archived bodies.
	archive string
}

func openLog(at Location) (*Log, error) {
	db, err := at.dial(reading)
	return &Log{db: db, archive: filepath.Join(at.Dir, ArchiveFolder)}, err
}

// OpenLog opens a database for reading its ledger alone, which needs no private key
// and may go on beside a gateway.
func OpenLog(at Location, key ledger.Key) (*Log, error) {
	if err := at.exists(); err != nil {
		return nil, err
	}
	l, err := openLog(at)
	l.key.Store(&key)
	return l, err
}

// Close closes a log that [OpenLog] opened.
func (l *Log) Close() error { return l.db.Close() }

// Key returns the key that checks the log's checkpoints.
func (l *Log) Key() ledger.Key { return *l.key.Load() }

// Checkpoint returns the checkpoint of all that has been committed.
func (l *Log) Checkpoint(ctx context.Context) (ledger.Checkpoint, error) {
	return readHead(ctx, l.db, l.Key())
}

func readHead(ctx context.Context, q querier, key ledger.Key) (ledger.Checkpoint, error) {
	heads, err := query(ctx, q, asText, `SELECT 0, checkpoint FROM log_head`)
	if err != nil {
		return ledger.Checkpoint{}, err
	}
	if len(heads) != 1 {
		return ledger.Checkpoint{}, damaged(fmt.Errorf("it has %d checkpoints in the place of one", len(heads)))
	}
	head, err := key.Open(heads[0])
	if err != nil {
		err = damaged(err)
	}
	return head, err
}

// Inclusion proves that an entry is in the log's first size entries.
func (l *Log) Inclusion(ctx context.Context, index, size int64) (ledger.Proof, error) {
	proof, err := tlog.ProveRecord(size, index, hashReader(ctx, l.db))
	return ledger.NewProof(proof), err
}

// Consistency proves that the log's first size entries begin with its first earlier.
func (l *Log) Consistency(ctx context.Context, earlier, size int64) (ledger.Proof, error) {
	if earlier == 0 {
		return ledger.Proof{}, nil
	}
	proof, err := tlog.ProveTree(size, earlier, hashReader(ctx, l.db))
	return ledger.NewProof(proof), err
}

// Tree returns the tree of the log's first size entries.
func (l *Log) Tree(ctx context.Context, size int64) (*ledger.Tree, error) {
	return readTree(ctx, l.db, size)
}

func readTree(ctx context.Context, q querier, size int64) (*ledger.Tree, error) {
	edge, err := hashReader(ctx, q).ReadHashes(torchwood.RightEdge(size))
	if err != nil {
		return nil, err
	}
	return ledger.NewTree(size, ledger.NewProof(edge))
}

// Entries returns the entries from one index up to another, which must exist.
func (l *Log) Entries(ctx context.Context, from, to int64) ([]ledger.Entry, error) {
	entries, err := query(ctx, l.db, func(place int64, leaf []byte) (ledger.Entry, error) {
		return ledger.Entry{Index: place, Leaf: leaf}, nil
	},
		`SELECT place, leaf FROM leaves WHERE place >= $1 AND place < $2 ORDER BY place`, from, to)
	if err == nil && int64(len(entries)) != to-from {
		err = damaged(fmt.Errorf("of its entries from %d up to %d, some are missing", from, to))
	}
	return entries, err
}

// placeholders returns "$1, $2" and so on, and the values to go with them.
func placeholders[T any](values []T) (list string, args []any) {
	marks := make([]string, len(values))
	for i, value := range values {
		marks[i], args = fmt.Sprint("$", i+1), append(args, value)
	}
	return strings.Join(marks, ", "), args
}

// hashReader finds each subtree's root with the leaf that completed it.
func hashReader(ctx context.Context, q querier) tlog.HashReader {
	return tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		if len(indexes) == 0 {
			return nil, nil
		}
		levels, places := make([]int, len(indexes)), make([]int64, len(indexes))
		for i, index := range indexes {
			level, n := tlog.SplitStoredHashIndex(index)
			levels[i], places[i] = level, (n+1)<<level-1
		}
		rows := map[int64][]byte{}
		list, args := placeholders(places)
		_, err := query(ctx, q, func(place int64, hashes []byte) (struct{}, error) {
			rows[place] = hashes
			return struct{}{}, nil
		}, `SELECT place, hashes FROM leaves WHERE place IN (`+list+`)`, args...)
		if err != nil {
			return nil, err
		}
		hashes := make([]tlog.Hash, len(indexes))
		for i, place := range places {
			start := levels[i] * tlog.HashSize
			if len(rows[place]) < start+tlog.HashSize {
				return nil, damaged(fmt.Errorf("the hashes of entry %d are missing", place))
			}
			hashes[i] = tlog.Hash(rows[place][start:])
		}
		return hashes, nil
	})
}
