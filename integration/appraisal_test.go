package integration_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// fromMachine matches the recorded files that a machine gives. Its vendor gives
// the rest. No service hands out a VLEK.
var fromMachine = regexp.MustCompile(`(report\.bin|quote\.bin|ccel\w*\.bin|evidence\.json|vlek\.der|nvidia/[^/]+/chain\.pem)$`)

// appraise sends a case's evidence to a new gateway, whose clock stands at the
// case's time and whose vendors hold the case's collateral.
func (c recordedCase) appraise(t *testing.T) (policy.Verdict, *recordedVendors) {
	t.Helper()
	var req api.AppraisalRequest
	vendors, flags := &recordedVendors{files: map[string][]byte{}}, map[string]string{"--revocation": "required"}
	for i := 0; i < len(c.Args); i++ {
		if strings.HasPrefix(c.Args[i], "--") {
			flags[c.Args[i]] = c.Args[i+1]
			i++
			continue
		}
		check(t, filepath.WalkDir(testenv.Evidence(t, c.Args[i]), func(path string, entry os.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := os.ReadFile(path)
			if fromMachine.MatchString(path) {
				req.Files = append(req.Files, verifiers.File{Name: entry.Name(), Data: data})
			} else {
				vendors.files[entry.Name()] = data
			}
			return err
		}))
	}
	req.Nonce = flags["--nonce"]
	at, err := time.Parse(time.RFC3339, flags["--at"])
	check(t, err)
	g := gatewaySetup{
		vendors: vendors, now: func() time.Time { return at },
		configure: func(c *gateway.Config) { c.Revocation = suite.Revocation(flags["--revocation"]) },
	}.start(t)

	body, err := json.Marshal(req)
	check(t, err)
	reply := g.send(t, g.request(t, http.MethodPost, "/v1/appraisals", bytes.NewReader(body)))
	appraisal := fromJSON[api.Problem](t, reply.body).Appraisal
	if reply.status == http.StatusOK {
		appraisal = new(fromJSON[api.Appraisal](t, reply.body))
	} else if appraisal == nil {
		t.Fatalf("no appraisal in HTTP %d: %s", reply.status, reply.body)
	}
	if want := map[policy.Result]int{policy.Pass: 200, policy.Fail: 403, policy.Unknown: 503}[appraisal.Result]; reply.status != want ||
		(reply.header.Get("Retry-After") != "") != (appraisal.Result == policy.Unknown) {
		t.Errorf("HTTP %d with Retry-After %q for %s", reply.status, reply.header.Get("Retry-After"), appraisal.Result)
	}
	signed, err := g.verifier(t, false).Appraisal(t.Context(), appraisal.Token)
	check(t, err)
	verdict := c.judge(t, string(signed.Verdict))
	if signed.Nonce != req.Nonce || signed.Result != string(verdict.Result) || !reflect.DeepEqual(verdict, appraisal.Verdict) {
		t.Errorf("the signed appraisal (%s, nonce %s) differs from the plain one", signed.Result, signed.Nonce)
	}
	return verdict, vendors
}

func TestAppraisalsOfRecordedEvidence(t *testing.T) {
	results := map[string]bool{}
	for _, c := range recordedCases(t) {
		kind, _, _ := strings.Cut(c.Name, "/")
		if !slices.Contains([]string{"snp", "tdx", "nvidia"}, kind) || !slices.Contains(c.Args, "--nonce") {
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			got, vendors := c.appraise(t)
			results[kind+" "+string(got.Result)] = true
			if want := c.verify(t); got.Result != want.Result && len(c.Result) == 1 || !reflect.DeepEqual(got.Devices, want.Devices) {
				t.Errorf("the gateway says %s of %+v\nand verify says %s of %+v", got.Result, got.Devices, want.Result, want.Devices)
			}
			requests, served := vendors.tally()
			if requests == 0 && (got.Result == policy.Pass || hasCode(got.Reasons, verifiers.CollateralUnavailable)) {
				t.Error("no vendor was asked")
			}
			for name := range vendors.files {
				// AMD's chains are built in, and Intel's travel in headers.
				if got.Result == policy.Pass && filepath.Ext(name) != ".pem" && !slices.Contains(served, name) {
					t.Errorf("it passed without fetching %s; served: %v", name, served)
				}
			}
		})
	}
	t.Run("every result of every kind", func(t *testing.T) {
		if len(results) != 9 {
			t.Errorf("the cases gave only %v", results)
		}
	})
}

// The recorded replies for the device and for its RIMs are valid on different
// days, so each day leaves one group unchecked.
func TestAppraisalUsesRecordedOCSP(t *testing.T) {
	cases := recordedCases(t)
	h100 := cases[slices.IndexFunc(cases, func(c recordedCase) bool { return c.Name == "nvidia/h100-550" })]
	device, rim := regexp.MustCompile(`BROM|Provisioner|Identity`), regexp.MustCompile(`RIM L4|Reference Value`)
	for at, test := range map[string]struct {
		replies            []string
		checked, unchecked *regexp.Regexp
	}{
		"2025-08-21T12:00:00Z": {[]string{"ocsp-device-l2.der", "ocsp-device-l3.der", "ocsp-device-l4.der"}, device, rim},
		"2025-10-24T12:00:00Z": {[]string{"ocsp-rim-l2.der", "ocsp-rim-l3.der", "ocsp-driver-rim-l4.der", "ocsp-vbios-rim-l4.der"}, rim, device},
	} {
		c := h100
		c.Args = slices.Concat(c.Args, []string{"--at", at})
		for _, name := range test.replies {
			c.Args = append(c.Args, "nvidia/h100-550-full/"+name)
		}
		verdict, vendors := c.appraise(t)
		_, served := vendors.tally()
		mentions(t, strings.Join(served, " "), test.replies...)
		if warnings := fmt.Sprint(verdict.Warnings); test.checked.MatchString(warnings) || !test.unchecked.MatchString(warnings) {
			t.Errorf("at %s: want warnings of %s certificates and none of %s, got %s", at, test.unchecked, test.checked, warnings)
		}
	}
}
