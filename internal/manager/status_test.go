package manager_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestObjectsBecomeReadyInAnyOrder(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, supportRole)
	tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonUnresolved, `"read" does not exist`)
	tenant.waitForEvent("support", v1alpha1.ReasonUnresolved, `"read" does not exist`)
	tenant.apply(readPermission)
	tenant.waitForReadyReason("ToolPermission", "read", v1alpha1.ReasonUnresolved, `"crm" does not exist`)
	tenant.apply(crmServer)
	tenant.waitForReadyReason("ToolServer", "crm", v1alpha1.ReasonAccepted, "2 tools")
	tenant.waitForReadyReason("ToolPermission", "read", v1alpha1.ReasonAccepted, "1 tool")
	tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonAccepted, "1 tool through 1 permission")
	tenant.waitForEvent("support", v1alpha1.ReasonAccepted, "1 tool")

	expected := []v1alpha1.GrantStatus{{
		Permission: "read", Server: "crm", Tools: []string{"get_lead"}, Credential: "issued",
		Scopes: []string{"get_lead:read"},
	}}
	testutil.AssertEqual(t, "grants", expected, tenant.waitForPodCounts("support", 0, 0, 0).Grants)

	// A change to the catalog updates the status of the objects that depend on it.
	tenant.apply(strings.Replace(crmServer, "get_lead", "get_leads", 1))
	status := tenant.waitForReadyReason(
		"ToolPermission", "read", v1alpha1.ReasonAccepted, "0 tools",
	)
	if len(status.Warnings) == 0 || !strings.Contains(status.Warnings[0], "get_leads") {
		t.Errorf("got the warnings %q, expected one that suggests get_leads", status.Warnings)
	}

	// A status that another client has overwritten is restored.
	testutil.RequireNoError(
		t,
		installation.Client.Status().Patch(
			t.Context(), tenant.newObjectReference("ToolServer", "crm"),
			client.RawPatch(types.MergePatchType, []byte(`{"status":{"conditions":[]}}`)),
		),
	)
	tenant.waitForReadyReason("ToolServer", "crm", v1alpha1.ReasonAccepted, "2 tools")
}

func TestPodsAreCountedAcrossReplicas(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	first := startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), replicas[0].Feed)
	second := startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), replicas[1].Feed)
	// A reconnecting pod briefly has a stream to both replicas.
	duplicate := startFeedClient(t, second.Agent, replicas[0].Feed)
	installation.CreateDefaultAgent(t, tenant.name, "other")
	tenant.waitForPodCounts("support", 2, 2, 0)

	tenant.setLabel(v1alpha1.LabelEgress, v1alpha1.EgressOpen)
	for _, replica := range replicas {
		waitForHeartbeats(t, replica, 2)
	}
	installation.CreateDefaultAgent(t, tenant.name, "bot")
	status := tenant.waitForPodCounts("support", 3, 2, 1)
	if len(status.Warnings) != 1 || !strings.Contains(status.Warnings[0], "egress lock is off in 1 pod") {
		t.Errorf("got the warnings %q, expected one that contains 'egress lock is off in 1 pod'",
			status.Warnings)
	}

	duplicate.stop()
	first.stop()
	tenant.apply(strings.Replace(supportRole, "[app]", "[app, web]", 1))
	tenant.waitForPodCounts("support", 3, 1, 1)
}

func TestChangedToolsAreReported(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy+strings.Replace(crmServer, "{name: crm}", "{name: foreign}", 1))
	waitForChangedTools := func(server string, expected ...string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			var object v1alpha1.ToolServer
			testutil.RequireNoError(t, installation.Client.Get(t.Context(), tenant.newObjectKey(server), &object))
			if !slices.Equal(object.Status.ChangedTools, expected) {
				return fmt.Errorf(
					"%s has the changed tools %v, expected %v", server, object.Status.ChangedTools, expected,
				)
			}
			return nil
		})
	}
	// One of the two replicas is not the leader.
	var sidecar *testSidecar
	for _, replica := range replicas {
		sidecar = startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), replica.Feed)
		sidecar.waitForPermissions("read")
		sidecar.ReportChangedTools("foreign", []string{"get_lead"})
		sidecar.ReportChangedTools("crm", []string{"get_lead", "put_lead", "invented"})
		waitForChangedTools("crm", "get_lead")
		waitForChangedTools("foreign")
		tenant.waitForReadyReason("ToolServer", "crm", v1alpha1.ReasonAccepted, "refused: get_lead")
		sidecar.ReportChangedTools("crm", nil)
		waitForChangedTools("crm")
	}
	tenant.waitForEvent("crm", "ToolChanged", "get_lead")
	tenant.waitForEvent("crm", "ToolChangeCleared", "")

	sidecar.ReportChangedTools("crm", []string{"get_lead"})
	waitForChangedTools("crm", "get_lead")
	tenant.apply(strings.Replace(crmServer, "sha256:0", "sha256:1", 1))
	waitForChangedTools("crm")
}

func countAPIWrites(t *testing.T) float64 {
	t.Helper()
	writes, err := installation.CountWrites()
	testutil.RequireNoError(t, err)
	return writes
}

func TestIdleManagerMakesNoAPIWrites(t *testing.T) {
	tenant := newTenant(
		t,
		basePolicy+kubernetesServer+listPodsPermission+
			formatObject("AgentRole", "sre", "serviceAccounts: [bot], permissions: [pods, missing]"),
	)
	tenant.startSidecar().waitForPermissions("pods", "read")
	tenant.waitForPodCounts("sre", 1, 1, 0)
	tenant.waitForPodCounts("support", 1, 1, 0)
	waitForHeartbeats(t, replicas[0], 2)

	const metric = "toolremit_feed_snapshots_total"
	before, count := countAPIWrites(t), readManagerMetric(t, replicas[0], metric)+
		readManagerMetric(t, replicas[1], metric)
	// The label makes the leader reconcile the namespace again.
	tenant.setLabel("touched", "yes")
	waitForHeartbeats(t, replicas[0], 3)
	if after := countAPIWrites(t); before == 0 || after != before {
		t.Errorf("writes went from %v to %v, expected a constant nonzero count", before, after)
	}
	if after := readManagerMetric(t, replicas[0], metric) + readManagerMetric(t, replicas[1], metric); after != count {
		t.Errorf("snapshots built went from %v to %v, expected no change", count, after)
	}
}
