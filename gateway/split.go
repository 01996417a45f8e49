package gateway

import (
	"maps"
	"slices"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/policy"
)

func (g *Gateway) splitTerms(rules *policy.Policy, pool string) api.SplitTerms {
	terms := api.SplitTerms{ChainKey: g.keys().MAC("chain/1")}
	for _, ca := range g.keys().NodeCAs() {
		terms.NodeCA = append(terms.NodeCA, ca.Raw...)
	}
	held := rules.Holdings(pool)
	for _, name := range slices.Sorted(maps.Keys(held)) {
		terms.DataClasses = append(terms.DataClasses, api.DataClass{Name: name, Pools: held[name].Pools})
	}
	return terms
}
