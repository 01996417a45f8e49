package verifiers_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
)

// A fake is a collector that runs a function and yields one empty report.
type fake struct {
	kind verifiers.Kind
	run  func() error
}

func (f fake) Kind() verifiers.Kind { return f.kind }

func (f fake) Collect(context.Context, []byte) (verifiers.Evidence, error) {
	return verifiers.Evidence{SNP: make([]verifiers.SNPEvidence, 1)}, f.run()
}

func anyNonce(*verifiers.Evidence) verifiers.Nonces { return verifiers.SameNonce(vt.Nonce()) }

func TestGatheredEvidenceIsBound(t *testing.T) {
	v := vt.NewVendors(t)
	s, gpus := v.Suite(t), v.NewGPUs(1, 0)
	binding, _ := bound()
	collectors := []verifiers.Collector{sim.NewAzure(v.NewTDX("paravisor"), "image"), v.NewSNP("Turin", "image"), v.NewTDX("image"), v.NewTPM("image"), gpus}
	e, _, err := verifiers.Gather(t.Context(), collectors, binding.Nonces)
	if err != nil || e.Count() != len(collectors) {
		t.Fatalf("got %d pieces and %v", e.Count(), err)
	}
	refused := func(b verifiers.Binding, want ...string) {
		t.Helper()
		req := vt.Request()
		req.Nonces = b.Nonces(&e)
		var got []string
		for _, f := range s.Verify(t.Context(), &e, req).Reasons {
			if got = append(got, f.Device); f.Code != verifiers.WrongNonce {
				t.Error(f)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("refused %v, want %v", got, want)
		}
	}
	refused(binding)
	refused(verifiers.Binding{Challenge: binding.Challenge, SigningKey: "another key", EncryptionKey: binding.EncryptionKey},
		"gpu0", "tpm0", "snp0", "tdx0", "azure0-tpm")
	// Another node's GPU answers the right nonce, but the later layers did not cover it.
	e.NVIDIA = vt.Must(v.NewGPUs(1, 0).Collect(t.Context(), binding.Nonces(&e)[verifiers.GPULayer])).NVIDIA
	refused(binding, "tpm0", "snp0", "tdx0", "azure0-tpm")
}

func TestGatherRunsOneLayerAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var both sync.WaitGroup
		both.Add(2)
		meet := func() error { both.Done(); both.Wait(); return nil }
		e, _, err := verifiers.Gather(t.Context(), []verifiers.Collector{fake{verifiers.SNP, meet}, fake{verifiers.TDX, meet}}, anyNonce)
		if err != nil || e.Count() != 2 {
			t.Errorf("got %d pieces and %v", e.Count(), err)
		}
	})
}

func TestGatherLeavesOutOnlyWhatIsAbsent(t *testing.T) {
	gather := func(tpmErr error) (verifiers.Evidence, []error, error) {
		ok := func() error { return nil }
		return verifiers.Gather(t.Context(), []verifiers.Collector{
			fake{verifiers.NVIDIA, ok}, fake{verifiers.TPM, func() error { return tpmErr }}, fake{verifiers.SNP, ok},
		}, anyNonce)
	}
	if e, absent, err := gather(fmt.Errorf("%w: no device", verifiers.ErrAbsent)); err != nil || e.Count() != 2 || fmt.Sprint(absent) != "[tpm: not present: no device]" {
		t.Errorf("an absent TPM: got %d pieces, %v and %v", e.Count(), absent, err)
	}
	broken := errors.New("broken")
	if e, _, err := gather(broken); !errors.Is(err, broken) || e.Count() != 0 {
		t.Errorf("a broken TPM: got %d pieces and %v", e.Count(), err)
	}
}
