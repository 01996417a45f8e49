package suite_test

import (
	"testing"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
)

func TestAzurePartsMustBelongTogether(t *testing.T) {
	v := vt.NewVendors(t)
	s, guest := v.Suite(t), v.NewSNP("Milan", "paravisor")
	snp, tdx := sim.NewAzure(guest, "image"), sim.NewAzure(v.NewTDX("paravisor"), "image")
	piece := func(vm *sim.Azure) verifiers.AzureEvidence { return vt.Collect(t, vm).Azure[0] }
	refused := func(p verifiers.AzureEvidence, want verifiers.Code) {
		t.Helper()
		verdict := judge(t, s, &verifiers.Evidence{Azure: []verifiers.AzureEvidence{p}})
		vt.Codes(t, verdict.Reasons, want)
		for _, d := range verdict.Devices {
			if d.Kind == verifiers.TPM || d.Kind == verifiers.Azure {
				t.Errorf("%s is listed though nothing vouches for it", d.Name)
			}
		}
	}
	p := piece(snp)
	p.TPM = piece(tdx).TPM
	refused(p, verifiers.BadSignature)

	p = piece(tdx)
	p.TDQuote = vt.Collect(t, v.NewTDX("paravisor")).TDX[0].Quote
	refused(p, verifiers.BadSignature)
	p.TDQuote = nil
	refused(p, verifiers.Malformed)

	guest.Set(func(s *sim.SNPSettings) { s.VMPL = 2 })
	refused(piece(snp), verifiers.SettingMismatch)
}

func TestBareHCLReportAdoptsTheQuotesBesideIt(t *testing.T) {
	v := vt.NewVendors(t)
	s := v.Suite(t)
	p := vt.Collect(t, sim.NewAzure(v.NewTDX("paravisor"), "image")).Azure[0]
	var pcrs []byte
	for _, pcr := range p.TPM.PCRs {
		pcrs = append(pcrs, pcr.Value...)
	}
	files := []verifiers.File{{Data: p.HCLReport}, {Data: p.TDQuote}, {Data: p.TPM.Quote}, {Data: p.TPM.Signature}, {Data: pcrs}}
	if report := s.VerifyBundle(t.Context(), s.Read(files), vt.Request()); len(report.Reasons) > 0 || len(report.Devices) != 3 {
		t.Errorf("got %d devices and %v", len(report.Devices), report.Reasons)
	}
	mentions(t, s.Read(files[:2]).Reasons, "exactly one vTPM quote")
}
