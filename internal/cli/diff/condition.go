package diff

import (
	"regexp"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	lru "github.com/hashicorp/golang-lru/v2"
)

// Macros stay unexpanded, so that a term prints as it was written.
var getParser = sync.OnceValues(func() (*cel.Env, error) { return cel.NewEnv(cel.OptionalTypes(), cel.ClearMacros()) })

// termCache avoids parsing a condition again for each tool and each agent.
var termCache, _ = lru.New[string, []string](4096)

// getTerms splits the CEL in source at each top-level &&, and returns each term in canonical form.
func getTerms(source string) []string {
	found, isCached := termCache.Get(source)
	if !isCached && source != "" {
		found = parseTerms(source)
		termCache.Add(source, found)
	}
	return found
}

func parseTerms(source string) []string {
	env, err := getParser()
	if err != nil {
		return []string{source}
	}
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return []string{source}
	}
	var found []string
	for pending := []ast.Expr{parsed.NativeRep().Expr()}; len(pending) > 0; pending = pending[1:] {
		if call := pending[0].AsCall(); call.FunctionName() == operators.LogicalAnd {
			pending = append(pending, call.Args()...)
		} else if text, err := cel.ExprToString(pending[0], parsed.NativeRep().SourceInfo()); err == nil {
			found = append(found, text)
		} else {
			return []string{source}
		}
	}
	return found
}

// implies reports whether wide is true wherever narrow is, because narrow has all of its terms.
func implies(narrow, wide string) bool {
	return narrow == wide || isSubset(getTerms(wide), getTerms(narrow))
}

var (
	claimTestPattern  = regexp.MustCompile(`^(user\.\w+) (?:== ("[^"\\]*")|in \[("[^"\\]*"(?:, "[^"\\]*")*)\])$`)
	quotedTextPattern = regexp.MustCompile(`"[^"]*"`)
	hasLabelPattern   = regexp.MustCompile(`^"[^"\\]*" in session\.labels$`)
	lacksLabelPattern = regexp.MustCompile(`^!\("[^"\\]*" in session\.labels\)$`)
)

// readsLabelsOnlyAs reports whether each term of a condition that reads labels has the given form.
func readsLabelsOnlyAs(form *regexp.Regexp, source string) bool {
	return !strings.Contains(source, "labels") || allMatch(getTerms(source), func(term string) bool {
		return !strings.Contains(term, "labels") || form.MatchString(term)
	})
}
