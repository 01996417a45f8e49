package integration_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
)

// gpusFrom is a GPU collector made of a function.
type gpusFrom func(nonce []byte) []verifiers.NVIDIAEvidence

func (gpusFrom) Kind() verifiers.Kind { return verifiers.NVIDIA }

func (g gpusFrom) Collect(_ context.Context, nonce []byte) (verifiers.Evidence, error) {
	return verifiers.Evidence{NVIDIA: g(nonce)}, nil
}

func TestBadAdmissionsAreRefused(t *testing.T) {
	f := newFleet(t, nil)
	report := func(gpus *sim.GPUs, index int, nonce []byte) verifiers.NVIDIAEvidence {
		e, err := gpus.Collect(t.Context(), nonce)
		if err != nil {
			t.Error(err)
			return verifiers.NVIDIAEvidence{}
		}
		return e.NVIDIA[index]
	}
	// withSecondGPU keeps a machine's first GPU, and puts others after it.
	withSecondGPU := func(others func(d devices, nonce []byte) []verifiers.NVIDIAEvidence) func(*testing.T, *caller, devices) error {
		return func(t *testing.T, c *caller, d devices) error {
			return c.present(t, c.answer(t, d.cpu, d.tpm, gpusFrom(func(nonce []byte) []verifiers.NVIDIAEvidence {
				return append([]verifiers.NVIDIAEvidence{report(d.gpus, 0, nonce)}, others(d, nonce)...)
			})))
		}
	}
	for i, test := range []struct {
		name, code string
		// ownName is set if the attempt makes sense only under the caller's own name.
		ownName bool
		attempt func(*testing.T, *caller, devices) error
	}{
		{"replayed challenge", "challenge_used", true, func(t *testing.T, c *caller, d devices) error {
			req := c.answer(t, d.all()...)
			check(t, c.present(t, req))
			return c.present(t, req)
		}},
		{"challenge replayed after a refusal", "challenge_used", false, func(t *testing.T, c *caller, d devices) error {
			req := c.answer(t, d.all()...)
			if err := c.present(t, api.AdmissionRequest{Challenge: req.Challenge, EncryptionKey: req.EncryptionKey}); api.CodeOf(err) != "missing_evidence" {
				t.Errorf("without evidence: %v", err)
			}
			return c.present(t, req)
		}},
		{"expired challenge", "challenge_expired", false, func(t *testing.T, c *caller, d devices) error {
			req := c.answer(t, d.all()...)
			f.ahead.Store(int64(challengeLife))
			defer f.ahead.Store(0)
			return c.present(t, req)
		}},
		{"challenge of another gateway", "challenge_invalid", false, func(t *testing.T, c *caller, d devices) error {
			other := gatewaySetup{vendors: world(), simulation: world()}.start(t)
			there := *c
			there.client = other.client(t, other.openPool(t))
			return c.present(t, there.answer(t, d.all()...))
		}},
		{"evidence bound to another key", "wrong_key", false, func(t *testing.T, c *caller, _ devices) error {
			return c.present(t, f.caller(t, f.joinToken, "honest").answer(t, f.devices.all()...))
		}},
		{"evidence bound to another key, under a fresh challenge", "wrong_nonce", false, func(t *testing.T, c *caller, _ devices) error {
			req := c.answer(t)
			req.Evidence = f.caller(t, f.joinToken, "honest").answer(t, f.devices.all()...).Evidence
			return c.present(t, req)
		}},
		{"evidence bound to another encryption key", "wrong_nonce", false, func(t *testing.T, c *caller, d devices) (err error) {
			req := c.answer(t, d.all()...)
			req.EncryptionKey, err = token.NewJWK(&newKey(t).PublicKey)
			check(t, err)
			return c.present(t, req)
		}},
		{"recorded GPU report of another node", "wrong_nonce", false, withSecondGPU(func(devices, []byte) []verifiers.NVIDIAEvidence {
			return []verifiers.NVIDIAEvidence{report(f.devices.gpus, 1, []byte("an earlier nonce"))}
		})},
		{"relayed GPU report of another node", "device_claimed", true, withSecondGPU(func(_ devices, nonce []byte) []verifiers.NVIDIAEvidence {
			return []verifiers.NVIDIAEvidence{report(f.devices.gpus, 1, nonce)}
		})},
		{"fresh GPU report spliced in after the CPU signed", "wrong_nonce", false, func(t *testing.T, c *caller, d devices) error {
			var spliced verifiers.NVIDIAEvidence
			req := c.answer(t, d.cpu, d.tpm, gpusFrom(func(nonce []byte) []verifiers.NVIDIAEvidence {
				spliced = report(f.devices.gpus, 1, nonce)
				return []verifiers.NVIDIAEvidence{report(d.gpus, 0, nonce), report(d.gpus, 1, nonce)}
			}))
			req.Evidence.NVIDIA[1] = spliced
			return c.present(t, req)
		}},
		{"missing GPU", "device_count", false, withSecondGPU(func(devices, []byte) []verifiers.NVIDIAEvidence { return nil })},
		{"repeated GPU", "duplicate_device", false, withSecondGPU(func(d devices, nonce []byte) []verifiers.NVIDIAEvidence {
			return []verifiers.NVIDIAEvidence{report(d.gpus, 0, nonce)}
		})},
		{"values mixed from two images", "mixed_images", false, func(t *testing.T, c *caller, d devices) error {
			d.tpm.Set(func(s *sim.TPMSettings) { s.Image = "green" })
			return c.present(t, c.answer(t, d.all()...))
		}},
		{"too many devices", "too_large", false, func(t *testing.T, c *caller, d devices) error {
			req := c.answer(t, d.all()...)
			req.Evidence.NVIDIA = slices.Repeat(req.Evidence.NVIDIA, verifiers.MaxDevices/2)
			return c.present(t, req)
		}},
		{"garbage for a report", "malformed", false, func(t *testing.T, c *caller, d devices) error {
			req := c.answer(t, d.all()...)
			req.Evidence.SNP[0].Report = []byte("garbage")
			return c.present(t, req)
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			names := []string{fmt.Sprint("node-", i), "honest"}
			if test.ownName {
				names = names[:1]
			}
			// The first attempt fetches the collateral, for which no known name waits.
			d := newDevices()
			for _, name := range names {
				c := f.caller(t, f.joinToken, name)
				err := test.attempt(t, c, d)
				if p, ok := errors.AsType[*api.Problem](err); !ok || string(p.Code) != test.code || p.Status != http.StatusForbidden {
					t.Errorf("as %s: got %v (%+v), want 403 %s", name, err, p, test.code)
				}
				// Only the caller whose first answer passed has a lease, and keeps it.
				if _, err := c.client.Renew(t.Context(), c.key); (err == nil) != (test.name == "replayed challenge") {
					t.Errorf("as %s: renewal after the refusal: %v", name, err)
				}
				f.undisturbed(t)
			}
		})
	}
}

