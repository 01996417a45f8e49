package integration_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/policy"
)

// longest returns the longest run of letters that legal accepts.
func longest(t *testing.T, legal func(string) bool) string {
	t.Helper()
	for s := "a"; len(s) < 4096; s += "a" {
		if !legal(s + "a") {
			return s
		}
	}
	t.Fatal("there is no limit")
	return ""
}

// The limits are found by trial, so that raising one cannot go unnoticed.
func TestLargestEntitlementFits(t *testing.T) {
	name := longest(t, func(s string) bool { return policy.CheckName(s) == nil })
	source := func(jurisdiction, model string) string {
		return strings.NewReplacer("gpu:\n", name+":\n",
			"jurisdiction: EU", "jurisdiction: "+jurisdiction+"\n    audiences: ['https://weights.example']\n    models: ["+model+"]").Replace(fleetPolicy())
	}
	parses := func(source string) bool {
		_, err := policy.Parse([]byte(source))
		return err == nil
	}
	jurisdiction := longest(t, func(s string) bool { return parses(source(s, "m")) })
	model := longest(t, func(s string) bool { return parses(source("EU", s)) })
	config := filepath.Join(t.TempDir(), "config.yaml")
	address := func(host string) string { return "https://" + strings.ReplaceAll(host, "aaaa", "aa.a") }
	url := address(longest(t, func(s string) bool {
		check(t, os.WriteFile(config, []byte("version: 1\nurl: "+address(s)), 0o600))
		_, err := gateway.LoadConfig(config)
		return err == nil
	}))

	// The gateway names that URL in its tokens, and is reached on loopback.
	g := gatewaySetup{vendors: world(), simulation: world(), configure: func(c *gateway.Config) { c.URL = url }}.start(t)
	_, err := g.admin.ApplyPolicy(t.Context(), api.PolicyRequest{Source: source(jurisdiction, model)})
	check(t, err)
	join, err := g.admin.CreateJoinToken(t.Context(), api.JoinTokenRequest{Pool: name, AutoApprove: true})
	check(t, err)
	c := g.caller(t, join.Token, name)
	grant, err := c.client.Admit(t.Context(), c.key, c.answer(t, newDevices().all()...))
	check(t, err)
	t.Logf("%d bytes, with a URL of %d, names of %d, a jurisdiction of %d and a model of %d", len(grant.Entitlement), len(url), len(name), len(jurisdiction), len(model))
	if size := len(grant.Entitlement); size > 2048 || size < 2*len(url)+2*len(name)+len(model) || min(len(url), len(name), len(jurisdiction), len(model)) < 32 {
		t.Error("want at most 2,048 bytes that hold all of these, and room for 32 in each")
	}
}
