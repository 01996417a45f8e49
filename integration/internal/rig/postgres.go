package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// ErrNoPostgres means that PostgreSQL's server is not installed.
var ErrNoPostgres = errors.New("the program initdb, of PostgreSQL, is missing")

// A Postgres is a server of its own on loopback.
type Postgres struct {
	dir, bin, address string
	durable           bool
	user              *syscall.Credential
	process           *Process
	databases         atomic.Int64
}

// StartPostgres makes a cluster and starts it. Unless it is durable, it never waits for
// the disk. Close it even after an error.
func StartPostgres(ctx context.Context, durable bool) (p *Postgres, err error) {
	p = &Postgres{durable: durable}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is valid
	if path, err := exec.LookPath("initdb"); err == nil {
		found = []string{path}
	}
	if len(found) == 0 {
		return p, ErrNoPostgres
	}
	p.bin = filepath.Dir(slices.Max(found))
	if p.dir, err = os.MkdirTemp("", "attestgate-postgres-"); err != nil {
		return p, err
	}
	if os.Geteuid() == 0 { // it refuses to run as root
		const nobody = 65534
		p.user, err = &syscall.Credential{Uid: nobody, Gid: nobody}, os.Chown(p.dir, nobody, nobody)
	}
	if err == nil {
		p.address, err = FreeAddress(ctx)
	}
	if err == nil {
		_, err = p.program("initdb").Output(ctx, "-D", "data", "-U", "gate", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync")
	}
	if err != nil {
		return p, err
	}
	return p, p.Start(ctx)
}

func (p *Postgres) program(name string) Program {
	return Program{Path: filepath.Join(p.bin, name), Dir: p.dir, user: p.user}
}

// Start starts a server that has been stopped.
func (p *Postgres) Start(ctx context.Context) (err error) {
	host, port, _ := net.SplitHostPort(p.address)
	p.process, err = p.program("postgres").Start(context.WithoutCancel(ctx), "-D", "data", "-h", host, "-p", port, "-k", "", "-N", "300", "-c", fmt.Sprint("fsync=", p.durable))
	if err != nil {
		return err
	}
	return p.process.Await(ctx, "ready to accept connections")
}

// Stop ends the server as a crash would, so that its next start recovers from its log.
func (p *Postgres) Stop() {
	if p.process != nil && p.process.Signal(syscall.SIGQUIT) == nil {
		<-p.process.Done()
	}
}

// Close stops the server and removes its files.
func (p *Postgres) Close() error {
	p.Stop()
	return os.RemoveAll(p.dir)
}

func (p *Postgres) url(database string) string {
	return fmt.Sprintf("postgres://gate@%s/%s?sslmode=disable", p.address, database)
}

// NewDatabase returns the URL of a new, empty database.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprint("gate", p.databases.Add(1))
	conn, err := pgx.Connect(ctx, p.url("postgres"))
	if err != nil {
		return "", err
	}
	_, err = conn.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE template0")
	return p.url(name), errors.Join(err, conn.Close(ctx))
}
