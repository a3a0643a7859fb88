package policy

import (
	"maps"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/redact"
)

type compiledRule struct {
	spec       *v1alpha1.Rule
	permission *Permission
	index      int
	arguments  []argument
	when       *expression
	redactor   *redact.Redactor
	// isApproximation is set if the rule replaces a defective one, and has none of its conditions.
	isApproximation bool
	readSet
}

// readSet is what a rule, or a part of one, reads of a call.
type readSet struct {
	expressions []*expression
	// shapes has every key that is read, and argumentNames the top-level arguments that are mentioned.
	shapes        []*keypath.Shape
	argumentNames []string
}

func (s *readSet) merge(other readSet) {
	s.expressions = append(s.expressions, other.expressions...)
	s.shapes = sliceset.Union(s.shapes, other.shapes)
	s.argumentNames = sliceset.Union(s.argumentNames, other.argumentNames)
}

// compileExpression compiles source, and adds what it reads to the set.
func (s *readSet) compileExpression(r *problemReport, field, source string, usage expressionKind) *expression {
	expr := r.compileExpression(field, source, usage)
	if expr != nil {
		s.merge(readSet{expressions: []*expression{expr}, shapes: expr.shapes, argumentNames: expr.listArguments()})
	}
	return expr
}

func (s *readSet) readsVariable(variable string) bool {
	return slices.ContainsFunc(s.expressions, func(expr *expression) bool { return expr.readsVariable(variable) })
}

// argument is a constraint as it applies to one tool.
type argument struct {
	*constraint
	// path is the constraint's selector, unless the tool has an argument whose name is the whole key.
	path keypath.Selector
	// isUndeclared is set for an optional argument that the tool does not have. It is never filled in.
	isUndeclared bool
}

func (a *argument) isFillable() bool { return a.fillExpression != nil && !a.isUndeclared }
func (a *argument) isBound() bool    { return a.spec.Bind != "" }

func compileRule(spec *v1alpha1.Rule, field string, r *problemReport) *compiledRule {
	rule := &compiledRule{spec: spec}
	if len(spec.Tools) == 0 {
		r.addProblem(Invalid, field+".tools", `name at least one tool, or "*" for the whole catalog`)
	}
	if len(spec.Actions) == 0 {
		r.addProblem(Invalid, field+".actions", "name at least one of read, write and delete")
	}
	for i, action := range spec.Actions {
		if !slices.Contains(allActions, action) {
			checkEnum(r, formatIndex(field+".actions", i), action, allActions...)
		}
	}
	checkEnum(r, field+".confirm", spec.Confirm, "", v1alpha1.ConfirmNone, v1alpha1.ConfirmUser,
		v1alpha1.ConfirmApprover)
	rule.when = rule.compileExpression(r, field+".when", spec.When, conditionExpression)
	for _, key := range slices.Sorted(maps.Keys(spec.Arguments)) {
		c := compileConstraint(key, spec.Arguments[key])
		r.addProblems(formatArgumentField(field, key), c.problems)
		r.checkRoleRead(formatArgumentField(field, key), c.readsVariable)
		if c.selector != nil {
			rule.arguments = append(rule.arguments, argument{constraint: c, path: c.selector})
			rule.merge(c.readSet)
		}
	}
	if spec.Redact != nil {
		rule.redactor = compileRedactor(spec.Redact, field+".redact", r)
	}
	rule.shapes = keypath.MergeShapes(rule.shapes)
	return rule
}

func formatArgumentField(rule, key string) string { return rule + ".arguments[" + key + "]" }

// GetConfirmation returns who must agree to a call that the rule allows.
func GetConfirmation(rule *v1alpha1.Rule, action v1alpha1.Action) v1alpha1.Confirm {
	switch {
	case rule.Confirm != "":
		return rule.Confirm
	case action == v1alpha1.ActionRead:
		return v1alpha1.ConfirmNone
	}
	return v1alpha1.ConfirmApprover
}

// RankConfirmation ranks the kinds of confirmation: None is 0, User is 1 and Approver is 2.
func RankConfirmation(confirm v1alpha1.Confirm) int {
	ascending := []v1alpha1.Confirm{v1alpha1.ConfirmNone, v1alpha1.ConfirmUser, v1alpha1.ConfirmApprover}
	return slices.Index(ascending, confirm)
}

// coverage is a rule as it applies to one tool that it names.
type coverage struct {
	*compiledRule
	tool      *compiledTool
	arguments []argument
	// missingArgument is a required argument that the tool does not have. The rule then does not cover it.
	missingArgument string
}

func (rule *compiledRule) computeCoverage(t *compiledTool) coverage {
	c := coverage{compiledRule: rule, tool: t, arguments: rule.arguments}
	s, _ := t.getInputSchema()
	for i := 0; s != nil && i < len(rule.arguments); i++ {
		a := rule.arguments[i]
		if s.Properties.Named.Find(a.key) != nil {
			a.path = keypath.Selector{a.key}
		}
		key, _ := s.FindUndeclaredKey(a.path)
		a.isUndeclared = key != ""
		if a.isUndeclared && !a.spec.Optional {
			c.missingArgument = a.key
		}
		if a.isUndeclared || len(a.path) != len(rule.arguments[i].path) {
			c.arguments = slices.Clone(c.arguments)
			c.arguments[i] = a
		}
	}
	return c
}

// listActions returns those that the rule allows with the tool; none if it does not cover the tool.
func (c *coverage) listActions() []v1alpha1.Action {
	if !c.isUsable() {
		return nil
	}
	return slices.DeleteFunc(ListActions(c.tool.Tool), func(action v1alpha1.Action) bool {
		return !slices.Contains(c.spec.Actions, action)
	})
}

func (c *coverage) isUsable() bool { return c.missingArgument == "" && c.tool.schemaErr == nil }

func compileRedactor(spec *v1alpha1.Redact, field string, r *problemReport) *redact.Redactor {
	return redact.Compile(spec, func(list string, index int, err error) {
		r.addError(formatIndex(field+"."+list, index), err)
	})
}
