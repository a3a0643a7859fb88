package learn

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	// An argument becomes an enum if it has at most maxEnumValues values, with minRepeatsPerEnumValue uses on average.
	maxEnumValues          = 8
	minRepeatsPerEnumValue = 5
	maxExpressionLength    = 2048
)

// argumentProfile is a profile with the selector of its argument.
type argumentProfile struct {
	*profile
	name, selector string
	optional       bool
	// inList is true if the argument is a list, or is within one.
	inList bool
}

// isPlainName reports whether name can be a step of a selector.
func isPlainName(name string) bool { return name != "" && !strings.ContainsAny(name, ".[]*") }

// flattenArguments returns the profiles of the object's members that hold scalars, at any depth.
func (p *profile) flattenArguments(parent argumentProfile) (all []argumentProfile) {
	for _, name := range slices.Sorted(maps.Keys(p.members)) {
		m := p.members[name]
		if !isPlainName(name) {
			continue
		}
		arg := argumentProfile{
			profile:  m,
			name:     name,
			selector: strings.TrimPrefix(parent.selector+"."+name, "."),
			optional: parent.optional || m.presentCount < p.objects,
			inList:   parent.inList || m.lists > 0,
		}
		switch {
		case m.objects == 0 || m.scalars > 0 || m.unsupportedItems > 0 || m.lists > 0 && m.lists < m.presentCount:
			all = append(all, arg)
		case m.lists > 0:
			arg.selector += "[*]"
			fallthrough
		default:
			all = append(all, m.flattenArguments(arg)...)
		}
	}
	return all
}

// inferredConstraint restricts one argument, with either a constraint or a condition for the rule's when.
type inferredConstraint struct {
	argumentProfile
	constraint v1alpha1.Constraint
	when       string
}

// identifiesOwner reports whether the argument determines whose data the call accesses.
func (c *inferredConstraint) identifiesOwner() bool {
	isBoundToUser := c.constraint.Bind != "" || c.when != "" && len(c.claims) > 0
	return isBoundToUser && isRecordIDName(c.name) || isTenantName(c.name)
}

// inferenceContext has the inputs of inference other than the argument's own values.
type inferenceContext struct {
	isWrite bool
	// isOwnerFixed is true if another argument determines whose data is accessed, so that record ids may vary.
	isOwnerFixed bool
	// actionSelector is the argument that actionFrom reads.
	actionSelector string
}

// inferConstraint returns the strictest constraint that is likely to hold for the next call too.
func (a argumentProfile) inferConstraint(inference inferenceContext) (inferredConstraint, bool) {
	inferred := inferredConstraint{argumentProfile: a, constraint: v1alpha1.Constraint{Optional: a.optional}}
	if a.objects > 0 || a.unsupportedItems > 0 || a.scalars == 0 {
		return inferred, false
	}
	if inferred.inferUserBinding() || inferred.inferPatterns() {
		return inferred, true
	}
	var schema map[string]any
	switch {
	case a.isEnumerable(inference):
		formatKey := func(value any) string { return fmt.Sprintf("%v%[1]T", value) }
		values := slices.SortedFunc(maps.Keys(a.values), func(x, y any) int {
			return cmp.Compare(formatKey(x), formatKey(y))
		})
		schema = map[string]any{"enum": values}
	case a.numberCount == a.scalars && !isRecordIDName(a.name) && !isTenantName(a.name) &&
		max(a.maximum, -a.minimum) < 1e12:
		schema = map[string]any{
			"type":    "number",
			"minimum": formatInteger(-roundUpBound(-a.minimum)),
			"maximum": formatInteger(roundUpBound(a.maximum)),
		}
	default:
		return inferred, false
	}
	list := map[string]any{"type": "array", "items": schema}
	if a.lists == a.presentCount {
		schema = list
	} else if a.lists > 0 {
		schema = map[string]any{"anyOf": []any{schema, list}}
	}
	inferred.constraint.Schema = &runtime.RawExtension{Raw: strictjson.Encode(schema)}
	return inferred, true
}

