// Package store keeps a gateway's state in an embedded SQLite database.
//
// A change and the events that explain it are one transaction, on disk before
// Commit returns. The same transaction appends them to the ledger and signs it.
//
// # Trust
//
// Whoever can write the database can approve nodes, lift revocations and
// replace the policy, but cannot change the ledger unseen, short of putting back
// an earlier one. It holds no private key and no usable secret.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver, which needs no cgo

	"github.com/attestgate/attestgate/gateway/ledger"
)

//go:embed migrations/*.sql
var migrations embed.FS

// A Store is an open database. It is safe for concurrent use.
type Store struct {
	db     *sql.DB
	signer *ledger.Signer
	log    *Log
}

// Log returns the ledger, for reading.
func (s *Store) Log() *Log { return s.log }

// Create makes a new database. It refuses to replace a file.
func Create(ctx context.Context, path string, signer *ledger.Signer) (*Store, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := f.Close(); err != nil {
		return nil, err
	}
	return connect(ctx, path, signer, true)
}

// Open opens a database that Create made, and migrates it to this release.
func Open(ctx context.Context, path string, signer *ledger.Signer) (*Store, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, fmt.Errorf("the database %s is empty; restore it from a backup", path)
	}
	return connect(ctx, path, signer, false)
}

// maxReaders bounds the connections that read the ledger.
const maxReaders = 4

func dial(path string, settings url.Values) (*sql.DB, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: absolute, RawQuery: settings.Encode()}
	return sql.Open("sqlite", address.String())
}

func openLog(path string, key ledger.Key) (*Log, error) {
	db, err := dial(path, url.Values{"mode": {"ro"}, "_pragma": {"busy_timeout(2000)"}})
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(maxReaders)
	db.SetMaxIdleConns(maxReaders)
	return &Log{db: db, key: key, archive: filepath.Join(filepath.Dir(path), "archive")}, nil
}

func connect(ctx context.Context, path string, signer *ledger.Signer, fresh bool) (*Store, error) {
	db, err := dial(path, url.Values{"mode": {"rw"}, "_txlock": {"immediate"}, "_pragma": {"busy_timeout(2000)", "synchronous(FULL)"}})
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer, and its own waiting is by sleeps
	if !fresh {
		err = recognise(ctx, db)
	}
	if err == nil {
		err = migrate(ctx, db)
	}
	s := &Store{db: db, signer: signer}
	if err == nil && fresh {
		err = s.write(ctx, func(w *writer) {
			w.tree = new(ledger.Tree)
			w.exec(ctx, `INSERT INTO log_head VALUES ('')`)
		})
	}
	if err == nil {
		s.log, err = openLog(path, signer.Key)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the database %s: %w", path, err), db.Close())
	}
	return s, nil
}

// recognise keeps another program's database from being migrated into an empty
// gateway's.
func recognise(ctx context.Context, db *sql.DB) error {
	var tables int
	err := db.QueryRowContext(ctx, `SELECT count(*) FROM sqlite_schema WHERE name IN ('goose_db_version', 'secrets')`).Scan(&tables)
	if err == nil && tables != 2 {
		return errors.New("it is not a gateway's database; restore it from a backup")
	}
	return err
}

func migrate(ctx context.Context, db *sql.DB) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	if err != nil {
		return err
	}
	current, latest, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > latest {
		return fmt.Errorf("it has schema version %d, from a newer release; this one knows %d", current, latest)
	}
	// This writes to the file, so it follows every reason to refuse it.
	if _, err := db.ExecContext(ctx, `PRAGMA journal_mode = WAL`); err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// Close closes the database.
func (s *Store) Close() error { return errors.Join(s.log.db.Close(), s.db.Close()) }
