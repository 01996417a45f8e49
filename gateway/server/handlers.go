package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/verifiers/input"
)

// public returns a route that anyone may read.
func public[Reply any](read func() Reply) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "application/json", read()) })
}

// admin returns a route for holders of the admin credential.
func admin[Request, Reply any](s *server, handle func(*http.Request, gateway.Admin, Request) (Reply, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := s.gateway.Authenticate(bearer(r))
		if err != nil {
			s.turnAway(w, r, err)
			return
		}
		// Appraisals have their own allowance, so that they cannot crowd out a revocation.
		serve(s, w, r, s.secrets, caller.ID()+r.Pattern, nil, func(req Request) (Reply, error) { return handle(r, caller, req) })
	})
}

// node returns a route for a node's current key or the holder of a join token.
func node[Request, Reply any](s *server, handle func(*http.Request, gateway.Caller, Request) (Reply, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proof, err := s.tokens.Proof(r)
		if err != nil {
			s.turnAway(w, r, err)
			return
		}
		caller := gateway.Caller{Key: proof.Key, Thumbprint: proof.Thumbprint, JoinToken: bearer(r)}
		name, tokenID, err := s.gateway.Recognise(caller)
		if err != nil {
			s.turnAway(w, r, err)
			return
		}
		limit, identity := s.nodes, name
		if name == "" {
			limit, identity = s.secrets, tokenID
		}
		serve(s, w, r, limit, identity+r.Pattern, proof, func(req Request) (Reply, error) { return handle(r, caller, req) })
	})
}

// serve runs an authenticated request within its caller's limits.
func serve[Request, Reply any](s *server, w http.ResponseWriter, r *http.Request, limit *limiter, identity string, proof *token.Proof,
	handle func(Request) (Reply, error),
) {
	done, ok := limit.enter(identity)
	if !ok {
		s.fail(w, r, api.Refuse(api.RateLimited, "this caller has sent too many requests; slow down"))
		return
	}
	defer done()
	req, err := decode[Request](s, w, r, proof)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	result, err := handle(req)
	answer(s, w, r, result, err)
}

func decode[Request any](s *server, w http.ResponseWriter, r *http.Request, proof *token.Proof) (req Request, err error) {
	if proof != nil {
		if err := s.tokens.Spend(proof); err != nil {
			return req, err
		}
	}
	tooLarge := api.Refuse(api.TooLarge, "the body is over the limit of %d MiB", api.MaxBody>>20)
	if r.ContentLength > api.MaxBody {
		return req, tooLarge
	}
	var body bytes.Buffer
	_, err = body.ReadFrom(http.MaxBytesReader(w, r.Body, api.MaxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return req, tooLarge
	} else if err != nil {
		return req, api.Refuse(api.BadRequest, "the body did not arrive whole")
	}
	if proof != nil && !proof.Covers(body.Bytes()) {
		return req, &token.Refusal{Code: token.ProofInvalid, Detail: "the DPoP proof's bdh claim is not the SHA-256 of the body"}
	}
	if _, bodiless := any(req).(none); bodiless && body.Len() == 0 {
		return req, nil
	}
	data := body.Bytes()
	if !bytes.HasPrefix(data, []byte(`{"`)) {
		if text, ok := input.Text(data); ok { // a file saved with a BOM or in UTF-16
			data = []byte(text)
		}
	}
	if err := input.StrictJSON(data, &req); errors.Is(err, input.ErrTooLarge) {
		return req, api.Refuse(api.TooLarge, "%v", err)
	} else if err != nil {
		return req, api.Refuse(api.BadRequest, "the body: %.200v", err)
	}
	return req, nil
}

func bearer(r *http.Request) string {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}

// turnAway answers a request that failed to authenticate. Only such requests
// count against an address, so a stranger cannot lock out a node beside it.
func (s *server) turnAway(w http.ResponseWriter, r *http.Request, err error) {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if done, ok := s.failures.enter(host); ok {
		done()
	} else {
		err = api.Refuse(api.RateLimited, "too many requests from this address have failed to authenticate")
	}
	s.fail(w, r, err)
}

func answer[Reply any](s *server, w http.ResponseWriter, r *http.Request, result Reply, err error) {
	if err != nil {
		s.fail(w, r, err)
		return
	}
	reply(w, http.StatusOK, "application/json", result)
}

// fail answers with a problem. The cause of an unexpected error stays in the log.
func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	if refusal, ok := errors.AsType[*token.Refusal](err); ok {
		refusal.ServeHTTP(w, r)
		return
	}
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		s.log.Error("request failed", "route", r.Pattern, "error", err)
		problem = api.Refuse(api.Internal, "the gateway failed; its log has the cause")
	}
	if problem.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(problem.RetryAfter.Seconds())))
	}
	if problem.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	reply(w, problem.Status, "application/problem+json", problem)
}

func reply[T any](w http.ResponseWriter, status int, contentType string, body T) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a caller that has gone cannot be told
}
