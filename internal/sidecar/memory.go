package sidecar

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"toolremit.dev/toolremit/internal/shared/memory"
)

const (
	// The heap may grow by the allocations of targetGCInterval, within these bounds. With Go's default, a busy
	// sidecar's few live megabytes are marked a hundred times a second.
	targetGCInterval         = 500 * time.Millisecond
	minHeadroom, maxHeadroom = 4 << 20, 32 << 20
	// minGCPercent applies to a large heap, as with a thousand open streams, and maxGCPercent to a small one.
	minGCPercent, maxGCPercent = 25, 400
	// A second in which less than idleAllocationBytes is allocated is idle. Memory is then released to the OS if
	// minReleaseBytes have been allocated since the last release.
	idleAllocationBytes = 64 << 10
	minReleaseBytes     = 2 << 20
)

// TuneGarbageCollector raises GOGC under load, and releases memory to the OS when the process is idle. It affects the
// whole process and runs until ctx ends. If GOGC is set, it only sets the heap limit.
func TuneGarbageCollector(ctx context.Context) {
	debug.SetMemoryLimit(memory.DetectHeapLimit())
	if os.Getenv("GOGC") != "" {
		return
	}
	// The first policy is compiled now. With a higher GOGC, its live objects would pin twice the pages.
	debug.SetGCPercent(50)
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"},
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var previous, allocatedAtRelease, headroom uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()+samples[2].Value.Uint64()
		if allocated-previous >= idleAllocationBytes {
			// It shrinks slowly, since calls come in bursts.
			target := uint64(float64(allocated-previous) * targetGCInterval.Seconds())
			headroom = min(max(minHeadroom, headroom/8*7, target), maxHeadroom)
			// The runtime's smallest heap is 4 MiB, scaled by this percentage.
			debug.SetGCPercent(min(max(minGCPercent, int(100*headroom/max(live, 4<<20))), maxGCPercent))
		} else if allocated-allocatedAtRelease >= minReleaseBytes {
			debug.SetGCPercent(100)
			headroom = 0
			// sync.Pool frees its buffers only in the second collection.
			runtime.GC()
			debug.FreeOSMemory()
			allocatedAtRelease = allocated
		}
		previous = allocated
	}
}
