package policy

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/match"
)

func listToolNames(tools []v1alpha1.Tool) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range tools {
			if !yield(tools[i].Name) {
				return
			}
		}
	}
}

// checkRuleCoverage warns about the parts of a rule that have no effect with the server's catalog.
func checkRuleCoverage(rule *compiledRule, coverages []coverage, r *problemReport) {
	field := formatIndex("spec.rules", rule.index)
	server := rule.permission.Server
	for i, pattern := range rule.spec.Tools {
		glob := match.NewGlob(pattern)
		if !slices.ContainsFunc(coverages, func(c coverage) bool { return glob.Match(c.tool.Name) }) {
			r.addProblem(Ineffective, formatIndex(field+".tools", i), "%q matches no tool in the catalog of %q%s",
				pattern, server.Name, formatSuggestion(pattern, listToolNames(server.Spec.Tools)))
		}
	}
	if len(coverages) == 0 {
		return
	}
	var toolActions []v1alpha1.Action
	var relevant []coverage
	for _, c := range coverages {
		actions := ListActions(c.tool.Tool)
		toolActions = sliceset.Union(toolActions, actions)
		isAllowed := func(action v1alpha1.Action) bool { return slices.Contains(rule.spec.Actions, action) }
		if !slices.ContainsFunc(actions, isAllowed) {
			continue
		}
		if c.tool.schemaErr != nil {
			r.addProblem(Ineffective, field+".tools", "does not cover %q, whose inputSchema cannot be used",
				c.tool.Name)
		} else {
			relevant = append(relevant, c)
		}
	}
	for i, action := range rule.spec.Actions {
		if !slices.Contains(toolActions, action) {
			r.addProblem(Ineffective, formatIndex(field+".actions", i),
				"none of the rule's tools has the action %s; they have %s", action, toolActions)
		}
	}
	for i := range rule.arguments {
		checkArgumentDeclared(i, relevant, formatArgumentField(field, rule.arguments[i].key), r)
	}
	if rule.when == nil || len(relevant) == 0 {
		return
	}
	for _, name := range rule.when.listArguments() {
		lacking, hint := findToolsLackingArgument(relevant, func(*coverage) keypath.Selector {
			return keypath.Selector{name}
		})
		if len(lacking) == len(relevant) {
			r.addProblem(Ineffective, field+".when", "reads args.%s, which none of the rule's tools declares%s", name,
				hint)
		}
	}
}

func checkArgumentDeclared(argumentIndex int, coverages []coverage, field string, r *problemReport) {
	lacking, hint := findToolsLackingArgument(coverages, func(c *coverage) keypath.Selector {
		return c.arguments[argumentIndex].path
	})
	const maxListedTools = 5
	switch {
	case len(lacking) == 0:
	case len(lacking) == len(coverages) && coverages[0].arguments[argumentIndex].spec.Optional:
		r.addProblem(Ineffective, field, "none of the rule's tools declares this argument, so it checks nothing%s",
			hint)
	case coverages[0].arguments[argumentIndex].spec.Optional:
	case len(lacking) > maxListedTools:
		r.addProblem(Ineffective, field,
			"the rule does not cover %s and %d more, whose inputSchema lacks this argument%s",
			strings.Join(lacking[:maxListedTools], ", "), len(lacking)-maxListedTools, hint)
	default:
		r.addProblem(Ineffective, field, "the rule does not cover %s, whose inputSchema lacks this argument%s",
			strings.Join(lacking, ", "), hint)
	}
}

// findToolsLackingArgument returns the tools whose schema lacks the argument at path, and a spelling suggestion.
func findToolsLackingArgument(
	coverages []coverage, path func(*coverage) keypath.Selector,
) (tools []string, hint string) {
	for i := range coverages {
		if s := coverages[i].tool.schema; s != nil {
			if key, declaredKeys := s.FindUndeclaredKey(path(&coverages[i])); key != "" {
				tools = append(tools, coverages[i].tool.Name)
				hint = cmp.Or(hint, formatSuggestion(key, slices.Values(declaredKeys)))
			}
		}
	}
	return tools, hint
}
