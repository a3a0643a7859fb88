package manifest

import (
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"toolremit.dev/toolremit/internal/policy"
)

// The API server's evaluator of CRD rules would link a second copy of CEL, and much of the API
// server, into `remit proxy`. The rules need only standard CEL, which a test verifies.
var getRuleEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(cel.Variable("self", cel.DynType), ext.Strings())
})

// rulePrograms caches a cel.Program for the text of each CRD rule that has been compiled.
var rulePrograms sync.Map

func compileRule(rule string) (cel.Program, error) {
	if program, ok := rulePrograms.Load(rule); ok {
		return program.(cel.Program), nil
	}
	env, err := getRuleEnvironment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(rule)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	program, err := env.Program(ast)
	if err == nil {
		rulePrograms.Store(rule, program)
	}
	return program, err
}

// isTransitionRule reports whether a rule applies only to updates.
func isTransitionRule(rule string) bool { return strings.Contains(rule, "oldSelf") }

// checkRules evaluates a schema's x-kubernetes-validations, as on creating the object.
func checkRules(path *field.Path, schema *structural.Structural, value any) []policy.Problem {
	var problems []policy.Problem
	for _, rule := range schema.XValidations {
		if isTransitionRule(rule.Rule) {
			continue
		}
		program, err := compileRule(rule.Rule)
		if err != nil {
			problems = append(problems, policy.Problem{Field: path.String(), Message: err.Error()})
		} else if result, _, _ := program.Eval(map[string]any{"self": value}); result != types.True {
			problems = append(problems, policy.Problem{Field: path.String(), Message: rule.Message})
		}
	}
	return problems
}
