package policy_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	clusterServerManifest = `{metadata: {name: github}, spec: {protocol: MCP, url: "https://github.example/mcp",
		tools: [{name: list, action: read, inputSchema: {type: object, properties: {owner: {type: string}}}}]}}`
	selectsTeams = `namespaceSelector: {matchLabels: {tier: team}}, `
	bindsOwner   = `rules: [{tools: [list], actions: [read],
		arguments: {owner: {bind: "agent.namespaceLabels['org']"}}}]`
	platformUser = `user: {jwt: {issuer: "https://platform.example", audiences: [a]}}, `
	tenantUser   = `user: {jwt: {issuer: "https://tenant.example", audiences: [a]}, when: "user.sub == 'ann'"}`
	listsRead    = `role team: {serviceAccounts: [bot], clusterPermissions: [read], `
)

// buildClusterObjects returns tenantText's objects with the cluster permission "read", which has the fields in spec.
func buildClusterObjects(t *testing.T, spec, tenantText string) policy.Objects {
	t.Helper()
	objects := parseObjects(t, tenantText)
	objects.OperatorNamespace = "operator"
	objects.NamespaceLabels = map[string]string{"tier": "team", "org": "acme"}
	objects.ClusterServers = append(objects.ClusterServers,
		decodeManifest[v1alpha1.ClusterToolServer](t, clusterServerManifest))
	objects.SelectPermissions([]v1alpha1.ClusterToolPermission{decodeManifest[v1alpha1.ClusterToolPermission](t,
		`{metadata: {name: read}, spec: {server: github, `+spec+`}}`)})
	return objects
}

// decideClusterCall returns the gateway's decision, after checking that the sidecar denies the call itself, and that
// the merged policy agrees with the gateway. caller has the claims of both processes.
func decideClusterCall(t *testing.T, objects policy.Objects, caller policy.Caller) policy.Decision {
	t.Helper()
	call := policy.Call{Server: "github", Name: "list"}
	sidecar := policy.Compile(agent, policy.RemoveShadowedServers(objects))
	testutil.AssertEqual(t, "allowed by the sidecar", false, sidecar.Decide(&caller, call).Allowed)
	gateway := policy.Compile(agent, policy.BuildGatewayObjects(agent, objects))
	relayed := policy.Caller{RoleUsers: sidecar.ListRoleUsers(&caller), Verified: map[string]policy.Claims{}}
	for role := range gateway.Verifiers() {
		if claims := caller.Verified[role]; claims != nil {
			relayed.Verified[role] = claims
		}
	}
	decision := gateway.Decide(&relayed, call)
	merged := policy.Compile(agent, policy.MergeClusterObjects(objects)).Decide(&caller, call)
	testutil.AssertEqual(t, "merged decision",
		[]any{decision.Allowed, decision.Reason, decision.Rule, decision.Arguments, decision.Counters},
		[]any{merged.Allowed, merged.Reason, merged.Rule, merged.Arguments, merged.Counters})
	return decision
}

func TestClusterPermissionDecisions(t *testing.T) {
	ann, bob := policy.Claims{"sub": "ann"}, policy.Claims{"sub": "bob"}
	const bindsUser = `rules: [{tools: [list], actions: [read], arguments: {owner: {bind: "user.sub"}}}]`
	const onlyAnn = "\nguardrail g: {rules: [{effect: Deny, when: \"user[?'sub'].orValue('') != 'ann'\"}]}"
	for name, c := range map[string]struct {
		spec, tenant string
		verified     map[string]policy.Claims
		// expected is the bound owner, or the reason of the denial.
		expected string
	}{
		"label is bound":   {selectsTeams + bindsOwner, listsRead + `}`, nil, "acme"},
		"empty selector":   {`namespaceSelector: {}, ` + bindsOwner, listsRead + `}`, nil, "acme"},
		"missing selector": {bindsOwner, listsRead + `}`, nil, "ToolNotAllowed"},
		"other selector": {
			`namespaceSelector: {matchLabels: {tier: x}}, ` + bindsOwner, listsRead + `}`, nil, "ToolNotAllowed",
		},
		"invalid selector": {
			`namespaceSelector: {matchExpressions: [{key: a, operator: Near}]}, ` + bindsOwner, listsRead + `}`,
			nil, "ToolNotAllowed",
		},
		"missing label": {
			selectsTeams + strings.Replace(bindsOwner, "'org'", "'other'", 1), listsRead + `}`, nil,
			"ResourceNotAllowed",
		},
		"not listed": {selectsTeams + bindsOwner, `role team: {serviceAccounts: [bot]}`, nil, "ToolNotAllowed"},
		"listed for another agent": {
			selectsTeams + bindsOwner, strings.Replace(listsRead, "bot", "other", 1) + `}`, nil, "ToolNotAllowed",
		},
		"suspended role": {selectsTeams + bindsOwner, listsRead + `suspend: true}`, nil, "ToolNotAllowed"},
		"invalid role":   {selectsTeams + bindsOwner, listsRead + `limits: [{calls: 1}]}`, nil, "ToolNotAllowed"},
		"expired role": {
			selectsTeams + bindsOwner, listsRead + `expiresAt: "2020-01-01T00:00:00Z"}`, nil, "ToolNotAllowed",
		},
		"expired permission": {
			selectsTeams + `expiresAt: "2020-01-01T00:00:00Z", ` + bindsOwner, listsRead + `}`, nil, "ToolNotAllowed",
		},
		"rule reads role.attributes": {
			selectsTeams + strings.Replace(bindsUser, "user.sub", "role.attributes.org", 1),
			listsRead + `attributes: {org: other}}`, nil, "ToolNotAllowed",
		},
		"guardrail sees no role": {
			selectsTeams + bindsOwner, listsRead + `attributes: {exempt: true}}` +
				"\nguardrail g: {rules: [{effect: Deny, when: \"role.name == '' && size(role.attributes) == 0\"}]}",
			nil, "GuardrailDenied",
		},
		"tenant's user matches": {
			selectsTeams + bindsOwner, listsRead + tenantUser + `}`, map[string]policy.Claims{"team": ann}, "acme",
		},
		"tenant's user differs": {
			selectsTeams + bindsOwner, listsRead + tenantUser + `}`, map[string]policy.Claims{"team": bob},
			"ToolNotAllowed",
		},
		"tenant's user is missing": {selectsTeams + bindsOwner, listsRead + tenantUser + `}`, nil, "Unauthenticated"},
		"tenant's user is not the platform's": {
			selectsTeams + platformUser + bindsUser, listsRead + tenantUser + `}`,
			map[string]policy.Claims{"team": ann}, "Unauthenticated",
		},
		"rules see the platform's user": {
			selectsTeams + platformUser + bindsUser, listsRead + tenantUser + `}`,
			map[string]policy.Claims{"team": ann, "team:read": bob}, "bob",
		},
		"guardrail ignores the tenant's user": {
			selectsTeams + bindsOwner, listsRead + tenantUser + `}` + onlyAnn,
			map[string]policy.Claims{"team": ann}, "GuardrailDenied",
		},
		"guardrail sees the platform's user": {
			selectsTeams + platformUser + bindsOwner, listsRead + `}` + onlyAnn,
			map[string]policy.Claims{"team:read": ann}, "acme",
		},
		"ToolPermission on the cluster's server": {
			selectsTeams + `rules: [{tools: [none], actions: [read]}]`, listsRead + `permissions: [own]}
server github: {protocol: MCP, url: "https://tenant.example/mcp", tools: [{name: list, action: read}]}
permission own: {server: github, rules: [{tools: ["*"], actions: [read]}]}`, nil, "ToolNotAllowed",
		},
		"kubernetes credential": {
			selectsTeams + `credential: {kubernetes: {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}}, ` +
				bindsOwner, listsRead + `}`, nil, "ToolNotAllowed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := buildClusterObjects(t, c.spec, c.tenant)
			decision := decideClusterCall(t, objects, policy.Caller{Verified: c.verified})
			actual := string(decision.Reason)
			if decision.Allowed {
				actual, _ = decision.Arguments["owner"].(string)
				testutil.AssertEqual(t, "rule", "team/cluster:read/0", decision.Rule)
			}
			testutil.AssertEqual(t, "result", c.expected, actual)
		})
	}
}

