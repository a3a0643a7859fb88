package learn

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

const catalogManifest = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec:
  protocol: Local
  tools:
  - {name: get, action: read, inputSchema: {type: object, additionalProperties: true}}
  - {name: bare, action: read}
  - {name: put, inputSchema: {type: object, properties: {text: {}, force: {}, cc: {}}}}
  - name: manage
    actionFrom: {argument: op, values: {show: read, list: read, remove: delete}}
    inputSchema: {type: object, properties: {op: {}}}
`

func buildPolicy(spec string) string {
	return catalogManifest + `---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: all}
spec: {serviceAccounts: [bot], user: {trustHeader: true}, permissions: [all]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: all}
spec: {server: api, ` + spec + "}\n"
}

var (
	widePolicy = buildPolicy(`rules: [{tools: ["*"], actions: [read, write, delete], confirm: None}]`)
	testAgent  = policy.Agent{Namespace: "team", ServiceAccount: "bot"}

	claimsByUser = map[string]string{
		"a":      `{"sub":"user-a","site_id":"site-a","https://example.com/groups":["g1","g2"]}`,
		"b":      `{"sub":"user-b","site_id":"site-b","https://example.com/groups":["g3"]}`,
		"c":      `{"sub":"user-c","site_id":"site-c","https://example.com/groups":["g4"]}`,
		"nobody": "",
	}
)

// parseRecord parses "USER TOOL ARGUMENTS".
func parseRecord(call string) *audit.Record {
	parts := strings.SplitN(call, " ", 3)
	return &audit.Record{
		Type: audit.TypeDecision, Decision: audit.Allow, Agent: testAgent.String(), Server: "api",
		Claims: strictjson.Raw(claimsByUser[parts[0]]), Tool: parts[1], Arguments: strictjson.Raw(parts[2]),
	}
}

func loadManifests(t *testing.T, text []byte) *manifest.Set {
	t.Helper()
	set, err := manifest.Parse([]manifest.File{{Name: "policy", Data: text}}, testAgent.Namespace)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	for _, problem := range set.FindProblems() {
		if problem.Severity == policy.Invalid {
			t.Fatalf("%v\n%s\nexpected a valid policy", problem, text)
		}
	}
	return set
}

type learnedPolicy struct {
	*Result
	agent *simulate.Agent
	text  []byte
}

// learnFrom returns the new policy as it loads from its manifests.
func learnFrom(t *testing.T, manifests string, calls []string) learnedPolicy {
	t.Helper()
	learner := New(simulate.New(loadManifests(t, []byte(manifests)).GetObjects))
	for _, call := range calls {
		testutil.RequireNoError(t, learner.Add(parseRecord(call)))
	}
	result := learner.BuildResult()
	objects := result.Namespaces[testAgent.Namespace]
	exported := (&manifest.Set{
		Servers:     objects.Servers,
		Permissions: objects.Permissions,
		Roles:       objects.Roles,
	}).Export()
	text, _ := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": exported})
	return learnedPolicy{
		Result: result,
		agent:  simulate.Compile(testAgent, loadManifests(t, text).GetObjects(testAgent.Namespace)),
		text:   text,
	}
}

func explainCall(agent *simulate.Agent, call string) policy.Explanation {
	recorded, _ := simulate.New(func(string) policy.Objects { return agent.Objects }).ParseRecord(parseRecord(call))
	return sampleCall{RecordedCall: recorded}.explainDecision(agent)
}

func TestInferredConstraints(t *testing.T) {
	for name, c := range map[string]struct{ past, allowed, denied []string }{
		"a tenant in a claim": {
			past: []string{
				`a get {"site_id":"site-a","lead_id":"l1","days":30}`,
				`b get {"site_id":"site-b","lead_id":"l2","days":7}`,
			},
			allowed: []string{`c get {"site_id":"site-c","lead_id":"l9","days":45}`},
			denied: []string{
				`a get {"site_id":"site-b","lead_id":"l1","days":30}`, `a get {"lead_id":"l1","days":9000}`,
				`a put {}`, `a bare {}`,
			},
		},
		"a tenant that is sometimes left out": {
			past:   []string{`a get {"site":"site-a"}`, `b get {}`},
			denied: []string{`b get {"site":"site-a"}`},
		},
		"a tenant within a filter": {
			past: []string{
				`a get {"where":[{"tenantId":"site-a"}]}`,
				`b get {"where":[{"tenantId":"site-b"},{"tenantId":"site-b"}]}`,
			},
			denied: []string{`a get {"where":[{"tenantId":"site-a"},{"tenantId":"site-b"}]}`},
		},
		"a tenant in a list of claims": {
			past:    []string{`a get {"team":"g1"}`, `a get {"team":"g2"}`},
			allowed: []string{`b get {"team":"g3"}`},
			denied:  []string{`b get {"team":"g1"}`},
		},
		"a tenant in no claim": {
			past: []string{`a get {"org_id":17}`, `b get {"org_id":9007199254740993}`},
			denied: []string{
				`a get {"org_id":9007199254740993}`, `b get {"org_id":9007199254740992}`, `c get {"org_id":17}`,
			},
		},
		"an id with no tenant": {
			past:    []string{`a get {"customer_ids":["c1","c2"],"query":"x"}`},
			allowed: []string{`a get {"customer_ids":["c2"],"query":"y"}`},
			denied:  []string{`a get {"customer_ids":["c1","c3"],"query":"x"}`, `a get {"query":"x"}`},
		},
		"addresses, URLs and paths": {
			past: []string{
				`a get {"to":["x@example.com"],"url":"https://docs.example.com/a","path":"src/a/b.go"}`,
				`a get {"to":"y@example.com, z@example.org","url":"https://docs.example.com/b?c","path":"src/c.go"}`,
			},
			allowed: []string{`b get {"to":"w@example.org","url":"https://docs.example.com/z","path":"src/d/e.go"}`},
			denied: []string{
				`a get {"to":"w@example.net","url":"https://docs.example.com/a","path":"src/c.go"}`,
				`a get {"to":"x@example.com","url":"https://example.net/a","path":"src/c.go"}`,
				`a get {"to":"x@example.com","url":"https://docs.example.com/a","path":"src/../.env"}`,
			},
		},
		"unused actions and arguments": {
			past:    []string{`a manage {"op":"show"}`, `a put {"text":"x","cc":[]}`},
			allowed: []string{`a put {"text":"y"}`},
			denied: []string{
				`a manage {"op":"list"}`, `a manage {"op":"remove"}`, `a put {"text":"x","force":true}`,
				`a put {"text":"x","cc":["x@example.net"]}`,
			},
		},
	} {
		for initial, manifests := range map[string]string{"a wide policy": widePolicy, "a catalog": catalogManifest} {
			t.Run(name+" from "+initial, func(t *testing.T) {
				output := learnFrom(t, manifests, c.past)
				for _, call := range slices.Concat(c.past, c.allowed, c.denied) {
					explanation := explainCall(output.agent, call)
					if (simulate.GetVerdict(&explanation.Decision) == audit.Deny) != slices.Contains(c.denied, call) {
						t.Errorf("%s: allowed is %v: %s\n%s\nexpected denied to be %t",
							call, explanation.Allowed, explanation.Message, output.text,
							slices.Contains(c.denied, call))
					}
				}
			})
		}
	}
}

func TestLearnKeepsExistingRestrictions(t *testing.T) {
	output := learnFrom(t, buildPolicy(`credential: {secret: {name: s, key: k}}, rules: [
  {tools: [put], actions: [write], confirm: User, when: "user.sub != 'user-c'"},
  {tools: ["*"], actions: [write, delete], redact: {fields: [pin]}}]`), []string{`a put {"text":"x"}`, `a get {}`})
	explanation := explainCall(output.agent, `a put {"text":"y"}`)
	testutil.AssertEqual(t, "confirm", v1alpha1.ConfirmUser, explanation.Confirm)
	testutil.AssertEqual(t, "redacts", true, explanation.Redactor != nil)
	testutil.AssertEqual(t, "has a Secret", true, output.agent.Permission("all").Spec.Credential.Secret != nil)
	testutil.AssertEqual(t, "user-c is allowed", false, explainCall(output.agent, `c put {"text":"x"}`).Allowed)
	testutil.AssertEqual(t, "revoked calls", 1, output.Revoked)
	testutil.AssertEqual(t, "get is allowed", false, explainCall(output.agent, `a get {}`).Allowed)
	testutil.AssertEqual(t, "unused grants", []Grant{
		{Namespace: "team", Permission: "all", Tool: "manage", Action: "delete"},
	}, output.Unused)
}

func TestTurnsAuditModeIntoEnforcement(t *testing.T) {
	output := learnFrom(t,
		buildPolicy(
			`mode: Audit, rules: [{tools: [bare], actions: [read], arguments: {limit: {schema: {maximum: 10}}}}]`),
		[]string{`a bare {"limit":8,"q":"x"}`})
	explanation := explainCall(output.agent, `a bare {"limit":8,"q":"x"}`)
	testutil.AssertEqual(t, "limit 8 is allowed", true, explanation.Allowed)
	testutil.AssertEqual(t, "reason", "", explanation.Reason)
	testutil.AssertEqual(t, "limit 80 is allowed", false,
		explainCall(output.agent, `a bare {"limit":80,"q":"x"}`).Allowed)
}

func TestTenantsAreEnumeratedForRoleWithoutUser(t *testing.T) {
	output := learnFrom(t, strings.Replace(widePolicy, "user: {trustHeader: true}, ", "", 1),
		[]string{`a get {"site_id":"site-a"}`})
	testutil.AssertEqual(t, "site-a is allowed", true, explainCall(output.agent, `a get {"site_id":"site-a"}`).Allowed)
	testutil.AssertEqual(t, "site-b is allowed", false, explainCall(output.agent, `a get {"site_id":"site-b"}`).Allowed)
}

func TestSharedPermissionsAreUnchanged(t *testing.T) {
	output := learnFrom(t, strings.Replace(widePolicy, "[bot]", "[bot, other]", 1), []string{`a get {}`})
	if !explainCall(output.agent, `a put {}`).Allowed || len(output.Notes) != 1 ||
		!strings.Contains(output.Notes[0], "team/other") {
		t.Errorf("notes %q for\n%s\nexpected put to be allowed, and one note about team/other",
			output.Notes, output.text)
	}
}

func generateValue(r *rand.Rand, depth int) string {
	scalars := []string{
		`"site-a"`, `"site-b"`, `"user-a"`, `"g1"`, `""`, `" "`, `"*"`, `"${user.sub}/x.go"`, `"x@example.com"`,
		`"A <y@EXAMPLE.org>, z@example.net"`,
		`"https://example.com/a"`, `"https://example.com/a/../b"`, `"/etc/a.conf"`, `"../up"`, `"src"`, `"."`,
		`"[\"a\"]"`, `"a\nb"`,
		`0`, `1.0`, `-3`, `250`, `1e30`, `9007199254740993`, `true`, `false`, `null`, `[]`,
	}
	switch choice := r.IntN(10); {
	case choice == 0 && depth < 3:
		return "[" + generateValue(r, depth+1) + "," + generateValue(r, depth+1) + "]"
	case choice == 1 && depth < 3:
		return generateObject(r, depth+1)
	}
	return scalars[r.IntN(len(scalars))]
}

func generateObject(r *rand.Rand, depth int) string {
	var members []string
	for _, name := range []string{"site_id", "id", "to", "url", "path", "limit", "in", "a.b"} {
		if r.IntN(2+2*depth) == 0 {
			members = append(members, fmt.Sprintf("%q:%s", name, generateValue(r, depth)))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

func TestAllowsEveryCallItLearnedFromAndNothingNew(t *testing.T) {
	basePolicies := []string{
		widePolicy, catalogManifest,
		buildPolicy(`rules: [{tools: [get], actions: [read], arguments: {site_id: {bind: user.site_id}, path: ` +
			`{paths: ["**"], optional: true}}}]`),
	}
	learnedCount := 0
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		generateGet := func() string { return []string{"a", "b", "nobody"}[r.IntN(3)] + " get " + generateObject(r, 0) }
		calls := make([]string, 1+r.IntN(6))
		for i := range calls {
			calls[i] = generateGet()
		}
		basePolicy := basePolicies[seed%3]
		output := learnFrom(t, basePolicy, calls)
		before := simulate.Compile(testAgent, loadManifests(t, []byte(basePolicy)).GetObjects(testAgent.Namespace))
		learnedCount += output.Learned
		for _, call := range calls {
			explanation := explainCall(output.agent, call)
			if !explanation.Allowed && (basePolicy == catalogManifest || explainCall(before, call).Allowed) {
				t.Fatalf("seed %d: %s is denied: %s\n%s\nexpected the call to be allowed",
					seed, call, explanation.Message, output.text)
			}
		}
		for range 20 {
			call := generateGet()
			if basePolicy != catalogManifest && explainCall(output.agent, call).Allowed &&
				!explainCall(before, call).Allowed {
				t.Fatalf("seed %d: %s is newly allowed by\n%s\nexpected the call to stay denied",
					seed, call, output.text)
			}
		}
	}
	if learnedCount < 300 {
		t.Errorf("only %d calls were learned from, expected at least 300", learnedCount)
	}
}
