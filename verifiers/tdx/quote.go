package tdx

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/internal/eventlog"
	"github.com/attestgate/attestgate/verifiers/internal/wire"
)

const (
	teeTDX       = 0x81
	keyECDSAP256 = 2
	// The sizes of the TD report in TDX 1.0 and 1.5.
	body10, body15 = 584, 648
	// Types of certification data.
	certPCKChain, certQEReport = 5, 6
)

// A quote is parsed but not authenticated.
type quote struct {
	raw     []byte // without padding
	signed  []byte
	version int

	teeTCBSVN, teeTCBSVN2                    []byte // the second is nil before TDX 1.5
	mrSeam, mrSignerSeam, seamAttributes     []byte
	attributes, xfam                         []byte
	mrtd, mrConfigID, mrOwner, mrOwnerConfig []byte
	rtmr                                     [4][]byte
	reportData, mrServiceTD                  []byte
	signature, key                           []byte
	qeReport, qeSignature, qeAuth, chain     []byte
}

func looksLikeQuote(data []byte) bool {
	r := wire.Little(data)
	version, keyType, tee := r.U16(), r.U16(), r.U32()
	return version >= 4 && version < 16 && keyType < 16 && tee == teeTDX
}

func parseQuote(data []byte) (*quote, error) {
	r := wire.Little(data)
	q := &quote{version: r.U16()}
	keyType, tee := r.U16(), r.U32()
	r.Bytes(40)
	size := body10
	if q.version == 5 {
		bodyType := r.U16()
		size = r.U32()
		known := bodyType == 2 && size == body10 || bodyType == 3 && size == body15 || bodyType == 4 && size >= body15
		if r.Err() == nil && !known {
			return nil, fmt.Errorf("the TDX quote has a body of type %d and %d bytes: %w", bodyType, size, errors.ErrUnsupported)
		}
	}
	if r.Err() == nil && (q.version != 4 && q.version != 5 || keyType != keyECDSAP256 || tee != teeTDX) {
		return nil, fmt.Errorf("the quote has version %d, key type %d and TEE type %#x, and is not a TDX quote of version 4 or 5: %w",
			q.version, keyType, tee, errors.ErrUnsupported)
	}
	q.readBody(wire.Little(r.Bytes(size)))
	q.signed = r.Read()
	signatures := wire.Little(r.Bytes(r.U32()))
	if r.Err() != nil {
		return nil, fmt.Errorf("the TDX quote is %w", r.Err())
	}
	q.raw = r.Read()

	q.signature, q.key = signatures.Bytes(64), signatures.Bytes(64)
	outerType := signatures.U16()
	qe := wire.Little(signatures.Bytes(signatures.U32()))
	q.qeReport, q.qeSignature, q.qeAuth = qe.Bytes(384), qe.Bytes(64), qe.Bytes(qe.U16())
	innerType := qe.U16()
	q.chain = qe.Bytes(qe.U32())
	if qe.Err() != nil {
		return nil, fmt.Errorf("the TDX quote's certification data is %w", qe.Err())
	}
	if outerType != certQEReport || innerType != certPCKChain {
		return nil, fmt.Errorf("the TDX quote has certification data of types %d and %d in place of a PCK chain; register the host with Intel: %w",
			outerType, innerType, errors.ErrUnsupported)
	}
	return q, nil
}

func (q *quote) readBody(r *wire.Reader) {
	q.teeTCBSVN = r.Bytes(16)
	q.mrSeam, q.mrSignerSeam, q.seamAttributes = r.Bytes(48), r.Bytes(48), r.Bytes(8)
	q.attributes, q.xfam = r.Bytes(8), r.Bytes(8)
	q.mrtd, q.mrConfigID, q.mrOwner, q.mrOwnerConfig = r.Bytes(48), r.Bytes(48), r.Bytes(48), r.Bytes(48)
	for i := range q.rtmr {
		q.rtmr[i] = r.Bytes(48)
	}
	q.reportData = r.Bytes(64)
	q.mrServiceTD = make([]byte, 48)
	if len(r.Rest()) > 0 {
		q.teeTCBSVN2, q.mrServiceTD = r.Bytes(16), r.Bytes(48)
	}
}

func (q *quote) registers() eventlog.Registers {
	return eventlog.Registers{0: q.rtmr[0], 1: q.rtmr[1], 2: q.rtmr[2], 3: q.rtmr[3]}
}

func (q *quote) claims() *verifiers.TDXClaims {
	attributes := binary.LittleEndian.Uint64(q.attributes)
	return &verifiers.TDXClaims{
		QuoteVersion:  q.version,
		MRTD:          hex.EncodeToString(q.mrtd),
		RTMR0:         hex.EncodeToString(q.rtmr[0]),
		RTMR1:         hex.EncodeToString(q.rtmr[1]),
		RTMR2:         hex.EncodeToString(q.rtmr[2]),
		RTMR3:         hex.EncodeToString(q.rtmr[3]),
		MRConfigID:    hex.EncodeToString(q.mrConfigID),
		MROwner:       hex.EncodeToString(q.mrOwner),
		MROwnerConfig: hex.EncodeToString(q.mrOwnerConfig),
		MRServiceTD:   hex.EncodeToString(q.mrServiceTD),
		MRSeam:        hex.EncodeToString(q.mrSeam),
		XFAM:          hex.EncodeToString(q.xfam),
		Attributes:    hex.EncodeToString(q.attributes),
		Debug:         attributes&0xff != 0, // any bit of this byte lets the host look inside
		Migration:     attributes>>29&1 == 1,
		SEPTVEDisable: attributes>>28&1 == 1,
		TEETCBSVN:     hex.EncodeToString(q.teeTCBSVN),
		TEETCBSVN2:    hex.EncodeToString(q.teeTCBSVN2),
	}
}

// MRConfigID returns a quote's MRCONFIGID, without authenticating it.
func MRConfigID(data []byte) ([]byte, error) {
	q, err := parseQuote(data)
	if err != nil {
		return nil, err
	}
	return q.mrConfigID, nil
}
