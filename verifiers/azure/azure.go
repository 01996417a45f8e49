// Package azure verifies the evidence of Azure confidential VMs, whose guests
// run above a paravisor and reach the hardware only through its vTPM.
//
// The hardware report covers the paravisor's claims, the claims name the
// vTPM's attestation key, and that key signs a fresh quote.
//
// # Trust
//
// The launch measurement covers Microsoft's paravisor and firmware; the guest
// appears only in the PCRs. Any confidential guest can make evidence of this
// shape, so the vTPM means something only once policy has pinned the paravisor.
package azure

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/internal/check"
	"github.com/attestgate/attestgate/verifiers/snp"
	"github.com/attestgate/attestgate/verifiers/tdx"
	"github.com/attestgate/attestgate/verifiers/tpm"
)

// A Verifier authenticates Azure evidence through the verifiers of its parts.
// Each piece yields three devices: the CPU, the vTPM and the paravisor.
type Verifier struct {
	SNP *snp.Verifier
	TDX *tdx.Verifier
	TPM *tpm.Verifier
}

// Verify implements [verifiers.Verifier].
func (v *Verifier) Verify(ctx context.Context, e *verifiers.Evidence, req verifiers.Request) verifiers.Report {
	return check.Each(verifiers.Azure, e.Azure, req, check.Numbered(verifiers.Azure), func(s *check.Scope, piece verifiers.AzureEvidence) {
		v.verify(ctx, s, piece)
	})
}

func (v *Verifier) verify(ctx context.Context, s *check.Scope, piece verifiers.AzureEvidence) {
	hcl, err := ParseHCL(piece.HCLReport)
	if err == nil && hcl.Kind == verifiers.TDX && len(piece.TDQuote) == 0 {
		err = errors.New("the evidence of a TDX VM lacks its TD quote")
	}
	if err != nil {
		s.Reject(err)
		return
	}
	cpu, vouches := v.verifyCPU(ctx, s, hcl, piece)
	vtpm := v.TPM.VerifyAzure(s.Name+"-tpm", piece.TPM, hcl.ak, s.Request)
	if !vouches || len(vtpm.Devices) == 0 {
		// Nothing ties the other parts to genuine hardware and to this nonce.
		s.Reasons = append(s.Reasons, vtpm.Reasons...)
		s.Unverified = append(s.Unverified, verifiers.Azure)
		s.Devices = cpu
		return
	}
	s.Devices = cpu
	s.Report.Add(vtpm)
	config := hcl.claims.Configuration
	s.Accept(strings.ToLower(config.ID), nil, &verifiers.AzureClaims{
		SecureBoot: config.SecureBoot, ConsoleEnabled: config.ConsoleEnabled, TPMPersisted: config.TPMPersisted,
		UserData: strings.ToLower(hcl.claims.UserData),
	})
}

// verifyCPU authenticates the hardware report, and reports whether it vouches
// for the paravisor's claims.
func (v *Verifier) verifyCPU(ctx context.Context, s *check.Scope, hcl *HCL, piece verifiers.AzureEvidence) ([]verifiers.Device, bool) {
	req := s.Request
	req.Nonces = verifiers.SameNonce(hcl.digest)
	var report verifiers.Report
	if hcl.Kind == verifiers.SNP {
		report = v.SNP.Verify(ctx, &verifiers.Evidence{SNP: []verifiers.SNPEvidence{{Report: hcl.Report, Certificates: piece.Certificates}}}, req)
	} else {
		report = v.TDX.Verify(ctx, &verifiers.Evidence{TDX: []verifiers.TDXEvidence{{Quote: piece.TDQuote}}}, req)
	}
	name := s.Name + "-" + string(hcl.Kind)
	vouches := len(report.Devices) == 1
	for _, findings := range [][]verifiers.Finding{report.Reasons, report.Warnings} {
		for i, f := range findings {
			if f.Code == verifiers.WrongNonce {
				findings[i], vouches = verifiers.Mismatch(verifiers.BadSignature, name, "the digest of the paravisor's claims", f.Actual, f.Expected), false
			} else if f.Device != "" {
				findings[i].Device = name
			}
		}
	}
	devices := slices.Clone(report.Devices)
	for i := range devices {
		devices[i].Name = name
		// The paravisor runs at VMPL 0; a report from higher up is the guest's.
		if claims, ok := devices[i].Claims.(*verifiers.SNPClaims); ok && claims.VMPL != 0 {
			report.Reasons = append(report.Reasons, verifiers.Mismatch(verifiers.SettingMismatch, name, "vmpl", "0", strconv.Itoa(claims.VMPL)))
			vouches = false
		}
	}
	s.Report.Add(verifiers.Report{Reasons: report.Reasons, Warnings: report.Warnings})
	return devices, vouches
}
