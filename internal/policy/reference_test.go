package policy_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

// The reference evaluator follows the manual step by step, with no index and no optimization. It shares
// no code with the package: each expression, schema and pattern that policytest draws has its meaning
// written out here in Go.

type referenceState struct {
	args   map[string]any
	user   policy.Claims
	labels []string
	tool   string
	action v1alpha1.Action
	role   *v1alpha1.AgentRole
}

func parseInteger(value any) (int64, bool) {
	number, ok := value.(json.Number)
	n, err := number.Int64()
	return n, ok && err == nil
}

// evaluateExpression evaluates the CEL expression source. It returns nil for an error.
func (state referenceState) evaluateExpression(source string) any {
	n, isNumber := parseInteger(state.args["n"])
	switch source {
	case "":
		return true
	case "user.site":
		return state.user["site"]
	case "role.attributes.site":
		var attributes map[string]any
		_ = json.Unmarshal(state.role.Spec.Attributes.Raw, &attributes)
		return attributes["site"]
	case "'a'", "'show'":
		return strings.Trim(source, "'")
	case "3", "9":
		return json.Number(source)
	case "!('seen' in session.labels)":
		return !slices.Contains(state.labels, "seen")
	case "action == 'delete'":
		return state.action == v1alpha1.ActionDelete
	case "tool == 'put'":
		return state.tool == "put"
	case "user.site == 'a'":
		if state.user["site"] != nil {
			return state.user["site"] == "a"
		}
	case "args.n < 5":
		if isNumber {
			return n < 5
		}
	default:
		panic(source)
	}
	return nil
}

func satisfiesConstraint(c v1alpha1.Constraint, value any) bool {
	if value == nil {
		return c.Optional
	}
	if c.Schema != nil {
		var schema struct{ Maximum int64 }
		_ = json.Unmarshal(c.Schema.Raw, &schema)
		if n, isNumber := parseInteger(value); !isNumber || n > schema.Maximum {
			return false
		}
	}
	text, isText := value.(string)
	isUnder := func(pattern string) bool {
		return strings.HasPrefix(path.Clean(text)+"/", strings.TrimSuffix(pattern, "**"))
	}
	return c.Paths == nil || isText && slices.ContainsFunc(c.Paths, isUnder) && !slices.ContainsFunc(c.Except, isUnder)
}

func getDeclaredProperties(tool v1alpha1.Tool) map[string]struct{ Type string } {
	var schema struct {
		Properties map[string]struct{ Type string }
	}
	_ = json.Unmarshal(tool.InputSchema.Raw, &schema)
	return schema.Properties
}

type outcome struct {
	reason  policy.Reason
	rule    string
	args    map[string]any
	bound   map[string]any
	confirm v1alpha1.Confirm
	// suspended is set if the rule only binds.
	suspended bool
}

