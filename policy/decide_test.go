package policy_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

// A fault is one change to a machine that passes, and the reasons that it must give.
type fault struct {
	change  func(*machine)
	reasons string
}

// tryFaults requires that a sound machine passes, and that each fault is refused.
func tryFaults(t *testing.T, p *policy.Policy, parts []string, faults []fault) {
	t.Helper()
	wantReasons(t, p.Decide("p", newMachine(parts...).report(), now))
	for _, f := range faults {
		t.Run(f.reasons, func(t *testing.T) {
			m := newMachine(parts...)
			f.change(m)
			v := p.Decide("p", m.report(), now)
			wantReasons(t, v, strings.Split(f.reasons, "; ")...)
			if v.Result != policy.Fail {
				t.Errorf("got %s, want fail", v.Result)
			}
		})
	}
}

func TestSNPSettings(t *testing.T) {
	p := parse(t, source(snpPool, "snp:",
		"  signer: VCEK", "  forbid_smt: true", "  require_alias_check: true", "  mitigations: 0x3", "  min_firmware: 1.55.40",
		"  min_tcb: {genoa: {fmc: 1, bootloader: 9, tee: 2, snp: 23, microcode: 84}, Milan: {microcode: 219}}"))
	tryFaults(t, p, []string{"snp"}, []fault{
		{func(m *machine) { m.snp.Debug = true }, "debug_enabled snp debug"},
		{func(m *machine) { m.snp.Migration = true }, "migration_enabled snp migration"},
		{func(m *machine) { m.snp.VMPL = 1 }, "setting_mismatch snp vmpl"},
		{func(m *machine) { m.snp.Signer = "vlek" }, "setting_mismatch snp signer"},
		{func(m *machine) { m.snp.SMTEnabled = true }, "setting_mismatch snp smt_enabled"},
		{func(m *machine) { m.snp.AliasChecked = false }, "setting_mismatch snp alias_checked"},
		{func(m *machine) { m.snp.LaunchMitigations = 0x9 }, "tcb_out_of_date snp launch_mitigations"},
		{func(m *machine) { m.snp.CurrentMitigations = 0x4 }, "tcb_out_of_date snp current_mitigations"},
		{func(m *machine) { m.snp.Firmware = "1.9.99" }, "tcb_out_of_date snp firmware"},
		{func(m *machine) { m.snp.CommittedFirmware = "1.55.39" }, "tcb_out_of_date snp committed_firmware"},
		{func(m *machine) { m.snp.Product = "Turin" }, "setting_mismatch snp product"},
		{func(m *machine) { m.snp.ReportedTCB.FMC-- }, "tcb_out_of_date snp reported_tcb.fmc"},
		{func(m *machine) { m.snp.ReportedTCB.TEE-- }, "tcb_out_of_date snp reported_tcb.tee"},
		{func(m *machine) { m.snp.CommittedTCB.Bootloader-- }, "tcb_out_of_date snp committed_tcb.bootloader"},
		{func(m *machine) { m.snp.LaunchTCB.Microcode-- }, "tcb_out_of_date snp launch_tcb.microcode"},
		// A higher level of one component does not make up for another.
		{func(m *machine) { m.snp.ReportedTCB.SNP, m.snp.ReportedTCB.Microcode = 22, 255 }, "tcb_out_of_date snp reported_tcb.snp"},
	})
}

