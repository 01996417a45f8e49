package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

// Migrations are numbered from 1 without gaps, and written in SQLite's types.
//
//go:embed migrations/*.sql
var migrations embed.FS

// postgresTypes keeps SQLite's meaning: integers have 64 bits, and text sorts by bytes.
var postgresTypes = strings.NewReplacer(" INTEGER", " BIGINT", " BLOB", " BYTEA", " TEXT", ` TEXT COLLATE "C"`, " WITHOUT ROWID", "")

const versionTable = "goose_db_version"

// latestVersion returns the schema that this release writes.
func latestVersion() int64 {
	files, _ := migrations.ReadDir("migrations") // the folder is embedded
	return int64(len(files))
}

func (l Location) tables(ctx context.Context, q querier) ([]string, error) {
	statement := `SELECT 0, name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY 2`
	if l.shared() {
		statement = `SELECT 0, tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 2`
	}
	return query(ctx, q, asText, statement)
}

func isOurs(tables []string) bool {
	return slices.Contains(tables, versionTable) && slices.Contains(tables, "secrets")
}

// version returns the schema of a gateway's database, if this release knows it.
func (l Location) version(ctx context.Context, q querier) (version int64, err error) {
	switch tables, err := l.tables(ctx, q); {
	case err != nil:
		return 0, err
	case len(tables) == 0:
		return 0, errors.New("it is empty; 'attestgate init' or 'attestgate restore' fills it")
	case !isOurs(tables):
		return 0, errors.New("it is not a gateway's database; restore it from a backup")
	}
	err = q.QueryRowContext(ctx, `SELECT coalesce(max(version_id), 0) FROM `+versionTable).Scan(&version)
	if latest := latestVersion(); err == nil && version > latest {
		err = fmt.Errorf("it has schema version %d, from a newer release; this one knows %d", version, latest)
	}
	return version, err
}

// vacant requires that a database holds nothing, or only the empty tables that an
// interrupted start has left.
func (l Location) vacant(ctx context.Context, q querier) error {
	tables, err := l.tables(ctx, q)
	if err != nil || len(tables) == 0 {
		return err
	}
	if isOurs(tables) {
		var rows int
		if err := q.QueryRowContext(ctx, `SELECT count(*) FROM secrets`).Scan(&rows); err != nil || rows == 0 {
			return err
		}
		return errors.New("it is a gateway's already, and nothing is ever overwritten; a further replica needs only a copy of the data folder")
	}
	return fmt.Errorf("it is not empty (it holds the table %.80q), and nothing is ever overwritten", tables[0])
}

// migrateTo applies each missing migration in a transaction of its own. Gateways that
// start together take turns.
func (s *Store) migrateTo(ctx context.Context, version int64) error {
	steps, err := s.migrations()
	if err != nil {
		return err
	}
	dialect, options := goose.DialectSQLite3, []goose.ProviderOption{goose.WithGoMigrations(steps...), goose.WithDisableGlobalRegistry(true)}
	if s.Shared() {
		var locker lock.SessionLocker
		locker, err = lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 600))
		dialect, options = goose.DialectPostgres, append(options, goose.WithSessionLocker(locker))
	} else {
		_, err = s.db.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
	}
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, s.db, nil, options...)
	if err == nil {
		_, err = provider.UpTo(ctx, version)
	}
	return err
}

func (s *Store) migrations() (steps []*goose.Migration, err error) {
	files, err := migrations.ReadDir("migrations")
	for i, file := range files {
		source, err := migrations.ReadFile("migrations/" + file.Name())
		if err != nil {
			return nil, err
		}
		statements := string(source)
		if s.Shared() {
			statements = postgresTypes.Replace(statements)
		}
		steps = append(steps, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, statements)
			return err
		}}, nil))
	}
	return steps, err
}
