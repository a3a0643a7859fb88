package testsuite

import (
	"cmp"
	"fmt"
	"slices"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
)

type ruleID struct {
	namespace, permission string
	index                 int
}

// newRuleID omits namespace for a cluster permission, whose rule is reached from any namespace.
func newRuleID(namespace, permission string, index int) ruleID {
	if _, isCluster := policy.ParseClusterPermissionName(permission); isCluster {
		namespace = ""
	}
	return ruleID{namespace: namespace, permission: permission, index: index}
}

func (r *Runner) recordReachedRules(namespace string, explanation *policy.Explanation) {
	for _, trace := range explanation.Rules {
		// In mode Audit, the deciding rule allows without having passed every level.
		if trace.Level == policy.LevelAllowed || explanation.Allowed && trace.Rule == explanation.Rule {
			r.reached[newRuleID(namespace, trace.Permission, trace.Index)] = true
		}
	}
}

// Rule is a rule of a ToolPermission, with its file position.
type Rule struct {
	File       string   `json:"file"`
	Line       int      `json:"line"`
	Permission string   `json:"permission"`
	Index      int      `json:"index"`
	Tools      []string `json:"tools"`
}

// ComputeCoverage returns how many rules the runners' policies have, and those that allowed no case's
// call. A rule that several policies share is reached if it is in any.
func ComputeCoverage(runners []*Runner) (total int, unreached []Rule) {
	type ruleKey struct {
		manifest.Position
		permission string
		index      int
	}
	rules := map[ruleKey]Rule{}
	reached := map[ruleKey]bool{}
	for _, r := range runners {
		for _, permission := range r.set.ListAllPermissions() {
			fields := make([]policy.Problem, len(permission.Spec.Rules))
			for index := range fields {
				fields[index].Field = fmt.Sprintf("spec.rules[%d]", index)
			}
			for index, location := range r.set.LocatePermissionProblems(&permission, fields...) {
				key := ruleKey{Position: location.Position, permission: permission.Name, index: index}
				rules[key] = Rule{
					File:       location.File,
					Line:       location.Line,
					Permission: permission.Name,
					Index:      index,
					Tools:      permission.Spec.Rules[index].Tools,
				}
				id := newRuleID(permission.Namespace, permission.Name, index)
				reached[key] = reached[key] || r.reached[id]
			}
		}
	}
	unreached = []Rule{}
	for key, rule := range rules {
		if !reached[key] {
			unreached = append(unreached, rule)
		}
	}
	slices.SortFunc(unreached, func(a, b Rule) int {
		return cmp.Or(
			cmp.Compare(a.File, b.File),
			cmp.Compare(a.Line, b.Line),
			cmp.Compare(a.Permission, b.Permission),
			cmp.Compare(a.Index, b.Index),
		)
	})
	return len(rules), unreached
}
