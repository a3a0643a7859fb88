package status

import (
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestWithheldTokenIsReadFromTheRoleGrants(t *testing.T) {
	for credential, expectedCode := range map[v1alpha1.CredentialType]string{
		v1alpha1.CredentialNone:   "TokenWithheld",
		v1alpha1.CredentialIssued: "Ineffective",
	} {
		n := newHealthyNamespace(t, 1)
		n.Permissions[0].Status.Warnings = []string{"first", "second"}
		n.Roles[0].Status.Grants = []v1alpha1.GrantStatus{{Permission: "agent-0", Credential: credential}}
		testutil.AssertEqual(t, "findings with the credential "+string(credential), []Finding{
			{Code: expectedCode, Warning: true, Object: "ToolPermission/agent-0", Message: "first"},
			{Code: "Ineffective", Warning: true, Object: "ToolPermission/agent-0", Message: "second"},
		}, n.CheckAgent("agent-0").Findings)
	}
}
