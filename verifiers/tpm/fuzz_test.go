package tpm

import (
	"testing"

	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers"
)

// A gateway makes credentials from what any holder of a join token sends.
func FuzzCredential(f *testing.F) {
	rsaAK := testenv.ReadEvidence(f, "tpm/gce-windows-sha1/ak.tpmt")
	// A restricted ECDSA key on P-256 whose point is not on the curve.
	eccAK := []byte{0, 0x23, 0, 0x0b, 0, 0x05, 0, 0x72, 0, 0, 0, 0x10, 0, 0x18, 0, 0x0b, 0, 0x03, 0, 0x10, 0, 1, 1, 0, 1, 2}
	secret := func(string, []byte) []byte { return make([]byte, 32) }
	if _, err := NewCredential(verifiers.TPMIdentity{AK: rsaAK, EKCertificate: testenv.ReadEvidence(f, "tpm/ek-certs/st-ecc.der")}, secret); err != nil {
		f.Fatalf("the first seed makes no credential: %v", err)
	}
	for _, ek := range []string{"st-ecc.der", "st-rsa-padded.der", "tpm12-nv-header.bin"} {
		f.Add(rsaAK, testenv.ReadEvidence(f, "tpm/ek-certs", ek))
		f.Add(eccAK, testenv.ReadEvidence(f, "tpm/ek-certs", ek))
	}
	f.Fuzz(func(t *testing.T, ak, ek []byte) {
		_, pinErr := ParseAK(ak)
		credential, err := NewCredential(verifiers.TPMIdentity{AK: ak, EKCertificate: ek}, secret)
		if err == nil && (pinErr != nil || len(credential.Blob) == 0 || len(credential.EncryptedSecret) == 0) {
			t.Errorf("got the credential %+v for a key of which ParseAK says: %v", credential, pinErr)
		}
	})
}
