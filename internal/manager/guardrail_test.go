package manager_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func decideGetLead(snapshot *feedapi.Snapshot, server string) policy.Decision {
	caller := &policy.Caller{Now: time.Now(), Verified: map[string]policy.Claims{"support": {"sub": "user-1"}}}
	return policy.Compile(snapshot.Agent, snapshot.Objects).Decide(
		caller, policy.Call{Server: server, Name: "get_lead", Arguments: map[string]any{}},
	)
}

func TestNamespacedObjectsCannotBypassGuardrailOrigins(t *testing.T) {
	t.Parallel()
	const unlistedOrigin = "https://mock.example.com"
	tenant := newTenant(t, formatGuardrail("fence", `origins: ["https://crm.example.com"]`))
	tenant.setLabel("guarded", "fence")
	user := tenant.createAdmin(
		"user-1",
		`{apiGroups: [toolremit.dev], resources: [toolpermissions], verbs: [use]}, {apiGroups: [""], resources: `+
			`[secrets], verbs: ["*"]}`,
	)

	manifests := formatSecret("true", "https://crm.example.com "+unlistedOrigin, secretMarker)
	var names []string
	addServer := func(name, server, credential string) {
		names = append(names, name)
		manifests += formatObject(
			"ToolServer", name, "protocol: MCP, tools: [{name: get_lead, action: read}], "+server,
		) +
			formatObject(
				"ToolPermission", name, "server: "+name+", rules: [{tools: [get_lead], actions: [read]}], "+credential,
			)
	}
	const allowedURL = `url: "` + crmURL + `"`
	addServer("allowed", allowedURL, "")
	addServer("direct", `url: "`+unlistedOrigin+`"`, "credential: {secret: {name: key, key: token}}")
	addServer("audited", `url: "`+unlistedOrigin+`"`, "mode: Audit")
	addServer("lookalike", `url: "https://crm.example.com.mock.example.com"`, "")
	addServer("port", `url: "https://crm.example.com:8443"`, "")
	addServer("inspected", allowedURL+`, inspect: {url: "`+unlistedOrigin+`"}`, "")
	addServer(
		"token", allowedURL,
		`credential: {oauth2: {tokenURL: "`+unlistedOrigin+`", clientID: bot, clientSecret: {name: key, key: token}}}`,
	)
	manifests += formatObject(
		"AgentRole", "keys",
		`serviceAccounts: [bot], permissions: [allowed], user: {jwt: {issuer: "https://crm.example.com", audiences: `+
			`[app], jwksURL: "`+
			unlistedOrigin+`"}}`,
	) +
		formatObject(
			"AgentRole", "wide",
			"serviceAccounts: [bot], permissions: ["+strings.Join(names, ", ")+
				`], egress: [{host: mock.example.com, port: 443}, {cidr: 0.0.0.0/0, port: 443}]`,
		)
	_, err := installation.TryApply(user, tenant.name, manifests)
	testutil.RequireNoError(t, err)

	for _, manifest := range []string{
		formatGuardrail("fence", `origins: ["https://*.example.com"]`),
		"{apiVersion: v1, kind: Namespace, metadata: {name: " + tenant.name + ", labels: {guarded: none}}}",
	} {
		_, err := installation.TryApply(user, tenant.name, manifest)
		assertErrorContains(t, err, "forbidden")
	}

	snapshot := tenant.startSidecar().waitForSnapshot("all the objects", func(current *feedapi.Snapshot) bool {
		return len(current.Objects.Guardrails) == 1 && len(current.Objects.Roles) == 2 &&
			len(current.Objects.Permissions) == len(names) && len(current.Objects.Servers) == len(names)
	})
	for _, name := range names {
		if decision := decideGetLead(snapshot, name); decision.Allowed != (name == "allowed") {
			t.Errorf("%s: %+v, expected Allowed to be %t", name, decision, name == "allowed")
		}
	}
	tenant.waitForReadyReason("AgentRole", "keys", v1alpha1.ReasonUnresolved, "spec.user.jwt")
	if grants := tenant.waitForPodCounts("keys", 1, 1, 0).Grants; len(grants) > 0 {
		t.Errorf("a role that applies to no user has the grants %v, expected none", grants)
	}
	compiled := policy.Compile(snapshot.Agent, snapshot.Objects)
	if !slices.Equal(listGrantedPermissions(snapshot), []string{"allowed"}) || len(compiled.Egress()) > 0 ||
		len(compiled.Verifiers()) > 0 {
		t.Errorf("credentials, egress and verifiers = %v, %v, %v, expected [allowed], [], []",
			listGrantedPermissions(snapshot), compiled.Egress(), compiled.Verifiers())
	}
}
