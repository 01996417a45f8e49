package suite_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

func TestSNPVersionsAndProducts(t *testing.T) {
	v := vt.NewVendors(t)
	s := v.Suite(t)
	for _, product := range []string{"Milan", "Genoa", "Turin"} {
		for version := 2; version <= 5; version++ {
			t.Run(fmt.Sprint(product, " ", version), func(t *testing.T) {
				tcb, idSize := verifiers.SNPTCB{Bootloader: 2, TEE: 3, SNP: 4, Microcode: 200}, 64
				if product == "Turin" {
					tcb.FMC, idSize = 1, 8
				}
				guest := v.NewSNP(product, "image")
				guest.Set(func(s *sim.SNPSettings) { s.Version, s.TCB = version, tcb })
				report := vt.Authentic(t, s, vt.Collect(t, guest), 1)
				c := vt.Claims[*verifiers.SNPClaims](t, report.Devices)
				if c.Product != product || c.ReportVersion != version || c.ReportedTCB != tcb || c.Firmware != "1.55.40" ||
					c.Measurement != sim.ReferenceOf("image").Measurement || len(report.Devices[0].ID) != 2*idSize {
					t.Errorf("got %+v with id %s", c, report.Devices[0].ID)
				}
				before := v.Requests(sim.KDS)
				if vt.Authentic(t, s, vt.Collect(t, guest), 1); v.Requests(sim.KDS) != before {
					t.Error("a known chip cost a request")
				}
			})
		}
	}
}

func TestSNPSettings(t *testing.T) {
	v := vt.NewVendors(t)
	s := v.Suite(t)
	for name, c := range map[string]struct {
		set    func(*sim.SNPSettings)
		signer string // empty if the report is not authentic
		hasID  bool
		want   codes
	}{
		"table":           {func(s *sim.SNPSettings) { s.Table = true }, "vcek", true, nil},
		"VLEK":            {func(s *sim.SNPSettings) { s.VLEK = true }, "vlek CN=cloud.example", false, nil},
		"masked":          {func(s *sim.SNPSettings) { s.MaskChipID = true }, "", false, codes{verifiers.CollateralUnavailable}},
		"masked, a table": {func(s *sim.SNPSettings) { s.MaskChipID, s.Table = true, true }, "vcek", false, nil},
		"debug":           {func(s *sim.SNPSettings) { s.Debug = true }, "vcek", true, codes{verifiers.DebugEnabled}},
		"migration":       {func(s *sim.SNPSettings) { s.Migrates = true }, "vcek", true, codes{verifiers.MigrationEnabled}},
		"version 1":       {func(s *sim.SNPSettings) { s.Version = 1 }, "", false, codes{verifiers.Unsupported}},
		"version 6":       {func(s *sim.SNPSettings) { s.Version = 6 }, "", false, codes{verifiers.Unsupported}},
	} {
		t.Run(name, func(t *testing.T) {
			guest := v.NewSNP("Genoa", "image")
			guest.Set(c.set)
			verdict := judge(t, s, vt.Collect(t, guest))
			vt.Codes(t, verdict.Reasons, c.want...)
			var signer, id string
			if len(verdict.Devices) > 0 {
				claims := vt.Claims[*verifiers.SNPClaims](t, verdict.Devices)
				signer, id = strings.TrimSpace(claims.Signer+" "+claims.Provider), verdict.Devices[0].ID
			}
			if signer != c.signer || (id != "") != c.hasID {
				t.Errorf("got signer %q and id %q", signer, id)
			}
		})
	}
}

func TestSNPCertificateTable(t *testing.T) {
	v := vt.NewVendors(t)
	guest := v.NewSNP("Milan", "image")
	guest.Set(func(s *sim.SNPSettings) { s.Table = true })
	old := vt.Collect(t, guest).SNP[0]
	table := sim.CertificateTable(old.Certificates)

	offline, req := v.Suite(t, func(c *suite.Config) { c.Offline = true }), vt.Request()
	req.RevocationOptional = true
	for name, files := range map[string][]verifiers.File{
		"after the report": {{Data: slices.Concat(old.Report, table, make([]byte, 100))}},
		"beside it":        {{Data: table}, {Data: old.Report}},
	} {
		if report := offline.VerifyBundle(t.Context(), offline.Read(files), req); len(report.Reasons) > 0 || len(report.Devices) != 1 {
			t.Errorf("%s: got %d devices and %v", name, len(report.Devices), report.Reasons)
		}
	}
	vt.Codes(t, offline.Read([]verifiers.File{{Data: table[:len(table)-1]}}).Reasons, verifiers.Malformed)
	if n := v.Requests(sim.KDS); n != 0 {
		t.Errorf("an offline suite made %d requests", n)
	}

	// The host updates its firmware and leaves the table as it was.
	guest.Set(func(s *sim.SNPSettings) { s.TCB.SNP++ })
	e := vt.Collect(t, guest)
	e.SNP[0].Certificates = old.Certificates
	vt.Codes(t, offline.Verify(t.Context(), e, req).Reasons, verifiers.CollateralUnavailable)
	vt.Authentic(t, v.Suite(t), e, 1)
}

func TestRevokedASK(t *testing.T) {
	v := vt.NewVendors(t)
	v.Revoke(v.ASK("Genoa"), false)
	s := v.Suite(t)
	vt.Codes(t, judge(t, s, vt.Collect(t, v.NewSNP("Genoa", "image"))).Reasons, verifiers.Revoked)
	vt.Codes(t, judge(t, s, vt.Collect(t, sim.NewAzure(v.NewSNP("Genoa", "paravisor"), "image"))).Reasons, verifiers.Revoked)
	vt.Authentic(t, s, vt.Collect(t, v.NewSNP("Milan", "image")), 1)
}
