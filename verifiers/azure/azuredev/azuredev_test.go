package azuredev_test

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/azure/azuredev"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
)

// A vm is swtpm set up as Azure's paravisor leaves its vTPM.
type vm struct {
	testenv.TPM
	ak *rsa.PublicKey
}

// nvSize is the largest index that swtpm takes. Azure's has more padding.
const nvSize = 2048

func startVM(t *testing.T) vm {
	t.Helper()
	chip, dir := testenv.StartTPM(t), t.TempDir()
	handle, public := filepath.Join(dir, "ak.ctx"), filepath.Join(dir, "ak.der")
	chip.Tool(t, "tpm2_createprimary", "-C", "e", "-G", "rsa2048:rsassa-sha256:null", "-c", handle, "-f", "der", "-o", public,
		"-a", "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign")
	chip.Tool(t, "tpm2_evictcontrol", "-C", "o", "-c", handle, "0x81000003")
	chip.Tool(t, "tpm2_flushcontext", "-t")
	chip.Tool(t, "tpm2_nvdefine", "0x01400001", "-s", fmt.Sprint(nvSize), "-a", "ownerread|ownerwrite")
	ak, _ := vt.Must(x509.ParsePKIXPublicKey(vt.Must(os.ReadFile(public)))).(*rsa.PublicKey)
	return vm{chip, ak}
}

func (m vm) store(t *testing.T, report []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report")
	if err := os.WriteFile(path, report[:nvSize], 0o600); err != nil {
		t.Fatal(err)
	}
	m.Tool(t, "tpm2_nvwrite", "0x01400001", "-C", "o", "-i", path)
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func unused(t *testing.T) string {
	t.Helper()
	return serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the quote service was called") })
}

func TestSNP(t *testing.T) {
	m, v := startVM(t), vt.NewVendors(t)
	m.store(t, vt.Must(sim.Paravisor(t.Context(), v.NewSNP("Milan", "paravisor"), m.ak)).HCLReport)
	report := vt.Authentic(t, v.Suite(t), vt.Collect(t, azuredev.New(m.Socket, "", unused(t))), 3)
	if claims := vt.Claims[*verifiers.TPMClaims](t, report.Devices); claims.TrustedBy != "azure" || len(claims.PCRs) != 24 {
		t.Errorf("got %+v", claims)
	}
}

func TestTDX(t *testing.T) {
	m, v := startVM(t), vt.NewVendors(t)
	s := v.Suite(t)
	var current atomic.Pointer[verifiers.AzureEvidence]
	var calls atomic.Int32
	collector := azuredev.New(m.Socket, "", serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		var body struct{ Report string }
		piece := current.Load()
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.Method != http.MethodPost ||
			body.Report != base64.RawURLEncoding.EncodeToString(piece.HCLReport[32:32+1024]) {
			http.Error(w, "want the TDREPORT", http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `{"quote":%q}`, base64.RawURLEncoding.EncodeToString(piece.TDQuote))
	}))
	for boot := range int32(2) {
		piece := vt.Must(sim.Paravisor(t.Context(), v.NewTDX("paravisor"), m.ak))
		piece.HCLReport[32+300] = byte(boot) // each TDREPORT has its own MAC
		current.Store(&piece)
		m.store(t, piece.HCLReport)
		for range 2 {
			e := vt.Collect(t, collector)
			vt.Authentic(t, s, e, 3)
			if !bytes.Equal(e.Azure[0].TDQuote, piece.TDQuote) || calls.Load() != boot+1 {
				t.Errorf("after %d reports and %d calls, want the last report's quote and one call for each", boot+1, calls.Load())
			}
		}
	}

	for text, handler := range map[string]http.HandlerFunc{
		"HTTP 503":           func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"holds no quote":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") },
		"getting a TD quote": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	} {
		_, err := azuredev.New(m.Socket, "", serve(t, handler)).Collect(t.Context(), vt.Nonce())
		vt.Refused(t, err, text)
	}
}

func TestAbsent(t *testing.T) {
	for name, address := range map[string]string{
		"no TPM":          filepath.Join(t.TempDir(), "tpmrm0"),
		"an ordinary TPM": testenv.StartTPM(t).Socket,
		"an empty index":  startVM(t).Socket,
	} {
		if _, err := azuredev.New(address, "", unused(t)).Collect(t.Context(), vt.Nonce()); !errors.Is(err, verifiers.ErrAbsent) {
			t.Errorf("%s: got %v, want ErrAbsent", name, err)
		}
	}
}
