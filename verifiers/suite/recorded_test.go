package suite_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
)

func registersOf(events []verifiers.Event) []int {
	var registers []int
	for _, e := range events {
		registers = append(registers, e.Register)
	}
	slices.Sort(registers)
	return slices.Compact(registers)
}

func TestLooseTPMFilesFindTheirQuotes(t *testing.T) {
	firmware := []int{0, 1, 2, 3, 4, 5, 6, 7}
	want := map[string]struct {
		registers []int
		state     verifiers.SecureBoot
	}{
		"gce-cos85":       {append(firmware, 8, 9), verifiers.SecureBootEnabled},
		"dell-r340":       {append(firmware, 11, 12, 13, 14), verifiers.SecureBootEnabled},
		"supermicro-xeon": {append(firmware, 11, 12, 13, 14), verifiers.SecureBootUnknown},
		"thinkpad-t14s":   {append(firmware, 8, 9, 14), verifiers.SecureBootDisabled},
		"hpe-dl160-ima":   {slices.Concat(firmware[1:], []int{8, 9, 14}), verifiers.SecureBootEnabled},
	}
	var files []verifiers.File
	for machine := range want {
		files = append(files, recorded(t, "tpm/"+machine+"/quote.*", "tpm/"+machine+"/pcrs.yaml", "tpm/"+machine+"/eventlog.bin")...)
	}
	// All five machines' files lie together, and one AK is trusted at a time.
	for machine, want := range want {
		s := vt.Offline(t, testenv.Evidence(t, "tpm", machine, "ak.pem"))
		report := s.VerifyBundle(t.Context(), s.Read(files), asOf("2026-01-01"))
		claims := vt.Claims[*verifiers.TPMClaims](t, report.Devices)
		if got := registersOf(claims.Events); len(report.Devices) != 1 || !slices.Equal(got, want.registers) || claims.SecureBoot != want.state {
			t.Errorf("%s: got %d devices, events of PCRs %v and Secure Boot %s, want %v", machine, len(report.Devices), got, claims.SecureBoot, want)
		}
	}
}

func TestAttestationMessageClaims(t *testing.T) {
	s := vt.Offline(t, testenv.Evidence(t, "tpm/gce-cos85/root.der"))
	report := s.VerifyBundle(t.Context(), s.Read(recorded(t, "tpm/gce-cos85/attestation.pb", "tpm/gce-cos85/intermediate.der")), asOf("2026-01-01"))
	claims := vt.Claims[*verifiers.TPMClaims](t, report.Devices)
	commandLine := slices.ContainsFunc(claims.Events, func(e verifiers.Event) bool { return e.Register == 8 && strings.Contains(e.Text, " root=") })
	if claims.TrustedBy != "ak_certificate" || claims.GCEProject == "" || claims.GCEZone == "" || claims.GCEInstance == "" || !commandLine {
		t.Errorf("trusted by %s in %q, %q, %q; has a kernel command line: %t", claims.TrustedBy, claims.GCEProject, claims.GCEZone, claims.GCEInstance, commandLine)
	}
}

func TestLooseCCELFindsItsQuote(t *testing.T) {
	s := vt.Offline(t)
	for name, c := range map[string]struct {
		logs       []string
		registers  []int
		mismatches int
	}{
		"none":         {},
		"its own":      {[]string{"v4-ccel-nocollateral/ccel.bin"}, []int{0, 1, 2}, 0},
		"another boot": {[]string{"v4-ccel-nocollateral/ccel_other_boot.bin"}, []int{0, 1}, 1},
		"among others": {[]string{"v4-ccel/ccel.bin", "v4-ccel-nocollateral/ccel*.bin"}, []int{0, 1, 2}, 0},
	} {
		files := recorded(t, "tdx/v4-ccel-nocollateral/quote.bin")
		for _, log := range c.logs {
			files = append(files, recorded(t, "tdx/"+log)...)
		}
		report := s.VerifyBundle(t.Context(), s.Read(files), asOf("2026-04-01"))
		got, mismatches := registersOf(vt.Claims[*verifiers.TDXClaims](t, report.Devices).Events), withCode(report.Warnings, verifiers.LogMismatch)
		if !slices.Equal(got, c.registers) || len(mismatches) != c.mismatches {
			t.Errorf("%s: got events of RTMRs %v and %v, want %v", name, got, mismatches, c.registers)
		}
	}
}

// The device's replies and the RIMs' were recorded two months apart.
func TestLooseOCSPRepliesCount(t *testing.T) {
	s := vt.Offline(t)
	b := s.Read(recorded(t, "nvidia/h100-550-full/*"))
	req := asOf("2025-10-25")
	req.RevocationOptional = false
	report := s.VerifyBundle(t.Context(), b, req)
	vt.Codes(t, report.Reasons, verifiers.CollateralExpired)
	if len(report.Reasons) != 3 {
		t.Errorf("want the device's three replies stale, got %v", report.Reasons)
	}
	req.Grace = 90 * 24 * time.Hour
	report = s.VerifyBundle(t.Context(), b, req)
	// Grace does not outlast a signer, and this reply's expired in September.
	if mentions(t, report.Reasons, `"NVIDIA GH100 Identity" expired`); len(report.Reasons) != 1 {
		t.Errorf("want all but one reply in grace, got %v", report.Reasons)
	}
	vt.Codes(t, report.Warnings, verifiers.CollateralInGrace, verifiers.FreshnessUnchecked)
	// Replies from the future are not waved through as missing ones are.
	vt.Codes(t, s.VerifyBundle(t.Context(), b, asOf("2025-08-22")).Reasons, verifiers.CollateralInvalid)
}
