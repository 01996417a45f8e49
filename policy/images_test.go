package policy_test

import (
	"strings"
	"testing"
	"time"
)

func TestEveryReferenceValueIsCompared(t *testing.T) {
	const other = "00"
	snp := parse(t, source("evidence: [snp, tpm, nvidia]", "gpus: {count: 8, switches: 4, mode: ppcie}", "images:", "  v1:",
		"    snp: {measurement: 0x<A*96>, host_data: <b*64>, id_key_digest: <c*96>, author_key_digest: <d*96>}",
		"    tpm: {pcrs: {0: <1*64>, 4: <4*64>}}",
		"    nvidia: {driver: 550.90.7, vbios: [96.00.74.00.1a, 96.00.9f.00.01], switch_bios: 96.10.55.00.01}"))
	tryFaults(t, snp, []string{"snp", "tpm", "ppcie"}, []fault{
		{func(m *machine) { m.snp.Measurement = other }, "measurement_mismatch snp measurement"},
		{func(m *machine) { m.snp.HostData = other }, "measurement_mismatch snp host_data"},
		{func(m *machine) { m.snp.IDKeyDigest = other }, "measurement_mismatch snp id_key_digest"},
		{func(m *machine) { m.snp.AuthorKeyDigest = other }, "measurement_mismatch snp author_key_digest"},
		{func(m *machine) { m.tpm.PCRs[0] = other }, "measurement_mismatch tpm PCR 0"},
		{func(m *machine) { delete(m.tpm.PCRs, 4) }, "measurement_mismatch tpm PCR 4"},
		{func(m *machine) { m.gpus[5].Driver = "550.90.70" }, "measurement_mismatch gpu5 driver"},
		{func(m *machine) { m.gpus[7].VBIOS = other }, "measurement_mismatch gpu7 vbios"},
		{func(m *machine) { m.switches[3].VBIOS = "" }, "measurement_mismatch switch3 switch_bios"},
	})
	tdx := parse(t, source("evidence: tdx", "images: {v1: {tdx: {mrtd: <a*96>, rtmr0: <f*96>, rtmr1: <1*96>, rtmr2: <2*96>, rtmr3: <3*96>, "+
		"mrconfigid: <4*96>, mrowner: <5*96>, mrownerconfig: <6*96>, mrservicetd: <7*96>, xfam: <8*16>}}}"))
	tryFaults(t, tdx, []string{"tdx"}, []fault{
		{func(m *machine) { m.tdx.MRTD = other }, "measurement_mismatch tdx mrtd"},
		{func(m *machine) { m.tdx.RTMR0 = other }, "measurement_mismatch tdx rtmr0"},
		{func(m *machine) { m.tdx.RTMR1 = other }, "measurement_mismatch tdx rtmr1"},
		{func(m *machine) { m.tdx.RTMR2 = other }, "measurement_mismatch tdx rtmr2"},
		{func(m *machine) { m.tdx.RTMR3 = other }, "measurement_mismatch tdx rtmr3"},
		{func(m *machine) { m.tdx.MRConfigID = other }, "measurement_mismatch tdx mrconfigid"},
		{func(m *machine) { m.tdx.MROwner = other }, "measurement_mismatch tdx mrowner"},
		{func(m *machine) { m.tdx.MROwnerConfig = other }, "measurement_mismatch tdx mrownerconfig"},
		{func(m *machine) { m.tdx.MRServiceTD = other }, "measurement_mismatch tdx mrservicetd"},
		{func(m *machine) { m.tdx.XFAM = other }, "measurement_mismatch tdx xfam"},
	})
}

func TestImagesMatchAsWholeSets(t *testing.T) {
	p := parse(t, source("evidence: [snp, tpm]", "images:",
		"  old: {snp: {measurement: <a*96>}, tpm: {pcrs: {4: <4*64>, 8: <8*64>}}}",
		"  new: {snp: {measurement: <b*96>}, tpm: {pcrs: {4: <5*64>, 8: <9*64>}}}"))
	for _, test := range []struct{ digits, image, reason, message string }{
		{digits: "a48", image: "old"},
		{digits: "b59", image: "new"},
		{digits: "a49", reason: "mixed_images tpm PCR 8", message: `PCR 8 of image "old": want <8*64>, got <9*64>, which belongs to image "new"`},
		{digits: "a59", reason: "mixed_images snp measurement", message: `measurement of image "new": want <b*96>, got <a*96>, which belongs to image "old"`},
		{digits: "a78", reason: "measurement_mismatch tpm PCR 4", message: `PCR 4 of image "old": want <4*64>, got <7*64>`},
		{digits: "b79", reason: "measurement_mismatch tpm PCR 4", message: `PCR 4 of image "new": want <5*64>, got <7*64>`},
	} {
		m := newMachine("snp", "tpm")
		m.snp.Measurement, m.tpm.PCRs[4], m.tpm.PCRs[8] = strings.Repeat(test.digits[:1], 96), strings.Repeat(test.digits[1:2], 64), strings.Repeat(test.digits[2:], 64)
		v := p.Decide("p", m.report(), now)
		if v.Image != test.image {
			t.Errorf("%s: got image %q, want %q", test.digits, v.Image, test.image)
		}
		if test.reason == "" {
			wantReasons(t, v)
		} else if wantReasons(t, v, test.reason); !t.Failed() && v.Reasons[0].Message != expand(test.message) {
			t.Errorf("%s: got %q", test.digits, v.Reasons[0].Message)
		}
	}
}

func TestImageEndDates(t *testing.T) {
	end, report := time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC), newMachine("tpm").report()
	for _, until := range []string{"2027-03-01", "'2027-03-01'", "2027-03-01T00:00:00Z", "2027-03-01 02:00:00+02:00", "2027-03-01t00:00:00z"} {
		p := parse(t, source("evidence: tpm", "images:", "  old:", "    until: "+until, "    tpm: {pcrs: {4: <4*64>}}",
			"  new: {until: 2028-01-01, tpm: {pcrs: {4: <5*64>}}}"))
		wantReasons(t, p.Decide("p", report, end.Add(-time.Nanosecond)))
		wantReasons(t, p.Decide("p", report, end), "image_expired")
		first, _ := p.NextEnd(now)
		second, _ := p.NextEnd(first)
		if _, more := p.NextEnd(second); !first.Equal(end) || second.Year() != 2028 || more {
			t.Errorf("until %s: the ends are %s, %s, and more is %t", until, first, second, more)
		}
	}
	renewed := parse(t, source("evidence: tpm", "images: {a: {until: 2020-01-01, tpm: {pcrs: {4: <4*64>}}}, b: {tpm: {pcrs: {4: <4*64>}}}}"))
	if v := renewed.Decide("p", report, now); v.Image != "b" || len(v.Reasons) > 0 {
		t.Errorf("an ended image hides a current one with the same values: %+v", v)
	}
}
