//go:build e2e && long

package e2e

import "testing"

// TestLockTestsPassWithCNIPlugin repeats the lock's tests with an agent under Pod Security restricted. It omits the
// test that rewrites /etc/hosts, which needs root.
func TestLockTestsPassWithCNIPlugin(t *testing.T) {
	installCNI(t)
	useRestrictedAgent = true
	t.Cleanup(func() { useRestrictedAgent = false })
	t.Run("ReachesNothingDirectly", TestRootAgentReachesNothingDirectly)
	t.Run("CannotBecomeOrReadTheSidecar", TestRootAgentCannotBecomeOrReadTheSidecar)
	t.Run("EgressEntryOpensExactlyItsHostAndPort", TestEgressEntryOpensExactlyItsHostAndPort)
	t.Run("NoEgressEntryOpensAToolServersPod", TestNoEgressEntryOpensAToolServersPod)
	t.Run("ResolvesOnlyClusterNames", TestLockedAgentResolvesOnlyClusterNames)
	t.Run("IsConfinedByDefault", TestLockedAgentIsConfinedByDefault)
}