func TestTenantLimitsAddToClusterLimits(t *testing.T) {
	objects := buildClusterObjects(t, selectsTeams+`limits: [{calls: 10, window: 1h, per: Namespace}], `+bindsOwner,
		listsRead+"limits: [{calls: 500, window: 1h, per: Namespace}]}\n"+
			"role other: {serviceAccounts: [bot], limits: [{calls: 3, window: 1m}]}")
	var maximums []int
	for _, counter := range decideClusterCall(t, objects, policy.Caller{}).Counters {
		maximums = append(maximums, counter.Calls)
	}
	slices.Sort(maximums)
	testutil.AssertEqual(t, "maximums", []int{3, 10, 500}, maximums)
}

func TestGatewayObjectsHaveNothingThatATenantCanAim(t *testing.T) {
	objects := buildClusterObjects(t, selectsTeams+bindsOwner, listsRead+tenantUser+
		`, permissions: [own], confirmation: {ttl: 100h}}
role header: {serviceAccounts: [bot], user: {trustHeader: true}, clusterPermissions: [read], confirmation: {ttl: 1m}}
role egress: {serviceAccounts: [bot], egress: [{host: tenant.example, port: 443}], clusterPermissions: [read]}
server own: {protocol: MCP, url: "https://tenant.example/mcp"}
permission own: {server: own}`)
	converted := policy.BuildGatewayObjects(agent, objects)
	encoded := string(testutil.Must(json.Marshal(converted))(t))
	testutil.AssertEqual(t, "has the tenant's host", false, strings.Contains(encoded, "tenant.example"))
	testutil.AssertEqual(t, "namespace of Secrets", "operator", converted.Permissions[0].Namespace)
	gateway := policy.Compile(agent, converted)
	testutil.AssertEqual(t, "trusts Remit-User", false, gateway.TrustsHeader())
	testutil.AssertEqual(t, "verifiers", 0, len(gateway.Verifiers()))
	expectedTTLs := map[string]time.Duration{"team:read": policy.DefaultHoldTTL, "header:read": time.Minute}
	for role, expected := range expectedTTLs {
		testutil.AssertEqual(t, role+" ttl", expected, policy.NewHoldSettings(gateway.Roles()[role].Confirmation).TTL)
	}
}

func TestClusterPermissionIsNeverJoinedWithAToolServer(t *testing.T) {
	objects := buildClusterObjects(t, selectsTeams+bindsOwner, listsRead+`}
server github: {protocol: MCP, url: "https://tenant.example/mcp", tools: [{name: list, action: read}]}`)
	objects.ClusterServers = nil
	testutil.AssertEqual(t, "allowed", false, decideClusterCall(t, objects, policy.Caller{}).Allowed)
}

func TestUnreadableClusterPermissionGrantsNothing(t *testing.T) {
	objects := buildClusterObjects(t, selectsTeams+bindsOwner, listsRead+`}`)
	objects.ClusterUnknownFields.Permissions = map[string]policy.FieldPaths{"read": {"user.later"}}
	testutil.AssertEqual(t, "allowed", false, decideClusterCall(t, objects, policy.Caller{}).Allowed)
}
