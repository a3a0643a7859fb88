package policy

import (
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// The bounds of an AgentRole's spec.confirmation.
const (
	DefaultHoldTTL = time.Hour
	MaxHoldTTL     = 7 * 24 * time.Hour
	minHoldTTL     = 10 * time.Second
)

// HoldSettings is a role's spec.confirmation with its defaults.
type HoldSettings struct {
	// Wait is zero if a held call does not wait for its answer.
	Wait, TTL time.Duration
	Elicit    bool
}

// NewHoldSettings returns the settings of spec, which may be nil.
func NewHoldSettings(spec *v1alpha1.Confirmation) HoldSettings {
	settings := HoldSettings{TTL: DefaultHoldTTL}
	if spec == nil {
		return settings
	}
	settings.Elicit = spec.Elicit
	if spec.Wait != nil {
		settings.Wait = spec.Wait.Duration
	}
	if spec.TTL != nil {
		settings.TTL = spec.TTL.Duration
	}
	return settings
}

// GetHoldSettings returns the settings of the role that allows the call of decision.
func (p *Policy) GetHoldSettings(decision *Decision) HoldSettings {
	for _, role := range p.roles {
		if role.name == decision.Role {
			return NewHoldSettings(role.spec.Confirmation)
		}
	}
	return NewHoldSettings(nil)
}

func checkHoldDurations(spec *v1alpha1.Confirmation, r *problemReport) {
	settings := NewHoldSettings(spec)
	if spec != nil && spec.Wait != nil && (settings.Wait < time.Second || settings.Wait > MaxHoldTTL) {
		r.addProblem(Invalid, "spec.confirmation.wait", "wait must be a duration from 1s to 168h")
	}
	if settings.TTL < minHoldTTL || settings.TTL > MaxHoldTTL {
		r.addProblem(Invalid, "spec.confirmation.ttl", "ttl must be a duration from 10s to 168h")
	}
}

// checkConfirmationEffect warns about the parts of a role's spec.confirmation that apply to no call.
func (c *Checker) checkConfirmationEffect(spec *v1alpha1.AgentRoleSpec, r *problemReport) {
	settings := NewHoldSettings(spec.Confirmation)
	if spec.Confirmation != nil && len(spec.Permissions) == 0 {
		r.addProblem(Ineffective, "spec.confirmation", "confirmation applies only to the calls that this role "+
			"allows, and it has no permissions; set it in each role that grants the tools")
		return
	}
	if settings.Wait > settings.TTL {
		r.addProblem(Ineffective, "spec.confirmation.wait",
			"a hold expires after %s, so no call waits for %s; raise spec.confirmation.ttl",
			settings.TTL, settings.Wait)
	}
	if settings.Elicit && !slices.ContainsFunc(spec.Permissions, c.mayElicit) {
		r.addProblem(Ineffective, "spec.confirmation.elicit",
			"elicit applies only to rules with confirm: User on an MCP server, and this role's permissions have none")
	}
}

// mayElicit reports whether the named permission is unknown, or can hold an MCP call for its user.
func (c *Checker) mayElicit(permission string) bool {
	known := c.permissions[permission]
	if known == nil {
		return true
	}
	spec := &known.object.Spec
	hasOtherProtocol := slices.ContainsFunc(c.objects.Servers, func(server v1alpha1.ToolServer) bool {
		return server.Name == spec.Server && server.Spec.Protocol != v1alpha1.ProtocolMCP
	})
	return !hasOtherProtocol &&
		slices.ContainsFunc(spec.Rules, func(rule v1alpha1.Rule) bool { return rule.Confirm == v1alpha1.ConfirmUser })
}
