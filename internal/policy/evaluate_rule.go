package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// ruleResult is the result of evaluating one rule for a call.
type ruleResult struct {
	entry   *ruleEntry
	failure failure
	// auditFailure is the failure that mode Audit ignored.
	auditFailure failure
	action       v1alpha1.Action
	// args is the rule's own copy of the arguments, with its values filled in.
	args    map[string]any
	confirm v1alpha1.Confirm
	// confirmGuardrail is the guardrail rule that requires confirmation, or nil.
	confirmGuardrail *guardrailRule
}

// recordCheck stores f as the result's failure, and reports whether evaluation continues.
func (result *ruleResult) recordCheck(f failure) bool {
	result.failure = f
	return !f.isFailure()
}

// evaluationMode selects how evaluateRule treats LevelArguments and LevelResource.
type evaluationMode int

const (
	// inLevelOrder reports the failure at the earliest level.
	inLevelOrder evaluationMode = iota
	// resourceFirst allows the same calls. It checks LevelResource early, because that is where the rules for one
	// tool differ, so it may report a failure at that level instead of an earlier one.
	resourceFirst
	// auditMode ignores invalid values, but never a violated bind or a key that differs only in case.
	auditMode
)

// evaluateRule evaluates one rule for a call, level by level in the order of the Level constants.
func (e *evaluation) evaluateRule(
	t *toolAccess, entry *ruleEntry, sentArgs map[string]any, mode evaluationMode,
) ruleResult {
	result := ruleResult{entry: entry}
	var failures fillFailures
	if !e.startRule(&result, &failures, sentArgs) {
		return result
	}
	if mode == resourceFirst &&
		(!result.recordCheck(failures.getFirst()) || !result.recordCheck(e.checkResource(entry))) {
		return result
	}
	if !result.recordCheck(newArgumentsFailure(e.checkKeySpelling(t, entry))) {
		return result
	}
	switch mode {
	case inLevelOrder:
		result.failure = e.checkValues(t, entry, failures.getFirst())
	case resourceFirst:
		result.failure = newArgumentsFailure(e.checkArguments(t, entry))
	case auditMode:
		if result.recordCheck(failures.bindFailure) {
			result.auditFailure = e.checkValues(t, entry, failures.defaultFailure)
		}
	}
	if !result.failure.isFailure() {
		e.applyGuardrails(&result, entry.permission)
	}
	return result
}

// startRule checks the user, tool and action levels, and fills in the result's arguments.
func (e *evaluation) startRule(result *ruleResult, failures *fillFailures, sentArgs map[string]any) bool {
	entry := result.entry
	if !result.recordCheck(e.checkUserAndTool(entry)) {
		return false
	}
	// A bind or default may read the action, and may also set the argument that determines the action.
	e.args = sentArgs
	e.action, _ = resolveAction(entry.tool, sentArgs)
	e.fillArguments(entry, failures)
	var err error
	e.action, err = resolveAction(entry.tool, e.args)
	if err == nil && !slices.Contains(entry.spec.Actions, e.action) {
		err = actionError(e.action)
	}
	result.action = e.action
	result.args = e.args
	if err != nil {
		return result.recordCheck(failure{level: LevelAction, reason: ActionNotAllowed, cause: err})
	}
	result.confirm = GetConfirmation(entry.spec, result.action)
	return true
}

// checkValues checks LevelArguments and then LevelResource. fillFailure comes from fillArguments.
func (e *evaluation) checkValues(t *toolAccess, entry *ruleEntry, fillFailure failure) failure {
	// If a bind or default could not be evaluated, its argument is missing, which is not the caller's error.
	if fillFailure.expression == nil {
		if err := e.checkArguments(t, entry); err != nil {
			return newArgumentsFailure(err)
		}
	}
	if fillFailure.isFailure() {
		return fillFailure
	}
	return e.checkResource(entry)
}

// checkUserAndTool checks the levels that do not depend on the arguments.
func (e *evaluation) checkUserAndTool(entry *ruleEntry) failure {
	switch {
	case !e.selectRole(entry.role):
		return e.roleFailure
	case entry.tool.schemaErr != nil:
		return failure{
			level:  LevelTool,
			reason: ToolNotAllowed,
			cause:  fmt.Errorf("the tool's inputSchema: %w", entry.tool.schemaErr),
		}
	case entry.missingArgument != "":
		return failure{
			level:  LevelTool,
			reason: ToolNotAllowed,
			cause:  fmt.Errorf("the rule requires the argument %q, which the tool lacks", entry.missingArgument),
		}
	}
	return failure{}
}

// applyGuardrails applies the guardrails to a call that a rule allows, and updates result.
func (e *evaluation) applyGuardrails(result *ruleResult, permission *Permission) {
	if permission.forbiddenReason != "" {
		result.failure = newGuardrailFailure(permission.forbiddenReason)
		return
	}
	switch matched, cause := e.policy.guardrails.findMatchingRule(e); {
	case matched == nil:
	case matched.Effect == v1alpha1.EffectDeny:
		result.failure = failure{level: LevelGuardrail, reason: GuardrailDenied, guardrail: matched, cause: cause}
	default:
		result.confirm = v1alpha1.ConfirmApprover
		result.confirmGuardrail = matched
	}
}

// newArgumentsFailure returns the failure at LevelArguments for err, or the zero failure if err is nil.
func newArgumentsFailure(err error) failure {
	if err == nil {
		return failure{}
	}
	return failure{level: LevelArguments, reason: InvalidArguments, cause: err}
}

// newConstraintFailure returns the failure of c at LevelResource. expr is the expression that failed, or nil.
func newConstraintFailure(c *constraint, expr *expression, cause error) failure {
	return failure{level: LevelResource, reason: ResourceNotAllowed, constraint: c, expression: expr, cause: cause}
}

