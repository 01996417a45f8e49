package policy

import (
	"strings"
	"testing"
)

var withReaders = strings.Replace(threePools, "data_classes:", "readers:", 1)

func TestReadersAreShownOnlyWhatIsListed(t *testing.T) {
	p, err := Parse([]byte(withReaders + "  EU: {jurisdictions: [DE, FR], gateway_events: true}\n  CH: {jurisdictions: CH}\n"))
	if err != nil {
		t.Fatal(err)
	}
	for entry, want := range map[[3]string]bool{
		{"EU", "a", "DE"}: true, {"EU", "", ""}: true, {"CH", "a", "CH"}: true,
		{"EU", "a", "CH"}: false, {"EU", "a", "EU"}: false, {"EU", "a", ""}: false, {"CH", "", ""}: false, {"US", "a", "US"}: false,
	} {
		if got := p.Discloses(entry[0], entry[1], entry[2]); got != want {
			t.Errorf("reader, node and jurisdiction %q: got %t", entry, got)
		}
	}
	if (*Policy)(nil).Discloses("EU", "", "") {
		t.Error("with no policy, an entry is shown")
	}
}

func TestReaderMistakes(t *testing.T) {
	for terms, want := range map[string]string{
		"EU: {gateway_events: false}":  "shows nothing",
		"EU: {jurisdictions: ['?']}":   "not a jurisdiction",
		"'E?U': {jurisdictions: [DE]}": "not a jurisdiction",
		"EU: {jurisdiction: [DE, FR]}": "unknown key",
	} {
		if _, err := Parse([]byte(withReaders + "  " + terms)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", terms, err, want)
		}
	}
}
