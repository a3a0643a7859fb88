package policy

import (
	"fmt"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// ListScopes returns the sorted OAuth scopes that represent what the permission grants.
func (p *Permission) ListScopes() (scopes []string) {
	for _, grant := range p.ListGrants() {
		for _, action := range grant.Actions {
			scopes = append(scopes, FormatScope(grant.Tool, action))
		}
	}
	for _, kind := range []Kind{KindResource, KindPrompt} {
		if p.grantsKind(kind) {
			scopes = append(scopes, FormatKindScope(kind))
		}
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

// FormatKindScope returns the scope for reading MCP resources or prompts.
func FormatKindScope(kind Kind) string {
	return Call{Kind: kind}.Tool() + ":" + string(v1alpha1.ActionRead)
}

// FormatScope returns TOOL:ACTION, and percent-encodes the bytes that RFC 6749 forbids in a scope. It also encodes
// the slash in a tool name whose scope would otherwise equal a result of FormatKindScope.
func FormatScope(tool string, action v1alpha1.Action) string {
	namesMethod := tool == Call{Kind: KindResource}.Tool() || tool == Call{Kind: KindPrompt}.Tool()
	var scope []byte
	for _, c := range []byte(tool) {
		if c <= ' ' || c > '~' || c == '"' || c == '\\' || c == '%' || c == '/' && namesMethod {
			scope = fmt.Appendf(scope, "%%%02X", c)
		} else {
			scope = append(scope, c)
		}
	}
	return string(scope) + ":" + string(action)
}

// ActionFilter lists the values of an argument that select an action in a token's scope.
type ActionFilter struct {
	Argument string   `json:"argument"`
	Values   []string `json:"values"`
}

// GetActionFilters returns, for each granted tool with actionFrom, the values whose action is granted.
func (p *Permission) GetActionFilters() map[string]ActionFilter {
	narrowed := map[string]ActionFilter{}
	for _, grant := range p.ListGrants() {
		from := p.Server.Tool(grant.Tool).ActionFrom
		if from == nil {
			continue
		}
		values := narrowed[grant.Tool].Values
		for value, action := range from.Values {
			if slices.Contains(grant.Actions, action) {
				values = append(values, value)
			}
		}
		slices.Sort(values)
		narrowed[grant.Tool] = ActionFilter{Argument: from.Argument, Values: slices.Compact(values)}
	}
	return narrowed
}
