package learn

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

func pickOne(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func generatePermissionSpec(r *rand.Rand) string {
	var rules []string
	for range 1 + r.IntN(2) {
		arguments := slices.DeleteFunc([]string{
			pickOne(r, "", "", `customer_id: {bind: user.sub}`,
				`customer_id: {schema: {enum: [user-a, user-b]}, optional: true}`),
			pickOne(r, "", `limit: {schema: {maximum: 6}, optional: true}`, `limit: {default: "3"}`),
			pickOne(r, "", "", `path: {paths: ["/data/**"], except: ["**/*.key"], optional: true}`,
				`path: {paths: ["/data/*/*.txt"], optional: true}`, `path: {schema: {maxLength: 18}}`),
		}, func(entry string) bool { return entry == "" })
		rules = append(rules, fmt.Sprintf("{tools: [%s], actions: [read, write], arguments: {%s}%s%s%s}",
			pickOne(r, `"*"`, "get"), strings.Join(arguments, ", "),
			pickOne(r, "", "", `, when: "user.sub != 'user-c'"`, `, when: "!has(args.query)"`),
			pickOne(r, "", ", confirm: None", ", confirm: User"),
			pickOne(r, "", "", ", redact: {fields: [pin]}", ", redact: {fields: [ssn]}")))
	}
	return pickOne(r, "", "mode: Audit, ") + "rules: [" + strings.Join(rules, ", ") + "]"
}

func generateCall(r *rand.Rand) string {
	user := pickOne(r, "a", "b", "c")
	if r.IntN(6) == 0 {
		return user + ` put {"text":"x"}`
	}
	owner := "user-" + pickOne(r, user, user, user, user, user, "a")
	members := slices.DeleteFunc([]string{
		pickOne(r, "", `"customer_id":"`+owner+`"`, `"customer_id":"`+owner+`"`, `"customer_id":null`),
		pickOne(r, "", "", `"limit":2`, `"limit":6`, `"limit":7`, `"limit":null`),
		pickOne(r, "", `"path":"/data/`+owner+"/"+pickOne(r, "a.txt", "a.txt", "a.key", "docs/b.txt",
			"../../etc/a.txt")+`"`),
		pickOne(r, "", "", "", `"query":"x"`),
	}, func(member string) bool { return member == "" })
	return user + " get {" + strings.Join(members, ",") + "}"
}

// listMaskedFields returns the fields of a sample result that a decision redacts.
func listMaskedFields(explanation *policy.Explanation, agent *simulate.Agent) (fields []string) {
	for _, trace := range explanation.Rules {
		redact := agent.Permission(trace.Permission).Spec.Rules[trace.Index].Redact
		if redact != nil && trace.Level == policy.LevelAllowed {
			fields = append(fields, redact.Fields...)
		}
	}
	return fields
}

// The reference is the input with every permission enforced. It is given the final arguments, which are
// what the server would receive.
func TestLearnedPolicyNeverExceedsTheInputsConstraints(t *testing.T) {
	allowedCount := 0
	for seed := range uint64(120) {
		r := rand.New(rand.NewPCG(seed, 1))
		manifests := buildTypedPolicy(generatePermissionSpec(r)) + buildPermission("second",
			`serviceAccounts: [bot], user: {trustHeader: true, when: "user.sub != 'user-a'"}`,
			generatePermissionSpec(r))
		reference := simulate.Compile(testAgent,
			loadManifests(
				t, []byte(strings.ReplaceAll(manifests, "mode: Audit, ", "")),
			).GetObjects(testAgent.Namespace))
		calls := make([]string, 2+r.IntN(12))
		for i := range calls {
			calls[i] = generateCall(r)
		}
		output := learnFrom(t, manifests, calls)
		if len(output.Cases) == 0 {
			continue // No call was learned from, which the command reports as an error.
		}
		for range 60 {
			calls = append(calls, generateCall(r))
		}
		for _, call := range calls {
			actual := explainCall(output.agent, call)
			if !actual.Allowed {
				continue
			}
			allowedCount++
			final := call[:len("a get ")] + string(strictjson.Encode(actual.Arguments))
			expected := explainCall(reference, final)
			problem := ""
			masked := listMaskedFields(&actual, output.agent)
			switch {
			case !expected.Allowed:
				problem = "is allowed, expected " + expected.Message
			case policy.RankConfirmation(actual.Confirm) < policy.RankConfirmation(expected.Confirm):
				problem = fmt.Sprintf("has confirm %s, expected %s", actual.Confirm, expected.Confirm)
			case slices.ContainsFunc(listMaskedFields(&expected, reference),
				func(field string) bool { return !slices.Contains(masked, field) }):
				problem = fmt.Sprintf("redacts %v, expected %v", masked, listMaskedFields(&expected, reference))
			}
			if problem != "" {
				t.Fatalf("seed %d: %s %s\ninput:%s\nlearned: %s", seed, final, problem, manifests, output.text)
			}
		}
	}
	if allowedCount < 1000 {
		t.Errorf("%d calls were allowed, expected at least 1000", allowedCount)
	}
}
