package policy

import (
	"slices"
	"strings"
)

// isFrameworkTool reports whether name is outside the catalog, and matches the frameworkTools of some permission.
func (a *serverAccess) isFrameworkTool(name string) bool {
	return slices.ContainsFunc(a.bindings, func(binding roleBinding) bool {
		return binding.permission.MatchesFrameworkTool(name)
	})
}

// MatchesFrameworkTool reports whether spec.frameworkTools grants the tool name. It never grants a tool of the
// catalog, whose rules it would bypass.
func (p *Permission) MatchesFrameworkTool(name string) bool {
	return p.grantsKind(KindFrameworkTool) && p.Server.Tool(name) == nil && p.frameworkTools.Match(name)
}

func checkFrameworkToolPatterns(patterns []string, r *problemReport) {
	for i, pattern := range patterns {
		if pattern == "" || strings.HasPrefix(pattern, "*") {
			r.addProblem(Invalid, formatIndex("spec.frameworkTools", i),
				"%q could match any tool that is missing from the catalog; start it with text, as in extract-*",
				pattern)
		}
	}
}

// checkFrameworkToolCoverage reports the entries of spec.frameworkTools that have no effect on p's server.
func checkFrameworkToolCoverage(p *Permission, r *problemReport) {
	if protocol := p.Server.Spec.Protocol; len(p.frameworkTools) > 0 && !protocol.IsLLM() {
		r.addProblem(Ineffective, "spec.frameworkTools",
			"only an Anthropic or OpenAI server has framework tools, and %q is %s", p.Server.Name, protocol)
	}
	for i, name := range p.Spec.FrameworkTools {
		if p.Server.Tool(name) != nil {
			r.addProblem(Ineffective, formatIndex("spec.frameworkTools", i),
				"%q is in the catalog of %q, so only a rule can grant it", name, p.Server.Name)
		}
	}
}
