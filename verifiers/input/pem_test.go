package input_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/verifiers/input"
)

func certificate(t *testing.T) (der, block string) {
	t.Helper()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	raw, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return string(raw), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: raw}))
}

func TestCertificates(t *testing.T) {
	first, firstPEM := certificate(t)
	second, secondPEM := certificate(t)
	both := firstPEM + secondPEM
	files := map[string]string{"DER": first + second, "padded DER": first + second + "\x00\xff\xff", "zero between blocks": firstPEM + "\x00" + secondPEM}
	for spelling, text := range map[string]string{
		"PEM": both, "titles": "0. Leaf - first\n" + firstPEM + "subject=CN = Root\n" + secondPEM + "The end.",
		"indented": strings.ReplaceAll(both, "\n", "\n    "), "one line": strings.ReplaceAll(both, "\n", ""),
		"lower-case labels": strings.NewReplacer("BEGIN CERTIFICATE", "begin certificate", "END CERTIFICATE", "end certificate").Replace(both),
		"no base64 padding": strings.ReplaceAll(both, "=", ""), "URL-escaped": url.PathEscape(both), "joined files": firstPEM + "\ufeff" + secondPEM,
	} {
		for encoding, data := range encodings(text) {
			files[spelling+", "+encoding] = data
		}
	}
	for name, data := range files {
		got, err := input.Certificates([]byte(data), 2)
		if err != nil || len(got) != 2 || !bytes.Equal(got[0].Raw, []byte(first)) || !bytes.Equal(got[1].Raw, []byte(second)) {
			t.Errorf("%s: %d certificates, %v", name, len(got), err)
		}
	}
	for data, cause := range map[string]string{
		"": "no certificate", "some words": "no certificate", first[:len(first)-1]: "no certificate",
		both[:len(both)-40]: "cut short", both + both: "over the limit of 2",
		firstPEM + "-----BEGIN A-----\n*\n-----END A-----":    "PEM block 2 is not base64",
		firstPEM + "-----BEGIN A-----\nAAAA\n-----END A-----": "certificate 2",
	} {
		_, err := input.Certificates([]byte(data), 2)
		wantError(t, err, cause)
	}
}

// FuzzDER requires that whatever is found survives being written as PEM again.
func FuzzDER(f *testing.F) {
	for _, seed := range []string{
		"\x30\x03\x02\x01\x00\x30\x00\xff", "title\n-----BEGIN A-----\nMAA=\n-----END A-----\n", "-----BEGIN%20A-----%0AMAA%3D%0A-----END%20A-----", "-----BEGIN A-----\nMA",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		values, err := input.DER(data)
		if err != nil && values != nil {
			t.Fatalf("got both %x and %v", values, err)
		}
		var again []byte
		for _, value := range values {
			again = append(again, pem.EncodeToMemory(&pem.Block{Type: "VALUE", Bytes: value})...)
		}
		if got, err := input.DER(again); err != nil || !slices.EqualFunc(got, values, bytes.Equal) {
			t.Fatalf("%x reads back as %x, %v", values, got, err)
		}
	})
}
