package server

import (
	"net/http"
	"slices"

	"github.com/attestgate/attestgate/gateway/api"
)

// rolesFor returns the roles that may use an admin route. Unless a trait says otherwise,
// what only reads is for all who may see the fleet, and the rest for admins.
func rolesFor(method string, traits []trait) []api.Role {
	switch {
	case slices.Contains(traits, auditing):
		return []api.Role{api.Admin, api.Auditor}
	case slices.Contains(traits, appraising):
		return []api.Role{api.Admin, api.RelyingParty}
	case method == http.MethodGet, method == http.MethodHead, slices.Contains(traits, harmless):
		return []api.Role{api.Admin, api.ReadOnly, api.Auditor}
	}
	return []api.Role{api.Admin}
}
