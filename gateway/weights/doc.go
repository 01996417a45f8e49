// Package weights seals a model's files, opens them on a node, and notices when
// they change.
//
// A model's identity is the digest of its [Manifest]. [Seal] encrypts each file
// under a new [Key], so the sealed folder can be stored anywhere. [Open] yields
// exactly the files of the manifest, or none. docs/sealed-format.md describes
// the format.
//
// # Trust
//
// The manifest and the key are trusted, and come from the gateway. The store
// is not: it sees the files' names and sizes and can withhold them, but can
// neither read nor change a model.
//
// Whoever can read an opened folder has the weights, and whoever can write it
// can change them between two calls of [Verify]. A tmpfs can be swapped out, so
// a node should have no swap. Removing files does not unload them from an engine.
package weights
