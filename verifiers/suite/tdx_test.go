package suite_test

import (
	"slices"
	"testing"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
)

func TestTDXStatusesCombine(t *testing.T) {
	const now, old, ancient = sim.Level, sim.Level - 1, sim.Level - 2
	v := vt.NewVendors(t)
	guest := v.NewTDX("image")
	for name, c := range map[string]struct {
		platform                     verifiers.TCBStatus
		version, module, current, qe int
		want                         verifiers.TCBStatus
	}{
		"all current":                {verifiers.UpToDate, 4, now, now, now, verifiers.UpToDate},
		"hardening":                  {verifiers.SWHardeningNeeded, 4, now, now, now, verifiers.SWHardeningNeeded},
		"configuration":              {verifiers.ConfigurationNeeded, 4, now, now, now, verifiers.ConfigurationNeeded},
		"both":                       {verifiers.ConfigurationAndSWHardeningNeeded, 4, now, now, now, verifiers.ConfigurationAndSWHardeningNeeded},
		"old platform":               {verifiers.OutOfDate, 4, now, now, now, verifiers.OutOfDate},
		"old module":                 {verifiers.SWHardeningNeeded, 4, old, old, now, verifiers.OutOfDate},
		"old QE":                     {verifiers.UpToDate, 4, now, now, old, verifiers.OutOfDate},
		"old QE and configuration":   {verifiers.ConfigurationNeeded, 4, now, now, old, verifiers.OutOfDateConfigurationNeeded},
		"module below every level":   {verifiers.UpToDate, 4, ancient, ancient, now, verifiers.NoTCBLevel},
		"QE below every level":       {verifiers.UpToDate, 4, now, now, ancient, verifiers.NoTCBLevel},
		"revoked":                    {verifiers.TCBRevoked, 4, ancient, ancient, old, verifiers.TCBRevoked},
		"relaunch":                   {verifiers.UpToDate, 5, old, now, now, verifiers.TDRelaunchAdvised},
		"relaunch and configuration": {verifiers.ConfigurationNeeded, 5, old, now, now, verifiers.TDRelaunchAdvisedConfigurationNeeded},
		"no cure for the module":     {verifiers.UpToDate, 5, old, old, now, verifiers.OutOfDate},
		"no cure for the QE":         {verifiers.UpToDate, 5, old, now, old, verifiers.OutOfDate},
		"no cure for the platform":   {verifiers.OutOfDate, 5, old, now, now, verifiers.OutOfDate},
		"module updated since":       {verifiers.UpToDate, 5, now, now + 1, now, verifiers.UpToDate},
	} {
		t.Run(name, func(t *testing.T) {
			v.SetTDXStatus(21, c.platform, "SIM-SA-00002")
			guest.Set(func(s *sim.TDXSettings) {
				s.Version, s.ModuleSVN, s.CurrentModuleSVN, s.QESVN = c.version, c.module, c.current, c.qe
			})
			verdict := judge(t, v.Suite(t), vt.Collect(t, guest))
			advisories := []string{"SIM-SA-00002"}
			if c.module == old || c.qe == old {
				advisories = []string{"SIM-SA-00001", "SIM-SA-00002"}
			}
			claims := vt.Claims[*verifiers.TDXClaims](t, verdict.Devices)
			if claims.TCBStatus != c.want || claims.PlatformStatus != c.platform || claims.TCBEvaluation != 21 || !slices.Equal(claims.Advisories, advisories) {
				t.Errorf("got %+v, want %s and %v", claims, c.want, advisories)
			}
			switch c.want {
			case verifiers.UpToDate:
				vt.Codes(t, verdict.Reasons)
			case verifiers.TCBRevoked:
				vt.Codes(t, verdict.Reasons, verifiers.Revoked)
			default:
				vt.Codes(t, verdict.Reasons, verifiers.TCBOutOfDate)
			}
		})
	}
}

func TestUnknownTDXStatusIsInconclusive(t *testing.T) {
	v := vt.NewVendors(t)
	v.SetTDXStatus(21, "Splendid")
	reasons := judge(t, v.Suite(t), vt.Collect(t, v.NewTDX("image"))).Reasons
	vt.Codes(t, reasons, verifiers.CollateralInvalid)
	mentions(t, reasons, "Splendid")
}

func TestTDXRefusals(t *testing.T) {
	v := vt.NewVendors(t)
	for name, c := range map[string]struct {
		set     func(*sim.TDXSettings)
		want    verifiers.Code
		devices int
	}{
		"debug":      {func(s *sim.TDXSettings) { s.Debug = true }, verifiers.DebugEnabled, 1},
		"migration":  {func(s *sim.TDXSettings) { s.Migrates = true }, verifiers.MigrationEnabled, 1},
		"foreign QE": {func(s *sim.TDXSettings) { s.ForeignQE = true }, verifiers.UntrustedRoot, 0},
		"version 6":  {func(s *sim.TDXSettings) { s.Version = 6 }, verifiers.Unsupported, 0},
	} {
		guest := v.NewTDX("image")
		guest.Set(c.set)
		verdict := judge(t, v.Suite(t), vt.Collect(t, guest))
		if vt.Codes(t, verdict.Reasons, c.want); len(verdict.Devices) != c.devices {
			t.Errorf("%s: got %d devices, want %d", name, len(verdict.Devices), c.devices)
		}
	}
}

func TestRevokedPCK(t *testing.T) {
	v := vt.NewVendors(t)
	guest := v.NewTDX("image")
	v.Revoke(guest.Certificate(), false)
	s := v.Suite(t)
	vt.Codes(t, judge(t, s, vt.Collect(t, guest)).Reasons, verifiers.Revoked)
	claims := vt.Claims[*verifiers.TDXClaims](t, vt.Authentic(t, s, vt.Collect(t, v.NewTDX("image")), 1).Devices)
	if want := sim.ReferenceOf("image"); claims.MRTD != want.MRTD || claims.RTMR1 != want.RTMR1 || claims.RTMR2 != want.RTMR2 {
		t.Errorf("another platform has %+v, want %+v", claims, want)
	}
}
