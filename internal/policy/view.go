package policy

import (
	"fmt"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// View is the access of one caller to one server. It depends on who the user is, and never on the time,
// the session or a call's arguments. It is safe for concurrent use.
type View struct {
	policy *Policy
	caller *Caller
	server string
	// access is nil when the agent has nothing on the server.
	access *serverAccess
	// bindings are the bindings that the caller can use, the least privileged first.
	bindings []roleBinding
	// isAnyUser is true for the result of ForAnyUser.
	isAnyUser bool
}

// NewView returns the caller's access to a server. It is never nil.
func (p *Policy) NewView(caller *Caller, server string) *View {
	return (&View{policy: p, caller: caller, server: server, access: p.access[server]}).selectBindings()
}

// ForAnyUser returns the access that some user of the agent could have, for a client that lists tools before there
// is a user. Conditions on the user count as unknown, so the view must never authorize a call.
func (v *View) ForAnyUser() *View {
	return (&View{policy: v.policy, server: v.server, access: v.access, isAnyUser: true}).selectBindings()
}

// selectBindings sets v.bindings, and returns v.
func (v *View) selectBindings() *View {
	if v.access != nil && v.policy.findBlock(v.caller) == nil {
		e := v.acquireEvaluation()
		defer e.release()
		for _, binding := range v.access.bindings {
			if f := e.checkBinding(binding); !f.isFailure() {
				v.bindings = append(v.bindings, binding)
			}
		}
	}
	return v
}

func (v *View) acquireEvaluation() *evaluation {
	e := v.policy.acquireEvaluation(v.caller, v.access.server)
	e.isStatic, e.isAnyUser = true, v.isAnyUser
	return e
}

// Permission returns the caller's least privileged permission, for traffic that is not a call, or "".
func (v *View) Permission() string {
	if len(v.bindings) == 0 {
		return ""
	}
	return v.bindings[0].permission.Name
}

// Permissions returns the caller's permissions on the server, the least privileged first.
func (v *View) Permissions() (names []string) {
	for _, binding := range v.bindings {
		names = append(names, binding.permission.Name)
	}
	return slices.Compact(names)
}

// GetDenial returns the reason and the message for a caller for whom Permission returns "".
func (v *View) GetDenial() (Reason, string) {
	if message := v.policy.DescribeBlock(v.caller); message != "" {
		return GuardrailDenied, message
	}
	f := failure{reason: ToolNotAllowed}
	if v.access != nil {
		e := v.acquireEvaluation()
		defer e.release()
		f = e.findServerFailure(v.access)
	}
	d := v.policy.denyWithoutRule(Call{Kind: kindServer, Name: v.server}, f)
	return d.Reason, d.Message
}

// listUsableEntries returns the caller's rules that could allow some call of the tool.
func (v *View) listUsableEntries(e *evaluation, tool string) (usable []*ruleEntry) {
	t := v.access.tools[tool]
	if t == nil || e.findDenial(Call{Name: tool}) != nil {
		return nil
	}
	for i := range t.entries {
		entry := &t.entries[i]
		if f := e.checkBinding(entry.getBinding()); f.isFailure() {
			continue
		}
		possible := slices.ContainsFunc(entry.listActions(), func(action v1alpha1.Action) bool {
			e.tool = tool
			e.action = action
			return !v.policy.guardrails.deniesEveryCall(e)
		})
		if possible {
			usable = append(usable, entry)
		}
	}
	return usable
}

// ListTools returns the tools that some call of the caller's could use, in the catalog's order.
func (v *View) ListTools() (offers []Offer) {
	for i := 0; len(v.bindings) > 0 && i < len(v.access.server.Spec.Tools); i++ {
		if offer, ok := v.GetOffer(v.access.server.Spec.Tools[i].Name); ok {
			offers = append(offers, offer)
		}
	}
	return offers
}

// GetOffer returns the element of ListTools for one tool. The offer of a framework tool has only its name.
func (v *View) GetOffer(tool string) (Offer, bool) {
	if len(v.bindings) == 0 {
		return Offer{}, false
	}
	if v.access.isFrameworkTool(tool) {
		return Offer{Name: tool}, v.Allows(KindFrameworkTool, tool)
	}
	e := v.acquireEvaluation()
	defer e.release()
	entries := v.listUsableEntries(e, tool)
	if len(entries) == 0 {
		return Offer{}, false
	}
	return e.buildOffer(v.access.tools[tool], entries), true
}

// Allows reports whether the caller is granted a tool, a resource, a prompt, a feature or a model.
func (v *View) Allows(kind Kind, name string) bool {
	if len(v.bindings) == 0 {
		return false
	}
	e := v.acquireEvaluation()
	defer e.release()
	if kind == KindTool {
		return len(v.listUsableEntries(e, name)) > 0
	}
	call := Call{Kind: kind, Name: name}
	e.tool = call.Tool()
	e.action = v1alpha1.ActionRead
	return e.findDenial(call) == nil && slices.ContainsFunc(v.bindings, func(binding roleBinding) bool {
		return e.selectRole(binding.role) && e.permitsName(binding.permission, kind, name) &&
			(kind.IsModelRequest() || !v.policy.guardrails.deniesEveryCall(e))
	})
}

// GrantsKind reports whether the caller is granted anything of a kind.
func (v *View) GrantsKind(kind Kind) bool {
	return slices.ContainsFunc(v.bindings, func(binding roleBinding) bool {
		return binding.permission.grantsKind(kind)
	})
}

// GetRedactor masks all that any of the caller's rules for the tool would, active or not. With "", for a result that
// may be of any tool and any user, it is all of the agent's rules on the server. It is nil if none masks anything.
func (v *View) GetRedactor(tool string) (redactor *redact.Redactor) {
	if v.access == nil {
		return nil
	}
	if tool == "" {
		for _, binding := range v.access.bindings {
			for i := range binding.permission.coverages {
				redactor = redactor.Merge(binding.permission.coverages[i].redactor)
			}
		}
	} else if t := v.access.tools[tool]; t != nil {
		e := v.acquireEvaluation()
		defer e.release()
		for _, entry := range t.entries {
			if entry.redactor != nil && e.selectRole(entry.role) {
				redactor = redactor.Merge(entry.redactor)
			}
		}
	}
	return redactor
}

// ComputeDigest returns a hash of the caller's grants of a kind, which changes when they do.
func (v *View) ComputeDigest(kind Kind) string {
	var lines []string
	if kind == KindTool {
		for _, offer := range v.ListTools() {
			lines = append(lines,
				fmt.Sprintf("%q %q %q %s", offer.Name, offer.Description, offer.Hidden, offer.Schema))
		}
	}
	for _, binding := range v.bindings {
		switch spec := &binding.permission.Spec; {
		case !binding.permission.grantsKind(kind):
		case kind == KindResource:
			lines = append(lines, spec.MCP.Resources...)
		case kind == KindPrompt:
			lines = append(lines, spec.MCP.Prompts...)
		case kind == KindFeature:
			lines = append(lines, fmt.Sprint(spec.MCP.Features))
		case kind == KindModel:
			lines = append(lines, fmt.Sprintf("%q", spec.Models))
		}
	}
	slices.Sort(lines)
	return strictjson.ComputeDigest(fmt.Appendf(nil, "%q", slices.Compact(lines)))
}
