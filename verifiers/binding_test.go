package verifiers_test

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/attestgate/attestgate/verifiers"
)

func bound() (verifiers.Binding, *verifiers.Evidence) {
	return verifiers.Binding{Challenge: "challenge", SigningKey: "signing", EncryptionKey: "encryption"}, &verifiers.Evidence{
		NVIDIA: []verifiers.NVIDIAEvidence{{Report: []byte("report 0"), Chain: []byte("chain 0")}, {Report: []byte("report 1"), Chain: []byte("chain 1")}},
		TPM:    []verifiers.TPMEvidence{{Quote: []byte("quote"), Signature: []byte("signature")}},
		SNP:    []verifiers.SNPEvidence{{Report: []byte("report")}},
	}
}

// Agents and gateways of different releases must derive the same nonces. These
// values come from Python's hashlib:
//
//	D = lambda *p: sha256(b"".join(len(x).to_bytes(4, "big") + x for x in p)).digest()
//	parts = [b"attestgate-nonce/1", b"challenge", b"signing", b"encryption",
//	         D(b"report 0", b"chain 0", b"report 1", b"chain 1"), D(b"quote", b"signature")]
//	[D(*parts[:n]).hex() for n in (4, 5, 6)]
func TestNonceDerivationIsPinned(t *testing.T) {
	binding, e := bound()
	for layer, want := range []string{
		"6b5b1ae0244719d69d4b3d328dc1a3127c583dc76688f6ef9d9af6d349df52ff",
		"3d81e1100e8437e15fef12d6aac69fd4285a61df0b42b42907088dc212c431d4",
		"0ce2a02258c3616548830a782ecc73605b686547331531bea6c1d60d2470a85f",
	} {
		if got := hex.EncodeToString(binding.Nonces(e)[layer]); got != want {
			t.Errorf("layer %d: got %s, want %s", layer, got, want)
		}
	}
}

func TestWhatEachNonceCovers(t *testing.T) {
	type binding = verifiers.Binding
	type evidence = verifiers.Evidence
	const none = verifiers.CPULayer + 1
	for name, c := range map[string]struct {
		change func(*binding, *evidence)
		first  verifiers.Layer // whose nonce changes, as do all later ones
	}{
		"challenge":        {func(b *binding, _ *evidence) { b.Challenge += "x" }, verifiers.GPULayer},
		"signing key":      {func(b *binding, _ *evidence) { b.SigningKey += "x" }, verifiers.GPULayer},
		"encryption key":   {func(b *binding, _ *evidence) { b.EncryptionKey += "x" }, verifiers.GPULayer},
		"a moved boundary": {func(b *binding, _ *evidence) { b.Challenge, b.SigningKey = "challenges", "igning" }, verifiers.GPULayer},
		"GPU report":       {func(_ *binding, e *evidence) { e.NVIDIA[1].Report[0]++ }, verifiers.TPMLayer},
		"GPU chain":        {func(_ *binding, e *evidence) { e.NVIDIA[1].Chain[0]++ }, verifiers.TPMLayer},
		"GPU order":        {func(_ *binding, e *evidence) { e.NVIDIA[0], e.NVIDIA[1] = e.NVIDIA[1], e.NVIDIA[0] }, verifiers.TPMLayer},
		"a GPU left out":   {func(_ *binding, e *evidence) { e.NVIDIA = e.NVIDIA[:1] }, verifiers.TPMLayer},
		"TPM quote":        {func(_ *binding, e *evidence) { e.TPM[0].Quote[0]++ }, verifiers.CPULayer},
		"TPM signature":    {func(_ *binding, e *evidence) { e.TPM[0].Signature[0]++ }, verifiers.CPULayer},
		"CPU report":       {func(_ *binding, e *evidence) { e.SNP[0].Report[0]++ }, none},
	} {
		b, e := bound()
		before := b.Nonces(e)
		c.change(&b, e)
		for layer, nonce := range b.Nonces(e) {
			if changed := !bytes.Equal(nonce, before[layer]); changed != (verifiers.Layer(layer) >= c.first) {
				t.Errorf("%s: the nonce of layer %d changed: %t", name, layer, changed)
			}
		}
	}
}
