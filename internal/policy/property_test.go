package policy_test

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

func TestMain(m *testing.M) {
	policytest.SetDefaultSeed()
	os.Exit(m.Run())
}

// forEachSampledCall checks a property of a generated policy on some of the calls.
func forEachSampledCall(t *rapid.T, check func(*policy.Caller, policy.Call)) {
	callers := policytest.ListCallers()
	calls := policytest.ListCalls()
	const stride = 5
	start := rapid.IntRange(0, 1000).Draw(t, "start")
	for i := range len(calls) / stride {
		check(callers[(start+i)%len(callers)], calls[(start+i*(stride+2))%len(calls)])
	}
}

func TestDecideAgreesWithTheReference(t *testing.T) {
	outcomeCounts := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		o := policytest.DrawObjects(t)
		p := policy.Compile(policytest.Agent, o)
		forEachSampledCall(t, func(caller *policy.Caller, call policy.Call) {
			expected, ambiguous := decideByReference(o, caller, call)
			actual := p.Decide(caller, call)
			// If no rule names the tool, the reason shows whether signing in would give the caller any permission.
			if expected.reason == policy.ToolNotAllowed && actual.Reason == policy.Unauthenticated &&
				caller.Claimed == nil && actual.Rule == "" {
				expected.reason = actual.Reason
			}
			if actual.Allowed != (expected.reason == "") || actual.Reason != expected.reason ||
				actual.Rule != expected.rule || actual.Confirm != expected.confirm ||
				!maps.Equal(actual.Arguments, expected.args) {
				t.Fatalf("%+v by %+v:\ngot  %+v\nexpected %+v", call, caller, actual, expected)
			}
			explained := p.Explain(caller, call).Decision
			explained.Redactor = actual.Redactor
			if !reflect.DeepEqual(explained, actual) {
				t.Fatalf("%+v:\nExplain %+v\nDecide  %+v\nexpected equal decisions", call, explained, actual)
			}
			if actual.Allowed && !p.NewView(caller, call.Server).Allows(policy.KindTool, call.Name) {
				t.Fatalf("%+v is allowed, expected the view to list its tool", call)
			}
			outcomeCounts[fmt.Sprint(actual.Reason, actual.Confirm, ambiguous)]++
		})
	})
	// Six reasons, three kinds of confirmation and ambiguity.
	if len(outcomeCounts) != 10 {
		t.Errorf("the generated cases have the outcomes %v, expected 10 distinct outcomes", outcomeCounts)
	}
}

func TestRemovingARuleNeverAllowsMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := policytest.DrawObjects(t)
		reduced := policytest.CloneObjects(o)
		spec := &reduced.Permissions[rapid.IntRange(0, len(o.Permissions)-1).Draw(t, "permission")].Spec
		i := rapid.IntRange(0, len(spec.Rules)-1).Draw(t, "rule")
		spec.Rules = slices.Delete(spec.Rules, i, i+1)
		before := policy.Compile(policytest.Agent, o)
		after := policy.Compile(policytest.Agent, reduced)
		forEachSampledCall(t, func(caller *policy.Caller, call policy.Call) {
			oldDecision := before.Decide(caller, call)
			newDecision := after.Decide(caller, call)
			if newDecision.Allowed && !strings.Contains(oldDecision.Message, "ambiguous") &&
				(!oldDecision.Allowed ||
					policy.RankConfirmation(newDecision.Confirm) < policy.RankConfirmation(oldDecision.Confirm)) {
				t.Fatalf("%+v:\nwas %+v\nis  %+v\nexpected a decision that is at least as strict",
					call, oldDecision, newDecision)
			}
		})
	})
}

func TestForwardedArgumentsEqualCheckedArguments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := policytest.DrawObjects(t)
		o.Permissions[0].Spec.Mode = policytest.DrawChoice(t, v1alpha1.ModeEnforce, v1alpha1.ModeAudit)
		p := policy.Compile(policytest.Agent, o)
		forEachSampledCall(t, func(caller *policy.Caller, call policy.Call) {
			sent := maps.Clone(call.Arguments)
			d := p.Decide(caller, call)
			if !maps.Equal(sent, call.Arguments) {
				t.Fatalf("Decide changed the arguments %v to %v, expected no change", sent, call.Arguments)
			}
			if !d.Allowed {
				return
			}
			for name, value := range sent {
				if d.Arguments[name] != value {
					t.Fatalf("%v was forwarded as %v, expected the value %v to be unchanged", sent, d.Arguments, value)
				}
			}
			// If they are sent again, the final arguments pass the same rule, which does not change them.
			call.Arguments = d.Arguments
			repeated := p.Explain(caller, call)
			isRejected := d.Reason == "" && !slices.Contains(repeated.Allowing, d.Rule)
			isChanged := repeated.Rule == d.Rule && repeated.Allowed && !maps.Equal(repeated.Arguments, d.Arguments)
			if isRejected || isChanged {
				t.Fatalf("%+v:\nfirst %+v\nagain %+v\nexpected the call to be allowed unchanged", call, d, repeated)
			}
		})
	})
}
