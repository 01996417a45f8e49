package suite_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// export returns the file that a connected machine writes for the needs.
func export(t *testing.T, v vt.Vendors, needs suite.Needs) suite.CollateralFile {
	t.Helper()
	var cache *certs.Cache
	s := v.Suite(t, func(c *suite.Config) { cache = c.Cache })
	vt.Codes(t, s.Ask(t.Context(), needs, vt.Request().Query))
	written := vt.Must(json.Marshal(suite.CollateralFile{Format: suite.CollateralFormat, Needs: needs, Records: cache.InUse()}))
	return vt.Must(suite.ParseCollateralFile(written))
}

// importFile imports a file, and returns what is still missing.
func importFile(t *testing.T, s *suite.Suite, file suite.CollateralFile) (certs.ImportResult, []verifiers.Finding, error) {
	t.Helper()
	q := vt.Request().Query
	q.Patience, q.Import = certs.Peek, certs.NewImport(file.Records)
	missing := s.Ask(t.Context(), file.Needs, q)
	result, err := q.Import.Commit()
	return result, missing, err
}

func mustImport(t *testing.T, s *suite.Suite, file suite.CollateralFile) {
	t.Helper()
	if result, missing, err := importFile(t, s, file); err != nil || len(missing) > 0 || result.Loaded == 0 || len(result.Older) > 0 {
		t.Fatalf("got %+v, %v and %v", result, missing, err)
	}
}

func offline(c *suite.Config) { c.Offline = true }

func needsOf(t *testing.T, devices ...verifiers.Collector) (needs suite.Needs) {
	t.Helper()
	for _, d := range devices {
		needs.Machines = append(needs.Machines, vt.Collect(t, d).WithoutLogs())
	}
	return needs
}

func requests(v vt.Vendors) int {
	return v.Requests(sim.KDS) + v.Requests(sim.PCS) + v.Requests(sim.RIM) + v.Requests(sim.OCSP)
}

func TestAirGappedFleetPassesBeforeAndAfterUpdates(t *testing.T) {
	v := vt.NewVendors(t)
	turin, old, cloud, gpus := v.NewSNP("Turin", "image"), v.NewSNP("Genoa", "image"), v.NewSNP("Milan", "image"), v.NewGPUs(1, 0)
	old.Set(func(s *sim.SNPSettings) { s.Version = 2 })
	cloud.Set(func(s *sim.SNPSettings) { s.VLEK = true })
	fleet := []verifiers.Collector{turin, old, cloud, gpus, v.NewGPUs(0, 1), v.NewTDX("image"), v.NewTPM("image"), sim.NewAzure(v.NewSNP("Milan", "paravisor"), "image")}
	needs := needsOf(t, fleet...)
	needs.Coming = verifiers.Coming{Drivers: []string{"580.65.06"}, SNPTCB: []verifiers.SNPTCB{{FMC: 2, Microcode: 90}}}
	file := export(t, v, needs)

	s, before := v.Suite(t, offline), requests(v)
	vt.Codes(t, s.Ask(t.Context(), needs, vt.Request().Query), verifiers.CollateralUnavailable)
	mustImport(t, s, file)
	for range 2 {
		for _, device := range fleet {
			vt.Codes(t, judge(t, s, vt.Collect(t, device)).Reasons)
		}
		gpus.Set(func(s *sim.GPUSettings) { s.Driver = "580.65.06" })
		turin.Set(func(s *sim.SNPSettings) { s.TCB.FMC, s.TCB.Microcode = 2, 90 })
		old.Set(func(s *sim.SNPSettings) { s.TCB.Microcode = 90 })
	}
	gpus.Set(func(s *sim.GPUSettings) { s.Driver = "590.1" })
	vt.Codes(t, judge(t, s, vt.Collect(t, gpus)).Reasons, verifiers.CollateralUnavailable)
	if n := requests(v) - before; n != 0 || len(s.Services()) > 0 {
		t.Errorf("an offline suite has %d services and made %d requests", len(s.Services()), n)
	}
}

