package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"

	"toolremit.dev/toolremit/internal/policy/internal/compilecache"
	"toolremit.dev/toolremit/internal/policy/internal/keypath"
)

const (
	maxExpressionCost   = 1_000_000
	maxExpressionLength = 4096
)

// The CEL variables. Their fields are declared individually, so that a misspelled field is an
// error at admission.
const (
	varArgs            = "args"
	varTool            = "tool"
	varAction          = "action"
	varServerName      = "server.name"
	varServerURL       = "server.url"
	varNamespace       = "agent.namespace"
	varServiceAccount  = "agent.serviceAccount"
	varNamespaceLabels = "agent.namespaceLabels"
	varRoleName        = "role.name"
	varAttributes      = "role.attributes"
	varUser            = "user"
	varSessionID       = "session.id"
	varLabels          = "session.labels"
	varNow             = "now"
)

// identityVariables are all that a role's user.when may read: they do not change from call to call.
var identityVariables = []string{
	varUser, varNamespace, varNamespaceLabels, varServiceAccount, varRoleName, varAttributes,
}

func getVariableTypes() map[string]*cel.Type {
	object := cel.MapType(cel.StringType, cel.DynType)
	return map[string]*cel.Type{
		varArgs:            object,
		varAttributes:      object,
		varUser:            object,
		varTool:            cel.StringType,
		varAction:          cel.StringType,
		varServerName:      cel.StringType,
		varServerURL:       cel.StringType,
		varNamespace:       cel.StringType,
		varServiceAccount:  cel.StringType,
		varNamespaceLabels: cel.MapType(cel.StringType, cel.StringType),
		varRoleName:        cel.StringType,
		varSessionID:       cel.StringType,
		varLabels:          cel.ListType(cel.StringType),
		varNow:             cel.TimestampType,
	}
}

var getCELEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.OptionalTypes(), ext.Strings(), ext.Sets(), ext.Lists(), ext.TwoVarComprehensions(),
		cel.CrossTypeNumericComparisons(true), cel.DefaultUTCTimeZone(true),
		cel.ParserExpressionSizeLimit(maxExpressionLength),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(),
			cel.ValidateTimestampLiterals()),
		cel.CustomTypeAdapter(jsonAdapter{}),
		limitStringFunctions,
	}
	for name, kind := range getVariableTypes() {
		options = append(options, cel.Variable(name, kind))
	}
	return cel.NewEnv(options...)
})

// expressionKind is how an expression is used, which restricts its result type and its variables.
type expressionKind int

const (
	conditionExpression expressionKind = iota
	userConditionExpression
	numberExpression
	valueExpression
)

// expression is a compiled CEL expression. It is immutable and shared.
type expression struct {
	source    string
	program   cel.Program
	variables []string
	// shapes has the keys of the arguments that it reads; the first is rooted at args.
	shapes []*keypath.Shape
}

// expressionCaches has a cache for each expressionKind.
var expressionCaches [valueExpression + 1]compilecache.Cache[*expression]

func compileExpression(source string, usage expressionKind) (*expression, error) {
	return expressionCaches[usage].GetOrCompile([]byte(source), func() (*expression, error) {
		return newExpression(source, usage)
	})
}

func newExpression(source string, usage expressionKind) (*expression, error) {
	env, err := getCELEnvironment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, convertIssueToError(issues.Errors()[0])
	}
	if err := checkResultType(checked.OutputType(), usage); err != nil {
		return nil, err
	}
	expr := &expression{source: source}
	declared := getVariableTypes()
	for _, reference := range checked.NativeRep().ReferenceMap() {
		if name := strings.TrimPrefix(reference.Name, "."); declared[name] != nil && !expr.readsVariable(name) {
			expr.variables = append(expr.variables, name)
		}
	}
	slices.Sort(expr.variables)
	for _, name := range expr.variables {
		if usage == userConditionExpression && !slices.Contains(identityVariables, name) {
			return nil, fmt.Errorf("cannot read %s: this condition sees only user, agent and role; "+
				"put the check in a rule's when", name)
		}
	}
	if expr.readsVariable(varArgs) {
		expr.shapes = findArgumentShapes(checked.NativeRep().Expr())
	}
	options := []cel.ProgramOption{cel.EvalOptions(cel.OptOptimize), newStrictComparisonOption(checked.NativeRep())}
	if !hasLinearCost(checked.NativeRep()) {
		options = append(options, cel.CostLimit(maxExpressionCost))
	}
	expr.program, err = env.Program(checked, options...)
	return expr, err
}