func TestTDXSettings(t *testing.T) {
	status := func(s verifiers.TCBStatus, advisories ...string) func(*machine) {
		return func(m *machine) { m.tdx.TCBStatus, m.tdx.Advisories = s, advisories }
	}
	tryFaults(t, parse(t, source(tdxPool)), []string{"tdx"}, []fault{
		{func(m *machine) { m.tdx.Debug = true }, "debug_enabled tdx debug"},
		{func(m *machine) { m.tdx.Migration = true }, "migration_enabled tdx migration"},
		{func(m *machine) { m.tdx.SEPTVEDisable = false }, "setting_mismatch tdx sept_ve_disable"},
		{status(verifiers.SWHardeningNeeded), "tcb_out_of_date tdx tcb_status"},
		{status(""), "tcb_out_of_date tdx tcb_status"},
	})
	lenient := parse(t, source(tdxPool, "tdx: {accept_tcb: [outofdate], accept_advisories: [intel-sa-1], min_tcb_evaluation: 20, allow_sept_ve: true}"))
	tryFaults(t, lenient, []string{"tdx"}, []fault{
		{status(verifiers.OutOfDate, "INTEL-SA-1", "INTEL-SA-2"), "tcb_out_of_date tdx advisories"},
		{status(verifiers.NoTCBLevel), "tcb_out_of_date tdx tcb_status"},
		{status(verifiers.TCBRevoked), "revoked tdx tcb_status"},
		{func(m *machine) { m.tdx.TCBEvaluation = 19 }, "tcb_out_of_date tdx tcb_evaluation"},
	})
	m := newMachine("tdx")
	m.tdx.TCBStatus, m.tdx.Advisories, m.tdx.SEPTVEDisable = verifiers.OutOfDate, []string{"INTEL-SA-1"}, false
	wantReasons(t, lenient.Decide("p", m.report(), now))
}

func TestTPMSettings(t *testing.T) {
	tryFaults(t, parse(t, source(tpmPool, "tpm: {require_secure_boot: true, gce_projects: [theirs, ours]}")), []string{"tpm"}, []fault{
		{func(m *machine) { m.tpm.SecureBoot = verifiers.SecureBootDisabled }, "setting_mismatch tpm secure_boot"},
		{func(m *machine) { m.tpm.SecureBoot = verifiers.SecureBootUnknown }, "setting_mismatch tpm secure_boot"},
		{func(m *machine) { m.tpm.GCEProject = "rented" }, "setting_mismatch tpm gce_project"},
		{func(m *machine) { m.tpm.GCEProject = "" }, "setting_mismatch tpm gce_project"},
	})
}

func TestGPUsAndComposition(t *testing.T) {
	p := parse(t, source(gpuPool, "gpus: {count: 2, mode: multi, min_driver: 550.54.14, min_vbios: 96.00.9f.00.01}"))
	tryFaults(t, p, []string{"snp", "nvidia"}, []fault{
		{func(m *machine) { m.gpus = m.gpus[:1] }, "device_count number of GPUs"},
		{func(m *machine) { m.gpus = nil }, "device_count number of GPUs"},
		{func(m *machine) { m.gpus = nvidia("gpu", 3, *m.gpus[0]) }, "device_count number of GPUs"},
		{func(m *machine) { m.gpus[1] = m.gpus[0] }, "duplicate_device gpu1"},
		{func(m *machine) { m.gpus[1].Mode = verifiers.SingleGPU }, "setting_mismatch gpu1 mode"},
		{func(m *machine) { m.gpus[0].Driver = "550.9.99" }, "tcb_out_of_date gpu0 driver"},
		{func(m *machine) { m.gpus[0].Driver = "" }, "tcb_out_of_date gpu0 driver"},
		{func(m *machine) { m.gpus[1].VBIOS = "96.00.9E.00.FF" }, "tcb_out_of_date gpu1 vbios"},
		{func(m *machine) { m.snp = nil }, "missing_evidence"},
		{func(m *machine) { m.tpm = newMachine("tpm").tpm }, "unexpected_device tpm"},
		{func(m *machine) { m.snp.Debug, m.gpus[1].Mode = true, verifiers.PPCIe }, "debug_enabled snp debug; setting_mismatch gpu1 mode"},
	})
	newer := newMachine("snp", "nvidia")
	newer.gpus[0].Driver, newer.gpus[1].VBIOS = "550.144.03", "96.00.A0.00.00"
	wantReasons(t, p.Decide("p", newer.report(), now))

	twoCPUs := newer.report()
	twoCPUs.Devices = append(twoCPUs.Devices, verifiers.NewDevice("snp1", "another chip", nil, newer.snp))
	wantReasons(t, p.Decide("p", twoCPUs, now), "device_count number of snp devices")
}