func TestImportRefusesEachForgedItem(t *testing.T) {
	v := vt.NewVendors(t)
	needs := needsOf(t, v.NewSNP("Genoa", "image"), v.NewTDX("image"), v.NewGPUs(1, 0))
	file, s := export(t, v, needs), v.Suite(t, offline)
	for i, record := range file.Records {
		if strings.HasPrefix(record.Key, "amd/issuer/") {
			continue // a VCEK is stored with its issuer, so nothing asks for this
		}
		raw := slices.Clone(record.Issues[0])
		if at := max(bytes.Index(raw, []byte(`"nextUpdate":"2`)), bytes.Index(raw, []byte(`alternatives="1`))); at >= 0 {
			raw[at+14]++
		} else {
			raw[100] ^= 1
		}
		forged := file
		forged.Records = slices.Clone(file.Records)
		forged.Records[i].Issues = [][]byte{raw}
		if _, _, err := importFile(t, s, forged); !errors.Is(err, certs.ErrInvalid) || !strings.Contains(err.Error(), record.What) {
			t.Errorf("%s: got %v", record.What, err)
		}
	}
	if result, _, err := importFile(t, s, file); err != nil || result.Loaded != len(file.Records)-1 || result.Loaded < 14 {
		t.Errorf("the genuine file of %d items, after the forged ones: got %+v and %v", len(file.Records), result, err)
	}
}

func TestImportTrustsNoRootOfTheFile(t *testing.T) {
	v := vt.NewVendors(t)
	file := export(t, v, needsOf(t, v.NewTDX("image"), v.NewGPUs(1, 0)))
	result, missing, err := importFile(t, v.Suite(t, offline, func(c *suite.Config) { c.Trust = certs.Anchors{} }), file)
	if vt.Codes(t, missing, verifiers.UntrustedRoot); err != nil || result.Unused != len(file.Records) {
		t.Errorf("got %+v and %v", result, err)
	}
}

func TestImportUndoesNoDemotionAndNoRevocation(t *testing.T) {
	var behind atomic.Int64
	behind.Store(int64(time.Hour))
	v := vt.NewVendorsAt(t, func() time.Time { return time.Now().Add(-time.Duration(behind.Load())) })
	guest, gpus := v.NewTDX("image"), v.NewGPUs(1, 0)
	needs := needsOf(t, guest, gpus)
	older := export(t, v, needs)
	behind.Store(0)
	v.SetTDXStatus(21, verifiers.OutOfDate)
	v.Revoke(gpus.Certificate(0), false)

	s := v.Suite(t, offline)
	mustImport(t, s, older)
	vt.Codes(t, judge(t, s, vt.Collect(t, guest, gpus)).Reasons)
	mustImport(t, s, export(t, v, needs))
	result, _, err := importFile(t, s, older)
	if err != nil || result.Loaded > 0 || !slices.Contains(result.Older, "Intel's QE identity") {
		t.Errorf("the older file again: got %+v and %v", result, err)
	}
	vt.Codes(t, judge(t, s, vt.Collect(t, guest, gpus)).Reasons, verifiers.TCBOutOfDate, verifiers.Revoked)
}

func TestAskListsWhatIsMissingOnce(t *testing.T) {
	v := vt.NewVendors(t)
	debug := v.NewSNP("Genoa", "image")
	debug.Set(func(s *sim.SNPSettings) { s.Debug = true })
	needs := needsOf(t, v.NewGPUs(2, 0), v.NewGPUs(1, 0), debug)
	needs.Coming.VBIOS = []string{"96.00.FF.00.01"}
	q := vt.Request().Query
	// Debug mode and a TPM's faults are for the gateway to judge.
	needs.Machines = append(needs.Machines, verifiers.Evidence{TPM: []verifiers.TPMEvidence{{}}})
	missing := v.Suite(t).Ask(t.Context(), needs, q)
	if mentions(t, missing, "NV_GPU_VBIOS_G520_0280_895_9600FF0001"); len(missing) != 1 {
		t.Errorf("got %v, want the one RIM", missing)
	}
	damaged := suite.Needs{Machines: []verifiers.Evidence{{SNP: []verifiers.SNPEvidence{{Report: []byte("short")}}}}}
	vt.Codes(t, v.Suite(t).Ask(t.Context(), damaged, q), verifiers.Malformed)
}

func TestCollateralFileForms(t *testing.T) {
	const start = `{"format":"attestgate-collateral/1","coming":`
	file, err := suite.ParseCollateralFile([]byte("\ufeff" + start + "{\"drivers\":[\"580.\r\n65.06\"]}}\r\n\x00\x00"))
	if err != nil || !slices.Equal(file.Coming.Drivers, []string{"580.65.06"}) {
		t.Errorf("a wrapped file: got %+v and %v", file, err)
	}
	for text, want := range map[string]string{
		"":                                     "not a collateral file",
		start:                                  "damaged",
		`{"format":"attestgate-collateral/2"}`: "this release reads",
		start + `{"vbios":["../x"]}}`:          "want a version",
		start + `{"snp_tcb":[{"snp":256}]}}`:   "0 to 255",
		start + `{"drivers":[` + strings.Repeat(`"1.1",`, 16) + `"1.1"]}}`: "over the limit",
	} {
		_, err := suite.ParseCollateralFile([]byte(text))
		vt.Refused(t, err, want)
	}
}
