package policy

import (
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// getVerifiedUser returns the claims of the caller's token, or nil. Every role that accepts it has the same claims.
func (c *Caller) getVerifiedUser() (user Claims) {
	firstRole := ""
	for name, claims := range c.Verified {
		if user == nil || name < firstRole {
			user = claims
			firstRole = name
		}
	}
	return user
}

// getRecordedUser returns the user that the call's audit record shows: a verified one, or else the header's.
func (e *evaluation) getRecordedUser() Claims {
	if e.server != nil && slices.Contains(e.policy.clusterServers, e.server.Name) {
		return e.caller.getPlatformUser()
	}
	if user := e.caller.getVerifiedUser(); user != nil || !e.policy.trustsHeader {
		return user
	}
	return e.caller.Claimed
}

// checkGuardrail evaluates a guardrail's condition with the recorded user instead of the role's user.
func (e *evaluation) checkGuardrail(when *expression) error {
	if !when.readsVariable(varUser) {
		return when.checkCondition(e)
	}
	roleUser := e.user
	e.user = e.getRecordedUser()
	err := when.checkCondition(e)
	e.user = roleUser
	return err
}

// listUnguardedClaims returns the sorted claims that a condition reads and never tests for presence.
func listUnguardedClaims(source string) []string {
	env, err := getCELEnvironment()
	if err != nil {
		return nil
	}
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return nil
	}
	var read, tested []string
	ast.PreOrderVisit(parsed.NativeRep().Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		switch claim, isTest := findClaimAccess(node); {
		case claim == "":
		case isTest:
			tested = append(tested, claim)
		default:
			read = append(read, claim)
		}
	}))
	read = slices.DeleteFunc(read, func(claim string) bool { return slices.Contains(tested, claim) })
	return slices.Compact(slices.Sorted(slices.Values(read)))
}

// findClaimAccess returns the claim of user that node accesses, or "". isTest is set if the claim may be missing.
func findClaimAccess(node ast.Expr) (claim string, isTest bool) {
	if node.Kind() == ast.SelectKind && node.AsSelect().Operand().AsIdent() == varUser {
		return node.AsSelect().FieldName(), node.AsSelect().IsTestOnly()
	}
	if node.Kind() != ast.CallKind || len(node.AsCall().Args()) != 2 {
		return "", false
	}
	function := node.AsCall().FunctionName()
	operand := node.AsCall().Args()[0]
	key := node.AsCall().Args()[1]
	switch function {
	case operators.In:
		operand, key = key, operand
	case operators.Index, operators.OptIndex, operators.OptSelect:
	default:
		return "", false
	}
	if operand.AsIdent() != varUser || key.Kind() != ast.LiteralKind {
		return "", false
	}
	claim, _ = key.AsLiteral().Value().(string)
	return claim, function != operators.Index
}

// checkUnguardedClaims warns of each claim whose absence is an error, and so a match, in a guardrail's condition.
func checkUnguardedClaims(source, field string, r *problemReport) {
	for _, claim := range listUnguardedClaims(source) {
		r.addProblem(Ineffective, field, "reads the claim %q without testing for it, "+
			"so the rule also matches calls that have no user or lack that claim; "+
			"write user[?%[1]q].orValue(...), or test %[1]q in user first", claim)
	}
}
