package policy

import (
	"crypto/x509"
	"fmt"
	"iter"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// problemReport collects an object's problems while it is compiled, so that validation and enforcement
// interpret the object with the same code.
type problemReport struct {
	problems  []Problem
	isInvalid bool
	// forbidsRole makes an expression that reads role invalid.
	forbidsRole bool
}

func (r *problemReport) addProblem(severity Severity, field, format string, args ...any) {
	r.problems = append(r.problems, Problem{Field: field, Message: fmt.Sprintf(format, args...), Severity: severity})
	r.isInvalid = r.isInvalid || severity == Invalid
}

// addProblems adds problems whose field paths are relative to prefix.
func (r *problemReport) addProblems(prefix string, problems []Problem) {
	for _, problem := range problems {
		r.addProblem(problem.Severity, prefix+problem.Field, "%s", problem.Message)
	}
}

// addError adds err, unless it is nil, as an Invalid problem.
func (r *problemReport) addError(field string, err error) {
	if err != nil {
		r.addProblem(Invalid, field, "%v", err)
	}
}

func (r *problemReport) compileExpression(field, source string, usage expressionKind) *expression {
	if source == "" {
		return nil
	}
	expr, err := compileExpression(source, usage)
	r.addError(field, err)
	r.checkRoleRead(field, expr.readsVariable)
	return expr
}

// checkRoleRead reports field if forbidsRole is set and readsVariable is true for a variable of role.
func (r *problemReport) checkRoleRead(field string, readsVariable func(name string) bool) {
	if r.forbidsRole && (readsVariable(varRoleName) || readsVariable(varAttributes)) {
		r.addProblem(Invalid, field, "a ClusterToolPermission cannot read role, which a tenant writes; "+
			"use agent.namespace or agent.namespaceLabels")
	}
}

func (r *problemReport) checkURL(field, rawURL string) {
	if _, err := match.NormalizeOrigin(rawURL); err != nil {
		r.addProblem(Invalid, field, "not a usable URL: %v", err)
	} else if !strings.HasPrefix(rawURL, "http://") && !strings.HasPrefix(rawURL, "https://") {
		r.addProblem(Invalid, field, "must start with http:// or https://")
	} else if strings.Contains(rawURL, "#") {
		r.addProblem(Invalid, field, "a fragment is never sent; remove the # and what follows")
	}
}

func (r *problemReport) checkCertificates(field, bundle string) {
	if bundle != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(bundle)) {
		r.addProblem(Invalid, field, "holds no certificate; "+
			"give the PEM text that starts with -----BEGIN CERTIFICATE-----, not base64 of it")
	}
}

// checkEnum rejects a value outside an enumeration. Files reach the compiler without passing an API server.
func checkEnum[T ~string](r *problemReport, field string, value T, allowed ...T) {
	if slices.Contains(allowed, value) {
		return
	}
	var names []string
	for _, name := range allowed {
		if name != "" {
			names = append(names, string(name))
		}
	}
	r.addProblem(Invalid, field, "%q is not one of %s", value, strings.Join(names, ", "))
}

func formatIndex(field string, index int) string { return fmt.Sprintf("%s[%d]", field, index) }

// formatSuggestion returns a clause that names the candidate nearest to a misspelled name, or "".
func formatSuggestion(name string, candidates iter.Seq[string]) string {
	return textutil.FormatSuggestion(strings.ReplaceAll(name, "*", ""), slices.Sorted(candidates))
}
