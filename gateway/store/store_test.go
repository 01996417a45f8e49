package store

import (
	"bytes"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers"
)

var noon = time.Date(2027, 3, 1, 12, 0, 0, 123456789, time.UTC)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func signer(t *testing.T) *ledger.Signer {
	t.Helper()
	s, err := ledger.NewSigner(make([]byte, 32), true)
	check(t, err)
	return s
}

// A vacancy returns a new place for a database.
type vacancy func(*testing.T) Location

func onSQLite(t *testing.T) Location {
	dir := filepath.Join(t.TempDir(), "odd ?#%name")
	check(t, os.Mkdir(dir, 0o700))
	return Location{Dir: dir}
}

func onPostgres(t *testing.T) vacancy {
	server := testenv.StartPostgres(t)
	return func(t *testing.T) Location { return Location{Dir: t.TempDir(), URL: server.Database(t)} }
}

// TestEachDatabase runs one suite on both.
func TestEachDatabase(t *testing.T) {
	suite := func(t *testing.T, vacant vacancy) {
		for name, test := range map[string]func(*testing.T, Location){
			"state survives reopening":                                  stateSurvivesReopening,
			"a spent challenge fails the whole change until it expires": spentChallengeFailsTheChange,
			"events are written once and read in order":                 eventsAreWrittenOnce,
			"a pass without its evidence is refused":                    passNeedsItsEvidence,
			"collateral is replaced by key":                             collateralIsReplaced,
			"the log is found, proven, archived and checked":            logWorks,
			"a copy is whole, and is a backup":                          copyIsWhole,
			"an old schema is migrated":                                 oldSchemaIsMigrated,
			"a newer schema is refused untouched":                       newerSchemaIsRefused,
			"nothing is overwritten":                                    nothingIsOverwritten,
		} {
			t.Run(name, func(t *testing.T) { test(t, vacant(t)) })
		}
	}
	t.Run("SQLite", func(t *testing.T) { suite(t, onSQLite) })
	t.Run("PostgreSQL", func(t *testing.T) { suite(t, onPostgres(t)) })
}

