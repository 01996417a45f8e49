package suite_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// A span is a run of signed bytes, or of a signature. The offsets below come
// from the vendors' formats, not from the parsers under test.
type span struct {
	name       string
	field      *[]byte
	start, end int
}

func le16(data []byte) int { return int(binary.LittleEndian.Uint16(data)) }
func le32(data []byte) int { return int(binary.LittleEndian.Uint32(data)) }

func snpSpans(field *[]byte, at int) []span {
	return []span{{"SNP report", field, at, at + 0x2a0}, {"SNP r", field, at + 0x2a0, at + 0x2d0}, {"SNP s", field, at + 0x2e8, at + 0x318}}
}

func tdxSpans(field *[]byte) []span {
	quote, body := *field, 48+584
	if le16(quote) == 5 {
		body = 48 + 6 + le32(quote[50:])
	}
	key := body + 4 + 64
	qe := key + 64 + 6
	auth := qe + 384 + 64 + 2
	return []span{
		{"TDX header and body", field, 0, body}, {"TDX signature", field, key - 64, key}, {"attestation key", field, key, key + 64},
		{"QE report and signature", field, qe, qe + 384 + 64}, {"QE auth data", field, auth, auth + le16(quote[auth-2:])},
	}
}

func tpmSpans(p *verifiers.TPMEvidence) []span {
	spans := []span{{"TPM quote", &p.Quote, 0, len(p.Quote)}, {"TPM signature", &p.Signature, 0, len(p.Signature)}}
	for i := range p.PCRs {
		spans = append(spans, span{fmt.Sprint("PCR ", p.PCRs[i].Index), &p.PCRs[i].Value, 0, len(p.PCRs[i].Value)})
	}
	return spans
}

// signedSpans returns the spans of evidence that has one piece.
func signedSpans(e *verifiers.Evidence) []span {
	switch {
	case len(e.SNP) > 0:
		return snpSpans(&e.SNP[0].Report, 0)
	case len(e.TDX) > 0:
		return tdxSpans(&e.TDX[0].Quote)
	case len(e.TPM) > 0:
		return tpmSpans(&e.TPM[0])
	case len(e.NVIDIA) > 0:
		return []span{{"NVIDIA report and signature", &e.NVIDIA[0].Report, 0, len(e.NVIDIA[0].Report)}}
	}
	p := &e.Azure[0]
	spans := append(tpmSpans(&p.TPM), span{"HCL claims", &p.HCLReport, 1236, 1236 + le32(p.HCLReport[1232:])})
	if len(p.TDQuote) > 0 {
		return append(spans, tdxSpans(&p.TDQuote)...)
	}
	return append(spans, snpSpans(&p.HCLReport, 32)...)
}

// tamper warms the suite's caches on e, then changes one byte at a time. Besides
// not passing, each change must cost a device its place among the authentic.
func tamper(t *testing.T, s *suite.Suite, e *verifiers.Evidence, req verifiers.Request, untouched policy.Result) {
	t.Helper()
	if e.Count() != 1 {
		t.Fatalf("the evidence has %d pieces, want 1", e.Count())
	}
	verify := func() policy.Verdict { return policy.Baseline(s.Verify(t.Context(), e, req)) }
	before := verify()
	if before.Result != untouched || len(before.Devices) == 0 {
		t.Fatalf("untouched: %s with %d devices, want %s: %v", before.Result, len(before.Devices), untouched, before.Reasons)
	}
	changes := 0
	for _, span := range signedSpans(e) {
		original := *span.field
		if span.start >= span.end {
			t.Fatalf("%s is empty", span.name)
		}
		for i := span.start; i < span.end; i += stride {
			*span.field = slices.Clone(original)
			(*span.field)[i] ^= 1 << (i % 8)
			changes++
			verdict := verify()
			vt.NoPanic(t, verdict.Reasons)
			if verdict.Result == policy.Pass || len(verdict.Devices) >= len(before.Devices) {
				t.Fatalf("%s, byte %d changed: %s with %d devices: %v", span.name, i, verdict.Result, len(verdict.Devices), verdict.Reasons)
			}
		}
		*span.field = original
	}
	t.Logf("%d changes were refused", changes)
	if after := verify(); after.Result != untouched {
		t.Errorf("the changed copies spoiled the caches: %v", after.Reasons)
	}
}

func TestNoChangedByteOfSimulatedEvidencePasses(t *testing.T) {
	t.Parallel()
	v := vt.NewVendors(t)
	tdx5 := v.NewTDX("image")
	tdx5.Set(func(s *sim.TDXSettings) { s.Version = 5 })
	for name, e := range map[string]*verifiers.Evidence{
		"SNP":       vt.Collect(t, v.NewSNP("Genoa", "image")),
		"TDX v4":    vt.Collect(t, v.NewTDX("image")),
		"TDX v5":    vt.Collect(t, tdx5),
		"TPM":       vt.Collect(t, v.NewTPM("image")),
		"GPU":       vt.Collect(t, v.NewGPUs(1, 0)),
		"switch":    vt.Collect(t, v.NewGPUs(0, 1)),
		"Azure SNP": vt.Collect(t, sim.NewAzure(v.NewSNP("Milan", "paravisor"), "image")),
		"Azure TDX": vt.Collect(t, sim.NewAzure(v.NewTDX("paravisor"), "image")),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			req := vt.Request()
			req.Nonces = verifiers.Nonces{} // a nonce would catch some changes in the signature's place
			tamper(t, v.Suite(t), e, req, policy.Pass)
		})
	}
}

func TestNoChangedByteOfRealEvidencePasses(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, day string
		files     []string
		untouched policy.Result
	}{
		{"SNP", "2026-07-20", []string{"snp/milan-v5-crl/*"}, policy.Pass},
		{"TDX v4", "2025-06-21", []string{"tdx/v4-ccel/*"}, policy.Pass},
		{"TDX v5", "2026-06-10", []string{"tdx/v5-uptodate/*"}, policy.Pass},
		{"TPM", "2026-01-01", []string{"tpm/dell-r340/quote.*", "tpm/dell-r340/pcrs.yaml"}, policy.Pass},
		{"GPU", "2025-09-21", []string{"nvidia/h100-550-full/evidence.json", "nvidia/h100-550-full/*.xml"}, policy.Pass},
		{"switch", "2025-09-21", []string{"nvidia/switch-full/evidence.json", "nvidia/switch-full/bios-rim-2024.xml"}, policy.Pass},
		{"Azure SNP", "2026-09-01", []string{"azure/snp-milan/*"}, policy.Pass},
		// No collateral was recorded with this one, so it is authentic and unknown.
		{"Azure TDX", "2026-09-01", []string{"azure/tdx/*"}, policy.Unknown},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := vt.Offline(t, testenv.Evidence(t, "tpm/dell-r340/ak.pem"))
			b, req := s.Read(recorded(t, c.files...)), asOf(c.day)
			req.Collateral = b.Collateral
			tamper(t, s, &b.Evidence, req, c.untouched)
		})
	}
}
