package policy

import (
	"fmt"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// maxStringBytes bounds a string that CEL converts to runes, and what one replace adds to a string.
const maxStringBytes = 4 << 20

// stringChecks maps a function name to the check of its arguments. CEL adds a function's cost only
// after it has run, when its memory is already allocated.
var stringChecks = map[string]func(text string, args []ref.Val) error{
	"charAt": checkStringLength, "indexOf": checkStringLength, "lastIndexOf": checkStringLength,
	"lowerAscii": checkStringLength, "upperAscii": checkStringLength, "substring": checkStringLength,
	"reverse": checkStringLength, "split": checkSplit, "replace": checkReplace,
}

func checkStringLength(text string, _ []ref.Val) error {
	if len(text) > maxStringBytes {
		return fmt.Errorf("the string is longer than %d MiB", maxStringBytes>>20)
	}
	return nil
}

func checkSplit(text string, args []ref.Val) error {
	if countMatches(text, args, 1) > strictjson.MaxValues {
		return fmt.Errorf("the result has more than %d items", strictjson.MaxValues)
	}
	return nil
}

func checkReplace(text string, args []ref.Val) error {
	old, _ := args[0].(types.String)
	replacement, _ := args[1].(types.String)
	if countMatches(text, args, 2)*int64(len(replacement)-len(old)) > maxStringBytes {
		return fmt.Errorf("the string grows by more than %d MiB", maxStringBytes>>20)
	}
	return nil
}

// countMatches counts args[0] in text, up to the optional limit at args[limitIndex].
func countMatches(text string, args []ref.Val, limitIndex int) int64 {
	pattern, _ := args[0].(types.String)
	count := int64(strings.Count(text, string(pattern)))
	if len(args) > limitIndex {
		if limit, ok := args[limitIndex].(types.Int); ok && limit >= 0 {
			return min(count, int64(limit))
		}
	}
	return count
}

// limitStringFunctions is a cel.EnvOption that puts stringChecks before the functions of ext.Strings.
func limitStringFunctions(env *cel.Env) (*cel.Env, error) {
	declared := env.Functions()
	for name, check := range stringChecks {
		bindings, err := declared[name].Bindings()
		if err != nil {
			return nil, err
		}
		for _, overload := range declared[name].OverloadDecls() {
			for _, binding := range bindings {
				if binding.Operator != overload.ID() || !overload.ArgTypes()[0].IsExactType(types.StringType) {
					continue
				}
				checked := cel.FunctionBinding(wrapWithCheck(name, binding, check))
				redeclared := cel.MemberOverload(overload.ID(), overload.ArgTypes(), overload.ResultType(), checked)
				if env, err = cel.Function(name, redeclared)(env); err != nil {
					return nil, err
				}
			}
		}
	}
	return env, nil
}

func wrapWithCheck(
	name string, binding *functions.Overload, check func(string, []ref.Val) error,
) functions.FunctionOp {
	return func(args ...ref.Val) ref.Val {
		text, _ := args[0].(types.String)
		if err := check(string(text), args[1:]); err != nil {
			return types.NewErr("%s: %v", name, err)
		}
		switch {
		case len(args) == 1 && binding.Unary != nil:
			return binding.Unary(args[0])
		case len(args) == 2 && binding.Binary != nil:
			return binding.Binary(args[0], args[1])
		}
		return binding.Function(args...)
	}
}
