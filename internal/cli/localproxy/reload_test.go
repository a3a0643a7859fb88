package localproxy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// startSource runs a source on file until the test ends. isGranting reports whether exactly tools are usable.
func startSource(t *testing.T, file string) (s *fileSource, isGranting func(tools ...string) bool) {
	t.Helper()
	s = testutil.Must(newFileSource([]string{file}, nil, testAgent, "http://127.0.0.1"))(t)
	var applied atomic.Pointer[feedapi.Snapshot]
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(t.Context(), applied.Store); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return s, func(tools ...string) bool {
		snapshot := applied.Load()
		return s.CheckFreshness() == nil && snapshot != nil && len(snapshot.Objects.Permissions) == 1 &&
			slices.Equal(snapshot.Objects.Permissions[0].Spec.Rules[0].Tools, tools)
	}
}

// waitUntil calls condition every 100 ms.
func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for !condition() {
		select {
		case <-ctx.Done():
			t.Fatalf("timeout; expected %s", description)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func TestRevocationAppliesWhileTheFileIsRewritten(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	testutil.RequireNoError(t, os.WriteFile(file, []byte(buildManifests("a, b")), 0o600))
	_, isGranting := startSource(t, file)
	waitUntil(t, "only the tool a to be granted", func() bool {
		testutil.RequireNoError(t, os.WriteFile(file, fmt.Appendf(nil, "# %s%s", time.Now(), buildManifests("a")),
			0o600))
		return isGranting("a")
	})
}

func TestFailedReloadDeniesCallsUntilFixed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	testutil.RequireNoError(t, os.WriteFile(file, []byte(buildManifests("a, b")), 0o600))
	s, isGranting := startSource(t, file)
	testutil.RequireNoError(t, os.WriteFile(file, []byte(buildManifests("a")+"    whenn: 'false'\n"), 0o600))
	waitUntil(t, "CheckFreshness to return an error", func() bool { return s.CheckFreshness() != nil })
	testutil.RequireNoError(t, os.WriteFile(file, []byte(buildManifests("a")), 0o600))
	waitUntil(t, "only the tool a to be granted", func() bool { return isGranting("a") })
}
