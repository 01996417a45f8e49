package suite_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/suite"
)

type codes = []verifiers.Code

// recorded returns the files of recorded evidence that match the patterns.
func recorded(t testing.TB, patterns ...string) []verifiers.File {
	t.Helper()
	var files []verifiers.File
	for _, pattern := range patterns {
		paths := vt.Must(filepath.Glob(testenv.Evidence(t, pattern)))
		if len(paths) == 0 {
			t.Fatalf("no recorded evidence matches %s", pattern)
		}
		files = append(files, load(paths...)...)
	}
	return files
}

func load(paths ...string) []verifiers.File {
	var files []verifiers.File
	for _, path := range paths {
		files = append(files, verifiers.File{Name: path, Data: vt.Must(os.ReadFile(path))})
	}
	return files
}

// asOf returns terms for recorded evidence: no nonce, and revocation optional.
func asOf(day string) verifiers.Request {
	return verifiers.Request{Query: certs.Query{Now: vt.Must(time.Parse(time.DateOnly, day))}, RevocationOptional: true}
}

// judge returns the baseline's verdict on fresh evidence.
func judge(t *testing.T, s *suite.Suite, e *verifiers.Evidence) policy.Verdict {
	t.Helper()
	verdict := policy.Baseline(s.Verify(t.Context(), e, vt.Request()))
	vt.NoPanic(t, verdict.Reasons)
	return verdict
}

// mentions fails the test unless some finding holds the text.
func mentions(t *testing.T, findings []verifiers.Finding, text string) {
	t.Helper()
	if !slices.ContainsFunc(findings, func(f verifiers.Finding) bool { return strings.Contains(f.String(), text) }) {
		t.Errorf("no finding mentions %q: %v", text, findings)
	}
}

func withCode(findings []verifiers.Finding, code verifiers.Code) []verifiers.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f verifiers.Finding) bool { return f.Code != code })
}
