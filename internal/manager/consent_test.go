package manager_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func formatCRMService(acceptedNamespaces, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: crm, annotations: {%s: %q}}, "+
		"spec: {%s}}\n",
		v1alpha1.AnnotationAcceptTokensFrom, acceptedNamespaces, spec)
}

const selectorSpec = "selector: {app: crm}, ports: [{port: 80}]"

func verifyAudience(t *testing.T, token feedapi.Credential, expectedAudience string) {
	t.Helper()
	provider, err := oidc.NewProvider(t.Context(), installation.Issuer)
	testutil.RequireNoError(t, err)
	_, err = provider.Verifier(&oidc.Config{ClientID: expectedAudience}).Verify(t.Context(), token.Value)
	testutil.RequireNoError(t, err)
}

// waitForNoToken waits until the sidecar has the permission read with no credential, even for a user.
func (s *testSidecar) waitForNoToken() {
	s.t.Helper()
	snapshot := s.waitForSnapshot("the permission read with no token", func(snapshot *feedapi.Snapshot) bool {
		permissions := snapshot.Objects.Permissions
		return len(snapshot.Objects.Roles) == 1 && len(snapshot.Objects.Servers) == 1 && len(permissions) == 1 &&
			permissions[0].Spec.Credential.Type() == v1alpha1.CredentialNone
	})
	if decision := decideGetLead(snapshot, "crm"); !decision.Allowed || len(listGrantedPermissions(snapshot)) > 0 {
		s.t.Errorf(
			"got %+v and tokens for %v, expected an allowed call with no token", decision,
			listGrantedPermissions(snapshot),
		)
	}
	_, err := s.IssueUserToken(s.t.Context(), "read", testUser)
	assertErrorContains(s.t, err, "holds no permission")
}

func TestAnotherNamespacesServiceMustAcceptTokens(t *testing.T) {
	t.Parallel()
	owner := newTenant(t, formatCRMService("", selectorSpec))
	url := "http://crm." + owner.name + ".svc/mcp"
	caller := newTenant(t, strings.Replace(basePolicy, crmURL, url, 1))
	sidecar := caller.startSidecar()
	sidecar.waitForNoToken()
	fix := "its owner can add " + caller.name + " to its annotation toolremit.dev/accept-tokens-from"
	caller.waitForReadyReason("ToolPermission", "read", v1alpha1.ReasonAccepted, fix)
	caller.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonAccepted, "1 tool")
	expectedGrants := []v1alpha1.GrantStatus{
		{Permission: "read", Server: "crm", Tools: []string{"get_lead"}, Credential: v1alpha1.CredentialNone},
	}
	testutil.AssertEqual(t, "grants", expectedGrants, caller.waitForPodCounts("support", 1, 1, 0).Grants)
	warnings, err := installation.TryApply("", caller.name, formatPermission("second", ""), client.DryRunAll)
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "calls carry no issued token") {
		t.Errorf("got the warnings %q and %v, expected one about the token", warnings, err)
	}

	for _, withdrawConsent := range []func(){
		func() { owner.apply(formatCRMService("another", selectorSpec)) },
		func() { owner.apply(formatCRMService(caller.name, "ports: [{port: 80}]")) },
		func() { runKubectl(t, "delete", "service", "crm", "-n", owner.name) },
	} {
		owner.apply(formatCRMService(caller.name, selectorSpec))
		verifyAudience(t, sidecar.waitForPermissions("read").Credentials["read"], url)
		userToken, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
		testutil.RequireNoError(t, err)
		verifyAudience(t, userToken, url)
		withdrawConsent()
		sidecar.waitForNoToken()
	}
}

func TestShortHostGetsTokenOnlyForServiceInSameNamespace(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, formatCRMService("", selectorSpec)+strings.Replace(basePolicy, crmURL, "http://crm/mcp", 1))
	sidecar := tenant.startSidecar()
	verifyAudience(t, sidecar.waitForPermissions("read").Credentials["read"], "http://crm."+tenant.name+".svc/mcp")

	tenant.apply(formatCRMService("", "type: ExternalName, externalName: crm.other.svc.cluster.local"))
	sidecar.waitForNoToken()
	tenant.waitForReadyReason("ToolPermission", "read", v1alpha1.ReasonAccepted, "is an ExternalName")
}
