package policy

import (
	"errors"
	"sync"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// evaluation is the state of one decision, and the variables that CEL can read in it.
type evaluation struct {
	policy *Policy
	caller Caller
	server *Server
	tool   string
	action v1alpha1.Action
	args   map[string]any
	// isStatic hides the variables that change from call to call, so that a true condition is true for every call.
	isStatic bool
	// isAnyUser makes every role apply and hides the user, so that a true condition is true for every user.
	isAnyUser bool
	// backtrackingTime is the total time spent on the call's patterns that RE2 cannot run.
	backtrackingTime time.Duration

	// role is the role being evaluated. It applies to the caller if roleFailure is the zero failure.
	role        *compiledRole
	user        Claims
	roleFailure failure
}

var evaluationPool = sync.Pool{New: func() any { return new(evaluation) }}

// acquireEvaluation returns a pooled evaluation, which must be released. A nil caller has no user and no session.
func (p *Policy) acquireEvaluation(caller *Caller, server *Server) *evaluation {
	e := evaluationPool.Get().(*evaluation)
	e.policy = p
	e.server = server
	if caller != nil {
		e.caller = *caller
	}
	return e
}

func (e *evaluation) release() {
	*e = evaluation{}
	evaluationPool.Put(e)
}

var errNoUser = errors.New("the role needs a user, and the call has none that it accepts")

// selectRole makes role the current role for CEL, and reports whether it applies to the caller.
func (e *evaluation) selectRole(role *compiledRole) bool {
	if e.role != role {
		e.roleFailure = e.findTenantFailure(role)
		e.role = role
		e.user = role.getClaims(&e.caller)
		switch {
		case e.isAnyUser, e.roleFailure.isFailure():
		case role.spec.User != nil && e.user == nil:
			e.roleFailure = failure{level: LevelUser, reason: Unauthenticated, cause: errNoUser}
		case role.userWhen != nil:
			if err := role.userWhen.checkCondition(e); err != nil {
				e.roleFailure = failure{
					level:      LevelUser,
					reason:     ToolNotAllowed,
					expression: role.userWhen,
					cause:      err,
				}
			}
		}
	}
	return !e.roleFailure.isFailure()
}

// ResolveName implements interpreter.Activation. It returns the value of the CEL variable name.
func (e *evaluation) ResolveName(name string) (any, bool) {
	switch name {
	case varArgs:
		return e.args, !e.isStatic
	case varUser:
		return e.user, !e.isAnyUser
	case varTool:
		return types.String(e.tool), true
	case varAction:
		return types.String(e.action), e.action != ""
	case varServerName:
		return types.String(e.server.Name), true
	case varServerURL:
		return types.String(e.server.getRawToolURL(e.tool)), true
	case varNamespace:
		return types.String(e.policy.agent.Namespace), true
	case varServiceAccount:
		return types.String(e.policy.agent.ServiceAccount), true
	case varNamespaceLabels:
		return e.policy.namespaceLabels, true
	case varRoleName:
		return types.String(e.role.getVisibleName()), true
	case varAttributes:
		return e.role.attributes, e.role.attributes != nil
	case varSessionID:
		return types.String(e.caller.Session), !e.isStatic
	case varLabels:
		return e.caller.Labels, !e.isStatic
	case varNow:
		return types.Timestamp{Time: e.caller.Now.UTC()}, !e.isStatic
	}
	return nil, false
}

// Parent implements interpreter.Activation.
func (e *evaluation) Parent() interpreter.Activation { return nil }
