package manager_test

import (
	"strings"
	"testing"
)

func TestSidecarOfLaggingReplicaIsNotCountedAsEnforcing(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	lagging, stall := startLaggingReplica(t, "30s")
	startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), lagging.Feed).waitForPermissions("read")
	tenant.waitForPodCounts("support", 1, 1, 0)

	// The role's own spec stays the same, and the replica keeps reporting its old policy as current.
	resume := stall()
	tenant.apply(strings.Replace(readPermission, "[get_lead]", "[put_lead]", 1))
	tenant.waitForPodCounts("support", 1, 0, 0)
	resume()
	tenant.waitForPodCounts("support", 1, 1, 0)
}
