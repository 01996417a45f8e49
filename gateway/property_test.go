package gateway

import (
	"errors"
	"flag"
	"net/http"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// TestMain fixes rapid's defaults. To search further, pass -rapid.seed=0 and a
// larger -rapid.checks.
func TestMain(m *testing.M) {
	err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "15"), flag.Set("rapid.steps", "60"), flag.Set("rapid.nofailfile", "true"))
	if err != nil {
		panic(err)
	}
	m.Run()
}

// A walk takes each step on both a gateway and the model.
type walk struct {
	*rig
	model      model
	fleet      []*machine
	needs      suite.Needs
	outage     bool
	evaluation int
}

func TestGatewayFollowsTheModel(t *testing.T) {
	t.Parallel()
	site := newSite(t)
	site.vendors.SetLifetime(modelLifetime)
	rapid.Check(t, func(t *rapid.T) {
		site.vendors.SetFault(sim.Fault{})
		site.vendors.SetTDXStatus(20, verifiers.UpToDate)
		r := site.newRig(t, func(c *Config) {
			c.Timers.Hold, c.Timers.CollateralGrace = modelHold, modelGrace
			c.Timers.CollateralRefresh = time.Second // so that no two demotions count as one
		})
		w := &walk{rig: r, fleet: r.fleet("tdx", 3), evaluation: 20}
		w.needs = r.CollateralNeeds().Needs
		w.model = model{now: r.Now(), fetched: r.Now(), allowed: []string{"blue"}}
		for range w.fleet {
			w.model.nodes = append(w.model.nodes, &modelNode{passed: "blue", passedAt: r.Now()})
		}
		t.Repeat(map[string]func(*rapid.T){
			"": w.compare, "attest one": w.attestOne, "attest all": w.attestAll, "wait": w.wait, "policy": w.changePolicy, "TCB": w.changeTCB,
			"vendors": w.changeVendors, "database": w.changeDatabase, "admin": w.administer, "restart": w.restartGateway,
		})
	})
}

func (w *walk) compare(t *rapid.T) {
	for i, n := range w.model.nodes {
		want := w.model.state(n)
		h, err := w.NodeHealth(w.fleet[i].name)
		check(t, err)
		if want == api.Expired && n.doubted && h.State == api.Denied {
			want = api.Denied
		}
		w.wantState(want, h.Reason, w.fleet[i])
		equal(t, "the eviction is held", h.Reason == api.EvictionHeld, want == api.Degraded && n.held != 0)
	}
}

func (w *walk) attest(t *rapid.T, i int, image string, reboot bool) {
	m := w.fleet[i].runs(image)
	if reboot {
		m = m.rebooted()
	}
	got, err := policy.Pass, m.attest()
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusForbidden {
		got = policy.Fail
	} else if ok && problem.Status == http.StatusServiceUnavailable {
		got = policy.Unknown
	} else {
		check(t, err)
		w.fleet[i] = m
	}
	if want := w.model.attest(w.model.nodes[i], image, !reboot); got != want {
		t.Fatalf("node %d: got %s (%v), want %s", i, got, err, want)
	}
}

func (w *walk) pick(t *rapid.T) int { return rapid.IntRange(0, len(w.fleet)-1).Draw(t, "node") }

func (w *walk) attestOne(t *rapid.T) {
	w.attest(t, w.pick(t), rapid.SampledFrom([]string{"blue", "green", "tampered"}).Draw(t, "image"), rapid.Bool().Draw(t, "reboot"))
}

// attestAll has the nodes that hold leases go on as they are, and the others
// return with an image that is allowed.
func (w *walk) attestAll(t *rapid.T) {
	for i, n := range w.model.nodes {
		image := w.model.allowed[0]
		if w.model.leased(n) {
			image = n.passed
		}
		w.attest(t, i, image, false)
	}
}

// keepUp brings the model to the clock, after any refresh that vendors allow.
func (w *walk) keepUp() {
	if !w.outage {
		// After a restart, only the items that something has asked for are refreshed.
		w.suite.Ask(w.t.Context(), w.needs, certs.Query{Now: w.Now(), Patience: certs.Peek})
		w.refresh("")
		w.model.fetched = w.Now()
	}
	w.model.advanceTo(w.Now())
}

func (w *walk) wait(t *rapid.T) {
	w.clock.advance(time.Duration(rapid.SampledFrom([]int{2, 45, 55, 61}).Draw(t, "minutes")) * time.Minute)
	w.keepUp()
}

// written checks the answer to a write, and reports whether it can have taken effect.
func (w *walk) written(t *rapid.T, err error) bool {
	if !w.model.unwritable || api.CodeOf(err) != api.StoreUnavailable {
		check(t, err)
	}
	return !w.model.unwritable
}

func (w *walk) changePolicy(t *rapid.T) {
	allowed := rapid.SampledFrom([][]string{{"blue", "green"}, {"blue"}, {"green"}}).Draw(t, "images")
	if slices.Equal(allowed, w.model.allowed) {
		t.Skip("it is in force")
	}
	var images []image
	for _, name := range allowed {
		images = append(images, image{name: name})
	}
	if w.written(t, errOf(w.ApplyPolicy(t.Context(), w.admin, api.PolicyRequest{Source: rules(images...)}))) {
		w.model.allowed = allowed
		w.model.outsideChange()
	}
}

func (w *walk) changeTCB(t *rapid.T) {
	if w.outage {
		t.Skip("the gateway would not learn of it")
	}
	status := verifiers.UpToDate
	if w.model.demoted = !w.model.demoted; w.model.demoted {
		status = verifiers.OutOfDate
	}
	w.evaluation++
	w.vendors.SetTDXStatus(w.evaluation, status)
	w.keepUp()
	w.model.outsideChange()
}

func (w *walk) changeVendors(*rapid.T) {
	var fault sim.Fault
	if w.outage = !w.outage; w.outage {
		fault.Status = http.StatusServiceUnavailable
	}
	w.vendors.SetFault(fault)
	w.keepUp()
}

func (w *walk) changeDatabase(t *rapid.T) {
	fault := sound
	if w.model.unwritable = !w.model.unwritable; w.model.unwritable {
		fault = rapid.SampledFrom([]writeFault{lost, landed}).Draw(t, "fault")
	}
	w.database.fail(fault)
}

func (w *walk) administer(t *rapid.T) {
	i := w.pick(t)
	n, name := w.model.nodes[i], w.fleet[i].name
	switch action := rapid.SampledFrom([]string{"drain", "confirm", "revoke"}).Draw(t, "action"); {
	case n.revoked:
		if w.written(t, w.approveNode(name)) {
			*n = modelNode{draining: n.draining}
		}
	case action == "revoke":
		w.written(t, errOf(w.RevokeNode(t.Context(), w.admin, name, false)))
		n.revoked, n.held = true, 0
	case action == "confirm":
		w.written(t, errOf(w.Confirm(t.Context(), w.admin, api.ConfirmRequest{})))
		for _, n := range w.model.nodes {
			if n.held != 0 {
				n.deny()
			}
		}
	case w.written(t, errOf(w.SetDraining(t.Context(), w.admin, name, !n.draining))):
		n.draining = !n.draining
	}
}

func (w *walk) restartGateway(*rapid.T) {
	w.database.fail(sound)
	w.model.unwritable = false
	w.restart()
}