func create(t *testing.T, at Location) *Store {
	t.Helper()
	s, err := Create(t.Context(), at, Change{Signer: signer(t)})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func open(t *testing.T, at Location) *Store {
	t.Helper()
	s, err := Open(t.Context(), at)
	check(t, err)
	s.SetSigner(signer(t))
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func reopen(t *testing.T, s *Store) *Store {
	t.Helper()
	check(t, s.Close())
	return open(t, s.at)
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want %q", err, want)
	}
}

// load leaves out what only a shared database counts.
func load(t *testing.T, s *Store) State {
	t.Helper()
	state, err := s.Load(t.Context())
	check(t, err)
	if state.Revision = 0; *state.Standing == (Standing{}) {
		state.Standing = nil
	}
	return state
}

// admitted returns a node with every field set, and the event with its evidence.
func admitted(t *testing.T, name string) (*Node, Event) {
	t.Helper()
	evidence := &verifiers.Evidence{SNP: []verifiers.SNPEvidence{{Report: []byte(name)}}}
	packed, err := Pack(evidence)
	check(t, err)
	equal(t, "packed evidence", packed.Open(), evidence)
	digest, err := Digest(evidence)
	check(t, err)
	devices := []verifiers.Device{verifiers.NewDevice("tpm", "0a", []byte{1}, &verifiers.TPMClaims{PCRs: verifiers.PCRs{4: "ff"}})}
	findings := []verifiers.Finding{verifiers.Mismatch(verifiers.MeasurementMismatch, "tpm", "PCR 4", "00", "ff")}
	terms := Terms{Evidence: []verifiers.Kind{verifiers.TPM}, Jurisdiction: "EU", Models: []string{"small"}, Audiences: []string{"vault"}}
	return &Node{
		Name: name, Pool: "gpu", Approved: true, Hardware: []string{"tpm:0a"}, Key: "key", EvidenceAt: noon, Draining: true,
		Pass:      &Pass{Digest: "verdict", EncryptionKey: []byte{2}, Devices: devices, Warnings: findings, EvidenceDigest: digest, Evidence: packed},
		Denial:    &Denial{At: noon, Revoked: true, Cut: true, Reasons: findings, ByVendor: true},
		Candidate: &Candidate{Hardware: []string{"tpm:0b"}, Devices: devices, SeenAt: noon},
		Hold:      &Hold{At: noon, Reasons: findings, Report: verifiers.Report{Reasons: findings, Devices: devices}, Terms: terms},
	}, Event{ID: name, At: noon, Kind: "admitted", Node: name, Attestation: &Attestation{Challenge: "c", Evidence: evidence}}
}

func stateSurvivesReopening(t *testing.T, at Location) {
	s := create(t, at)
	equal(t, "a new database", load(t, s), State{})
	kept, event := admitted(t, "kept")
	secret := Secret{ID: "id", Role: Join, Hash: []byte{3}, CreatedAt: noon, ExpiresAt: noon, Pool: "gpu", Node: "kept", AutoApprove: true}
	spent, waiting := Challenge{"c", noon}, &Node{Name: "waiting"}
	check(t, s.Commit(t.Context(), Change{
		Nodes: []*Node{kept, {Name: "removed"}, waiting}, Secrets: []Secret{secret}, Policy: "first", Spent: &spent, Events: []Event{event},
	}))
	secret.Revoked, kept.EvidenceAt = true, noon.Add(time.Minute)
	check(t, s.Commit(t.Context(), Change{
		Attested: []*Node{{Name: "kept", EvidenceAt: kept.EvidenceAt}}, Removed: []string{"removed"}, Secrets: []Secret{secret}, Policy: "second",
	}))
	equal(t, "state", load(t, reopen(t, s)), State{Nodes: []*Node{kept, waiting}, Secrets: []Secret{secret}, Policy: "second", Spent: []Challenge{spent}})
}

func spentChallengeFailsTheChange(t *testing.T, at Location) {
	s := create(t, at)
	check(t, s.Commit(t.Context(), Change{Spent: &Challenge{"c", noon}}))
	again := Change{Spent: &Challenge{"c", noon}, Nodes: []*Node{{Name: "a"}}, Policy: "p", Now: noon}
	if err := s.Commit(t.Context(), again); !errors.Is(err, ErrSpent) {
		t.Fatalf("got %v, want ErrSpent", err)
	}
	equal(t, "state", load(t, s), State{Spent: []Challenge{{"c", noon}}})

	next := Challenge{"d", noon.Add(time.Hour)}
	check(t, s.Commit(t.Context(), Change{Spent: &next, Now: noon.Add(time.Second)}))
	equal(t, "spent", load(t, s).Spent, []Challenge{next})
}

func eventsAreWrittenOnce(t *testing.T, at Location) {
	s := create(t, at)
	n, first := admitted(t, "a")
	events := []Event{first, {ID: "2", Node: "a"}, {ID: "3", Node: "b"}, {ID: "4", Node: "a"}}
	for range 2 {
		check(t, s.Commit(t.Context(), Change{Events: events}))
	}
	all, err := s.Events(t.Context(), "a", 10)
	check(t, err)
	first.Attestation = &Attestation{Challenge: "c", Digest: n.Pass.EvidenceDigest}
	equal(t, "all", all, []Event{first, events[1], events[3]})
	last, err := s.Events(t.Context(), "a", 2)
	check(t, err)
	equal(t, "the last two", last, all[1:])
}

func passNeedsItsEvidence(t *testing.T, at Location) {
	s := create(t, at)
	n, _ := admitted(t, "a")
	check(t, s.Commit(t.Context(), Change{Nodes: []*Node{n}}))
	if _, err := s.Load(t.Context()); err == nil || !strings.Contains(err.Error(), `evidence of node "a" is missing`) {
		t.Fatalf("got %v", err)
	}
}

func collateralIsReplaced(t *testing.T, at Location) {
	s := create(t, at)
	record := certs.Record{Item: certs.Item{Key: "crl", What: "a CRL", FetchedAt: noon}, Issues: [][]byte{{1}}}
	check(t, s.SaveCollateral(t.Context(), record))
	record.Issues = [][]byte{{2}, {1}}
	check(t, s.SaveCollateral(t.Context(), record))
	records, err := reopen(t, s).LoadCollateral(t.Context())
	check(t, err)
	equal(t, "records", records, []certs.Record{record})
}

func TestOpenRefusesAndLeavesUntouched(t *testing.T) {
	run := func(t *testing.T, path, statement string) {
		db, err := sql.Open("sqlite", path)
		check(t, err)
		_, err = db.ExecContext(t.Context(), statement)
		check(t, errors.Join(err, db.Close()))
	}
	for want, write := range map[string]func(*testing.T, string){
		"from a newer release": func(t *testing.T, path string) {
			check(t, create(t, Location{Dir: filepath.Dir(path)}).Close())
			run(t, path, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true); PRAGMA journal_mode = DELETE`)
		},
		"not a gateway's database": func(t *testing.T, path string) { run(t, path, `CREATE TABLE recipes (name TEXT)`) },
		"not a database": func(t *testing.T, path string) {
			check(t, os.WriteFile(path, bytes.Repeat([]byte("text"), 200), 0o600))
		},
		"is empty": func(t *testing.T, path string) { check(t, os.WriteFile(path, nil, 0o600)) },
	} {
		t.Run(want, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), File)
			write(t, path)
			before, err := os.ReadFile(path)
			check(t, err)
			if _, err := Open(t.Context(), Location{Dir: filepath.Dir(path)}); err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v", err)
			}
			after, err := os.ReadFile(path)
			check(t, err)
			equal(t, "the file is untouched", bytes.Equal(before, after), true)
		})
	}
}

func nothingIsOverwritten(t *testing.T, at Location) {
	if _, err := Open(t.Context(), at); err == nil {
		t.Fatal("Open made a database")
	}
	s := create(t, at)
	check(t, s.Commit(t.Context(), Change{Secrets: []Secret{{ID: "kept"}}}))
	if _, err := Create(t.Context(), at, Change{Signer: signer(t)}); err == nil {
		t.Error("Create replaced a database")
	}
	equal(t, "secrets", load(t, s).Secrets, []Secret{{ID: "kept"}})
}

func oldSchemaIsMigrated(t *testing.T, at Location) {
	old, err := createEmpty(t.Context(), at, latestVersion()-1)
	check(t, err)
	head, err := signer(t).Sign(new(ledger.Tree))
	check(t, errors.Join(err, old.write(t.Context(), func(w *writer) {
		w.exec(t.Context(), `INSERT INTO log_head VALUES ($1)`, head)
		w.exec(t.Context(), `INSERT INTO secrets VALUES ('kept', '{"id": "kept"}')`)
	}), old.Close()))
	s := open(t, at)
	check(t, s.Commit(t.Context(), Change{Keyring: []byte{1}, Events: []Event{{ID: "1"}}}))
	equal(t, "state", load(t, s), State{Secrets: []Secret{{ID: "kept"}}, Keyring: []byte{1}})
}

func newerSchemaIsRefused(t *testing.T, at Location) {
	s := create(t, at)
	_, err := s.db.ExecContext(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`)
	check(t, err)
	_, err = Open(t.Context(), at)
	fails(t, err, "from a newer release")
	fails(t, Copy(t.Context(), at, onSQLite(t)), "from a newer release")
	versions, err := readOne[int64](t.Context(), s.db, `SELECT count(*) FROM goose_db_version WHERE version_id > 0`)
	check(t, err)
	equal(t, "versions", versions, latestVersion()+1)
}

func TestErrorsHoldNoPassword(t *testing.T) {
	for _, address := range []string{"postgres://u:hunter2@127.0.0.1:1/db", "postgres://u:hunter2@127.0.0.1:x/db", "postgres://u:hunter2@127.0.0.1:1/db?sslmode=odd", "host=a password=hunter2", "postgres://127.0.0.1:1/db?password=hunter2"} {
		if _, err := Open(t.Context(), Location{URL: address}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}
