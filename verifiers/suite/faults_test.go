package suite_test

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

func TestVendorFaultsAreInconclusive(t *testing.T) {
	v := vt.NewVendors(t)
	gpus, v2 := vt.Collect(t, v.NewGPUs(1, 0)), v.NewSNP("Genoa", "image")
	v2.Set(func(s *sim.SNPSettings) { s.Version = 2 })
	amd := func(v *suite.Vendors) *suite.Endpoint { return &v.AMD }
	for _, c := range []struct {
		service  sim.Service
		e        *verifiers.Evidence
		endpoint func(*suite.Vendors) *suite.Endpoint
	}{
		{sim.KDS, vt.Collect(t, v.NewSNP("Turin", "image"), v2), amd},
		{sim.KDS, vt.Collect(t, sim.NewAzure(v.NewSNP("Milan", "paravisor"), "image")), amd},
		{sim.PCS, vt.Collect(t, v.NewTDX("image")), func(v *suite.Vendors) *suite.Endpoint { return &v.Intel.Endpoint }},
		{sim.RIM, gpus, func(v *suite.Vendors) *suite.Endpoint { return &v.NVIDIARIM }},
		{sim.OCSP, gpus, func(v *suite.Vendors) *suite.Endpoint { return &v.NVIDIAOCSP.Endpoint }},
	} {
		v.SetFault(sim.Fault{})
		warm := v.Suite(t)
		vt.Codes(t, judge(t, warm, c.e).Reasons)
		for _, fault := range []sim.Fault{
			{Hang: true}, {Delay: time.Hour}, {Garbage: true},
			{Status: http.StatusNotFound}, {Status: http.StatusTooManyRequests}, {Status: http.StatusInternalServerError}, {Status: http.StatusServiceUnavailable},
		} {
			t.Run(fmt.Sprintf("%s %+v", c.service, fault), func(t *testing.T) {
				v.SetFault(fault, c.service)
				cold := v.Suite(t, func(config *suite.Config) {
					if fault.Hang || fault.Delay > 0 {
						c.endpoint(&config.Vendors).Timeout = 20 * time.Millisecond
					}
				})
				// Any reason that is not inconclusive would make the result fail.
				if verdict := judge(t, cold, c.e); verdict.Result != policy.Unknown {
					t.Errorf("new hardware: got %s: %v", verdict.Result, verdict.Reasons)
				}
				vt.Codes(t, judge(t, warm, c.e).Reasons)
			})
		}
	}
}

func TestSlowVendorsAreAskedOnceForEachItem(t *testing.T) {
	v := vt.NewVendors(t)
	v.SetFault(sim.Fault{Delay: 20 * time.Millisecond})
	s, e := v.Suite(t), vt.Collect(t, v.NewSNP("Genoa", "image"), v.NewTDX("image"), v.NewGPUs(1, 0))
	var nodes sync.WaitGroup
	for range 8 {
		nodes.Go(func() { vt.Codes(t, s.Verify(t.Context(), e, vt.Request()).Reasons) })
	}
	nodes.Wait()
	// KDS: chain, VCEK, CRL. PCS: two CRLs, TCB info, QE identity. OCSP: three each for the GPU and its RIMs.
	for service, want := range map[sim.Service]int{sim.KDS: 3, sim.PCS: 4, sim.RIM: 2, sim.OCSP: 6} {
		if got := v.Requests(service); got != want {
			t.Errorf("%s had %d requests, want %d", service, got, want)
		}
	}
}

func TestRevocationsReachWarmCaches(t *testing.T) {
	var ahead atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	v := vt.NewVendorsAt(t, now)
	tdx, gpus := v.NewTDX("image"), v.NewGPUs(1, 0)
	for _, c := range []struct {
		device      verifiers.Collector
		certificate *x509.Certificate
	}{{v.NewSNP("Genoa", "image"), v.ASK("Genoa")}, {tdx, tdx.Certificate()}, {gpus, gpus.Certificate(0)}} {
		cache := vt.Must(certs.NewCache(t.Context(), certs.CacheConfig{Now: now, Retry: time.Millisecond}))
		t.Cleanup(cache.Close)
		s, e := v.Suite(t, func(config *suite.Config) { config.Cache = cache }), vt.Collect(t, c.device)
		// Two days on, all that the cache holds is stale and is fetched again.
		later := func(want ...verifiers.Code) {
			t.Helper()
			ahead.Add(int64(48 * time.Hour))
			req := vt.Request()
			req.Now = now()
			testenv.Eventually(t, "the collateral is current", func() bool {
				s.Verify(t.Context(), e, req)
				return !slices.ContainsFunc(cache.InUse(), func(r certs.Record) bool { return r.ExpiresAt.Before(req.Now) })
			})
			vt.Codes(t, s.Verify(t.Context(), e, req).Reasons, want...)
		}
		later()
		v.Revoke(c.certificate, true)
		later(verifiers.CertificateHold)
		v.Unrevoke(c.certificate)
		later()
		v.Revoke(c.certificate, false)
		later(verifiers.Revoked)
		v.Unrevoke(c.certificate)
		later(verifiers.Revoked)
	}
}

