//go:build !linux

package disk

// InMemory reports whether a folder is known to be in memory, which only Linux
// can tell.
func InMemory(string) bool { return false }
