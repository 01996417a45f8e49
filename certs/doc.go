// Package certs holds trust anchors, checks certificate chains, and caches the
// vendor data ("collateral") that verification depends on.
//
// It knows no vendor format. A verifier describes each item as a [Need], with
// a function that authenticates it, and [Resolve] answers from memory while a
// [Cache] keeps the item fresh through a [Service].
//
// # Trust
//
// Only [Anchors] are trusted. Nothing from a vendor, a node or storage is used
// before the need's own check accepts it, so whoever controls those can
// withhold collateral or serve an old issue until it expires, but not forge it.
package certs