func TestBadTokensAreRefused(t *testing.T) {
	f := newFleet(t, nil)
	verifier := f.verifier(t, true)
	service := httptest.NewServer(verifier.Middleware(http.NotFoundHandler()))
	defer service.Close()
	grant, _ := f.honest.Grant()
	stolen, thief := grant.Entitlement, newKey(t)

	// The thief's tokens name its own key, so that nothing else refuses them.
	claims, err := verifier.Entitlement(t.Context(), stolen)
	check(t, err)
	claims.Confirmation.Thumbprint, err = token.Thumbprint(&thief.PublicKey)
	check(t, err)
	signer, err := token.NewSigner(thief)
	check(t, err)
	foreign, err := signer.Entitlement(*claims)
	check(t, err)
	header, _, _ := strings.Cut(stolen, ".")
	_, signedClaims, _ := strings.Cut(foreign, ".")
	payload, _, _ := strings.Cut(signedClaims, ".")
	none := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none","typ":"attestgate-entitlement+jwt"}`))

	evidence, _, err := verifiers.Gather(t.Context(), f.devices.all(), func(*verifiers.Evidence) verifiers.Nonces { return verifiers.SameNonce([]byte{7}) })
	check(t, err)
	appraisal, err := f.admin.Appraise(t.Context(), api.AppraisalRequest{Nonce: "07", Pool: "gpu", Evidence: evidence})
	if err != nil || appraisal.Result != "pass" {
		t.Fatalf("the appraisal: %+v, %v", appraisal, err)
	}

	for _, test := range []struct {
		name, code, scheme, token string
	}{
		{"stolen token as a bearer token", "proof_missing", "Bearer", stolen},
		{"stolen token without a proof", "proof_missing", "DPoP", stolen},
		{"stolen token with the thief's proof", "proof_wrong_key", "", stolen},
		{"alg none", "token_algorithm", "", none + "." + payload + "."},
		{"foreign key", "token_signature", "", foreign},
		{"foreign key under the gateway's key id", "token_signature", "", header + "." + signedClaims},
		{"appraisal as an entitlement", "token_type", "", appraisal.Token},
	} {
		t.Run(test.name, func(t *testing.T) {
			for _, address := range []string{f.url + "/v1/auth", service.URL + "/weights"} {
				req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
				check(t, err)
				if req.Header.Set("Authorization", test.scheme+" "+test.token); test.scheme == "" {
					check(t, token.Authorize(req, test.token, thief))
				}
				f.send(t, req).refusal(t, http.StatusUnauthorized, api.Code(test.code))
			}
			f.undisturbed(t)
		})
	}
	t.Run("stolen token with its proof", func(t *testing.T) {
		req := f.request(t, http.MethodGet, "/v1/auth", nil)
		check(t, f.honest.Authorize(req))
		if reply := f.send(t, req); reply.status != http.StatusOK {
			t.Fatalf("the first use: %+v", reply)
		}
		f.send(t, req).refusal(t, http.StatusUnauthorized, "proof_replayed")
		f.undisturbed(t)
	})
	t.Run("simulated token at a real service", func(t *testing.T) {
		_, err := f.verifier(t, false).Entitlement(t.Context(), stolen)
		if r, ok := errors.AsType[*token.Refusal](err); !ok || r.Code != token.TokenSimulated {
			t.Errorf("got %v, want %s", err, token.TokenSimulated)
		}
	})
}
