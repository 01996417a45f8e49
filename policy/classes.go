package policy

import (
	"maps"
	"slices"
)

// A DataClass says where KV caches of one kind of data may be.
type DataClass struct {
	// Pools are the only ones that may hold it.
	Pools []string `yaml:"pools"`
	// Jurisdictions are those within which a request that carries it must stay.
	Jurisdictions []string `yaml:"jurisdictions"`
}

// Holdings returns the data classes that a pool may hold, by name. Callers must not
// change their slices.
func (p *Policy) Holdings(pool string) map[string]DataClass {
	if p == nil {
		return nil
	}
	held := maps.Clone(p.classes)
	maps.DeleteFunc(held, func(_ string, class DataClass) bool { return !slices.Contains(class.Pools, pool) })
	return held
}

// Jurisdictions returns those that all of some data classes allow. No class, or one
// that the policy lacks, allows none.
func (p *Policy) Jurisdictions(classes ...string) []string {
	if p == nil || len(classes) == 0 {
		return nil
	}
	allowed := slices.Clone(p.classes[classes[0]].Jurisdictions)
	for _, name := range classes[1:] {
		allowed = slices.DeleteFunc(allowed, func(label string) bool { return !slices.Contains(p.classes[name].Jurisdictions, label) })
	}
	return allowed
}

func (c *checker) classes(p *Policy) {
	for _, name := range slices.Sorted(maps.Keys(p.classes)) {
		path, class := "data_classes."+name, p.classes[name]
		if err := CheckName(name); err != nil {
			c.fail(path, "%v", err)
		}
		if len(class.Pools) == 0 || len(class.Jurisdictions) == 0 {
			c.fail(path, "a data class needs the pools that may hold it and the jurisdictions that it may be in")
			continue
		}
		for _, label := range class.Jurisdictions {
			if err := CheckJurisdiction(label); err != nil {
				c.fail(path+".jurisdictions", "%v", err)
			}
		}
		for _, name := range class.Pools {
			if pool, ok := p.Pool(name); !ok {
				c.fail(path+".pools", "there is no pool %.80q", name)
			} else if !slices.Contains(class.Jurisdictions, pool.Jurisdiction) {
				c.fail(path+".pools", "pool %q is in %q, which this class does not allow", name, pool.Jurisdiction)
			}
		}
	}
}
