// Package verifytest holds what the tests of verifiers and collectors share:
// simulated vendors on a loopback address, and a suite that trusts them.
package verifytest

import (
	"errors"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// Nonce returns the 32 bytes that [Collect] has devices cover.
func Nonce() []byte { return []byte("a nonce of thirty-two characters") }

// Request returns the terms on which fresh evidence from [Collect] passes.
func Request() verifiers.Request {
	return verifiers.Request{Query: certs.Query{Now: time.Now(), Skew: time.Minute}, Nonces: verifiers.SameNonce(Nonce())}
}

// Vendors is a simulated world whose services answer at URL.
type Vendors struct {
	*sim.World
	URL string
}

// NewVendors serves a new world until the test ends.
func NewVendors(t testing.TB) Vendors {
	t.Helper()
	return NewVendorsAt(t, time.Now)
}

// NewVendorsAt is [NewVendors] for a world with its own clock.
func NewVendorsAt(t testing.TB, now func() time.Time) Vendors {
	t.Helper()
	world := sim.NewWorld(now)
	server := httptest.NewServer(world)
	t.Cleanup(server.Close)
	return Vendors{world, server.URL}
}

// Suite returns a suite with empty caches that trusts and calls the vendors.
func (v Vendors) Suite(t testing.TB, changes ...func(*suite.Config)) *suite.Suite {
	t.Helper()
	cache, err := certs.NewCache(t.Context(), certs.CacheConfig{Retry: 50 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cache.Close)
	config := suite.Config{Trust: certs.Anchors{Certificates: v.Roots()}, Cache: cache, Vendors: suite.Mirror(v.URL)}
	for _, change := range changes {
		change(&config)
	}
	return Must(suite.New(config))
}

// Offline returns a suite that calls no one, with more anchors from files.
func Offline(t testing.TB, trust ...string) *suite.Suite {
	t.Helper()
	anchors, err := suite.LoadTrust(trust)
	if err != nil {
		t.Fatal(err)
	}
	return Must(suite.New(suite.Config{Trust: anchors}))
}

// Collect returns the collectors' evidence for [Nonce].
func Collect(t testing.TB, collectors ...verifiers.Collector) *verifiers.Evidence {
	t.Helper()
	var all verifiers.Evidence
	for _, c := range collectors {
		e, err := c.Collect(t.Context(), Nonce())
		if err != nil {
			t.Fatalf("collecting %s evidence: %v", c.Kind(), err)
		}
		all.Add(e)
	}
	return &all
}

// Authentic fails the test unless e verifies without a reason and yields the
// given number of devices.
func Authentic(t testing.TB, s *suite.Suite, e *verifiers.Evidence, devices int) verifiers.Report {
	t.Helper()
	report := s.Verify(t.Context(), e, Request())
	if len(report.Reasons) > 0 || len(report.Devices) != devices {
		t.Fatalf("got %d devices and reasons %v, want %d and none", len(report.Devices), report.Reasons, devices)
	}
	return report
}

// Codes fails the test unless the findings have exactly the given codes, each
// any number of times.
func Codes(t testing.TB, findings []verifiers.Finding, want ...verifiers.Code) {
	t.Helper()
	var got []verifiers.Code
	for _, f := range findings {
		got = append(got, f.Code)
	}
	slices.Sort(got)
	if !slices.Equal(slices.Compact(got), slices.Sorted(slices.Values(want))) {
		t.Errorf("got %v, want the codes %v", findings, want)
	}
}

// NoPanic fails the test if a finding stands for a panic that was recovered.
func NoPanic(t testing.TB, findings []verifiers.Finding) {
	t.Helper()
	for _, f := range findings {
		if strings.Contains(f.Message, "internal error") {
			t.Fatal(f)
		}
	}
}

// Refused fails the test unless err holds the text, and is not about absent
// hardware, which gathering would silently leave out.
func Refused(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || errors.Is(err, verifiers.ErrAbsent) {
		t.Errorf("got error %v, want a refusal with %q", err, text)
	}
}

// Claims returns the claims of the first device that has claims of type C.
func Claims[C verifiers.Claims](t testing.TB, devices []verifiers.Device) C {
	t.Helper()
	var claims C
	for _, d := range devices {
		if claims, ok := d.Claims.(C); ok {
			return claims
		}
	}
	t.Fatalf("no device has %T among %v", claims, devices)
	return claims
}

// Must returns value, and panics on an error in a test's own set-up.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
