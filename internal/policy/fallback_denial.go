package policy

import (
	"fmt"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
)

// fallbackDenial replaces a restriction that cannot be understood: it denies the calls that the restriction
// could cover. An empty field matches every call.
type fallbackDenial struct {
	// role, if it is not nil, must apply to the caller.
	role   *compiledRole
	server string
	kinds  []Kind
	// tools are matched against Call.Tool.
	tools   match.Globs
	actions []v1alpha1.Action
	// source is the kind and the name of the object that has the restriction.
	source string
}

// tokenKinds are the kinds of call that limits with tokens count, and countedKinds those that other limits do.
var (
	tokenKinds   = []Kind{KindModel, KindEndpoint}
	countedKinds = []Kind{KindTool, KindResource, KindPrompt}
)

// coversCall ignores the caller and the arguments, so a tool is covered if any of its actions is.
func (d *fallbackDenial) coversCall(server *Server, call Call) bool {
	switch {
	case d.server != "" && d.server != server.Name:
		return false
	case len(d.kinds) > 0 && !slices.Contains(d.kinds, call.Kind):
		return false
	case len(d.tools) > 0 && !d.tools.Match(call.Tool()):
		return false
	}
	tool := server.Tool(call.Name)
	if len(d.actions) == 0 || tool == nil {
		return true
	}
	return slices.ContainsFunc(ListActions(tool), func(action v1alpha1.Action) bool {
		return slices.Contains(d.actions, action)
	})
}

func (d *fallbackDenial) formatMessage(call Call) string {
	return fmt.Sprintf("You may not use %s until an administrator fixes the %s, which is invalid or is newer "+
		"than this installation, and may restrict it. Do not try to get round that.", call.formatTarget(), d.source)
}

// findDenial returns the first denial of the call for the caller, or nil.
func (e *evaluation) findDenial(call Call) *fallbackDenial {
	for i := range e.policy.denials {
		d := &e.policy.denials[i]
		if d.coversCall(e.server, call) && (d.role == nil || e.selectRole(d.role)) {
			return d
		}
	}
	return nil
}

// DeniesEveryCaller reports whether a restriction that cannot be understood denies a call whoever makes it.
func (p *Policy) DeniesEveryCaller(server *Server, call Call) bool {
	return slices.ContainsFunc(p.denials, func(d fallbackDenial) bool {
		return (d.role == nil || d.role.spec.User == nil) && d.coversCall(server, call)
	})
}

// newRuleDenial returns the denial of the calls that a rule of the permission names.
func (p *Permission) newRuleDenial(rule *compiledRule) fallbackDenial {
	return fallbackDenial{
		server:  p.Spec.Server,
		kinds:   []Kind{KindTool},
		tools:   match.NewGlobs(rule.spec.Tools),
		actions: rule.spec.Actions,
	}
}

// listDenials returns the denials of all calls that the permission names.
func (p *Permission) listDenials() (denials []fallbackDenial) {
	for _, rule := range p.rules {
		denials = append(denials, p.newRuleDenial(rule))
	}
	for _, kind := range []Kind{KindResource, KindPrompt, KindFeature, KindModel, KindFrameworkTool, KindEndpoint} {
		if p.grantsKind(kind) {
			denials = append(denials, fallbackDenial{server: p.Spec.Server, kinds: []Kind{kind}})
		}
	}
	return denials
}

// addDenials adds the denials that source causes for the callers of a role, or with a nil role for all.
func (p *Policy) addDenials(role *compiledRole, source string, denials ...fallbackDenial) {
	for _, d := range denials {
		d.role = role
		d.source = source
		p.denials = append(p.denials, d)
	}
}
