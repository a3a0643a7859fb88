package policy

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// IsCredentialHeader reports whether one of the caller's permissions sends its credential in the header name.
func (v *View) IsCredentialHeader(name string) bool {
	return slices.ContainsFunc(v.bindings, func(binding roleBinding) bool {
		credential := binding.permission.Spec.Credential
		return credential.Type() == v1alpha1.CredentialSecret && strings.EqualFold(credential.Secret.Header, name)
	})
}

// DecideUngrantedTool returns the denial of a tool that the caller cannot use with any arguments, or else nil.
func (v *View) DecideUngrantedTool(tool string) *Decision {
	if v.Allows(KindTool, tool) {
		return nil
	}
	if decision := v.policy.Decide(v.caller, Call{Server: v.server, Name: tool}); !decision.Allowed {
		return &decision
	}
	return nil
}
