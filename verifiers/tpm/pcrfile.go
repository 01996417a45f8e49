package tpm

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/input"
	"github.com/attestgate/attestgate/verifiers/internal/eventlog"
	"github.com/attestgate/attestgate/verifiers/internal/wire"
)

var bankNames = map[string]eventlog.Bank{
	"sha1": eventlog.SHA1, "sha256": eventlog.SHA256, "sha384": eventlog.SHA384, "sha512": eventlog.SHA512, "sm3_256": eventlog.SM3,
}

// maxListing bounds the text that is read as a listing. One of every PCR in
// five banks has under 16 KiB.
const maxListing = 256 << 10

// A listing is what tpm2_pcrread or tpm2_quote prints. The second also prints
// the quote and its signature.
type listing struct {
	values           []verifiers.PCRValue
	quote, signature []byte
}

// parseListing reads tpm2-tools' YAML by lines, because a YAML parser takes
// its values for integers. Other text gives an empty listing.
func parseListing(data []byte) (listing, error) {
	var l listing
	text, ok := input.Text(data)
	if text = strings.TrimSpace(text); !ok || len(text) > maxListing {
		return l, nil
	}
	type line struct {
		key   string
		value []byte
	}
	var lines []line
	for raw := range strings.Lines(strings.ToLower(text)) {
		raw, _, _ = strings.Cut(raw, "#")
		key, value, hasKey := strings.Cut(raw, ":")
		if hasKey {
			lines = append(lines, line{strings.Trim(key, " \t\u00a0\"'"), []byte(value)})
		} else if _, err := input.Hex(strings.Repeat(raw, 2)); err == nil && len(lines) > 0 {
			lines[len(lines)-1].value = append(lines[len(lines)-1].value, raw...) // a wrapped value
		}
	}
	var bank eventlog.Bank
	unquote := strings.NewReplacer(`"`, "", "'", "")
	for _, entry := range lines {
		value, valueErr := input.Hex(unquote.Replace(string(entry.value)))
		index, indexErr := strconv.ParseUint(entry.key, 10, 8)
		switch {
		case indexErr != nil && entry.key == "quoted":
			l.quote = value
		case indexErr != nil && entry.key == "sig":
			l.signature = value
		case indexErr != nil:
			bank = bankNames[entry.key]
		case bank == 0:
		case valueErr != nil:
			return l, fmt.Errorf("PCR %d: %w", index, valueErr)
		case len(l.values) == verifiers.MaxPCRs:
			return l, fmt.Errorf("the PCR file is %w of %d values", input.ErrTooLarge, verifiers.MaxPCRs)
		default:
			l.values = append(l.values, verifiers.PCRValue{Bank: uint16(bank), Index: int(index), Value: value})
		}
	}
	return l, nil
}

// parseBinaryPCRs reads the file that tpm2_quote writes with --pcr: C
// structures of fixed size, in the machine's byte order. It returns nil for
// other data.
func parseBinaryPCRs(data []byte) []verifiers.PCRValue {
	const slots, perList = 16, 8
	r := wire.Little(data)
	banks := r.U32()
	var selection []pcr
	for i := range slots {
		bank, size, bitmap := eventlog.Bank(r.U16()), r.U8(), r.Bytes(5)
		if i < banks && size <= len(bitmap) {
			selection = append(selection, selected(bank, bitmap[:size])...)
		}
	}
	var values []verifiers.PCRValue
	for lists := r.U32(); lists > 0 && r.Err() == nil; lists-- {
		count := r.U32()
		for i := range perList {
			size, buffer := r.U16(), r.Bytes(64)
			if i >= count {
				continue
			}
			if len(values) == len(selection) || size == 0 || size != selection[len(values)].bank.Size() || r.Err() != nil {
				return nil
			}
			p := selection[len(values)]
			values = append(values, verifiers.PCRValue{Bank: uint16(p.bank), Index: p.index, Value: buffer[:size]})
		}
	}
	if banks > slots || r.Err() != nil || !input.IsPadding(r.Rest()) {
		return nil
	}
	return values
}

// split reads PCR values that are simply joined in the order of q's selection,
// as tpm2_pcrread writes them. It returns nil unless they hash to q's digest.
func (q *quote) split(data []byte) []verifiers.PCRValue {
	r := wire.Big(data)
	var values []verifiers.PCRValue
	for _, p := range q.selection {
		values = append(values, verifiers.PCRValue{Bank: uint16(p.bank), Index: p.index, Value: r.Bytes(p.bank.Size())})
	}
	for _, hash := range plainHashes {
		trial := quote{selection: q.selection, digest: q.digest, signature: signature{hash: hash}}
		if _, err := trial.registers(values); err == nil {
			return values
		}
	}
	return nil
}
