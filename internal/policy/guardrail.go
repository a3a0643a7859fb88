package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/match"
)

// guardrailSet is the compiled form of all guardrails that apply to a namespace.
type guardrailSet struct {
	// denyAllReason names a guardrail that is invalid or unreadable, or blocks the agent, and so denies everything.
	denyAllReason string
	// invalidNames are sorted.
	invalidNames []string
	blocks       []block
	origins      []originLimit
	rules        []guardrailRule
	limits       []limit
	shapes       []*keypath.Shape
}

type originLimit struct {
	guardrail string
	match.Origins
}

type guardrailRule struct {
	v1alpha1.GuardrailRule
	guardrail string
	when      *expression
}

// SelectGuardrails returns the guardrails that apply to a namespace. One with an invalid selector applies to all.
func SelectGuardrails(
	all []v1alpha1.ToolGuardrail, namespaceLabels map[string]string,
) (selected []v1alpha1.ToolGuardrail) {
	for _, guardrail := range all {
		selector, err := metav1.LabelSelectorAsSelector(guardrail.Spec.NamespaceSelector)
		if guardrail.Spec.NamespaceSelector == nil || err != nil || selector.Matches(labels.Set(namespaceLabels)) {
			selected = append(selected, guardrail)
		}
	}
	return selected
}

func compileGuardrails(objects *Objects) *guardrailSet {
	g := new(guardrailSet)
	invalidNames := slices.Clone(objects.UnreadableGuardrails)
	for i := range objects.Guardrails {
		var r problemReport
		if IsOutOfForce(objects.Guardrails[i].Spec.Validity, objects.GetTime()) {
			continue
		}
		g.addGuardrail(&objects.Guardrails[i], &r)
		if r.isInvalid {
			invalidNames = append(invalidNames, objects.Guardrails[i].Name)
		}
	}
	if len(invalidNames) > 0 {
		slices.Sort(invalidNames)
		cause := fmt.Sprintf("the guardrail %q cannot be understood, so it denies everything", invalidNames[0])
		return &guardrailSet{denyAllReason: cause, invalidNames: invalidNames}
	}
	slices.SortStableFunc(g.rules, func(a, b guardrailRule) int { return cmp.Compare(a.guardrail, b.guardrail) })
	slices.SortStableFunc(g.limits, func(a, b limit) int { return cmp.Compare(a.source, b.source) })
	slices.SortFunc(g.origins, func(a, b originLimit) int { return cmp.Compare(a.guardrail, b.guardrail) })
	return g
}

func (g *guardrailSet) addGuardrail(object *v1alpha1.ToolGuardrail, r *problemReport) {
	_, err := metav1.LabelSelectorAsSelector(object.Spec.NamespaceSelector)
	r.addError("spec.namespaceSelector", err)
	checkValidity(object.Spec.Validity, r)
	g.limits = append(g.limits, compileLimits("ToolGuardrail", object.Name, object.Spec.Limits, r)...)
	if spec := object.Spec.Block; spec != nil {
		checkBlock(spec, r)
		g.blocks = append(g.blocks, block{Block: *spec, guardrail: object.Name})
	}
	if object.Spec.Origins != nil {
		limit := originLimit{guardrail: object.Name}
		for i := range object.Spec.Origins {
			origins, err := match.ParseOrigins(object.Spec.Origins[i : i+1])
			r.addError(formatIndex("spec.origins", i), err)
			limit.Origins = append(limit.Origins, origins...)
		}
		g.origins = append(g.origins, limit)
	}
	for i := range object.Spec.TokenAudiences {
		_, err := match.ParseOrigins(object.Spec.TokenAudiences[i : i+1])
		r.addError(formatIndex("spec.tokenAudiences", i), err)
	}
	for i, spec := range object.Spec.Rules {
		field := formatIndex("spec.rules", i)
		checkEnum(r, field+".effect", spec.Effect, v1alpha1.EffectDeny, v1alpha1.EffectConfirm)
		if spec.When == "" {
			r.addProblem(Invalid, field+".when", "give a condition, or true to match every call")
		}
		if when := r.compileExpression(field+".when", spec.When, conditionExpression); when != nil {
			g.rules = append(g.rules, guardrailRule{GuardrailRule: spec, guardrail: object.Name, when: when})
			g.shapes = sliceset.Union(g.shapes, when.shapes)
		}
	}
}

// describeForbiddenURL returns why the sidecar may not call rawURL, or "" if it may.
func (g *guardrailSet) describeForbiddenURL(rawURL string) string {
	for _, limit := range g.origins {
		if rawURL != "" && !limit.Allows(rawURL) {
			origin, _ := match.NormalizeOrigin(rawURL)
			return fmt.Sprintf("the guardrail %q does not allow the origin %s", limit.guardrail, origin)
		}
	}
	return ""
}

func (g *guardrailSet) describeForbiddenEgress(entry v1alpha1.Egress) string {
	prefix, err := netip.ParsePrefix(entry.CIDR)
	for _, limit := range g.origins {
		if !limit.AllowsHost(entry.Host, int(entry.Port)) &&
			(err != nil || !limit.AllowsRange(prefix, int(entry.Port))) {
			return fmt.Sprintf("the guardrail %q does not allow %s on port %d", limit.guardrail, entry.Host+entry.CIDR,
				entry.Port)
		}
	}
	return ""
}

// findMatchingRule returns the first rule that denies the call, or else the first that requires confirmation. An
// evaluation error counts as a match, and is returned as cause.
func (g *guardrailSet) findMatchingRule(e *evaluation) (matched *guardrailRule, cause error) {
	for i := range g.rules {
		rule := &g.rules[i]
		if matched != nil && rule.Effect != v1alpha1.EffectDeny {
			continue
		}
		if err := e.checkGuardrail(rule.when); !errors.Is(err, errConditionFalse) {
			matched = rule
			cause = err
			if rule.Effect == v1alpha1.EffectDeny {
				break
			}
		}
	}
	return matched, cause
}

// deniesEveryCall reports whether a rule denies whatever the arguments, the session and the time are.
func (g *guardrailSet) deniesEveryCall(e *evaluation) bool {
	return slices.ContainsFunc(g.rules, func(rule guardrailRule) bool {
		return rule.Effect == v1alpha1.EffectDeny && e.checkGuardrail(rule.when) == nil
	})
}

func (g *guardrailSet) readsVariable(variable string) bool {
	return slices.ContainsFunc(g.rules, func(rule guardrailRule) bool { return rule.when.readsVariable(variable) })
}
