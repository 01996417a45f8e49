package suite_test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/input"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/suite"
)

func TestEvidenceLimits(t *testing.T) {
	type evidence = verifiers.Evidence
	s := vt.Offline(t)
	for name, c := range map[string]struct {
		limit int
		make  func(n int) evidence
	}{
		"devices":      {verifiers.MaxDevices, func(n int) evidence { return evidence{NVIDIA: make([]verifiers.NVIDIAEvidence, n)} }},
		"report":       {verifiers.MaxReport, func(n int) evidence { return evidence{SNP: []verifiers.SNPEvidence{{Report: make([]byte, n)}}} }},
		"chain":        {verifiers.MaxReport, func(n int) evidence { return evidence{NVIDIA: []verifiers.NVIDIAEvidence{{Chain: make([]byte, n)}}} }},
		"certificates": {verifiers.MaxCertificates, func(n int) evidence { return evidence{SNP: []verifiers.SNPEvidence{{Certificates: make([][]byte, n)}}} }},
		"CCEL":         {verifiers.MaxLog, func(n int) evidence { return evidence{TDX: []verifiers.TDXEvidence{{EventLog: make([]byte, n)}}} }},
		"PCRs": {verifiers.MaxPCRs, func(n int) evidence {
			return evidence{TPM: []verifiers.TPMEvidence{{PCRs: make([]verifiers.PCRValue, n)}}}
		}},
		"vTPM log": {verifiers.MaxLog, func(n int) evidence {
			return evidence{Azure: []verifiers.AzureEvidence{{TPM: verifiers.TPMEvidence{EventLog: make([]byte, n)}}}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			at, over := c.make(c.limit), c.make(c.limit+1)
			vt.Codes(t, judge(t, s, &at).Reasons, verifiers.Malformed)
			vt.Codes(t, judge(t, s, &over).Reasons, verifiers.TooLarge)
		})
	}
	vt.Codes(t, judge(t, s, &evidence{}).Reasons, verifiers.MissingEvidence)
	vt.Codes(t, s.Read(make([]verifiers.File, suite.MaxFiles+1)).Reasons, verifiers.TooLarge)
}

// Each of these takes minutes to read if any step is quadratic in its size.
func TestLargeFilesAreRefused(t *testing.T) {
	v := vt.NewVendors(t)
	s := v.Suite(t)
	tpm, tdx := vt.Collect(t, v.NewTPM("image")).TPM[0], vt.Collect(t, v.NewTDX("image")).TDX[0]
	const size = input.MaxFile / 4
	ccel, padded := bytes.CutSuffix(tdx.EventLog, bytes.Repeat([]byte{0xff}, 64))
	if !padded {
		t.Fatal("the CCEL's padding has changed")
	}
	event := slices.Concat([]byte{1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0x0c, 0}, make([]byte, 48+4))
	key := vt.Must(x509.ParseCertificate(tpm.Certificates[0])).RawSubjectPublicKeyInfo
	manyQuotes := vt.Must(json.Marshal(verifiers.EvidenceFile{
		Format: verifiers.EvidenceFormat, Evidence: verifiers.Evidence{TDX: slices.Repeat([]verifiers.TDXEvidence{{Quote: tdx.Quote}}, 1000)},
	}))
	for name, c := range map[string]struct {
		files [][]byte
		want  verifiers.Code
	}{
		"events that look like padding": {[][]byte{tdx.Quote, slices.Concat(ccel, make([]byte, verifiers.MaxLog-len(ccel)-1), []byte{1})}, verifiers.TooLarge},
		"fields that look like padding": {[][]byte{slices.Concat(bytes.Repeat([]byte(" "), size), []byte{8, 0}, tpm.Quote)}, verifiers.MissingEvidence},
		"endlessly wrapped values":      {[][]byte{bytes.Repeat(append([]byte("key:"), bytes.Repeat([]byte("\n"), 1<<16)...), size>>16)}, verifiers.MissingEvidence},
		"too many ways to pair":         {slices.Concat(slices.Repeat([][]byte{tpm.Quote, tpm.Signature}, 16), [][]byte{bytes.Repeat(key, 17)}), verifiers.TooLarge},
		"many quotes and a long log":    {[][]byte{manyQuotes, slices.Concat(ccel, bytes.Repeat(event, 19_000))}, verifiers.TooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			var files []verifiers.File
			for _, data := range c.files {
				files = append(files, verifiers.File{Data: data})
			}
			vt.Codes(t, s.VerifyBundle(t.Context(), s.Read(files), vt.Request()).Reasons, c.want)
		})
	}
}

func TestDamagedJSONIsNamed(t *testing.T) {
	s, err := suite.New(suite.Config{})
	if err != nil {
		t.Fatal(err)
	}
	warnings := s.Read([]verifiers.File{{Name: "gpu.json", Data: []byte(`{"evidences": [{"nonce": "00"`)}}).Warnings
	if len(warnings) != 1 || !strings.Contains(warnings[0].Message, "gpu.json is damaged JSON") {
		t.Errorf("warnings: %v", warnings)
	}
}
