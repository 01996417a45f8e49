package policy

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

var threePools = strings.ReplaceAll(`version: 1
pools:
  de: {jurisdiction: DE, REST}
  ch: {jurisdiction: CH, REST}
  us: {jurisdiction: US, REST}
data_classes:
`, "REST", "evidence: [tpm], images: {a: {tpm: {pcrs: {4: "+strings.Repeat("ab", 32)+"}}}}")

func TestDataClassesDenyByDefault(t *testing.T) {
	p, err := Parse([]byte(threePools + "  health: {pools: [de], jurisdictions: [DE, FR]}\n  personal: {pools: [de, ch], jurisdictions: [CH, DE]}\n"))
	if err != nil {
		t.Fatal(err)
	}
	for pool, want := range map[string][]string{"de": {"health", "personal"}, "ch": {"personal"}, "us": nil, "absent": nil} {
		if got := slices.Sorted(maps.Keys(p.Holdings(pool))); !slices.Equal(got, want) {
			t.Errorf("pool %s may hold %q, want %q", pool, got, want)
		}
	}
	for classes, want := range map[string][]string{"personal": {"CH", "DE"}, "personal health": {"DE"}, "personal absent": nil, "": nil} {
		if got := p.Jurisdictions(strings.Fields(classes)...); !slices.Equal(got, want) {
			t.Errorf("%q may be in %q, want %q", classes, got, want)
		}
	}
}

func TestDataClassMistakes(t *testing.T) {
	for class, want := range map[string]string{
		"a: {pools: [de]}":                           "needs the pools that may hold it and the jurisdictions",
		"a: {jurisdictions: [DE]}":                   "needs the pools",
		"a: {pools: [fr], jurisdictions: [DE]}":      `no pool "fr"`,
		"a: {pools: [us], jurisdictions: [DE]}":      `pool "us" is in "US"`,
		"a: {pools: [de], jurisdictions: [DE, '?']}": "not a jurisdiction",
		"a b: {pools: [de], jurisdictions: [DE]}":    "not a name",
	} {
		if _, err := Parse([]byte(threePools + "  " + class)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", class, err, want)
		}
	}
}
