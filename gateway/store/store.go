// Package store keeps a gateway's state in an embedded SQLite database.
//
// A change and the events that explain it are one transaction, on disk before
// Commit returns.
//
// # Trust
//
// Whoever can write the database can approve nodes, lift revocations and
// replace the policy. It holds no private key and no usable secret.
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
)

//go:embed migrations/*.sql
var migrations embed.FS

// A Store is an open database. It is safe for concurrent use.
type Store struct {
	db *sql.DB
}

// Create makes a new database. It refuses to replace a file.
func Create(ctx context.Context, path string) (*Store, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := f.Close(); err != nil {
		return nil, err
	}
	return connect(ctx, path, true)
}

// Open opens a database that Create made, and migrates it to this release.
func Open(ctx context.Context, path string) (*Store, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, fmt.Errorf("the database %s is empty; restore it from a backup", path)
	}
	return connect(ctx, path, false)
}

func connect(ctx context.Context, path string, fresh bool) (*Store, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: absolute, RawQuery: url.Values{
		"mode":    {"rw"},
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(2000)", "synchronous(FULL)"},
	}.Encode()}
	db, err := sql.Open("sqlite", address.String())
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
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the database %s: %w", path, err), db.Close())
	}
	return &Store{db}, nil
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
func (s *Store) Close() error { return s.db.Close() }
