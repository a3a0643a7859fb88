package feedapi

import "toolremit.dev/toolremit/internal/policy"

// Grant is the part of an issued token's claims that says what it allows.
type Grant struct {
	// Scope has a TOOL:ACTION for each action of each tool, separated by spaces.
	Scope string `json:"scope"`
	// Only narrows the tools whose action depends on an argument, for verifiers that have no catalog.
	Only map[string]policy.ActionFilter `json:"only,omitempty"`
}