type actionError v1alpha1.Action

func (e actionError) Error() string {
	return fmt.Sprintf("this call would %s, which you may not do with this tool", string(e))
}

type unlistedActionError struct{ *v1alpha1.ActionFrom }

func (u unlistedActionError) Error() string {
	return fmt.Sprintf("the argument %q must be one of %q", u.Argument, slices.Sorted(maps.Keys(u.Values)))
}

func resolveAction(t *compiledTool, args map[string]any) (v1alpha1.Action, error) {
	if t.ActionFrom == nil {
		return getFixedAction(t.Tool), nil
	}
	value, isText := args[t.ActionFrom.Argument].(string)
	if action, listed := t.ActionFrom.Values[value]; isText && listed {
		return action, nil
	}
	return "", unlistedActionError{t.ActionFrom}
}

// fillFailures are the failures, at LevelResource, to evaluate a rule's binds and defaults.
type fillFailures struct{ bindFailure, defaultFailure failure }

func (failures *fillFailures) getFirst() failure {
	if failures.bindFailure.isFailure() {
		return failures.bindFailure
	}
	return failures.defaultFailure
}

// fillArguments replaces e.args with a copy that has the rule's bound and default values. Their expressions
// read the arguments as they were sent.
func (e *evaluation) fillArguments(entry *ruleEntry, failures *fillFailures) {
	filled := e.args
	for i := range entry.arguments {
		arg := &entry.arguments[i]
		// An argument that the tool does not declare is not filled in, but is still bound if it is sent.
		if !arg.isFillable() && (!arg.isBound() || arg.path.IsAbsent(filled)) {
			continue
		}
		// A default that cannot be evaluated is a failure only if its argument is absent.
		value, err := arg.fillExpression.evaluateValue(e)
		f := keypath.Filler{Value: value, IsBind: arg.isBound()}
		next, changed := f.FillValue(filled, true, arg.path)
		switch {
		case err != nil && f.IsBind:
			failures.bindFailure = newConstraintFailure(arg.constraint, arg.fillExpression, err)
		case err != nil && changed:
			failures.defaultFailure = newConstraintFailure(arg.constraint, arg.fillExpression, err)
		case changed:
			filled = next.(map[string]any)
		}
		if f.Conflict != nil && !failures.bindFailure.isFailure() {
			failures.bindFailure = newConstraintFailure(arg.constraint, nil, f.Conflict)
		}
	}
	e.args = filled
}

// checkKeySpelling rejects a key that the tool could confuse with a key that a check reads.
func (e *evaluation) checkKeySpelling(t *toolAccess, entry *ruleEntry) error {
	for i := range entry.arguments {
		if arg := &entry.arguments[i]; len(arg.path) > 1 {
			if _, flattened := e.args[arg.key]; flattened {
				return fmt.Errorf("%q is a path, not a key; send it nested", arg.key)
			}
		}
	}
	var buffer [12]*keypath.Shape
	shapes := append(buffer[:0], t.shapes...)
	shapes = append(shapes, entry.shapes...)
	shapes = append(shapes, e.policy.guardrails.shapes...)
	return keypath.CheckCase(shapes, e.args)
}

// checkArguments rejects unknown arguments, and those that do not match the tool's schema.
func (e *evaluation) checkArguments(t *toolAccess, entry *ruleEntry) error {
	s := t.tool.schema
	unknown := ""
	found := false
	for name := range e.args {
		known := s != nil && (s.Properties.AllowsAdditional || s.Properties.DeclaresKey(name, &e.backtrackingTime)) ||
			s == nil && (slices.Contains(entry.argumentNames, name) || slices.Contains(t.catalogArguments, name))
		if !known && (!found || name < unknown) {
			unknown = name
			found = true
		}
	}
	switch {
	case found:
		declared := slices.Values(slices.Concat(entry.argumentNames, t.catalogArguments))
		if s != nil {
			declared = s.Properties.Named.ListNames()
		}
		return fmt.Errorf("there is no argument %q%s", textutil.Truncate(unknown, 256),
			formatSuggestion(unknown, declared))
	case s != nil:
		return s.Validate(e.args, &e.backtrackingTime)
	}
	return nil
}

// checkResource checks each entry of the rule's arguments, and its when.
func (e *evaluation) checkResource(entry *ruleEntry) failure {
	for i := range entry.arguments {
		if expr, err := e.checkArgument(&entry.arguments[i]); err != nil {
			return newConstraintFailure(entry.arguments[i].constraint, expr, err)
		}
	}
	if entry.when != nil {
		if err := entry.when.checkCondition(e); err != nil {
			return failure{level: LevelResource, reason: ResourceNotAllowed, expression: entry.when, cause: err}
		}
	}
	return failure{}
}

// checkArgument checks one constraint. If an expression in a pattern caused err, it is returned as failed.
func (e *evaluation) checkArgument(arg *argument) (failed *expression, err error) {
	set := arg.staticPatterns
	err = arg.path.Visit(e.args, func(value any) (err error) {
		if value != nil && arg.schema != nil {
			if err := arg.schema.Validate(value, &e.backtrackingTime); err != nil {
				return err
			}
		}
		if value == nil || arg.allow != nil && arg.isEmpty(value) {
			if arg.spec.Optional {
				return nil
			}
			return errRequired
		}
		if arg.allow == nil {
			return nil
		}
		if set == nil {
			if set, err = arg.evaluatePatterns(e); err != nil {
				if placeholder, ok := errors.AsType[*placeholderError](err); ok {
					failed = placeholder.expression
				}
				return err
			}
		}
		return checkPatterns(set, value)
	})
	return failed, err
}

var errRequired = errors.New("a value is required")
