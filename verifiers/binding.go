package verifiers

import "github.com/attestgate/attestgate/certs"

// A Layer is a step in gathering evidence. Layers are gathered in order, and
// each one's nonce covers those before it.
type Layer int

// The layers. On Azure the vTPM quote is the CPU layer.
const (
	GPULayer Layer = iota
	TPMLayer
	CPULayer
	layers
)

// Layer returns the layer in which evidence of kind k is gathered.
func (k Kind) Layer() Layer {
	switch k {
	case NVIDIA:
		return GPULayer
	case TPM:
		return TPMLayer
	default:
		return CPULayer
	}
}

// Nonces holds each layer's nonce. An empty one leaves freshness unchecked,
// with a warning.
type Nonces [layers][]byte

// SameNonce returns Nonces that expect nonce of every device.
func SameNonce(nonce []byte) Nonces { return Nonces{nonce, nonce, nonce} }

// A Binding ties evidence to one challenge and to the node's keys.
type Binding struct {
	Challenge string
	// SigningKey and EncryptionKey are RFC 7638 thumbprints.
	SigningKey    string
	EncryptionKey string
}

// Nonces returns the nonce of each layer. A layer's nonce depends only on the
// evidence of earlier layers, so a node calls this as its evidence grows.
func (b Binding) Nonces(e *Evidence) Nonces {
	var gpus, tpms [][]byte
	for _, p := range e.NVIDIA {
		gpus = append(gpus, p.Report, p.Chain)
	}
	for _, p := range e.TPM {
		tpms = append(tpms, p.Quote, p.Signature)
	}
	gpuDigest, tpmDigest := certs.Digest(gpus...), certs.Digest(tpms...)
	parts := [][]byte{
		[]byte("attestgate-nonce/1"), []byte(b.Challenge), []byte(b.SigningKey), []byte(b.EncryptionKey),
		gpuDigest[:], tpmDigest[:],
	}
	var nonces Nonces
	for layer := range nonces {
		nonce := certs.Digest(parts[:4+layer]...)
		nonces[layer] = nonce[:]
	}
	return nonces
}
