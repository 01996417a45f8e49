package policy_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verifiers"
)

var now = time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)

var shortDigest = regexp.MustCompile(`<(\w)\*(\d+)>`)

// expand writes out digests: <a*96> stands for 96 times the digit a.
func expand(text string) string {
	return shortDigest.ReplaceAllStringFunc(text, func(short string) string {
		parts := shortDigest.FindStringSubmatch(short)
		n, _ := strconv.Atoi(parts[2])
		return strings.Repeat(parts[1], n)
	})
}

// source returns a policy whose one pool, "p", has the given lines from line 5 on.
func source(lines ...string) []byte {
	return []byte(expand("version: 1\npools:\n  p:\n    jurisdiction: EU\n    " + strings.Join(lines, "\n    ") + "\n"))
}

func parse(t *testing.T, data []byte) *policy.Policy {
	t.Helper()
	p, err := policy.Parse(data)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, data)
	}
	return p
}

// The least that a pool of each kind must say to admit a new machine's device.
const (
	snpPool = "evidence: [snp]\n    images: {v1: {snp: {measurement: <a*96>, covers_kernel: true}}}"
	tdxPool = "evidence: [tdx]\n    images: {v1: {tdx: {mrtd: <a*96>, rtmr1: <1*96>, rtmr2: <2*96>}}}"
	tpmPool = "evidence: [tpm]\n    images: {v1: {tpm: {pcrs: {4: <4*64>}}}}"
	gpuPool = "evidence: [snp, nvidia]\n    images: {v1: {snp: {measurement: <a*96>, covers_kernel: true}}}"
)

// A machine holds the claims of a node's devices, for a test to change.
type machine struct {
	snp            *verifiers.SNPClaims
	tdx            *verifiers.TDXClaims
	tpm            *verifiers.TPMClaims
	azure          *verifiers.AzureClaims
	gpus, switches []*verifiers.NVIDIAClaims
}

// newMachine returns a sound machine. Its parts are named by kind; "nvidia" is
// two GPUs, and "ppcie" is eight GPUs and four switches.
func newMachine(parts ...string) *machine {
	m := &machine{}
	for _, part := range parts {
		switch part {
		case "snp":
			tcb := verifiers.SNPTCB{FMC: 1, Bootloader: 9, TEE: 2, SNP: 23, Microcode: 84}
			m.snp = &verifiers.SNPClaims{
				Product: "Genoa", Signer: "vcek", Measurement: expand("<a*96>"), HostData: expand("<b*64>"),
				IDKeyDigest: expand("<c*96>"), AuthorKeyDigest: expand("<d*96>"), AliasChecked: true,
				Firmware: "1.55.40", CommittedFirmware: "1.55.40", CurrentTCB: tcb, ReportedTCB: tcb, CommittedTCB: tcb, LaunchTCB: tcb,
				LaunchMitigations: 0xb, CurrentMitigations: 0xb,
			}
		case "tdx":
			m.tdx = &verifiers.TDXClaims{
				MRTD: expand("<a*96>"), RTMR0: expand("<f*96>"), RTMR1: expand("<1*96>"), RTMR2: expand("<2*96>"), RTMR3: expand("<3*96>"),
				MRConfigID: expand("<4*96>"), MROwner: expand("<5*96>"), MROwnerConfig: expand("<6*96>"), MRServiceTD: expand("<7*96>"), XFAM: expand("<8*16>"),
				SEPTVEDisable: true, TCBStatus: verifiers.UpToDate, TCBEvaluation: 20,
			}
		case "tpm":
			m.tpm = &verifiers.TPMClaims{
				PCRs: verifiers.PCRs{0: expand("<1*64>"), 4: expand("<4*64>"), 8: expand("<8*64>")}, SecureBoot: verifiers.SecureBootEnabled,
				GCEProject: "ours", Events: []verifiers.Event{{Register: 8, Text: "kernel_cmdline: ro lockdown=integrity"}},
			}
		case "azure":
			m.azure = &verifiers.AzureClaims{SecureBoot: true}
		case "nvidia":
			m.gpus = nvidia("gpu", 2, verifiers.NVIDIAClaims{Product: "GH100", Driver: "550.90.07", VBIOS: "96.00.9F.00.01", Mode: verifiers.MultiGPU})
		case "ppcie":
			m.gpus = nvidia("gpu", 8, verifiers.NVIDIAClaims{Product: "GH100", Driver: "550.90.07", VBIOS: "96.00.9F.00.01", Mode: verifiers.PPCIe, Peers: ids("switch", 4)})
			m.switches = nvidia("switch", 4, verifiers.NVIDIAClaims{Switch: true, VBIOS: "96.10.55.00.01", Peers: ids("gpu", 8)})
		default:
			panic("no such part: " + part)
		}
	}
	return m
}

func ids(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(prefix, i))
	}
	return all
}

func nvidia(prefix string, n int, claims verifiers.NVIDIAClaims) (all []*verifiers.NVIDIAClaims) {
	for _, claims.PDI = range ids(prefix, n) {
		all = append(all, new(claims))
	}
	return all
}

func (m *machine) report() (r verifiers.Report) {
	add := func(present bool, name, id string, claims verifiers.Claims) {
		if present {
			r.Devices = append(r.Devices, verifiers.NewDevice(name, id, nil, claims))
		}
	}
	add(m.snp != nil, "snp", "chip", m.snp)
	add(m.tdx != nil, "tdx", "platform", m.tdx)
	add(m.tpm != nil, "tpm", "ek", m.tpm)
	add(m.azure != nil, "azure", "vm", m.azure)
	for i, gpu := range m.gpus {
		add(true, fmt.Sprint("gpu", i), gpu.PDI, gpu)
	}
	for i, s := range m.switches {
		add(true, fmt.Sprint("switch", i), s.PDI, s)
	}
	return r
}

// wantReasons requires exactly these reasons, each as "code device field", and
// a pass if there are none.
func wantReasons(t *testing.T, v policy.Verdict, want ...string) {
	t.Helper()
	var got []string
	for _, r := range v.Reasons {
		got = append(got, strings.Join(strings.Fields(string(r.Code)+" "+r.Device+" "+r.Field), " "))
	}
	if !slices.Equal(got, want) || (v.Result == policy.Pass) != (len(want) == 0) {
		t.Errorf("got %s with %q, want %q\n%v", v.Result, got, want, v.Reasons)
	}
}
