package suite_test

import (
	"errors"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
)

func TestSimulatedDevicesOverHTTP(t *testing.T) {
	v := vt.NewVendors(t)
	tpm := v.NewTPM("image")
	server := httptest.NewServer(sim.Serve(v.NewSNP("Genoa", "image"), tpm, v.NewGPUs(2, 0)))
	defer server.Close()
	remote := map[verifiers.Kind]verifiers.Collector{}
	for _, c := range sim.Connect(server.URL + "/") {
		remote[c.Kind()] = c
	}
	vt.Authentic(t, v.Suite(t), vt.Collect(t, remote[verifiers.SNP], remote[verifiers.TPM], remote[verifiers.NVIDIA]), 4)

	if _, err := remote[verifiers.TDX].Collect(t.Context(), vt.Nonce()); !errors.Is(err, verifiers.ErrAbsent) {
		t.Errorf("a device that is not served: got %v", err)
	}
	_, err := remote[verifiers.NVIDIA].Collect(t.Context(), make([]byte, 33))
	vt.Refused(t, err, "nonce")
	if _, err := remote[verifiers.TPM].Collect(t.Context(), nil); err != nil {
		t.Errorf("an empty nonce: got %v", err)
	}

	resume := tpm.Stall()
	guarded := verifiers.Guard(remote[verifiers.TPM], 10*time.Millisecond)
	_, err = guarded.Collect(t.Context(), vt.Nonce())
	vt.Refused(t, err, "did not answer")
	_, err = guarded.Collect(t.Context(), vt.Nonce())
	vt.Refused(t, err, "still stuck")
	resume()
	vt.Authentic(t, v.Suite(t), vt.Collect(t, remote[verifiers.TPM]), 1)

	server.Close()
	_, err = remote[verifiers.TPM].Collect(t.Context(), vt.Nonce())
	vt.Refused(t, err, server.URL)
}
