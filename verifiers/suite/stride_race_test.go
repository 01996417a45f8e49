//go:build race

package suite_test

// The race detector makes P-384 five times slower, so under it tamper changes
// every 13th byte. Only a run without it changes them all.
const stride = 13
