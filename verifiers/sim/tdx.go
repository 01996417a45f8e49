package sim

import (
	"bytes"
	"context"
	"crypto"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"slices"

	"github.com/attestgate/attestgate/verifiers"
)

// TDXSettings are what a simulated TDX guest reports.
type TDXSettings struct {
	// Image names the software; RTMRs 1 and 2 follow from the name.
	Image           string
	Version         int
	Debug, Migrates bool
	// ModuleSVN is the module's level when the guest started, and
	// CurrentModuleSVN its level now. QESVN is the quoting enclave's.
	ModuleSVN, CurrentModuleSVN, QESVN int
	// MRConfigID is what the host launched it with.
	MRConfigID [48]byte
	// ForeignQE has an enclave other than the vendor's certify the key.
	ForeignQE bool
}

// A TDX is a simulated TDX guest.
type TDX struct {
	device[TDXSettings]
	intel *intel
	pck   *authority
	key   crypto.Signer
}

// NewTDX returns a guest on a new platform whose parts all have level [Level].
func (w *World) NewTDX(image string) *TDX {
	type field struct {
		ID    asn1.ObjectIdentifier
		Value any // ASN.1 ANY
	}
	oid := func(id ...int) asn1.ObjectIdentifier {
		return append(asn1.ObjectIdentifier{1, 2, 840, 113741, 1, 13, 1}, id...)
	}
	var tcb []field
	for i := range 17 { // sixteen components and the PCE
		tcb = append(tcb, field{oid(2, i+1), Level})
	}
	tcb = append(tcb, field{oid(2, 18), bytes.Repeat([]byte{Level}, 16)})
	template := leafTemplate("Intel SGX PCK Certificate")
	template.SubjectKeyId, template.CRLDistributionPoints = random(20), []string{"https://pcs.invalid/pckcrl?ca=platform"}
	template.ExtraExtensions = []pkix.Extension{{Id: oid(), Value: must(asn1.Marshal([]field{
		{oid(1), random(16)}, {oid(2), tcb}, {oid(3), []byte{0, 0}}, {oid(4), fmspc}, {oid(5), asn1.Enumerated(1)},
	}))}}
	t := &TDX{intel: &w.intel, pck: w.issue(w.intel.platformCA, template, newKey(elliptic.P256())), key: newKey(elliptic.P256())}
	t.settings = TDXSettings{Image: image, Version: 4, ModuleSVN: Level, CurrentModuleSVN: Level, QESVN: Level}
	return t
}

// Certificate returns the platform's PCK certificate, for [World.Revoke].
func (t *TDX) Certificate() *x509.Certificate { return t.pck.cert }

// Kind implements [verifiers.Collector].
func (*TDX) Kind() verifiers.Kind { return verifiers.TDX }

// Collect implements [verifiers.Collector].
func (t *TDX) Collect(ctx context.Context, nonce []byte) (verifiers.Evidence, error) {
	s, err := t.read(ctx)
	reportData := make([]byte, 64)
	if err == nil {
		err = verifiers.FitNonce(reportData, nonce)
	}
	if err != nil {
		return verifiers.Evidence{}, err
	}
	log := tdxLog(s.Image)
	attributes := uint64(1 << 28)
	if s.Debug {
		attributes |= 1
	}
	if s.Migrates {
		attributes |= 1 << 29
	}
	svn := func(module int) []byte { return append([]byte{byte(module), 1, Level}, make([]byte, 13)...) }
	body := slices.Concat(svn(s.ModuleSVN), measure("tdx module"), make([]byte, 48+8), binary.LittleEndian.AppendUint64(nil, attributes),
		[]byte{0xe7, 2, 6, 0, 0, 0, 0, 0}, mrtd, s.MRConfigID[:], make([]byte, 2*48),
		log.register(1), log.register(2), log.register(3), log.register(4), reportData)
	if s.Version == 5 {
		body = slices.Concat(le16(3), le32(648), body, svn(s.CurrentModuleSVN), make([]byte, 48))
	}
	signed := slices.Concat(le16(s.Version), le16(2), le32(0x81), make([]byte, 40), body)

	public := must(x509.MarshalPKIXPublicKey(t.key.Public()))
	public = public[len(public)-64:]
	auth := make([]byte, 32)
	binding := sha256.Sum256(slices.Concat(public, auth))
	qe := make([]byte, 384)
	qe[48], qe[256], qe[258] = 0x11, 2, byte(s.QESVN)
	if !s.ForeignQE {
		copy(qe[128:], qeSigner)
	}
	copy(qe[320:], binding[:])
	qeDigest, digest := sha256.Sum256(qe), sha256.Sum256(signed)
	chain := append(chainPEM(t.pck, t.intel.platformCA, t.intel.root), 0)
	certification := slices.Concat(qe, signRaw(t.pck.key, qeDigest[:]), le16(len(auth)), auth, le16(5), le32(len(chain)), chain)
	signature := slices.Concat(signRaw(t.key, digest[:]), public, le16(6), le32(len(certification)), certification)
	return verifiers.Evidence{TDX: []verifiers.TDXEvidence{{
		Quote: slices.Concat(signed, le32(len(signature)), signature), EventLog: append(log.data, bytes.Repeat([]byte{0xff}, 64)...),
	}}}, nil
}