func TestProtectedPCIe(t *testing.T) {
	p := parse(t, source(gpuPool, "gpus: {count: 8, switches: 4, mode: ppcie, min_switch_bios: 96.10.55.00.01}"))
	tryFaults(t, p, []string{"snp", "ppcie"}, []fault{
		{func(m *machine) { m.switches = nil }, "device_count number of switches"},
		{func(m *machine) { m.gpus[3].Peers = ids("switch", 3) }, "topology_mismatch gpu3 linked switches"},
		{func(m *machine) { m.switches[2].Peers = ids("gpu", 9) }, "topology_mismatch switch2 linked GPUs"},
		{func(m *machine) { m.switches[1].VBIOS = "96.10.4A.00.01" }, "tcb_out_of_date switch1 switch_bios"},
		{func(m *machine) { m.gpus[7].Mode = verifiers.MultiGPU }, "topology_mismatch gpu7 mode; setting_mismatch gpu7 mode"},
	})
}

func TestBaseline(t *testing.T) {
	m := newMachine("tdx", "ppcie")
	m.tdx.SEPTVEDisable, m.switches = false, nil // both are left to policy
	v := policy.Baseline(m.report())
	if wantReasons(t, v); len(v.Warnings) != 1 || v.Warnings[0].Code != verifiers.SoftwareUnchecked || len(v.Devices) != 9 {
		t.Errorf("got %+v", v)
	}
	m = newMachine("tdx", "ppcie")
	m.tdx.TCBStatus, m.gpus[0].Peers = verifiers.OutOfDate, nil
	wantReasons(t, policy.Baseline(m.report()), "tcb_out_of_date tdx tcb_status", "topology_mismatch gpu0 linked switches")
	wantReasons(t, policy.Baseline(verifiers.Report{}), "missing_evidence")
}

func TestDenyByDefault(t *testing.T) {
	sound := newMachine("snp").report()
	var none *policy.Policy
	wantReasons(t, none.Decide("p", sound, now), "policy_error")
	wantReasons(t, parse(t, []byte("version: 1")).Decide("p", sound, now), "policy_error")
	p := parse(t, source(snpPool))
	wantReasons(t, p.Decide("P", sound, now), "policy_error")
	wantReasons(t, p.Decide("p", verifiers.Report{}, now), "missing_evidence")
	sound.Unverified = []verifiers.Kind{verifiers.SNP}
	wantReasons(t, p.Decide("p", sound, now), "missing_evidence")
}

func TestUnknownYieldsToFail(t *testing.T) {
	p := parse(t, source(gpuPool, "gpus: {count: 2, mode: multi}", "rules: [{name: amd, expr: snp.product == 'Genoa'}]"))
	m := newMachine("nvidia")
	decide := func() policy.Verdict {
		r := m.report() // the SEV-SNP report waits for its certificate
		r.Reasons, r.Unverified = []verifiers.Finding{{Code: verifiers.CollateralUnavailable, Device: "snp"}}, []verifiers.Kind{verifiers.SNP}
		return p.Decide("p", r, now)
	}
	v := decide()
	if wantReasons(t, v, "collateral_unavailable snp"); v.Result != policy.Unknown || v.Image != "" {
		t.Errorf("got %s with image %q, want unknown with none", v.Result, v.Image)
	}
	m.gpus = m.gpus[:1]
	v = decide()
	if wantReasons(t, v, "device_count number of GPUs", "collateral_unavailable snp"); v.Result != policy.Fail {
		t.Errorf("got %s, want fail", v.Result)
	}

	noStatus := newMachine("tdx")
	noStatus.tdx.TCBStatus, noStatus.tdx.TCBEvaluation = "", 0
	r := noStatus.report()
	r.Reasons = []verifiers.Finding{{Code: verifiers.CollateralExpired}}
	if v := parse(t, source(tdxPool, "tdx: {min_tcb_evaluation: 20}")).Decide("p", r, now); v.Result != policy.Unknown {
		t.Errorf("without Intel's collateral: got %s, %v", v.Result, v.Reasons)
	}
}

func TestStoredClaimsGiveTheSameVerdict(t *testing.T) {
	p := parse(t, source(gpuPool, "gpus: {count: 2, mode: single}"))
	fresh := newMachine("snp", "nvidia", "tpm").report()
	data, err := json.Marshal(fresh)
	var stored verifiers.Report
	if err != nil || json.Unmarshal(data, &stored) != nil {
		t.Fatalf("the report does not survive JSON: %v", err)
	}
	if want, got := p.Decide("p", fresh, now), p.Decide("p", stored, now); !reflect.DeepEqual(got, want) || len(got.Reasons) != 3 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
