package memory

import (
	"cmp"
	"io/fs"
	"math"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
)

// defaultContainerLimit applies to a sidecar or guard that finds no limit. It is an injected sidecar's default.
const defaultContainerLimit = 256 << 20

// DetectHeapLimit returns the heap limit of a sidecar or guard: GOMEMLIMIT, or else three quarters of Env,
// of the limit of the process's cgroup, or of defaultContainerLimit.
func DetectHeapLimit() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 || os.Getenv("GOMEMLIMIT") != "" {
		return limit
	}
	fromEnv, _ := strconv.ParseInt(os.Getenv(Env), 10, 64)
	return cmp.Or(max(fromEnv, 0), readCgroupLimit(os.DirFS("/")), defaultContainerLimit) / 4 * 3
}

// readCgroupLimit returns the lowest memory limit of the process's cgroup and its ancestors, or 0.
func readCgroupLimit(root fs.FS) (lowest int64) {
	const unlimited = 1 << 62 // cgroup v1 reports no limit as a number above this.
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		_, membership, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(membership, ":")
		file := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		if file == "" {
			continue
		}
		// In a container the mount's root is often the cgroup itself, so missing directories are skipped.
		for directory := path.Join("/", group); ; directory = path.Dir(directory) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", controller, directory, file))
			limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
			if err == nil && limit < unlimited && (lowest == 0 || limit < lowest) {
				lowest = limit
			}
			if directory == "/" {
				break
			}
		}
	}
	return lowest
}
