package policy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
)

func learn(t *testing.T, m *machine) *policy.Policy {
	t.Helper()
	p, err := policy.Learn("p", "EU", m.report().Devices)
	if err != nil {
		t.Fatal(err)
	}
	if pool, _ := p.Pool("p"); !pool.Unreviewed || pool.Jurisdiction != "EU" {
		t.Errorf("got %+v, want an unreviewed pool in the EU", pool)
	}
	return p
}

func TestLearnedPoolAdmitsItsMachineAlone(t *testing.T) {
	for parts, faults := range map[string][]fault{
		"snp tpm ppcie": {
			{func(m *machine) { m.snp.Measurement = "00" }, "measurement_mismatch snp measurement"},
			{func(m *machine) { m.snp.LaunchTCB.SNP-- }, "tcb_out_of_date snp launch_tcb.snp"},
			{func(m *machine) { m.snp.CurrentMitigations = 1 }, "tcb_out_of_date snp current_mitigations"},
			{func(m *machine) { m.tpm.SecureBoot = "disabled" }, "setting_mismatch tpm secure_boot"},
			{func(m *machine) { m.switches[0].VBIOS = "97" }, "measurement_mismatch switch0 switch_bios"},
		},
		"tdx nvidia": {
			{func(m *machine) { m.tdx.RTMR2 = "00" }, "measurement_mismatch tdx rtmr2"},
			{func(m *machine) { m.tdx.SEPTVEDisable = false }, "setting_mismatch tdx sept_ve_disable"},
			{func(m *machine) { m.gpus[1].Driver = "999" }, "measurement_mismatch gpu1 driver"},
			{func(m *machine) { m.gpus = m.gpus[:1] }, "device_count number of GPUs"},
		},
		"azure snp tpm": {{func(m *machine) { m.tpm.PCRs[8] = "00" }, "measurement_mismatch tpm PCR 8"}},
		"tpm":           {{func(m *machine) { m.tpm.GCEProject = "rented" }, "setting_mismatch tpm gce_project"}},
	} {
		t.Run(parts, func(t *testing.T) {
			tryFaults(t, learn(t, newMachine(strings.Fields(parts)...)), strings.Fields(parts), faults)
		})
	}
}

func TestLearnAllowsForWhatMoves(t *testing.T) {
	m := newMachine("snp", "tpm", "nvidia")
	m.tpm.PCRs[10], m.tpm.PCRs[17] = expand("<a*64>"), expand("<f*64>")
	m.snp.CommittedTCB.Microcode, m.gpus[1].VBIOS = 72, "96.00.74.00.1A"
	p := learn(t, m)
	m.tpm.PCRs[10], m.snp.ReportedTCB.SNP = expand("<b*64>"), 24
	delete(m.tpm.PCRs, 17)
	slices.Reverse(m.gpus)
	wantReasons(t, p.Decide("p", m.report(), now))
}

func TestLearnRefuses(t *testing.T) {
	tpm, mixed := newMachine("tpm").report().Devices, newMachine("snp", "nvidia")
	mixed.gpus[1].Driver = "570.86.15"
	for cause, try := range map[string]func() (*policy.Policy, error){
		"is not a name":         func() (*policy.Policy, error) { return policy.Learn("a b", "EU", tpm) },
		"is not a jurisdiction": func() (*policy.Policy, error) { return policy.Learn("p", "EU\nmodels: [all]", tpm) },
		"2 tpm devices":         func() (*policy.Policy, error) { return policy.Learn("p", "EU", slices.Concat(tpm, tpm)) },
		"list the kinds":        func() (*policy.Policy, error) { return policy.Learn("p", "EU", nil) },
		"both snp and tdx": func() (*policy.Policy, error) {
			return policy.Learn("p", "EU", newMachine("snp", "tdx").report().Devices)
		},
		"differ in driver or mode": func() (*policy.Policy, error) { return policy.Learn("p", "EU", mixed.report().Devices) },
	} {
		if _, err := try(); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "column") {
			t.Errorf("got %v, want %q and no place in a file that does not exist", err, cause)
		}
	}
}
