// Package verifiers is the contract between hardware and policy: [Evidence]
// goes in, and a [Report] of authenticated claims comes out.
//
// Each kind of hardware has its own package with a [Verifier], and a
// subpackage with its [Collector]. Package suite runs them together.
//
// # Trust
//
// Evidence is hostile until verified. A claim is covered by a signature that
// chains to a trusted root, but a genuine claim is not permission: a report
// lists a debuggable guest or an outdated platform like any other, and package
// policy decides.
package verifiers