func evaluateReferenceRule(
	state referenceState, tool v1alpha1.Tool, rule v1alpha1.Rule, guardrails []v1alpha1.ToolGuardrail,
) outcome {
	properties := getDeclaredProperties(tool)
	sent := state
	state.args = maps.Clone(state.args)
	o := outcome{args: state.args, bound: map[string]any{}}
	isSatisfied := true
	isUnfilled := false
	for name, c := range rule.Arguments {
		_, known := properties[name]
		if !known && !c.Optional {
			return outcome{reason: policy.ToolNotAllowed}
		}
		if source := c.Bind + c.Default; source != "" && known {
			value := sent.evaluateExpression(source)
			current, present := state.args[name]
			isUnfilled = isUnfilled || value == nil && (c.Bind != "" || !present)
			if !present && value != nil {
				state.args[name] = value
			}
			if c.Bind != "" {
				o.bound[name] = value
				isSatisfied = isSatisfied && (!present || current == value)
			}
		}
	}
	state.action = cmp.Or(tool.Action, v1alpha1.ActionWrite)
	if tool.ActionFrom != nil {
		op, _ := state.args["op"].(string)
		state.action = tool.ActionFrom.Values[op]
	}
	if !slices.Contains(rule.Actions, state.action) {
		return outcome{reason: policy.ActionNotAllowed}
	}
	if isUnfilled {
		return outcome{reason: policy.ResourceNotAllowed}
	}
	for name, value := range state.args {
		_, isText := value.(string)
		_, isNumber := parseInteger(value)
		if expected := properties[name].Type; (expected != "string" || !isText) &&
			(expected != "integer" || !isNumber) {
			return outcome{reason: policy.InvalidArguments}
		}
	}
	for name, c := range rule.Arguments {
		isSatisfied = isSatisfied && satisfiesConstraint(c, state.args[name])
	}
	if !isSatisfied || state.evaluateExpression(rule.When) != true {
		return outcome{reason: policy.ResourceNotAllowed}
	}
	o.confirm = cmp.Or(rule.Confirm, v1alpha1.ConfirmApprover)
	if rule.Confirm == "" && state.action == v1alpha1.ActionRead {
		o.confirm = v1alpha1.ConfirmNone
	}
	for _, guardrail := range guardrails {
		for _, prohibition := range guardrail.Spec.Rules {
			if state.evaluateExpression(prohibition.When) == false {
				continue
			}
			o.confirm = v1alpha1.ConfirmApprover
			if prohibition.Effect == v1alpha1.EffectDeny {
				return outcome{reason: policy.GuardrailDenied}
			}
		}
	}
	return o
}

func matchesAnyPattern(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// listOutcomes tries every rule of every permission of every role. policytest draws them in name order.
func listOutcomes(o policy.Objects, caller *policy.Caller, call policy.Call) (all []outcome) {
	for _, role := range o.Roles {
		state := referenceState{args: call.Arguments, labels: caller.Labels, tool: call.Name, role: &role}
		if role.Spec.User != nil {
			state.user = caller.Claimed
		}
		anonymous := role.Spec.User != nil && state.user == nil
		if !slices.Contains(role.Spec.ServiceAccounts, policytest.Agent.ServiceAccount) ||
			state.user != nil && state.evaluateExpression(role.Spec.User.When) != true {
			continue
		}
		for _, permission := range o.Permissions {
			for i, rule := range permission.Spec.Rules {
				for _, tool := range o.Servers[0].Spec.Tools {
					if !slices.Contains(role.Spec.Permissions, permission.Name) || tool.Name != call.Name ||
						!matchesAnyPattern(rule.Tools, tool.Name) {
						continue
					}
					current := outcome{reason: policy.Unauthenticated}
					if !anonymous {
						current = evaluateReferenceRule(state, tool, rule, o.Guardrails)
					}
					current.rule = fmt.Sprintf("%s/%s/%d", role.Name, permission.Name, i)
					current.suspended = role.Spec.Suspend
					all = append(all, current)
				}
			}
		}
	}
	return all
}

func decideByReference(o policy.Objects, caller *policy.Caller, call policy.Call) (chosen outcome, ambiguous bool) {
	order := []string{
		toolNotAllowed, unauthenticated, actionNotAllowed, invalid, resourceNotAllowed, guardrailDenied, "Approver",
		"User", "None",
	}
	rank := func(o outcome) int { return slices.Index(order, string(o.reason)+string(o.confirm)) }
	chosen = outcome{reason: policy.ToolNotAllowed}
	bound := map[string]any{}
	for _, current := range listOutcomes(o, caller, call) {
		if !current.suspended && rank(current) > rank(chosen) {
			chosen = current
		}
		for name, value := range current.bound {
			ambiguous = ambiguous || bound[name] != nil && bound[name] != value
			bound[name] = value
		}
	}
	ambiguous = ambiguous && chosen.reason == ""
	if ambiguous {
		chosen = outcome{reason: policy.ResourceNotAllowed, rule: chosen.rule}
	}
	return chosen, ambiguous
}
