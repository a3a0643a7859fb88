package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestEveryCRDRuleCompiles(t *testing.T) {
	var checkSchema func(*structural.Structural)
	ruleCount := 0
	checkSchema = func(schema *structural.Structural) {
		if schema == nil {
			return
		}
		for _, rule := range schema.XValidations {
			_, err := compileRule(rule.Rule)
			if !isTransitionRule(rule.Rule) &&
				(err != nil || rule.Message == "" || strings.Contains(rule.Rule, "__")) {
				t.Errorf("%s needs a message, standard CEL and no escaped names: %v", rule.Rule, err)
			}
			ruleCount++
		}
		for _, property := range schema.Properties {
			checkSchema(&property)
		}
		checkSchema(schema.Items)
		if schema.AdditionalProperties != nil {
			checkSchema(schema.AdditionalProperties.Structural)
		}
	}
	for _, loader := range policyKinds {
		schema, err := loader.loadSchema()
		testutil.RequireNoError(t, err)
		checkSchema(schema.structure)
	}
	if ruleCount == 0 {
		t.Fatal("found no CRD rules, expected at least 1")
	}
}

// fullManifest sets most fields of each kind.
const fullManifest = apiVersionLine + `kind: ToolServer
metadata: {name: api}
spec:
  protocol: Anthropic
  url: https://api.example.com
  timeout: 30s
  headers: {a: b}
  delegate: [{prefix: p, server: s}]
  inspect: {url: "https://inspect.example.com", timeout: 5s}
  tools:
  - {name: a, actionFrom: {argument: op, values: {get: read}}, inputSchema: {type: object}, sessionLabels: [l],
     http: {method: GET, path: /a, query: [q]}}
---
` + apiVersionLine + `kind: ToolPermission
metadata: {name: api}
spec:
  server: api
  mode: Audit
  models: [m]
  mcp: {resources: ["**"], features: [Roots]}
  credential: {secret: {name: s, key: k}}
  rules:
  - tools: [a]
    actions: [read]
    confirm: User
    when: "true"
    redact: {fields: [f]}
    arguments: {a: {bind: user.sub}, b: {paths: [x], except: [z], optional: yes,
      schema: {const: 9007199254740993, default: 010}}}
---
` + apiVersionLine + `kind: AgentRole
metadata: {name: api}
spec:
  serviceAccounts: [a]
  attributes: {country: NO, since: 2026-01-05}
  user: {jwt: {issuer: "https://id.example.com", audiences: [a]}}
  limits: [{calls: 1, window: 1m, per: User, tools: [a]}]
---
` + apiVersionLine + `kind: ToolGuardrail
metadata: {name: api}
spec:
  namespaceSelector: {matchExpressions: [{key: env, operator: In, values: [prod]}]}
  origins: ["https://*.example.com"]
  rules: [{when: "true", effect: Deny}]
`

// forEachMutation mutates value in place, at each path and in several ways, and calls visit for each.
func forEachMutation(value any, path string, visit func(change string)) {
	replacements := []any{"", "x", int64(-1), true, []any{}, map[string]any{}}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			original := value[key]
			forEachMutation(original, path+"."+key, visit)
			delete(value, key)
			visit(path + "." + key + " left out")
			for _, value[key] = range replacements {
				visit(fmt.Sprintf("%s.%s = %#v", path, key, value[key]))
			}
			value[key] = original
		}
	case []any:
		original := value[0]
		forEachMutation(original, path+"[0]", visit)
		for _, value[0] = range replacements {
			visit(fmt.Sprintf("%s[0] = %#v", path, value[0]))
		}
		value[0] = original
	}
}

func TestAgreesWithTheAPIServer(t *testing.T) {
	cluster := testenv.StartCluster(t)

	t.Run("on what a file means", func(t *testing.T) {
		stored, err := cluster.RunKubectl("\ufeff"+strings.ReplaceAll(fullManifest, "\n", "\r\n"), "create",
			"--dry-run=server", "-n", "default", "-o", "yaml", "-f", "-")
		testutil.RequireNoError(t, err)
		actual := mustParse(t, fullManifest).Export()
		expected := mustParse(t, stored).Export()
		for i := range expected {
			if len(actual) != len(expected) || !reflect.DeepEqual(actual[i].Spec, expected[i].Spec) {
				t.Errorf("loaded %+v\nexpected the stored spec %+v", actual[i].Spec, expected[i].Spec)
			}
		}
	})

	t.Run("on what is rejected", func(t *testing.T) {
		for name, c := range rejectedManifests {
			output, err := cluster.RunKubectl(c.text, "create", "--dry-run=server", "-f", "-")
			if err == nil {
				t.Errorf("%s: the API server accepts the manifest: %s, expected a rejection", name, output)
			}
		}
	})

	t.Run("on every small change", func(t *testing.T) {
		acceptedCounts := map[bool]int{}
		for text := range strings.SplitSeq(fullManifest, "---\n") {
			var object unstructured.Unstructured
			testutil.RequireNoError(t, object.UnmarshalJSON([]byte(convertYAMLToJSON(text))))
			object.SetNamespace("default")
			forEachMutation(object.Object["spec"], object.GetKind(), func(change string) {
				encoded, _ := json.Marshal(object.Object)
				_, parseErr := parseText(string(encoded))
				serverErr := cluster.Client.Create(t.Context(), object.DeepCopy(), client.DryRunAll,
					client.FieldValidation("Strict"))
				acceptedCounts[serverErr == nil]++
				if (parseErr == nil) != (serverErr == nil) {
					t.Errorf("%s:\noffline: %v\nAPI server: %v\nexpected both to accept or both to reject",
						change, parseErr, serverErr)
				}
			})
		}
		if acceptedCounts[true] < 50 || acceptedCounts[false] < 50 {
			t.Errorf("mutations by acceptance are %v, expected at least 50 accepted and 50 rejected", acceptedCounts)
		}
	})
}
