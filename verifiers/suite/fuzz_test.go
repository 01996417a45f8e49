package suite_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// answered fails the test if a report hides a panic or says nothing.
func answered(t *testing.T, report verifiers.Report) {
	t.Helper()
	vt.NoPanic(t, report.Reasons)
	if len(report.Reasons) == 0 && (len(report.Devices) == 0 || len(report.Unverified) > 0) {
		t.Fatalf("evidence was neither accepted nor refused: %+v", report)
	}
}

// fuzzFields replaces one field of simulated evidence at a time, as a node can.
func fuzzFields(f *testing.F, v vt.Vendors, e *verifiers.Evidence, fields ...*[]byte) {
	s := v.Suite(f, offline)
	for i, field := range fields {
		for _, seed := range [][]byte{*field, (*field)[:len(*field)/2], {}} {
			f.Add(uint8(i), seed)
		}
	}
	f.Fuzz(func(t *testing.T, i uint8, data []byte) {
		field := fields[int(i)%len(fields)]
		defer func(original []byte) { *field = original }(*field)
		*field = data
		answered(t, s.Verify(t.Context(), e, vt.Request()))
	})
}

func FuzzSNP(f *testing.F) {
	v := vt.NewVendors(f)
	guest := v.NewSNP("Turin", "image")
	guest.Set(func(s *sim.SNPSettings) { s.Table = true })
	e := vt.Collect(f, guest)
	fuzzFields(f, v, e, &e.SNP[0].Report, &e.SNP[0].Certificates[0])
}

func FuzzTDX(f *testing.F) {
	v := vt.NewVendors(f)
	guest := v.NewTDX("image")
	guest.Set(func(s *sim.TDXSettings) { s.Version = 5 })
	e := vt.Collect(f, guest)
	fuzzFields(f, v, e, &e.TDX[0].Quote, &e.TDX[0].EventLog)
}

func FuzzTPM(f *testing.F) {
	v := vt.NewVendors(f)
	e := vt.Collect(f, v.NewTPM("image"))
	p := &e.TPM[0]
	fuzzFields(f, v, e, &p.Quote, &p.Signature, &p.EventLog, &p.Certificates[0], &p.AK, &p.PCRs[7].Value)
}

func FuzzNVIDIA(f *testing.F) {
	v := vt.NewVendors(f)
	e := vt.Collect(f, v.NewGPUs(1, 0))
	fuzzFields(f, v, e, &e.NVIDIA[0].Report, &e.NVIDIA[0].Chain)
}

func FuzzAzure(f *testing.F) {
	v := vt.NewVendors(f)
	e := vt.Collect(f, sim.NewAzure(v.NewTDX("paravisor"), "image"))
	fuzzFields(f, v, e, &e.Azure[0].HCLReport, &e.Azure[0].TDQuote)
}

// fuzzFile puts one more file beside recorded ones, which are as authentic in
// every process of a fuzzing run as simulated ones are not.
func fuzzFile(f *testing.F, day string, beside, seeds []verifiers.File) {
	s := vt.Offline(f, testenv.Evidence(f, "tpm/dell-r340/ak.pem"))
	for _, seed := range seeds {
		f.Add(seed.Data)
		f.Add(seed.Data[:len(seed.Data)/2])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := s.Read(append(slices.Clone(beside), verifiers.File{Name: "fuzzed", Data: data}))
		answered(t, s.VerifyBundle(t.Context(), b, asOf(day)))
	})
}

func FuzzSNPFiles(f *testing.F) {
	seeds := recorded(f, "snp/milan-v5-crl/vcek.der", "snp/milan-v5-crl/report.bin", "snp/milan-v5-crl/crl.der")
	table := sim.CertificateTable([][]byte{seeds[0].Data})
	fuzzFile(f, "2026-07-20", seeds[:2], append(seeds, verifiers.File{Data: table}, verifiers.File{Data: slices.Concat(seeds[1].Data, table)}))
}

func FuzzTDXFiles(f *testing.F) {
	fuzzFile(f, "2026-06-10", recorded(f, "tdx/v5-uptodate/quote.bin", "tdx/v5-uptodate/tcb_info_issuer_chain.pem"),
		recorded(f, "tdx/v5-uptodate/*.json", "tdx/v5-uptodate/*.der", "tdx/v4-ccel/quote.bin"))
}

func FuzzTPMFiles(f *testing.F) {
	// What tpm2_quote writes for PCR 0 of the SHA-256 bank: a selection, then one list of digests.
	binaryPCRs := slices.Concat([]byte{1, 0, 0, 0, 0x0b, 0, 3, 1}, make([]byte, 16*8-4), []byte{1, 0, 0, 0, 1, 0, 0, 0, 32}, make([]byte, 8*66-1))
	plainSignature := []byte{0x30, 6, 2, 1, 1, 2, 1, 1}
	beside := recorded(f, "tpm/dell-r340/quote.*", "tpm/dell-r340/pcrs.yaml")
	fuzzFile(f, "2026-01-01", beside, slices.Concat(beside, []verifiers.File{{Data: binaryPCRs}, {Data: plainSignature}},
		recorded(f, "tpm/dell-r340/eventlog.bin", "tpm/gce-windows-sha1/ak.tpmt", "tpm/gce-cos85/attestation.pb")))
}

func FuzzNVIDIAFiles(f *testing.F) {
	seeds := recorded(f, "nvidia/h100-550-full/vbios-rim.xml", "nvidia/h100-550-full/ocsp-device-*", "nvidia/h100-550-full/report.bin", "nvidia/switch-full/evidence.json")
	reply := fmt.Appendf(nil, `{"rim":%s,"rim_format":"TCG"}`, vt.Must(json.Marshal(seeds[0].Data)))
	fuzzFile(f, "2025-08-22", recorded(f, "nvidia/h100-550-full/evidence.json"), append(seeds, verifiers.File{Data: reply}))
}

func FuzzAzureFiles(f *testing.F) {
	fuzzFile(f, "2026-09-01", nil, recorded(f, "azure/*/evidence.json"))
}

// FuzzOwnFiles covers the three files that are attestgate's own: evidence,
// collateral and trust anchors.
func FuzzOwnFiles(f *testing.F) {
	v := vt.NewVendors(f)
	s, e := v.Suite(f, offline), vt.Collect(f, v.NewSNP("Genoa", "image"), v.NewTPM("image"))
	needs := suite.Needs{Machines: []verifiers.Evidence{e.WithoutLogs()}, Coming: verifiers.Coming{Drivers: []string{"580.65.06"}}}
	f.Add(vt.Must(json.Marshal(verifiers.EvidenceFile{Format: verifiers.EvidenceFormat, Evidence: *e})))
	f.Add(vt.Must(json.Marshal(suite.CollateralFile{Format: suite.CollateralFormat, Needs: needs, Records: []certs.Record{{Issues: [][]byte{{0}}}}})))
	f.Add(v.Roots()[0].Raw)
	f.Add(v.Roots()[1].RawSubjectPublicKeyInfo)
	f.Fuzz(func(t *testing.T, data []byte) {
		answered(t, s.VerifyBundle(t.Context(), s.Read([]verifiers.File{{Data: data}}), vt.Request()))
		if anchors, err := suite.ParseTrust(data); err == nil && len(anchors.Certificates)+len(anchors.Keys) == 0 {
			t.Error("a trust file gave neither an anchor nor an error")
		}
		if file, err := suite.ParseCollateralFile(data); err == nil {
			_, missing, _ := importFile(t, s, file)
			vt.NoPanic(t, missing)
		}
	})
}
