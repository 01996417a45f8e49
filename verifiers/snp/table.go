package snp

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/google/go-sev-guest/abi"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/input"
)

// certificateGUIDs name the table's entries that hold certificates.
var certificateGUIDs = []string{abi.VcekGUID, abi.VlekGUID, abi.AskGUID, abi.ArkGUID}

func looksLikeTable(data []byte) bool {
	var entry abi.CertTableHeaderEntry
	for ; entry.Unmarshal(data) == nil && entry.Offset != 0 && entry.Offset < verifiers.MaxReport; data = data[abi.CertTableEntrySize:] {
		if slices.Contains(certificateGUIDs, entry.GUID.String()) {
			return true
		}
	}
	return false
}

// ParseCertificateTable returns the DER certificates in the table that a host
// attaches to an extended report. Most hosts leave the table empty.
func ParseCertificateTable(table []byte) ([][]byte, error) {
	if input.IsPadding(table) {
		return nil, nil
	}
	entries, err := abi.ParseSnpCertTableHeader(table)
	if err != nil {
		return nil, fmt.Errorf("SEV-SNP certificate table: %w", err)
	}
	var certificates [][]byte
	for i, entry := range entries {
		// The library's own bounds check overflows.
		end := uint64(entry.Offset) + uint64(entry.Length)
		if end > uint64(len(table)) {
			return nil, fmt.Errorf("SEV-SNP certificate table: entry %d ends at byte %d of %d", i, end, len(table))
		}
		if !slices.Contains(certificateGUIDs, entry.GUID.String()) {
			continue
		}
		values, err := input.DER(table[entry.Offset:end])
		if err != nil {
			return nil, fmt.Errorf("SEV-SNP certificate table: entry %d: %w", i, err)
		}
		certificates = append(certificates, values...)
		if i >= verifiers.MaxCertificates || len(certificates) > verifiers.MaxCertificates {
			return nil, fmt.Errorf("the SEV-SNP certificate table is %w of %d certificates", input.ErrTooLarge, verifiers.MaxCertificates)
		}
	}
	return certificates, nil
}

// parseAll returns those of the certificates that parse. The host supplies
// them, and a damaged one is no worse than a missing one.
func parseAll(certificates [][]byte) []*x509.Certificate {
	var parsed []*x509.Certificate
	for _, der := range certificates {
		if c, err := x509.ParseCertificate(der); err == nil {
			parsed = append(parsed, c)
		}
	}
	return parsed
}
