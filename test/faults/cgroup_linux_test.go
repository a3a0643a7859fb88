//go:build integration

package faults

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// memoryCgroup is a child of the test's own cgroup, with a limit of memoryLimitMiB. directory is empty if the test
// may not create a cgroup, and then only the peak RSS is checked.
type memoryCgroup struct{ directory string }

func createMemoryCgroup(t *testing.T) memoryCgroup {
	t.Helper()
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		limitFile := map[string]string{"memory": "memory.limit_in_bytes", "": "memory.max"}[fields[1]]
		parent := filepath.Join("/sys/fs/cgroup", fields[1], fields[2])
		if _, err := os.Stat(filepath.Join(parent, "cgroup.procs")); limitFile == "" || err != nil {
			continue
		}
		directory, err := os.MkdirTemp(parent, "toolremit-test-") //nolint:usetesting // A cgroup is required.
		if err != nil {
			continue
		}
		t.Cleanup(func() { testenv.WaitUntil(t, func() error { return os.Remove(directory) }) })
		if os.WriteFile(filepath.Join(directory, limitFile), []byte(strconv.Itoa(memoryLimitMiB<<20)), 0o600) == nil {
			return memoryCgroup{directory: directory}
		}
	}
	t.Log("no memory cgroup can be created here, so only the peak RSS is checked")
	return memoryCgroup{}
}

// getWrapper returns the prefix that makes a command line run in the cgroup.
func (c memoryCgroup) getWrapper() []string {
	if c.directory == "" {
		return nil
	}
	return []string{"/bin/sh", "-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, c.directory}
}

// assertPeakRSS runs load as a subtest, which fails if process exits or its RSS exceeds memoryLimitMiB meanwhile.
func assertPeakRSS(t *testing.T, name string, process *testenv.Process, load func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		const resetPeakRSS = "5"
		clearRefs := filepath.Join("/proc", strconv.Itoa(process.Process.Pid), "clear_refs")
		testutil.RequireNoError(t, os.WriteFile(clearRefs, []byte(resetPeakRSS), 0o600))
		load(t)
		if process.HasExited() {
			t.Fatalf("the process exited: %v", process.ProcessState)
		}
		peak := process.ReadMemoryMiB(t, "VmHWM")
		t.Logf("peak RSS: %.0f MiB", peak)
		if peak > memoryLimitMiB {
			t.Errorf("the peak RSS is %.0f MiB, expected at most %d", peak, memoryLimitMiB)
		}
	})
}
