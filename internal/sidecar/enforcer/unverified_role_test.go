package enforcer_test

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil/oidctest"
)

func TestTokenIsDeniedWhileItsRoleCannotVerifyIt(t *testing.T) {
	provider := oidctest.Start(t)
	r := startFixture(t, manifestSpec{permission: readAll, extraManifests: `
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: caps}
spec: {serviceAccounts: [agent], limits: [{calls: 1, window: 1h, per: User}], ` + renderStaffRole(provider) + `}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: forbids-the-issuer}
spec: {origins: ["$URL"]}`}, newTextHandler(""))
	r.requireDenied(policy.Unauthenticated, "get", "", userToken, provider.IssueToken("user-1", "support", time.Hour))
	r.requireAllowed("get", "")
}
