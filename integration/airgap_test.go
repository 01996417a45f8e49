package integration_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/certs"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers/sim"
	"github.com/attestgate/attestgate/verifiers/suite"
)

// traceGateway restarts the gateway under strace. The function that it returns stops
// it, and gives the system calls by which it reached out.
func (f *testFarm) traceGateway(t *testing.T, strace string) func() []string {
	t.Helper()
	f.Gateway.Kill()
	log := filepath.Join(t.TempDir(), "calls")
	traced := start(t, rig.Program{Path: strace, Dir: f.Program.Dir}, "gateway listening",
		"-D", "-f", "--seccomp-bpf", "-o", log, "-e", "trace=connect,sendto,sendmsg,sendmmsg,listen", f.Program.Path, "serve")
	return func() []string {
		stop(t, traced)
		calls, err := os.ReadFile(log)
		check(t, err)
		mentions(t, string(calls), "listen(")
		return regexp.MustCompile(`(?m)^\d+ +(connect|send).*$`).FindAllString(string(calls), -1)
	}
}

func (f *testFarm) export(t *testing.T, out string, args ...string) suite.CollateralFile {
	t.Helper()
	f.run(t, 0, append([]string{"collateral", "export", "needs.json", "--out", out, "--trust", "roots.pem", "--vendors", "attestgate-data/config.yaml"}, args...)...)
	data, err := os.ReadFile(f.Path(out))
	check(t, err)
	return fromJSON[suite.CollateralFile](t, string(data))
}

func TestAirGap(t *testing.T) {
	strace := testenv.Program(t, "strace")
	f := newFarm(t, "offline: true\ntimers: {evidence: 300ms, collateral_refresh: 1s}")
	outbound := f.traceGateway(t, strace)
	n, err := f.NewNode(t.Context(), "gpu-1")
	check(t, err)
	check(t, n.Start(t.Context()))
	check(t, n.Process.Await(patience(t), "collateral_unavailable"))
	mentions(t, f.run(t, 0, "nodes", "show", "gpu-1").Stdout, "pending", "VCEK")
	mentions(t, f.run(t, 1, "collateral", "prefetch").Stderr, "offline")

	f.run(t, 0, "collateral", "needs", "--out", "needs.json")
	older := f.export(t, "older.json")
	time.Sleep(time.Second) // vendors date their issues by the second
	f.export(t, "newer.json", "--driver", "590.10.01", "--snp-tcb", "microcode=200")

	forged := older.Records[slices.IndexFunc(older.Records, func(r certs.Record) bool { return strings.HasPrefix(r.Key, "crl/") })].Issues[0]
	forged[len(forged)-1] ^= 1
	data, err := json.Marshal(older)
	check(t, errors.Join(err, os.WriteFile(f.Path("forged.json"), data, 0o600)))
	mentions(t, f.run(t, 1, "collateral", "import", "forged.json").Stderr, "nothing was loaded")
	mentions(t, f.run(t, 2, "collateral", "import", "join.token").Stderr, "not a collateral file")

	f.run(t, 0, "collateral", "import", "newer.json")
	awaitState(t, n, api.Admitted)
	rollback := f.run(t, 1, "collateral", "import", "older.json")
	mentions(t, rollback.Stdout+rollback.Stderr, "older than the one held", "roll back")
	mentions(t, f.run(t, 0, "collateral", "list").Stdout, "EXPIRES", "VCEK", "590.10.01")

	// The updates that the export foresaw need nothing more.
	n.GPUs.Set(func(s *sim.GPUSettings) { s.Driver = "590.10.01" })
	n.CPU.Set(func(s *sim.SNPSettings) { s.TCB.Microcode = 200 })
	testenv.Eventually(t, "the updated node passes", func() bool {
		shown := f.run(t, 0, "nodes", "show", "gpu-1", "--json").Stdout
		return strings.Contains(shown, `"590.10.01"`) && strings.Contains(shown, `"microcode": 200`)
	})
	if calls := outbound(); len(calls) > 0 {
		t.Errorf("the offline gateway reached out:\n%s", strings.Join(calls, "\n"))
	}
}

// The same trace of a connected gateway shows that the proof above can fail.
func TestPrefetch(t *testing.T) {
	strace := testenv.Program(t, "strace")
	f := newFarm(t, "")
	outbound := f.traceGateway(t, strace)
	mentions(t, f.run(t, 1, "collateral", "prefetch").Stderr, "no node has attested")
	f.node(t, "gpu-1")
	mentions(t, f.run(t, 2, "collateral", "prefetch", "--snp-tcb", "ucode=1").Stderr, "--snp-tcb", "ucode=1")
	mentions(t, f.run(t, 2, "collateral", "prefetch", "--driver", "../x").Stderr, "want a version")
	mentions(t, f.run(t, 0, "collateral", "prefetch", "--driver", "590.10.01").Stdout, "everything is at hand")
	mentions(t, f.run(t, 0, "collateral", "list").Stdout, "590.10.01")
	if health := fromJSON[api.Health](t, f.get(t, f.URL()+"/v1/health").body); health.Collateral.Held == 0 || health.FirstLease.Node != "gpu-1" || len(health.Vendors) < 4 {
		t.Errorf("health: %+v", health)
	}
	_, port, _ := strings.Cut(f.Vendors, ":")
	mentions(t, strings.Join(outbound(), "\n"), "htons("+port+")")
}
