package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
)

type limit struct {
	spec *v1alpha1.Limit
	// source is the kind and name of the permission or guardrail that has the limit. It is empty for a role.
	source string
	// counter is complete except for its Amount, and its Key, which is a hash of identity and the call's values.
	counter     Counter
	identity    string
	per         v1alpha1.Per
	key, amount *expression
	tools       match.Globs
}

var scopeDescriptions = map[v1alpha1.Per]string{
	v1alpha1.PerAgent: "per agent", v1alpha1.PerNamespace: "per namespace", v1alpha1.PerUser: "per user",
	v1alpha1.PerSession: "per session", v1alpha1.PerIdenticalCall: "per identical call",
}

// compileLimits compiles spec.limits of the object with kind and name.
func compileLimits(kind, name string, specs []v1alpha1.Limit, r *problemReport) (limits []limit) {
	if clusterName, isCluster := ParseClusterPermissionName(name); isCluster {
		kind, name = "ClusterToolPermission", clusterName
	}
	for i := range specs {
		field := formatIndex("spec.limits", i)
		l := compileLimit(&specs[i], field, r)
		owner := strconv.Quote(name)
		if kind != "AgentRole" {
			l.source = formatKindAndName(kind, name)
			l.counter.Per += " (" + kind + " " + name + ")"
			owner = l.source
			if l.readsVariable(varRoleName) || l.readsVariable(varAttributes) {
				r.addProblem(Invalid, field, "cannot read role, because a limit of a %s applies through every role",
					kind)
			}
		}
		// The ledger stores counts under a hash of identity, so a change of this format resets them.
		l.identity = fmt.Sprintf("%s %d %s %q %q", owner, l.counter.Window/time.Millisecond, l.per, l.spec.Key,
			slices.Sorted(slices.Values(l.spec.Tools)))
		if l.spec.Calls == 0 {
			l.identity += fmt.Sprintf(" budget %q", l.spec.Amount)
		}
		limits = append(limits, l)
	}
	return limits
}

func compileLimit(spec *v1alpha1.Limit, field string, r *problemReport) limit {
	l := limit{spec: spec, per: cmp.Or(spec.Per, v1alpha1.PerAgent), tools: match.NewGlobs(spec.Tools)}
	checkEnum(r, field+".per", l.per, v1alpha1.PerAgent, v1alpha1.PerNamespace, v1alpha1.PerUser,
		v1alpha1.PerSession, v1alpha1.PerIdenticalCall)
	l.counter.IsShared = l.per == v1alpha1.PerNamespace
	l.key = r.compileExpression(field+".key", spec.Key, valueExpression)
	l.compileCapacity(field, r)
	if spec.Window != nil {
		l.counter.Window = spec.Window.Duration
		if l.counter.Window <= 0 {
			r.addProblem(Invalid, field+".window", "must be a positive duration, such as 1m")
		}
	} else if l.per != v1alpha1.PerSession {
		r.addProblem(Invalid, field+".window", "window may be left out only with per: Session")
	}
	l.counter.Per = scopeDescriptions[l.per]
	if spec.Key != "" {
		l.counter.Per = "per " + spec.Key
		if spec.Per != "" {
			r.addProblem(Invalid, field, "set per or key, not both")
		}
	}
	return l
}

