package weights

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/attestgate/attestgate/gateway/internal/disk"
)

// checkSpace refuses a folder with no room for files of these sizes.
func checkSpace(dir string, sizes []int64) error {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return fmt.Errorf("finding the free space of %s: %w", dir, err)
	}
	// A file takes whole blocks. Network filesystems report a far larger
	// transfer size in their place.
	block := max(1, int64(min(int(st.Bsize), os.Getpagesize())))
	var need int64
	for _, size := range sizes {
		need += (size + block - 1) / block * block
	}
	// A ramfs, or a tmpfs without a limit, has no blocks to count.
	if free := float64(st.Bavail) * float64(st.Bsize); st.Blocks > 0 && float64(need) > free {
		return fmt.Errorf("not enough space: the model needs %s, and %s has %s free", byteCount(need), dir, byteCount(int64(free)))
	}
	if limit := memoryLimit(os.DirFS("/")); limit > 0 && need > limit && disk.InMemory(dir) {
		return fmt.Errorf("not enough space: the model needs %s in %s, and this machine or container has %s of memory", byteCount(need), dir, byteCount(limit))
	}
	return nil
}

// memoryLimit returns the memory of the machine or of the container, whichever
// is less, or 0 if neither is known. A tmpfs may claim more than either, and
// filling it then gets the process killed.
func memoryLimit(root fs.FS) (limit int64) {
	for _, in := range []struct {
		file, label string
		unit        int64
	}{{"proc/meminfo", "MemTotal:", 1 << 10}, {"sys/fs/cgroup/memory.max", "", 1}} {
		data, err := fs.ReadFile(root, in.file)
		fields := strings.Fields(strings.TrimPrefix(string(data), in.label))
		if err != nil || len(fields) == 0 {
			continue
		}
		if n, err := strconv.ParseInt(fields[0], 10, 64); err == nil && (limit == 0 || n*in.unit < limit) {
			limit = n * in.unit
		}
	}
	return limit
}

func byteCount(n int64) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d bytes", n)
	}
	value, unit := float64(n)/(1<<10), 0
	for ; value >= 1<<10; unit++ {
		value /= 1 << 10
	}
	return fmt.Sprintf("%.2f %ciB", value, "KMGTPE"[unit])
}
