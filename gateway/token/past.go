package token

import "context"

// PastEntitlement checks only that one of an issuer's keys signed an entitlement, at
// any time. It is for records of what a node ran under, and must grant nothing.
func PastEntitlement(ctx context.Context, keys Keys, raw string) (*Entitlement, error) {
	if len(raw) > maxEntitlement {
		return nil, refuse(TokenMalformed, "it is longer than any entitlement")
	}
	return verify[Entitlement](ctx, keys, raw, entitlementType)
}
