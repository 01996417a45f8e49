package testenv

import (
	"errors"
	"testing"

	"github.com/attestgate/attestgate/integration/internal/rig"
)

// Postgres is a server that lasts until its test ends.
type Postgres struct{ *rig.Postgres }

// StartPostgres starts one.
func StartPostgres(t testing.TB) Postgres {
	t.Helper()
	p, err := rig.StartPostgres(t.Context(), false)
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	if errors.Is(err, rig.ErrNoPostgres) {
		missing(t, "this test needs PostgreSQL: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	return Postgres{p}
}

// Database returns the URL of a new, empty database.
func (p Postgres) Database(t testing.TB) string {
	t.Helper()
	address, err := p.NewDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return address
}