// inferUserBinding binds the argument to a claim that it matched in every call, and reports whether it did.
func (c *inferredConstraint) inferUserBinding() bool {
	isID := isTenantName(c.name) || isRecordIDName(c.name)
	// A boolean or a number that equals a claim is more likely a coincidence than a dependency.
	isSignificant := isID || c.numberCount == 0 && !c.values[true] && !c.values[false] && !c.values[""] &&
		!isFreeTextName(c.name)
	// bind fills in an omitted argument, which is appropriate for an optional one only if it is an id.
	bindable := c.lists == 0 && c.nulls == 0 && (!c.optional || isID)
	switch {
	case !isSignificant:
	case bindable && len(c.claims) > 0:
		c.constraint = v1alpha1.Constraint{
			Bind:     formatMemberAccess("user", c.selectClaim(c.claims)),
			Optional: c.optional,
		}
	case len(c.claims) > 0 && isID && c.selector == c.name:
		c.when = c.buildClaimCondition()
	case len(c.claimLists) > 0 && !c.inList && !c.optional && c.selector == c.name:
		c.when = formatMemberAccess("args", c.name) + " in " + formatMemberAccess("user", c.selectClaim(c.claimLists))
	case bindable && !c.optional && isTenantName(c.name) && len(c.byUser) > 1 && len(c.values) > 1:
		// No claim maps users to tenants, and an enum would allow every tenant to every user.
		if table := strictjson.Encode(c.byUser); len(table) < maxExpressionLength {
			c.constraint.Bind = string(table) + "[user.sub]"
		}
	}
	return c.constraint.Bind != "" || c.when != ""
}

// buildClaimCondition compares an id with a claim in CEL where bind cannot, because the id has been null or a list.
func (c *inferredConstraint) buildClaimCondition() string {
	value := formatMemberAccess("args", c.name)
	claim := formatMemberAccess("user", c.selectClaim(c.claims))
	condition := value + " == " + claim
	if c.lists > 0 {
		condition = fmt.Sprintf(
			"(type(%[1]s) == list ? size(%[1]s) > 0 && %[1]s.all(item, item == %[2]s) : %[1]s == %[2]s)", value, claim)
	}
	if c.optional {
		condition = fmt.Sprintf("(!(%s in args) || %[2]s == null || type(%[2]s) == list && size(%[2]s) == 0 || %[3]s)",
			strictjson.Quote(c.name), value, condition)
	}
	return condition
}

// selectClaim chooses among claims that all match: the one named as the argument, else sub, else the first.
func (a argumentProfile) selectClaim(claims []string) string {
	for _, preferred := range []string{a.name, "sub"} {
		if slices.Contains(claims, preferred) {
			return preferred
		}
	}
	return claims[0]
}

var identifierPattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// formatMemberAccess returns the CEL expression that reads the member name of variable.
func formatMemberAccess(variable, name string) string {
	if identifierPattern.MatchString(name) && !slices.Contains([]string{"in", "true", "false", "null"}, name) {
		return variable + "." + name
	}
	return variable + "[" + string(strictjson.Quote(name)) + "]"
}

// inferPatterns sets the first of emails, urls and paths that matches every value, and reports whether one does.
func (c *inferredConstraint) inferPatterns() bool {
	if isFreeTextName(c.name) {
		return false
	}
	fields := map[match.Kind]*v1alpha1.Patterns{
		match.Emails: &c.constraint.Emails,
		match.URLs:   &c.constraint.URLs,
		match.Paths:  &c.constraint.Paths,
	}
	for _, kind := range []match.Kind{match.Emails, match.URLs, match.Paths} {
		if patterns := c.patterns[kind].listPatterns(); len(patterns) > 0 {
			*fields[kind] = patterns
			c.constraint.Optional = c.constraint.Optional || c.patterns[kind].hasBlankValue
			return true
		}
	}
	return false
}

func (a argumentProfile) isEnumerable(inference inferenceContext) bool {
	switch {
	case a.values == nil:
		return false
	case isTenantName(a.name) || a.selector == inference.actionSelector:
		return true
	case isRecordIDName(a.name):
		return !inference.isOwnerFixed
	case len(a.values) == 1 && (a.values[true] || a.values[false]):
		return inference.isWrite
	case a.numberCount > 0 || a.values[true] || a.values[false] || isFreeTextName(a.name):
		return false
	}
	return len(a.values) <= maxEnumValues && a.scalars >= minRepeatsPerEnumValue*len(a.values)
}

// roundUpBound returns 0 if value is not positive, and otherwise the first of 1, 2, 5, 10, 20, 50... that is >= value.
func roundUpBound(value float64) float64 {
	if value <= 0 {
		return 0
	}
	for scale := 1.0; ; scale *= 10 {
		for _, step := range []float64{1, 2, 5} {
			if value <= step*scale {
				return step * scale
			}
		}
	}
}

func formatInteger(value float64) json.Number {
	return json.Number(strconv.FormatInt(int64(value), 10))
}
