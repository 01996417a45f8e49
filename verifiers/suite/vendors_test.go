package suite_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/suite"
)

func TestTPMCRLIsFetchedOnlyIfListed(t *testing.T) {
	v := vt.NewVendors(t)
	start, end := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "TPM CA"}, NotBefore: start, NotAfter: end,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	ca := vt.Must(x509.ParseCertificate(vt.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))
	crl := vt.Must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: start, NextUpdate: end,
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: big.NewInt(2), RevocationTime: start}},
	}, ca, key))
	var fetches atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		_, _ = w.Write(crl)
	}))
	defer server.Close()
	certified := func(serial int64) *verifiers.Evidence {
		e := vt.Collect(t, v.NewTPM("image"))
		ak := &x509.Certificate{SerialNumber: big.NewInt(serial), NotBefore: start, NotAfter: end, CRLDistributionPoints: []string{server.URL}}
		public := vt.Must(x509.ParseCertificate(e.TPM[0].Certificates[0])).PublicKey
		e.TPM[0].Certificates[0] = vt.Must(x509.CreateCertificate(rand.Reader, ak, ca, public, key))
		return e
	}
	good, revoked := certified(1), certified(2)
	trust := func(c *suite.Config) { c.TPMTrust = certs.Anchors{Certificates: []*x509.Certificate{ca}} }

	vt.Codes(t, judge(t, v.Suite(t, trust), good).Reasons, verifiers.CollateralUnavailable)
	optional := v.Suite(t, trust, func(c *suite.Config) { c.Vendors.TPM.Revocation = suite.Optional })
	vt.Codes(t, vt.Authentic(t, optional, good, 1).Warnings, verifiers.RevocationUnchecked)
	req := vt.Request()
	req.Collateral.CRLs = [][]byte{crl}
	vt.Codes(t, optional.Verify(t.Context(), revoked, req).Reasons, verifiers.Revoked)
	if n := fetches.Load(); n != 0 {
		t.Errorf("an address that is not listed had %d requests", n)
	}

	listed := v.Suite(t, trust, func(c *suite.Config) { c.Vendors.TPM.CRLs = []suite.URL{suite.URL(server.URL)} })
	vt.Codes(t, vt.Authentic(t, listed, good, 1).Warnings)
	vt.Codes(t, judge(t, listed, revoked).Reasons, verifiers.Revoked)
}

func TestMirrorWithItsOwnRootAndKeys(t *testing.T) {
	v := vt.NewVendors(t)
	var coRIM atomic.Bool
	mirror := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path, keys := r.URL.Path, r.Header.Get("Authorization")+"|"+r.Header.Get("Ocp-Apim-Subscription-Key")
		want := "Bearer secret|"
		if strings.HasSuffix(path, "/rootcacrl") { // it may be at another host
			want = "|"
		} else if strings.Contains(path, "/certification/") {
			want = "|secret"
		}
		if keys != want || strings.HasPrefix(path, "/tdx/") != (r.URL.Query().Get("update") == "early") {
			t.Errorf("%s came with the keys %q, want %q", r.URL, keys, want)
		}
		if coRIM.Load() && strings.HasPrefix(path, "/v1/rim/") {
			_, _ = io.WriteString(w, `{"rim":"AAAA","rim_format":"CORIM"}`)
			return
		}
		v.ServeHTTP(w, r)
	}))
	defer mirror.Close()
	write := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	vendors := suite.Mirror(mirror.URL)
	vendors.Intel.Early = true
	for _, e := range []*suite.Endpoint{&vendors.AMD, &vendors.Intel.Endpoint, &vendors.NVIDIARIM, &vendors.NVIDIAOCSP.Endpoint} {
		e.CAFile, e.KeyFile = write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mirror.Certificate().Raw})), write([]byte("secret\n"))
	}
	mirrored := func(c *suite.Config) { c.Vendors = vendors }
	gpus := v.NewGPUs(1, 0)
	vt.Authentic(t, v.Suite(t, mirrored), vt.Collect(t, v.NewSNP("Genoa", "image"), v.NewTDX("image"), gpus), 3)

	coRIM.Store(true)
	reasons := judge(t, v.Suite(t, mirrored), vt.Collect(t, gpus)).Reasons
	vt.Codes(t, reasons, verifiers.CollateralUnavailable)
	mentions(t, reasons, "CoRIM")
}
