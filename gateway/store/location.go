package store

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver, which needs no cgo
)

// What a store keeps in a data folder.
const (
	File          = "attestgate.db"
	ArchiveFolder = "archive"
)

// maxConnections bounds each of a store's three pools.
const maxConnections = 4

// A Location says where a database is.
type Location struct {
	// Dir holds the archives and, unless URL is set, the SQLite file.
	Dir string
	// URL is that of a PostgreSQL database.
	URL string
}

func (l Location) shared() bool { return l.URL != "" }
func (l Location) path() string { return filepath.Join(l.Dir, File) }

// String names the database, without any password.
func (l Location) String() string {
	if !l.shared() {
		return l.path()
	}
	config, err := parseURL(l.URL)
	if err != nil {
		return "on PostgreSQL"
	}
	return fmt.Sprintf("%q at %s", config.Database, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))))
}

// CheckURL returns an error unless text is a PostgreSQL URL. The error never repeats
// the text, which may hold a password.
func CheckURL(text string) error {
	_, err := parseURL(text)
	return err
}

func parseURL(text string) (*pgx.ConnConfig, error) {
	if u, err := url.Parse(text); err != nil || !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") || u.Fragment != "" {
		return nil, errors.New("want a URL such as postgres://user@host/attestgate, with special characters percent-encoded")
	}
	config, err := pgx.ParseConfig(text)
	if cause := errors.Unwrap(err); err != nil {
		return nil, fmt.Errorf("its settings are not valid: %w", cmp.Or(cause, errors.New("see PostgreSQL's connection URIs")))
	}
	return config, nil
}

func (l Location) exists() error {
	if l.shared() {
		return nil
	}
	info, err := os.Stat(l.path())
	if err == nil && info.Size() == 0 {
		return fmt.Errorf("the database %s is empty; restore it from a backup", l)
	}
	return err
}

type access bool

const reading, writing access = false, true

func (l Location) dial(a access) (*sql.DB, error) {
	open := l.dialSQLite
	if l.shared() {
		open = l.dialPostgres
	}
	db, err := open(a)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	if a == writing && !l.shared() {
		db.SetMaxOpenConns(1) // SQLite has one writer, and its own waiting is by sleeps
	}
	return db, nil
}

func (l Location) dialSQLite(a access) (*sql.DB, error) {
	settings := url.Values{"mode": {"ro"}, "_pragma": {"busy_timeout(2000)"}}
	if a == writing {
		settings = url.Values{"mode": {"rw"}, "_txlock": {"immediate"}, "_pragma": {"busy_timeout(2000)", "synchronous(FULL)"}}
	}
	absolute, err := filepath.Abs(l.path())
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: absolute, RawQuery: settings.Encode()}
	return sql.Open("sqlite", address.String())
}

func (l Location) dialPostgres(a access) (*sql.DB, error) {
	config, err := parseURL(l.URL)
	if err != nil {
		return nil, fmt.Errorf("the database: %w", err)
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 3*time.Second)
	defaults := map[string]string{"application_name": "attestgate"}
	if a == writing {
		// A gateway that hangs or is cut off must not keep its lock from the others.
		defaults["idle_in_transaction_session_timeout"] = "4s"
		defaults["default_transaction_isolation"] = "read committed"
	}
	for name, value := range defaults {
		config.RuntimeParams[name] = cmp.Or(config.RuntimeParams[name], value)
	}
	return stdlib.OpenDB(*config), nil
}
