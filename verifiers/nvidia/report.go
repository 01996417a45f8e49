package nvidia

import (
	"bytes"
	"crypto/sha512"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/internal/check"
	"github.com/attestgate/attestgate/verifiers/internal/wire"
)

// A report starts with the SPDM 1.1 GET_MEASUREMENTS request that it answers.
var requestHeader = []byte{0x11, 0xe0, 0x01, 0xff}

// The ids of opaque fields.
const (
	fieldDriver     = 3
	fieldVBIOS      = 6
	fieldNVDEC0     = 11
	fieldChipSKU    = 15
	fieldProject    = 17
	fieldProjectSKU = 18
	fieldFWID       = 20
	fieldPPCIe      = 21
	fieldSwitchPDIs = 22
	fieldGPUPDIs    = 26
	fieldChip       = 35
	fieldMode       = 36
)

const pdiSize = 8

// A report is parsed but not authenticated.
type report struct {
	raw       []byte // without padding
	digest    [sha512.Size384]byte
	signature []byte
	nonce     []byte
	// measurements are numbered as RIMs number them, from 0.
	measurements map[int][]byte
	fields       map[int][]byte
}

func parseReport(data []byte) (*report, error) {
	r := wire.Little(data)
	request, nonce, _ := r.Bytes(4), r.Bytes(32), r.U8()
	response, count := r.Bytes(4), r.U8()
	blocks := wire.Little(r.Bytes(r.U16() | r.U8()<<16))
	r.Bytes(32) // the device's own nonce
	opaque := wire.Little(r.Bytes(r.U16()))
	out := &report{nonce: nonce, digest: sha512.Sum384(r.Read()), measurements: make(map[int][]byte, count), fields: map[int][]byte{}}
	out.signature, out.raw = r.Bytes(96), r.Read()
	if r.Err() != nil {
		return nil, fmt.Errorf("the NVIDIA report is %w", r.Err())
	}
	if !bytes.Equal(request, requestHeader) || response[0] != 0x11 || response[1] != 0x60 {
		return nil, errors.New("the NVIDIA report is not an SPDM 1.1 measurement exchange")
	}
	for range count {
		index, _ := blocks.U8()-1, blocks.U8()
		block := wire.Little(blocks.Bytes(blocks.U16()))
		block.U8() // the value's type
		value := block.Bytes(block.U16())
		if _, repeated := out.measurements[index]; repeated || block.Err() != nil {
			return nil, fmt.Errorf("measurement block %d of the NVIDIA report is damaged or repeated", index+1)
		}
		out.measurements[index] = value
	}
	for len(opaque.Rest()) > 0 {
		id := opaque.U16()
		out.fields[id] = opaque.Bytes(opaque.U16())
	}
	if opaque.Err() != nil {
		return nil, fmt.Errorf("the NVIDIA report's opaque data is %w", opaque.Err())
	}
	return out, nil
}

func (r *report) signedBy(leaf *x509.Certificate) bool {
	return check.RawECDSA(leaf.PublicKey, r.digest[:], r.signature)
}

func (r *report) text(id int) string {
	text, _, _ := strings.Cut(string(r.fields[id]), "\x00")
	return strings.TrimSpace(text)
}

func (r *report) claims(d device) (*verifiers.NVIDIAClaims, error) {
	c := &verifiers.NVIDIAClaims{Switch: d.isSwitch, Product: d.product, PDI: d.id[2:], FWID: hex.EncodeToString(d.fwid)}

	if d.isSwitch {
		c.VBIOS = strings.ToUpper(r.text(fieldVBIOS))
		if c.VBIOS == "" {
			return nil, errors.New("the switch's report has no BIOS version")
		}
		if own := r.fields[fieldSwitchPDIs]; len(own) == pdiSize {
			c.PDI = hex.EncodeToString(own)
		}
		links := r.fields[fieldGPUPDIs] // eight PDIs, then port numbers
		c.Peers = pdis(links[:min(len(links), 8*pdiSize)], false)
		c.RIMs = []string{r.biosRIM(c, c.VBIOS)}
		return c, nil
	}

	c.Driver = r.text(fieldDriver)
	vbios := r.fields[fieldVBIOS]
	if c.Driver == "" || len(vbios) < 5 {
		return nil, errors.New("the GPU's report has no driver or VBIOS version")
	}
	c.VBIOS = fmt.Sprintf("%02X.%02X.%02X.%02X.%02X", vbios[3], vbios[2], vbios[1], vbios[0], vbios[4])
	c.Peers = pdis(r.fields[fieldSwitchPDIs], true)
	switch mode := wire.Little(r.fields[fieldMode]).U8(); {
	case mode == 2 || bytes.Equal(r.fields[fieldPPCIe], []byte{0xaa}):
		c.Mode = verifiers.PPCIe
	case mode == 1:
		c.Mode = verifiers.MultiGPU
	case mode == 0:
		c.Mode = verifiers.SingleGPU
	default:
		return nil, fmt.Errorf("the GPU reports mode %d: %w", mode, errors.ErrUnsupported)
	}
	c.RIMs = []string{r.driverRIM(c, c.Driver), r.biosRIM(c, c.VBIOS)}
	return c, nil
}

// driverRIM returns the id of the RIM for a driver on this GPU.
func (r *report) driverRIM(c *verifiers.NVIDIAClaims, version string) string {
	if c.Product == "GH100" {
		return "NV_GPU_DRIVER_GH100_" + version
	}
	return fmt.Sprintf("NV_GPU_CC_DRIVER_%s_%s", r.chip(), version)
}

// biosRIM returns the id of the RIM for a VBIOS or a switch's BIOS on this board.
func (r *report) biosRIM(c *verifiers.NVIDIAClaims, version string) string {
	board := "SWITCH_BIOS_5612_0002_890"
	if !c.Switch {
		board = fmt.Sprintf("GPU_VBIOS_%s_%s_%s", r.text(fieldProject), r.text(fieldProjectSKU), r.text(fieldChipSKU))
	}
	return strings.ToUpper("NV_" + board + "_" + strings.ReplaceAll(version, ".", ""))
}

// chip returns the name that a Blackwell GPU's driver RIM goes by.
func (r *report) chip() string {
	if chip := r.text(fieldChip); chip != "" {
		return chip
	}
	return "GB100"
}

// pdis returns the distinct identifiers in a list, in order, without the zeros
// that stand for unused links.
func pdis(list []byte, reversed bool) []string {
	var found []string
	for pdi := range slices.Chunk(slices.Clone(list), pdiSize) {
		if reversed {
			slices.Reverse(pdi)
		}
		if len(pdi) == pdiSize && len(bytes.Trim(pdi, "\x00")) > 0 {
			found = append(found, hex.EncodeToString(pdi))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
