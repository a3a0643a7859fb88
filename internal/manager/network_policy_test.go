package manager_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/egresspolicy"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// waitForPodRules waits until the tenant's NetworkPolicy opens exactly the expected pods and ports of its namespace.
func (tenant tenantFixture) waitForPodRules(expected ...string) *networkingv1.NetworkPolicy {
	tenant.Helper()
	var object networkingv1.NetworkPolicy
	testenv.WaitUntil(tenant, func() error {
		object = networkingv1.NetworkPolicy{}
		err := installation.Client.Get(tenant.Context(), tenant.newObjectKey(egresspolicy.Name), &object)
		if err != nil {
			return err
		}
		var actual []string
		for _, rule := range object.Spec.Egress {
			if len(rule.To) == 0 {
				actual = append(actual, "everything")
			} else if pods := rule.To[0].PodSelector; pods != nil && pods.MatchLabels["app"] != "" {
				actual = append(actual, pods.MatchLabels["app"]+":"+rule.Ports[0].Port.String())
			}
		}
		if !slices.Equal(actual, expected) {
			return fmt.Errorf("the policy opens %q, expected %q", actual, expected)
		}
		return nil
	})
	return &object
}

func (tenant tenantFixture) waitForRoleWarnings(role string, expected ...string) {
	tenant.Helper()
	testenv.WaitUntil(tenant, func() error {
		var object v1alpha1.AgentRole
		err := installation.Client.Get(tenant.Context(), tenant.newObjectKey(role), &object)
		if err == nil && !slices.EqualFunc(object.Status.Warnings, expected, strings.HasSuffix) {
			return fmt.Errorf("got the warnings %q, expected the suffixes %q", object.Status.Warnings, expected)
		}
		return err
	})
}

func formatEgressPolicy(name, app string) string {
	return fmt.Sprintf("---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, "+
		"spec: {podSelector: {matchLabels: {%s}}, policyTypes: [Egress], egress: [{}]}}\n", name, app)
}

func TestNetworkPolicyFollowsServersAndIsRestored(t *testing.T) {
	t.Parallel()
	role := formatObject("AgentRole", "support", "serviceAccounts: [bot], permissions: [read]")
	tenant := newTenant(t, crmServer+readPermission+role)
	tenant.setLabel(v1alpha1.LabelEgress, inject.EgressNetworkPolicy)
	tenant.waitForPodRules()
	tenant.waitForRoleWarnings("support", "your own NetworkPolicy for: "+crmURL)

	tenant.apply(strings.Replace(crmServer, crmURL, "http://crm."+tenant.name+".svc/mcp", 1) +
		"---\n{apiVersion: v1, kind: Service, metadata: {name: crm}, spec: {selector: {app: crm}, ports: [" +
		"{name: a, port: 80, targetPort: 8080}, {name: b, port: 81}]}}\n")
	object := tenant.waitForPodRules("crm:8080")
	tenant.waitForRoleWarnings("support")

	object.Spec.Egress = []networkingv1.NetworkPolicyEgressRule{{}}
	testutil.RequireNoError(t, installation.Client.Update(t.Context(), object))
	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), tenant.waitForPodRules("crm:8080")))
	tenant.waitForPodRules("crm:8080")

	tenant.apply(formatEgressPolicy("all-pods", "") + formatEgressPolicy("database", "app: db"))
	tenant.waitForRoleWarnings("support", "more egress than toolremit-agents: all-pods")

	// A pod without the lock keeps the policy after the label has changed.
	for _, replica := range replicas {
		waitForHeartbeats(t, replica, 2)
	}
	installation.CreateDefaultAgent(t, tenant.name, "bot")
	tenant.waitForPodCounts("support", 1, 0, 1)
	tenant.setLabel(v1alpha1.LabelEgress, "locked")
	tenant.deleteObject("ToolPermission", "read")
	tenant.waitForPodRules()

	tenant.setLabel(v1alpha1.LabelEgress, v1alpha1.EgressOpen)
	testenv.WaitUntil(t, func() error {
		err := installation.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object)
		if !apierrors.IsNotFound(err) {
			return fmt.Errorf("got %w, expected NotFound", err)
		}
		return nil
	})
}

func TestGVisorAgentIsDeniedWithTheFix(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	for handler, isDenied := range map[string]bool{"runsc": true, "gvisor": true, "runc": false} {
		name := tenant.name + "-" + handler
		class := &nodev1.RuntimeClass{Name: name, Handler: handler}
		testutil.RequireNoError(t, installation.Client.Create(t.Context(), class))
		pod := testenv.NewPod(tenant.name, "default")
		pod.Labels = map[string]string{v1alpha1.LabelAgent: "true"}
		pod.Spec.RuntimeClassName = &name
		err := installation.Client.Create(t.Context(), pod, client.DryRunAll)
		if isDenied {
			assertErrorContains(t, err, "gVisor", tenant.name+" toolremit.dev/egress=network-policy")
		} else {
			testutil.RequireNoError(t, err)
		}
	}
}
