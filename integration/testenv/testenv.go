// Package testenv finds what the project's tests need outside the checkout:
// recorded evidence and other programs. It is for those tests alone, and is no
// part of the product's API.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// missing skips a test and says why. Where CI is set, nothing may be missing.
func missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Root returns the folder that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the test runs outside the module")
	return ""
}

// Evidence returns a path in the folder of evidence recorded on real hardware:
// $ATTESTGATE_EVIDENCE, or shared/evidence beside the checkout.
func Evidence(t testing.TB, path ...string) string {
	t.Helper()
	dir := os.Getenv("ATTESTGATE_EVIDENCE")
	if dir == "" {
		dir = filepath.Join(filepath.Dir(Root(t)), "shared", "evidence")
	}
	if _, err := os.Stat(filepath.Join(dir, "cases.json")); err != nil {
		missing(t, "this test needs recorded evidence, and $ATTESTGATE_EVIDENCE names none: %v", err)
	}
	return filepath.Join(append([]string{dir}, path...)...)
}

// ReadEvidence returns the content of a file of recorded evidence.
func ReadEvidence(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(Evidence(t, path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Program returns the path of another program.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	missing(t, "this test needs the program %s", name)
	return ""
}

// ShortDir returns a temporary folder whose path leaves room for the name of a
// Unix socket.
func ShortDir(t testing.TB) string {
	t.Helper()
	return tempDir(t, "")
}

// MemoryDir returns a temporary folder that is memory-backed.
func MemoryDir(t testing.TB) string {
	t.Helper()
	if _, err := os.Stat("/dev/shm"); err != nil {
		missing(t, "this test needs the memory-backed folder /dev/shm")
	}
	return tempDir(t, "/dev/shm")
}

func tempDir(t testing.TB, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "ag") //nolint:usetesting // The test's own folder has a long path, on disk.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// Eventually waits for a condition. Its limit only ends a test that would hang.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(90 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
