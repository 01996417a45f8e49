package integration_test

import (
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/agent/split"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/internal/farm"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers/sim"
)

var screenshots = flag.String("screenshots", "", "write a picture of each of the console's pages into this folder")

func TestConsoleInChromium(t *testing.T) {
	chromium, node := testenv.Program(t, "chromium"), rig.Program{Path: testenv.NodeModule(t, "playwright-core")}
	f := newModelFarm(t, "timers: {evidence: 1s}")
	n, tampered := f.node(t, "gpu-1", "--split", "headers"), f.node(t, "gpu-2")
	f.node(t, "gpu-3")
	tampered.TPM.Set(func(s *sim.TPMSettings) { s.Image = "tampered" })
	awaitState(t, tampered, api.Denied)
	f.apply(t, f.Policy("models: [llama]")+strings.Replace(strings.SplitN(f.Policy(), "pools:\n", 2)[1], farm.Pool, "spare", 1))
	var inventory api.ApprovalRequest
	for i := range 997 {
		inventory.Nodes = append(inventory.Nodes, api.Approval{Name: fmt.Sprintf("spare-%03d", i), Pool: "spare", Hardware: []string{fmt.Sprintf("tpm:%064x", i)}})
	}
	_, err := f.Admin.Approve(t.Context(), inventory)
	check(t, err)

	req := f.request(t, "https://"+n.Address+"/health")
	req.Header.Set(split.PhaseHeader, "prefill")
	id := f.send(t, req).header.Get(receipt.IDHeader)
	testenv.Eventually(t, "the receipt is in the ledger", func() bool {
		_, err := f.Program.Output(t.Context(), "ledger", "receipt", id)
		return err == nil
	})
	viewer := f.run(t, 0, "credentials", "create", "viewer", "--role", "read-only").Stdout
	node.Env = []string{
		"CHROMIUM=" + chromium, "GATEWAY=" + f.URL(), "CREDENTIAL=" + viewer, "RECEIPT=" + id, "SCREENSHOTS=" + *screenshots,
		"ATTESTGATE=" + f.Program.Path, "ATTESTGATE_DATA=" + f.Data,
	}
	mentions(t, run(t, node, 0, filepath.Join("testdata", "console.cjs")).Stdout, "every page was checked")
}
