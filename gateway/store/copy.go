package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// copyStep bounds the rows, and copyBytes their size, that are held at once.
const copyStep, copyBytes = 256, 8 << 20

// A Status says whether a database may be served from.
type Status string

// The statuses. The log of the last two takes no entry.
const (
	Live Status = ""
	// Restored may lack changes, and waits for an admin to confirm it.
	Restored Status = "restored"
	Backup   Status = "backup"
	// Moved has been copied to another database, which goes on with its log.
	Moved Status = "moved"
)

// A Standing is a database's status.
type Standing struct {
	Status Status
	Since  time.Time
}

// Err says why the database takes no entries, or is nil if it does.
func (s Status) Err() error {
	switch s {
	case Backup:
		return errors.New("it is a backup; 'attestgate restore' makes a gateway of it")
	case Moved:
		return errors.New("it has been moved, and the gateway that it was moved to goes on with its ledger")
	default:
		return nil
	}
}

// Copy copies a database as it is at one moment, and its archives, to a vacant place.
// The copy is a [Backup]. Gateways may go on using the original.
func Copy(ctx context.Context, from, to Location) (err error) {
	if err := from.exists(); err != nil {
		return err
	}
	db, err := from.dial(reading)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return snapshot(ctx, db, func(q querier) (err error) {
		version, err := from.version(ctx, q)
		if err != nil {
			return fmt.Errorf("the database %s: %w", from, err)
		}
		target, err := createEmpty(ctx, to, version)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, target.Close()) }()
		if err := copyArchives(ctx, q, from.Dir, to.Dir); err != nil {
			return err
		}
		tables, err := from.tables(ctx, q)
		if err != nil {
			return err
		}
		return target.write(ctx, func(w *writer) {
			if w.shared {
				w.exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0`)
			}
			for _, table := range tables {
				if table != versionTable {
					w.copyTable(ctx, q, table)
				}
			}
			w.exec(ctx, `UPDATE log_head SET status = $1, status_at = $2`, string(Backup), nanos(time.Now()))
		})
	})
}

func (w *writer) copyTable(ctx context.Context, from querier, table string) {
	quoted := `"` + strings.ReplaceAll(table, `"`, `""`) + `"`
	w.exec(ctx, `DELETE FROM `+quoted) // a migration may have put first rows there
	var held [][]any
	var size int
	_, err := scan(ctx, from, func(rows *sql.Rows) (none struct{}, err error) {
		columns, err := rows.Columns()
		row, into := make([]any, len(columns)), make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		if err := errors.Join(err, rows.Scan(into...)); err != nil {
			return none, err
		}
		for _, value := range row {
			text, _ := value.(string)
			data, _ := value.([]byte)
			size += len(text) + len(data)
		}
		if held = append(held, row); len(held) == copyStep || size >= copyBytes {
			w.insert(ctx, quoted, held, "")
			held, size = nil, 0
		}
		return none, w.err
	}, `SELECT * FROM `+quoted)
	if w.insert(ctx, quoted, held, ""); err != nil {
		w.err = fmt.Errorf("the table %s: %w", table, err)
	}
}

func copyArchives(ctx context.Context, q querier, from, to string) error {
	ranges, err := readArchives(ctx, q)
	if err != nil || len(ranges) == 0 {
		return err
	}
	source, target := &Log{archive: filepath.Join(from, ArchiveFolder)}, &Log{archive: filepath.Join(to, ArchiveFolder)}
	if err := os.MkdirAll(target.archive, 0o700); err != nil {
		return err
	}
	for _, r := range ranges {
		if err := cmp.Or(ctx.Err(), copyFile(source.archivePath(r), target.archivePath(r))); err != nil {
			return err
		}
	}
	return syncFolder(target.archive)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close())
}

// Shift changes the database's status, which must be a given one.
func (s *Store) Shift(ctx context.Context, from, to Status) error {
	return s.write(ctx, func(w *writer) {
		if w.exec(ctx, `UPDATE log_head SET status = $2 WHERE status = $1`, string(from), string(to)) == 0 && w.err == nil {
			w.err = errors.New("it is a backup, has been moved before, or waits to be confirmed")
		}
	})
}