func (l *limit) compileCapacity(field string, r *problemReport) {
	spec := l.spec
	switch isSum := spec.Amount != "" || spec.Maximum != 0; {
	case spec.Calls != 0 && (spec.Tokens != 0 || isSum), spec.Tokens != 0 && isSum:
		r.addProblem(Invalid, field, "set exactly one of calls, tokens and amount")
	case isSum:
		l.compileSum(field, r)
	case spec.Tokens != 0:
		l.counter.Tokens = int(spec.Tokens)
		if spec.Tokens < 1 || spec.Tokens > maxBudget {
			r.addProblem(Invalid, field+".tokens", "must be from 1 to %d", maxBudget)
		}
		if len(spec.Tools) > 0 {
			r.addProblem(Invalid, field+".tools", "tokens belong to no tool; to limit some models only, "+
				"put the limit on a ToolPermission that lists them")
		}
		if l.per == v1alpha1.PerIdenticalCall || l.readsVariable(varArgs) || l.readsVariable(varLabels) {
			r.addProblem(Invalid, field, "tokens cannot be counted per IdenticalCall, or by args or session.labels")
		}
	default:
		l.counter.Calls = int(spec.Calls)
		if spec.Calls < 1 {
			r.addProblem(Invalid, field+".calls", "must be at least 1; to allow no calls, remove the permission")
		}
	}
}

func (l *limit) compileSum(field string, r *problemReport) {
	if l.spec.Amount == "" {
		r.addProblem(Invalid, field+".amount", "give the CEL expression whose sum maximum bounds, such as args.cents")
	}
	l.amount = r.compileExpression(field+".amount", l.spec.Amount, numberExpression)
	l.counter.Expression = strings.Join(strings.Fields(l.spec.Amount), " ")
	maximum, isExact, err := ParseAmount(formatDouble(l.spec.Maximum))
	if err != nil || !isExact || maximum == 0 {
		r.addProblem(Invalid, field+".maximum", "must be above 0 and at most %d, with at most 6 decimal places",
			maxBudget)
	}
	l.counter.Maximum = maximum
}

func (l *limit) readsVariable(variable string) bool {
	return l.key.readsVariable(variable) || l.amount.readsVariable(variable)
}

func hasLimitReadingLabels(limits []limit) bool {
	return slices.ContainsFunc(limits, func(l limit) bool { return l.readsVariable(varLabels) })
}

// listCountedKinds returns the kinds of call that the limit counts.
func (l *limit) listCountedKinds() []Kind {
	if l.spec.Tokens != 0 {
		return tokenKinds
	}
	return countedKinds
}

// countsCall reports whether the limit counts calls of kind whose Call.Tool is tool.
func (l *limit) countsCall(kind Kind, tool string) bool {
	return slices.Contains(l.listCountedKinds(), kind) && (len(l.tools) == 0 || l.tools.Match(tool))
}

// listDenials returns the denials that replace a defective limit.
func (l *limit) listDenials() (denials []fallbackDenial) {
	if l.spec.Tokens != 0 {
		denials = append(denials, fallbackDenial{kinds: tokenKinds})
	}
	if l.spec.Tokens == 0 || l.spec.Calls != 0 || l.spec.Amount != "" {
		denials = append(denials, fallbackDenial{kinds: countedKinds, tools: l.tools})
	}
	return denials
}

// checkPermissionLimits warns of the limits that count none of a permission's calls.
func checkPermissionLimits(p *Permission, r *problemReport) {
	for i, l := range p.limits {
		field := formatIndex("spec.limits", i)
		names := p.ListTools()
		for _, kind := range []Kind{KindResource, KindPrompt} {
			if p.grantsKind(kind) {
				names = append(names, Call{Kind: kind}.Tool())
			}
		}
		switch isLLM := p.grantsKind(KindModel); {
		case l.spec.Tokens != 0 && !isLLM:
			r.addProblem(Ineffective, field+".tokens", "counts nothing, because the ToolServer %q has no models",
				p.Server.Name)
		case l.spec.Tokens == 0 && isLLM && len(names) == 0:
			r.addProblem(Ineffective, field, "counts nothing, because the permission has no tools; "+
				"limit requests to a model with tokens")
		}
		for j, glob := range l.tools {
			if pattern := l.spec.Tools[j]; !slices.ContainsFunc(names, glob.Match) {
				r.addProblem(Ineffective, formatIndex(field+".tools", j), "%q matches no tool of this permission%s",
					pattern, formatSuggestion(pattern, slices.Values(names)))
			}
		}
	}
}
