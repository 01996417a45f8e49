package gateway

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

func offline(c *Config) { c.Offline = true }

// export meets the gateway's needs as a connected machine would, and carries the
// file back.
func (r *rig) export() suite.CollateralFile {
	t := r.t
	t.Helper()
	cache, err := certs.NewCache(t.Context(), certs.CacheConfig{Now: r.clock.Now})
	check(t, err)
	defer cache.Close()
	connected, err := suite.New(suite.Config{Trust: certs.Anchors{Certificates: r.vendors.Roots()}, Cache: cache, Vendors: r.settings.Vendors})
	check(t, err)
	file := r.CollateralNeeds()
	equal(t, "missing from the export", connected.Ask(t.Context(), file.Needs, certs.Query{Now: r.Now()}), nil)
	file.Records = cache.InUse()
	data, err := json.Marshal(file)
	check(t, err)
	file, err = suite.ParseCollateralFile(data)
	check(t, err)
	return file
}

func (r *rig) load(file suite.CollateralFile) api.Imported {
	r.t.Helper()
	result, err := r.ImportCollateral(r.t.Context(), r.admin, file)
	check(r.t, err)
	return result
}

func TestOfflineGatewayLivesOnImports(t *testing.T) {
	r := newRig(t, offline)
	fleet := []*machine{r.machine("a", "snp"), r.machine("b", "tdx"), r.machine("c", "gpu")}
	for _, m := range fleet {
		unknown(t, m.attest(), verifiers.CollateralUnavailable)
	}
	refused(t, errOf(r.Prefetch(t.Context(), suite.Needs{})), api.Conflict)
	refused(t, errOf(r.ImportCollateral(t.Context(), r.admin, r.CollateralNeeds())), api.BadRequest)
	equal(t, "calls to vendors", len(r.vendorCalls()), 0)

	file := r.export()
	exported, needed := len(r.vendorCalls()), len(file.Records)-1 // a VCEK carries its issuer, so AMD's chain is spare
	equal(t, "the import", r.load(file), api.Imported{ImportResult: certs.ImportResult{Loaded: needed, Unused: 1}})
	equal(t, "the same again", r.load(file), api.Imported{ImportResult: certs.ImportResult{Unchanged: needed, Unused: 1}})
	r.crash()
	items := r.Collateral()
	equal(t, "items", len(items), needed)
	equal(t, "in order of expiry", slices.IsSortedFunc(items, func(a, b api.Collateral) int { return a.ExpiresAt.Compare(b.ExpiresAt) }), true)
	for _, m := range fleet {
		equal(t, "state", m.pass().State, api.Admitted)
	}
	r.clock.advance(25 * time.Hour)
	for _, m := range fleet {
		equal(t, "reason", m.pass().Reason, graced)
	}
	equal(t, "calls to vendors", len(r.vendorCalls()), exported)

	r.vendors.Revoke(fleet[2].gpus.Certificate(0), false)
	r.load(r.export())
	r.wantState(api.Denied, byVendor, fleet[2])
	equal(t, "state", fleet[0].pass().State, api.Admitted)
}

func TestImportRefusesRollback(t *testing.T) {
	r := newRig(t, offline)
	m := r.machine("a", "tdx")
	unknown(t, m.attest(), verifiers.CollateralUnavailable)
	old := r.export()
	r.load(old)
	m.pass()
	r.clock.advance(time.Minute)
	r.vendors.SetTDXStatus(21, verifiers.OutOfDate)
	r.load(r.export())
	r.wantState(api.Denied, outOfDate, m)

	r.restart()
	result := r.load(old)
	equal(t, "items loaded", result.Loaded, 0)
	equal(t, "items refused as older", len(result.Older), len(old.Records))
	refused(t, m.attest(), outOfDate)
}

func TestImportRefusesAWholeFileForOneFault(t *testing.T) {
	r := newRig(t, offline)
	m := r.machine("a", "tdx")
	unknown(t, m.attest(), verifiers.CollateralUnavailable)
	r.vendors.SetTDXStatus(21, verifiers.OutOfDate)
	for _, c := range []struct {
		spoil func(*suite.CollateralFile)
		want  api.Code
	}{
		{func(f *suite.CollateralFile) { f.IntelEarly = true }, api.BadRequest},
		{func(f *suite.CollateralFile) { f.Coming.Drivers = []string{"latest"} }, api.BadRequest},
		{func(f *suite.CollateralFile) {
			i := slices.IndexFunc(f.Records, func(r certs.Record) bool { return strings.Contains(r.What, "TCB info") })
			f.Records[i].Issues[0] = bytes.ReplaceAll(f.Records[i].Issues[0], []byte("OutOfDate"), []byte("UpToDate"))
		}, api.Code(verifiers.CollateralInvalid)},
	} {
		file := r.export()
		c.spoil(&file)
		refused(t, errOf(r.ImportCollateral(t.Context(), r.admin, file)), c.want)
		equal(t, "items held", r.Health().Collateral.Held, 0)
	}
}

func TestPrefetchCarriesAnUpdateThroughAnOutage(t *testing.T) {
	r := newRig(t)
	refused(t, errOf(r.Prefetch(t.Context(), suite.Needs{})), api.Conflict)
	gpu, snp := r.fleet("gpu", 1)[0], r.fleet("snp", 1)[0]
	refused(t, errOf(r.Prefetch(t.Context(), suite.Needs{Coming: verifiers.Coming{Drivers: []string{"latest"}}})), api.BadRequest)
	coming := suite.Needs{Coming: verifiers.Coming{Drivers: []string{"590.10.01"}, SNPTCB: []verifiers.SNPTCB{{SNP: 25}}}}
	eventually(t, "the coming collateral", func() bool {
		progress, err := r.Prefetch(t.Context(), coming)
		check(t, err)
		return len(progress.Missing) == 0
	})

	r.vendors.SetFault(sim.Fault{Hang: true})
	r.restart()
	gpu.gpus.Set(func(s *sim.GPUSettings) { s.Driver = "590.10.01" })
	snp.snp.Set(func(s *sim.SNPSettings) { s.TCB.SNP = 25 })
	gpu.pass()
	snp.pass()

	snp.snp.Set(func(s *sim.SNPSettings) { s.TCB.SNP = 26 })
	unknown(t, snp.attestAtOnce(), verifiers.CollateralUnavailable)
	r.wantState(api.Admitted, "", snp)
	equal(t, "machines whose needs are known", len(r.CollateralNeeds().Machines), 3)
}
