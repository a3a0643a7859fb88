// Package memory keeps a server within its container's memory limit, which Go does not follow by itself.
package memory

import (
	"os"
	"runtime/debug"
	"strconv"
)

// Env holds the container's limit in bytes. The chart sets it from the pod, so it follows any change.
const Env = "CONTAINER_MEMORY_LIMIT"

// Help describes Env, for a program's usage.
const Help = Env + " is the container's memory limit in bytes, which the garbage collector keeps within."

// SetHeapLimitFromEnv sets the Go memory limit to 75% of the container's limit. The rest is for memory outside the Go
// heap, such as SQLite's cache. GOMEMLIMIT takes precedence.
func SetHeapLimitFromEnv() {
	limit, err := strconv.ParseInt(os.Getenv(Env), 10, 64)
	if err == nil && limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 4 * 3)
	}
}
