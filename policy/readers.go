package policy

import (
	"maps"
	"slices"
)

// readerTerms say what the ledger's readers of one jurisdiction are shown.
type readerTerms struct {
	Jurisdictions []string `yaml:"jurisdictions"`
	GatewayEvents bool     `yaml:"gateway_events"`
}

// Discloses reports whether a reader of some jurisdiction may see an entry of the
// ledger, given the node and the jurisdiction that the entry names, if any.
func (p *Policy) Discloses(reader, node, jurisdiction string) bool {
	if p == nil {
		return false
	}
	if node == "" && jurisdiction == "" {
		return p.readers[reader].GatewayEvents
	}
	return slices.Contains(p.readers[reader].Jurisdictions, jurisdiction)
}

// HasReaders reports whether the policy shows anything to readers of a jurisdiction.
func (p *Policy) HasReaders(jurisdiction string) bool {
	return p != nil && (p.readers[jurisdiction].GatewayEvents || len(p.readers[jurisdiction].Jurisdictions) > 0)
}

func (c *checker) readers(p *Policy) {
	for _, name := range slices.Sorted(maps.Keys(p.readers)) {
		path := "readers." + name
		if err := CheckJurisdiction(name); err != nil {
			c.fail(path, "%v", err)
		}
		if !p.HasReaders(name) {
			c.fail(path, "it shows nothing; list jurisdictions, or set gateway_events")
		}
		for _, label := range p.readers[name].Jurisdictions {
			if err := CheckJurisdiction(label); err != nil {
				c.fail(path+".jurisdictions", "%v", err)
			}
		}
	}
}
