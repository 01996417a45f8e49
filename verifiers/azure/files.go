package azure

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/input"
	"github.com/attestgate/attestgate/verifiers/internal/eventlog"
)

// A blob is bytes in any of the spellings that Trustee has used: an array of
// integers, hex, base64 or PEM.
type blob []byte

func (b *blob) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, (*[]byte)(b))
	}
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	// PCR values are short enough to look like text, so hex is undone just once.
	decoded, err := input.Hex(text)
	if err != nil {
		decoded = input.Unwrap([]byte(text))
	}
	*b = decoded
	return nil
}

type trusteeQuote struct {
	Message   blob   `json:"message"`
	Signature blob   `json:"signature"`
	PCRs      []blob `json:"pcrs"`
}

// trustee is the evidence of Trustee's Azure attesters, new and old.
type trustee struct {
	HCLReport blob          `json:"hcl_report"`
	TPMQuote  *trusteeQuote `json:"tpm_quote"`
	VCEK      blob          `json:"vcek"`
	TDQuote   blob          `json:"td_quote"`

	OldReport blob          `json:"report"`
	OldQuote  *trusteeQuote `json:"quote"`
}

// Recognise implements [verifiers.Verifier]. It knows Trustee's JSON, and a
// bare HCL report beside the files of one TPM quote. It must run after the
// verifiers of those files.
func (v *Verifier) Recognise(b *verifiers.Bundle) {
	b.Take(func(data []byte) (bool, error) {
		var piece verifiers.AzureEvidence
		var err error
		switch lower := bytes.ToLower(data); {
		case bytes.HasPrefix(data, []byte(hclMagic)):
			piece, err = adopt(data, &b.Evidence)
		case bytes.HasPrefix(data, []byte("{")) && (bytes.Contains(lower, []byte(`"hcl_report"`)) || bytes.Contains(lower, []byte(`"tpm_quote"`)) ||
			bytes.Contains(lower, []byte(`"quote"`)) && bytes.Contains(lower, []byte(`"message"`))):
			piece, err = readTrustee(data)
		default:
			return false, nil
		}
		if err == nil && !slices.ContainsFunc(b.Evidence.Azure, func(p verifiers.AzureEvidence) bool { return bytes.Equal(p.TPM.Quote, piece.TPM.Quote) }) {
			b.Evidence.Azure = append(b.Evidence.Azure, piece)
		}
		return true, err
	})
}

// adopt joins a bare HCL report with the quotes that were given beside it.
func adopt(report []byte, e *verifiers.Evidence) (verifiers.AzureEvidence, error) {
	hcl, err := ParseHCL(report)
	if err != nil {
		return verifiers.AzureEvidence{}, err
	}
	if len(e.TPM) != 1 {
		return verifiers.AzureEvidence{}, errors.New("an HCL report needs the files of exactly one vTPM quote beside it")
	}
	piece := verifiers.AzureEvidence{HCLReport: report, TPM: e.TPM[0]}
	e.TPM = nil
	if hcl.Kind == verifiers.TDX && len(e.TDX) == 1 {
		piece.TDQuote, e.TDX = e.TDX[0].Quote, nil
	}
	return piece, nil
}

func readTrustee(data []byte) (verifiers.AzureEvidence, error) {
	var t trustee
	if err := input.JSON(data, &t); err != nil {
		return verifiers.AzureEvidence{}, fmt.Errorf("Azure evidence: %w", err) //nolint:staticcheck // Azure is a name.
	}
	piece := verifiers.AzureEvidence{HCLReport: t.HCLReport, TDQuote: t.TDQuote}
	if len(t.HCLReport) == 0 {
		piece.HCLReport = t.OldReport
	}
	quote := cmp.Or(t.TPMQuote, t.OldQuote)
	if quote == nil || len(piece.HCLReport) == 0 {
		return piece, errors.New("the Azure evidence lacks its HCL report or its vTPM quote")
	}
	var err error
	if piece.Certificates, err = input.DER(t.VCEK); err != nil {
		return piece, fmt.Errorf("the Azure evidence's VCEK: %w", err)
	}
	// Trustee carries the bare RSASSA signature, made with SHA-256.
	header := binary.BigEndian.AppendUint16([]byte{0x00, 0x14, 0x00, 0x0b}, uint16(len(quote.Signature)))
	piece.TPM = verifiers.TPMEvidence{Quote: quote.Message, Signature: append(header, quote.Signature...)}
	for index, value := range quote.PCRs {
		piece.TPM.PCRs = append(piece.TPM.PCRs, verifiers.PCRValue{Bank: uint16(eventlog.SHA256), Index: index, Value: value})
	}
	return piece, nil
}