func TestOptionalRevocationForgivesOnlyMissingData(t *testing.T) {
	v := vt.NewVendors(t)
	e, req := vt.Collect(t, v.NewGPUs(1, 0)), vt.Request()
	req.RevocationOptional = true
	v.SetFault(sim.Fault{Status: http.StatusNotFound}, sim.OCSP)
	report := v.Suite(t).Verify(t.Context(), e, req)
	vt.Codes(t, report.Reasons)
	vt.Codes(t, report.Warnings, verifiers.RevocationUnchecked, verifiers.Simulated)

	v.SetFault(sim.Fault{Garbage: true}, sim.OCSP)
	vt.Codes(t, v.Suite(t).Verify(t.Context(), e, req).Reasons, verifiers.CollateralInvalid)
}

func TestWarmCachesStillExpire(t *testing.T) {
	v := vt.NewVendors(t)
	for _, device := range []verifiers.Collector{v.NewSNP("Genoa", "image"), v.NewTDX("image"), v.NewGPUs(1, 0)} {
		s, e, req := v.Suite(t), vt.Collect(t, device), vt.Request()
		vt.Authentic(t, s, e, 1)
		req.Now, req.Patience = req.Now.Add(48*time.Hour), certs.Peek
		vt.Codes(t, s.Verify(t.Context(), e, req).Reasons, verifiers.CollateralExpired)
		req.Grace = 7 * 24 * time.Hour
		report := s.Verify(t.Context(), e, req)
		vt.Codes(t, report.Reasons)
		vt.Codes(t, report.Warnings, verifiers.CollateralInGrace, verifiers.Simulated)
	}
	s, e, req := v.Suite(t), vt.Collect(t, v.NewTPM("image")), vt.Request()
	vt.Authentic(t, s, e, 1)
	req.Now = req.Now.AddDate(8, 0, 0)
	vt.Codes(t, s.Verify(t.Context(), e, req).Reasons, verifiers.Expired)
}

func TestSimulatedRootsAreNotBuiltIn(t *testing.T) {
	v := vt.NewVendors(t)
	withTable := v.NewSNP("Genoa", "image")
	withTable.Set(func(s *sim.SNPSettings) { s.Table = true })
	for _, c := range []struct {
		device verifiers.Collector
		want   verifiers.Code
	}{
		{withTable, verifiers.UntrustedRoot}, {v.NewTDX("image"), verifiers.UntrustedRoot}, {v.NewTPM("image"), verifiers.UntrustedRoot},
		{v.NewGPUs(1, 1), verifiers.UntrustedRoot}, {sim.NewAzure(withTable, "image"), verifiers.UntrustedRoot},
		// Here the foreign certificate comes from the service, not from the node.
		{v.NewSNP("Genoa", "image"), verifiers.CollateralInvalid},
	} {
		e, req := vt.Collect(t, c.device), vt.Request()
		req.Collateral.Certificates = v.Roots()
		// A new suite each time, since refused replies add up to an open breaker.
		report := v.Suite(t, func(c *suite.Config) { c.Trust = certs.Anchors{} }).Verify(t.Context(), e, req)
		if vt.Codes(t, report.Reasons, c.want); len(report.Devices) > 0 {
			t.Errorf("%s: listed %v", c.device.Kind(), report.Devices)
		}
		vt.Codes(t, v.Suite(t).Verify(t.Context(), e, req).Warnings, verifiers.Simulated)
	}

	tpmsOnly := v.Suite(t, func(c *suite.Config) { c.Trust, c.TPMTrust = certs.Anchors{}, c.Trust })
	vt.Authentic(t, tpmsOnly, vt.Collect(t, v.NewTPM("image")), 1)
	vt.Codes(t, judge(t, tpmsOnly, vt.Collect(t, v.NewTDX("image"))).Reasons, verifiers.UntrustedRoot)
}
