package gateway

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/gateway/token"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// An admission is one attestation on its way through the sequence.
type admission struct {
	caller        Caller
	challenge     challenge
	encryptionKey []byte // PKIX
	record        store.Attestation
	report        verifiers.Report
}

// Admit verifies evidence, applies the pool's policy, checks enrolment, records,
// and signs.
func (g *Gateway) Admit(ctx context.Context, c Caller, req api.AdmissionRequest) (api.Grant, error) {
	a, s, err := g.begin(c, req)
	if err != nil {
		return api.Grant{}, err
	}
	g.verify(ctx, a, s)

	// A failure is acted on before waiting for the turn to write.
	g.mu.Lock()
	_, _, err = g.judge(a)
	g.mu.Unlock()
	var refusal error
	if err == nil {
		err = g.update(ctx, func(change *store.Change) (err error) {
			// The policy or the node may have changed meanwhile.
			s, verdict, err := g.judge(a)
			if err == nil {
				refusal = g.enrol(change, a, s, verdict)
			}
			return err
		}, nil)
	} else if s.current && !verifiers.Code(api.CodeOf(err)).Inconclusive() {
		_ = g.flush(ctx) // a denial that cannot be written yet stays in the backlog
	}
	if err == nil {
		err = refusal
	}
	g.noteOutcome(s, err)
	if err != nil {
		return api.Grant{}, err
	}
	return g.Renew(c)
}

// begin checks the challenge and the caller's standing, and spends the challenge.
func (g *Gateway) begin(c Caller, req api.AdmissionRequest) (*admission, standing, error) {
	ch, err := g.openChallenge(c, req.Challenge)
	if err != nil {
		return nil, standing{}, err
	}
	a := &admission{caller: c, challenge: ch, record: store.Attestation{Challenge: req.Challenge, SigningKey: c.Thumbprint, Evidence: &req.Evidence}}
	key, err := req.EncryptionKey.PublicKey()
	if err == nil {
		a.record.EncryptionKey, err = token.Thumbprint(key)
	}
	if err == nil {
		a.encryptionKey, err = x509.MarshalPKIXPublicKey(key)
	}
	if err != nil {
		return nil, standing{}, api.Refuse(api.BadRequest, "encryption_key: %v", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	s, err := g.standing(c, ch.Node)
	if err == nil && !g.spend(g.spentForm(ch), g.now()) {
		err = errChallengeUsed()
	}
	return a, s, err
}

func (g *Gateway) request() verifiers.Request {
	return verifiers.Request{
		Query:              certs.Query{Now: g.now(), Skew: CollateralSkew},
		RevocationOptional: g.config.Revocation == suite.Optional,
	}
}

// verify authenticates the evidence. A node that has passed before never waits
// for a vendor, and may rest on collateral in grace.
func (g *Gateway) verify(ctx context.Context, a *admission, s standing) {
	req := g.request()
	binding := verifiers.Binding{Challenge: a.record.Challenge, SigningKey: a.record.SigningKey, EncryptionKey: a.record.EncryptionKey}
	req.Nonces = binding.Nonces(a.record.Evidence)
	req.Activated = func(ekID string, akName, secret []byte) bool {
		return hmac.Equal(secret, g.activationSecret(ekID, akName))
	}
	passed := s.node != nil && s.node.Pass != nil
	if passed {
		req.Patience, req.Grace = certs.Background, g.config.Timers.CollateralGrace
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.Timers.VendorWait)
	defer cancel()
	a.report = g.suite.Verify(ctx, a.record.Evidence, req)

	// Grace is for the hardware that passed, not for any that uses its name.
	if passed && !slices.Equal(hardwareOf(a.report.Devices), hardwareOf(s.node.Pass.Devices)) {
		for _, warning := range a.report.Warnings {
			if warning.Code == verifiers.CollateralInGrace {
				warning.Code = verifiers.CollateralExpired
				a.report.Reasons = append(a.report.Reasons, warning)
			}
		}
	}
}

// judge applies the policy in force, and returns an error unless the evidence
// passes. A failure denies the node only if its current key signed the request,
// so no one can evict another. The caller holds g.mu.
func (g *Gateway) judge(a *admission) (standing, policy.Verdict, error) {
	s, err := g.standing(a.caller, a.challenge.Node)
	if err != nil {
		return s, policy.Verdict{}, err
	}
	verdict := g.policy.Decide(s.pool, a.report, g.now())
	if verdict.Result == policy.Fail && s.current {
		g.deny(s.node, verdict.Reasons, &a.record)
	}
	if verdict.Result != policy.Pass {
		return s, verdict, api.RefuseVerdict(verdict)
	}
	// Good evidence held back from before a failure must not undo that failure.
	if n, at := s.node, a.challenge.IssuedAt; n != nil && (at.Before(n.EvidenceAt) || n.Denial != nil && at.Before(n.Denial.At)) {
		return s, verdict, api.Refuse(api.ChallengeExpired, "a later attestation of this node has overtaken the challenge; ask for a new one")
	}
	return s, verdict, nil
}

// noteOutcome logs a refusal and keeps it for the operator, unless the node's
// state already shows it.
func (g *Gateway) noteOutcome(s standing, err error) {
	problem, refused := errors.AsType[*api.Problem](err)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !refused || problem.Code == api.PendingApproval || s.current && problem.Result == policy.Fail {
		delete(g.attempts, s.name)
		return
	}
	if g.attempts[s.name].Code != problem.Code {
		g.log.Warn("attestation refused", "node", s.name, "code", problem.Code, "detail", problem.Detail, "reasons", summarise(problem.Reasons))
	}
	g.remember(s.name, attempt{
		pool: s.pool, inconclusive: problem.RetryAfter > 0,
		Attempt: api.Attempt{At: g.now().UTC(), Code: problem.Code, Detail: problem.Detail, Reasons: firstReasons(problem.Reasons)},
	})
}

// firstReasons bounds what is kept of a refusal.
func firstReasons(reasons []verifiers.Finding) []verifiers.Finding {
	return slices.Clone(reasons[:min(len(reasons), 64)])
}

// summarise returns the first reasons as text for the log.
func summarise(reasons []verifiers.Finding) []string {
	var lines []string
	for _, r := range reasons[:min(len(reasons), 5)] {
		lines = append(lines, r.String())
	}
	return lines
}

// verdictDigest identifies what a pass rests on. It leaves out what changes
// from one honest attestation to the next: the nonces, and IMA's PCR.
func verdictDigest(v policy.Verdict) (string, error) {
	devices := slices.Clone(v.Devices)
	for i := range devices {
		devices[i].Nonce = ""
		if tpm, ok := devices[i].Claims.(*verifiers.TPMClaims); ok {
			steady := *tpm
			steady.PCRs = maps.Clone(tpm.PCRs)
			delete(steady.PCRs, 10)
			devices[i].Claims = &steady
		}
	}
	h := sha256.New()
	err := json.NewEncoder(h).Encode(policy.Verdict{Result: v.Result, Pool: v.Pool, Image: v.Image, Devices: devices})
	return hex.EncodeToString(h.Sum(nil)), err
}
