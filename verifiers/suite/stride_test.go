//go:build !race

package suite_test

// stride is the distance between the bytes that tamper changes.
const stride = 1
