package integration_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
)

// post returns a request that is authenticated as its route demands.
func (f *fleet) post(t *testing.T, path, body string) *http.Request {
	t.Helper()
	req := f.request(t, http.MethodPost, path, strings.NewReader(body))
	if path == "/v1/challenges" || path == "/v1/admissions" {
		proof, err := token.Prove(newKey(t), token.Target{Method: req.Method, URL: req.URL.String(), Body: []byte(body)}, f.now())
		check(t, err)
		req.Header.Set("Authorization", "Bearer "+f.joinToken)
		req.Header.Set(token.ProofHeader, proof)
	}
	return req
}

func TestBadBodiesAreRefused(t *testing.T) {
	f := newFleet(t, nil)
	oversized := strings.Repeat(" ", api.MaxBody+1)
	for _, test := range []struct {
		name, body string
		chunked    bool
		status     int
		code       api.Code
		cause      string
	}{
		{"oversized", oversized, false, 413, api.TooLarge, "4 MiB"},
		{"oversized with no stated length", oversized, true, 413, api.TooLarge, "4 MiB"},
		{"deep", strings.Repeat("[", 100_000), false, 413, api.TooLarge, "32 levels"},
		{"many objects", "[" + strings.Repeat("{},", 100_000) + "{}]", false, 413, api.TooLarge, "lists and objects"},
		{"empty", "", false, 400, api.BadRequest, "empty"},
		{"cut short", `{"a": "b`, false, 400, api.BadRequest, "cut short"},
		{"garbage", "\x00\xff\x01garbage", false, 400, api.BadRequest, "invalid character"},
		{"wrong type", `[1]`, false, 400, api.BadRequest, "array"},
		{"unknown field", `{"surprise": 1}`, false, 400, api.BadRequest, "surprise"},
		{"two values", `{} {}`, false, 400, api.BadRequest, "more data"},
	} {
		t.Run(test.name, func(t *testing.T) {
			for _, path := range []string{"/v1/challenges", "/v1/admissions", "/v1/appraisals", "/v1/admin/approvals"} {
				req := f.post(t, path, test.body)
				if test.chunked {
					req.Body, req.ContentLength = io.NopCloser(strings.NewReader(test.body)), -1
				} else if len(test.body) > api.MaxBody {
					// The stated length is enough: the refusal comes with no byte sent.
					body, unsent := io.Pipe()
					defer unsent.Close() //nolint:errcheck // Closing a pipe cannot fail.
					req.Body, req.GetBody = body, nil
				}
				mentions(t, f.send(t, req).refusal(t, test.status, test.code).Detail, test.cause)
			}
			f.undisturbed(t)
		})
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	f := newFleet(t, nil)
	as := func(authorization string, req *http.Request) *http.Request {
		req.Header.Set("Authorization", authorization)
		return req
	}
	otherBody := f.post(t, "/v1/challenges", `{"node":"a"}`)
	otherBody.Body = io.NopCloser(strings.NewReader(`{"node":"b"}`))
	devices := `{"nonce":"07","evidence":{"snp":[` + strings.Repeat(`{"report":""},`, 64) + `{"report":""}]}}`
	for name, test := range map[string]struct {
		req    *http.Request
		status int
		code   api.Code
	}{
		"unknown route":              {f.request(t, http.MethodGet, "/v1/nothing", nil), 404, api.NotFound},
		"wrong method":               {f.request(t, http.MethodGet, "/v1/admissions", nil), 405, api.MethodNotAllowed},
		"no credential":              {as("", f.post(t, "/v1/appraisals", "{}")), 401, api.CredentialInvalid},
		"join token as a credential": {as("Bearer "+f.joinToken, f.post(t, "/v1/admin/approvals", "{}")), 401, api.CredentialInvalid},
		"credential as a join token": {as("Bearer "+f.credential, f.post(t, "/v1/challenges", "{}")), 401, api.JoinTokenInvalid},
		"no proof":                   {f.request(t, http.MethodPost, "/v1/renewals", nil), 401, "proof_missing"},
		"proof of another body":      {otherBody, 401, "proof_invalid"},
		"bad node name":              {f.post(t, "/v1/challenges", `{"node":"../a"}`), 400, api.BadRequest},
		"no nonce":                   {f.post(t, "/v1/appraisals", `{}`), 400, api.BadRequest},
		"unknown pool":               {f.post(t, "/v1/appraisals", `{"nonce":"07","pool":"nowhere"}`), 403, api.UnknownPool},
		"no evidence":                {f.post(t, "/v1/appraisals", `{"nonce":"07"}`), 403, "missing_evidence"},
		"too many devices":           {f.post(t, "/v1/appraisals", devices), 403, api.TooLarge},
	} {
		t.Run(name, func(t *testing.T) { f.send(t, test.req).refusal(t, test.status, test.code) })
	}
	f.undisturbed(t)
}

func TestFloodsAreLimited(t *testing.T) {
	for name, flood := range map[string]func(*fleet, *testing.T) *http.Request{
		"of failed authentications": func(f *fleet, t *testing.T) *http.Request { return f.request(t, http.MethodPost, "/v1/renewals", nil) },
		"with the honest node's join token": func(f *fleet, t *testing.T) *http.Request {
			return f.post(t, "/v1/challenges", `{"node":"honest"}`)
		},
		"of appraisals": func(f *fleet, t *testing.T) *http.Request { return f.post(t, "/v1/appraisals", `{"nonce":"07"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, func(c *gateway.Config) { c.Limits.Secret, c.Limits.Failures = 1, 1 })
			for sent := 0; ; sent++ {
				if reply := f.send(t, flood(f, t)); reply.status == http.StatusTooManyRequests || sent == 500 {
					if reply.refusal(t, http.StatusTooManyRequests, api.RateLimited); sent == 0 || reply.header.Get("Retry-After") == "" {
						t.Errorf("limited after %d requests, with Retry-After %q", sent, reply.header.Get("Retry-After"))
					}
					break
				}
			}
			f.undisturbed(t)
		})
	}
}