func convertIssueToError(issue *cel.Error) error {
	message := strings.TrimSuffix(issue.Message, " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") {
		variables := slices.Sorted(maps.Keys(getVariableTypes()))
		message += "; the variables are " + strings.Join(variables, ", ") + ", and text needs quotes"
	}
	return fmt.Errorf("not valid CEL at column %d: %s", issue.Location.Column()+1, message)
}

// jsonKinds are the kinds of CEL type that can be converted to JSON.
var jsonKinds = []types.Kind{
	types.BoolKind, types.StringKind, types.IntKind, types.UintKind, types.DoubleKind, types.ListKind, types.MapKind,
}

func checkResultType(result *cel.Type, usage expressionKind) error {
	switch kind := result.Kind(); {
	case kind == types.DynKind:
	case usage == numberExpression:
		if kind != types.IntKind && kind != types.UintKind && kind != types.DoubleKind {
			return fmt.Errorf("must be a number, but is of type %s", result)
		}
	case usage != valueExpression && kind != types.BoolKind:
		return fmt.Errorf("must be true or false, but is of type %s; compare it with something", result)
	case !slices.Contains(jsonKinds, kind):
		return fmt.Errorf(
			"must be a string, number, bool, list or map, but is of type %s; convert it, as with string()", result)
	}
	return nil
}

// hasLinearCost reports whether an expression has only operators whose work is bounded by the size of
// their input. Those run without the cost tracker, which takes longer than they do.
func hasLinearCost(tree *ast.AST) bool {
	costly := ast.MatchDescendants(ast.NavigateAST(tree), func(node ast.NavigableExpr) bool {
		if node.Kind() != ast.CallKind {
			return node.Kind() == ast.ComprehensionKind
		}
		return !slices.Contains([]string{
			"_&&_", "_||_", "!_", "_?_:_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in",
			"_[_]", "_?._", "_[?_]", "_-_", "_*_", "-_", "size", "startsWith", "endsWith", "orValue", "hasValue",
		}, node.AsCall().FunctionName())
	})
	return len(costly) == 0
}

func (expr *expression) readsVariable(variable string) bool {
	return expr != nil && slices.Contains(expr.variables, variable)
}

// listArguments returns the sorted names of the top-level arguments that the expression reads.
func (expr *expression) listArguments() []string {
	if len(expr.shapes) == 0 {
		return nil
	}
	return slices.Sorted(expr.shapes[0].Keys.ListNames())
}

var errConditionFalse = errors.New("the condition is false")

// checkCondition returns nil if the condition is true, errConditionFalse if it is false, or the evaluation error.
func (expr *expression) checkCondition(activation *evaluation) error {
	result, _, err := expr.program.Eval(activation)
	if err != nil {
		return err
	}
	isTrue, ok := result.(types.Bool)
	if !ok {
		return fmt.Errorf("the condition is of type %s, not true or false", result.Type().TypeName())
	}
	if !isTrue {
		return errConditionFalse
	}
	return nil
}

// evaluateValue returns the result in the types that strictjson.Decode returns. Null is an error: bound to an
// argument, it would often mean "all".
func (expr *expression) evaluateValue(activation *evaluation) (any, error) {
	result, _, err := expr.program.Eval(activation)
	if err != nil {
		return nil, err
	}
	value, err := convertToJSON(result)
	if err == nil && value == nil {
		err = errors.New("the value is null")
	}
	return value, err
}
