package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
)

func TestRules(t *testing.T) {
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	for expr, want := range map[string]string{
		`snp.product == "Genoa" && snp.reported_tcb.microcode >= 84 && snp.launch_mitigations == 11u`: "",
		`snp.alias_checked`:      "",
		`!azure.console_enabled`: "",
		`tpm.secure_boot == "enabled" && tpm.pcrs[4].startsWith("44") && !(23 in tpm.pcrs)`:  "",
		`tpm.events.exists(e, e.register == 8 && "lockdown=integrity" in e.text.split(" "))`: "",
		`size(gpus) == 8 && gpus.all(g, g.mode == "ppcie" && g.driver.matches("^550\\."))`:   "",
		`size(switches) == 4 && switches.all(s, size(s.peers) == 8)`:                         "",

		`snp.smt_enabled`:                   "rule_failed",
		`gpus.all(g, g.product == "GB100")`: "rule_failed",
		`tpm.gce_zone == "europe-west4-a"`:  "rule_failed",

		`tpm.pcrs[23] != ""`:                      "policy_error",
		`gpus[8].product != ""`:                   "policy_error",
		`1 / snp.vmpl != 7`:                       "policy_error",
		`!snp.product.matches(snp.product + "(")`: "policy_error",
		strings.Repeat(ten+".all(x, ", 7) + "true" + strings.Repeat(")", 7): "policy_error", // too much work
	} {
		t.Run(expr, func(t *testing.T) {
			p := parse(t, source("evidence: [azure, snp, nvidia]", "gpus: {count: 8, switches: 4, mode: ppcie}",
				"images: {v1: {snp: {measurement: <a*96>}, tpm: {pcrs: {4: <4*64>}}}}", fmt.Sprintf("rules: [{name: mine, expr: %q}]", expr)))
			v := p.Decide("p", newMachine("azure", "snp", "tpm", "ppcie").report(), now)
			wantReasons(t, v, strings.Fields(want)...)
			if want != "" && !t.Failed() && (v.Result != policy.Fail || !strings.Contains(v.Reasons[0].Message, `rule "mine"`)) {
				t.Errorf("got %s, %v; want a failure that names the rule", v.Result, v.Reasons)
			}
		})
	}
}

func TestRulesOnlyNarrow(t *testing.T) {
	p := parse(t, source(tdxPool, "rules:", "- {name: a, expr: 'true'}", `- {name: b, expr: 'tdx.tcb_status == "UpToDate"'}`,
		"- {name: c, expr: size(tdx.advisories) == 0}"))
	tryFaults(t, p, []string{"tdx"}, []fault{
		{func(m *machine) { m.tdx.MRTD = "00" }, "measurement_mismatch tdx mrtd"},
		{func(m *machine) { m.tdx.TCBStatus, m.tdx.Advisories = "OutOfDate", []string{"INTEL-SA-1"} }, "tcb_out_of_date tdx tcb_status; rule_failed; rule_failed"},
		{func(m *machine) { m.tdx = nil }, "missing_evidence"},
	})
}
