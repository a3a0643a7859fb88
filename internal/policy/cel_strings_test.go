package policy

import (
	"strings"
	"testing"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/ext"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestStringFunctionsFailBeforeTheyAllocateTooMuch(t *testing.T) {
	env, err := cel.NewEnv(ext.Strings(), ext.Lists(), cel.Variable("text", cel.DynType), limitStringFunctions)
	testutil.RequireNoError(t, err)
	commas := strings.Repeat(",", 5<<20)
	type outcome struct {
		Value any
		Error string
	}
	for _, test := range []struct {
		source   string
		text     any
		expected outcome
	}{
		{`text.split(',').size()`, "a,b,c", outcome{Value: int64(3)}},
		{`text.split(',').size()`, commas, outcome{Error: "split: the result has more than 250000 items"}},
		{`text.split('').size()`, commas, outcome{Error: "split: the result has more than 250000 items"}},
		{`text.split(',', 2).size()`, commas, outcome{Value: int64(2)}},
		{`text.split(';').size()`, commas, outcome{Value: int64(1)}},
		{`text.replace(',', '--')`, "a,b", outcome{Value: "a--b"}},
		{`text.replace(',', '').size()`, commas, outcome{Value: int64(0)}},
		{`text.replace(',', '--')`, commas, outcome{Error: "replace: the string grows by more than 4 MiB"}},
		{`text.lowerAscii().substring(1, 3).reverse()`, "ABCD", outcome{Value: "cb"}},
		{`text.indexOf('C') + text.lastIndexOf('A', 2)`, "ABCD", outcome{Value: int64(2)}},
		{`text.lowerAscii()`, commas, outcome{Error: "lowerAscii: the string is longer than 4 MiB"}},
		{`text.reverse()`, commas, outcome{Error: "reverse: the string is longer than 4 MiB"}},
		{`text.reverse()[0]`, []int{1, 2}, outcome{Value: int64(2)}},
	} {
		checked, issues := env.Compile(test.source)
		testutil.RequireNoError(t, issues.Err())
		program := testutil.Must(env.Program(checked))(t)
		var actual outcome
		if result, _, err := program.Eval(map[string]any{"text": test.text}); err != nil {
			actual.Error = err.Error()
		} else {
			actual.Value = result.Value()
		}
		testutil.AssertEqual(t, test.source, test.expected, actual)
	}
}
