package store

import (
	"bytes"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/ledger"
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

func create(t *testing.T) (*Store, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "odd ?#%name.db")
	s, err := Create(t.Context(), path, signer(t))
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s, path
}

func reopen(t *testing.T, s *Store, path string) *Store {
	t.Helper()
	check(t, s.Close())
	s, err := Open(t.Context(), path, signer(t))
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func load(t *testing.T, s *Store) State {
	t.Helper()
	state, err := s.Load(t.Context())
	check(t, err)
	return state
}

// admitted returns a node with every field set, and the event with its evidence.
func admitted(t *testing.T, name string) (*Node, Event) {
	t.Helper()
	evidence := &verifiers.Evidence{SNP: []verifiers.SNPEvidence{{Report: []byte(name)}}}
	digest, err := Digest(evidence)
	check(t, err)
	devices := []verifiers.Device{verifiers.NewDevice("tpm", "0a", []byte{1}, &verifiers.TPMClaims{PCRs: verifiers.PCRs{4: "ff"}})}
	findings := []verifiers.Finding{verifiers.Mismatch(verifiers.MeasurementMismatch, "tpm", "PCR 4", "00", "ff")}
	terms := Terms{Evidence: []verifiers.Kind{verifiers.TPM}, Jurisdiction: "EU", Models: []string{"small"}, Audiences: []string{"vault"}}
	return &Node{
		Name: name, Pool: "gpu", Approved: true, Hardware: []string{"tpm:0a"}, Key: "key", EvidenceAt: noon, Draining: true,
		Pass:      &Pass{Digest: "verdict", EncryptionKey: []byte{2}, Devices: devices, Warnings: findings, EvidenceDigest: digest, Evidence: evidence},
		Denial:    &Denial{At: noon, Revoked: true, Cut: true, Reasons: findings, ByVendor: true},
		Candidate: &Candidate{Hardware: []string{"tpm:0b"}, Devices: devices, SeenAt: noon},
		Hold:      &Hold{At: noon, Reasons: findings, Report: verifiers.Report{Reasons: findings, Devices: devices}, Terms: terms},
	}, Event{ID: name, At: noon, Kind: "admitted", Node: name, Attestation: &Attestation{Challenge: "c", Evidence: evidence}}
}

func TestStateSurvivesReopening(t *testing.T) {
	s, path := create(t)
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
	equal(t, "state", load(t, reopen(t, s, path)), State{Nodes: []*Node{kept, waiting}, Secrets: []Secret{secret}, Policy: "second", Spent: []Challenge{spent}})
}

func TestSpentChallengeFailsTheWholeChangeUntilItExpires(t *testing.T) {
	s, _ := create(t)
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

func TestEventsAreWrittenOnceAndReadInOrder(t *testing.T) {
	s, _ := create(t)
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

func TestPassWithoutItsEvidenceIsRefused(t *testing.T) {
	s, _ := create(t)
	n, _ := admitted(t, "a")
	check(t, s.Commit(t.Context(), Change{Nodes: []*Node{n}}))
	if _, err := s.Load(t.Context()); err == nil || !strings.Contains(err.Error(), `evidence of node "a" is missing`) {
		t.Fatalf("got %v", err)
	}
}

func TestCollateralIsReplacedByKey(t *testing.T) {
	s, path := create(t)
	record := certs.Record{Item: certs.Item{Key: "crl", What: "a CRL", FetchedAt: noon}, Issues: [][]byte{{1}}}
	check(t, s.SaveCollateral(t.Context(), record))
	record.Issues = [][]byte{{2}, {1}}
	check(t, s.SaveCollateral(t.Context(), record))
	records, err := reopen(t, s, path).LoadCollateral(t.Context())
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
			s, err := Create(t.Context(), path, signer(t))
			check(t, err)
			check(t, s.Close())
			run(t, path, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true); PRAGMA journal_mode = DELETE`)
		},
		"not a gateway's database": func(t *testing.T, path string) { run(t, path, `CREATE TABLE recipes (name TEXT)`) },
		"not a database": func(t *testing.T, path string) {
			check(t, os.WriteFile(path, bytes.Repeat([]byte("text"), 200), 0o600))
		},
		"is empty": func(t *testing.T, path string) { check(t, os.WriteFile(path, nil, 0o600)) },
	} {
		t.Run(want, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "db")
			write(t, path)
			before, err := os.ReadFile(path)
			check(t, err)
			if _, err := Open(t.Context(), path, signer(t)); err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v", err)
			}
			after, err := os.ReadFile(path)
			check(t, err)
			equal(t, "the file is untouched", bytes.Equal(before, after), true)
		})
	}
}

func TestOnlyCreateCreates(t *testing.T) {
	s, path := create(t)
	var mode string
	check(t, s.db.QueryRowContext(t.Context(), `PRAGMA journal_mode`).Scan(&mode))
	equal(t, "journal mode", mode, "wal")
	if _, err := Create(t.Context(), path, signer(t)); !errors.Is(err, fs.ErrExist) {
		t.Errorf("Create over a database: %v", err)
	}
	if _, err := Open(t.Context(), path+"x", signer(t)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Open of nothing: %v", err)
	}
}
