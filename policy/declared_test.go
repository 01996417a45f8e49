package policy

import (
	"strings"
	"testing"
)

func TestDeclaredPoolIsExplicitAndChecksNothing(t *testing.T) {
	parse := func(keys string) (*Policy, error) {
		return Parse([]byte("version: 1\npools:\n  amd: {jurisdiction: EU, " + keys + "}\n"))
	}
	if p, err := parse("declared: true"); err != nil || len(p.Warnings()) != 1 {
		t.Errorf("got error %v and warnings %v, want one warning", err, p.Warnings())
	}
	for keys, want := range map[string]string{
		"declared: false":                                  "list the kinds",
		"evidence: []":                                     "list the kinds",
		"declared: true, evidence: [tpm]":                  "never be checked",
		"declared: true, gpus: {count: 8}":                 "never be checked",
		"declared: true, rules: [{name: a, expr: 'true'}]": "never be checked",
	} {
		if _, err := parse(keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
