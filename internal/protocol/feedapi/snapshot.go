package feedapi

import (
	"context"
	"time"

	"toolremit.dev/toolremit/internal/policy"
)

// Snapshot is one agent's policy and credentials. It is immutable once it is published.
type Snapshot struct {
	// Version identifies Objects by their content. Renewing a credential does not change it.
	Version string
	Agent   policy.Agent
	Objects policy.Objects
	// Credentials has an entry for each permission in Objects that can grant. The others only restrict.
	Credentials map[string]Credential
	// Reserved has each HOST:PORT at which a ToolServer of the namespace listens, if the agent has egress
	// entries. It changes with the servers' pods, which does not change Version.
	Reserved []string
}

// Credential is the secret part of a permission's credential. The permission says how to use it.
type Credential struct {
	// Value is the token, the Secret's value, or the OAuth 2.0 client secret. It is empty for none.
	Value string `json:"value,omitzero"`
	// Expires is zero for a value that does not expire.
	Expires time.Time `json:"expires,omitzero"`
	// ToCaller is true if the Secret's owner lets an allowed /v1/check return the value.
	ToCaller bool `json:"toCaller,omitzero"`
}

// User is an end user whose token the sidecar has verified.
type User struct {
	Issuer  string `json:"iss"`
	Subject string `json:"sub"`
}

// Source is where a sidecar's policy comes from: the manager's feed, or files.
type Source interface {
	// Run calls apply with each new snapshot until ctx ends. It retries by itself.
	Run(ctx context.Context, apply func(*Snapshot)) error
	// CheckFreshness returns an error while the last snapshot is too old to enforce. It is checked for every call.
	CheckFreshness() error
	// IssueUserToken returns a permission's issued token that also names a user.
	IssueUserToken(ctx context.Context, permission string, user User) (Credential, error)
	// ReportChangedTools reports which pinned tools of server currently differ from their digest. It does not block.
	ReportChangedTools(server string, tools []string)
}

// MaxUncatalogedTools is the number of uncataloged tools that a manager accepts from one sidecar.
const MaxUncatalogedTools = 256

// UncatalogedReporter is a Source that has a manager to report to.
type UncatalogedReporter interface {
	// ReportUncataloged reports that tool was removed from a model request because no catalog has it. It is called
	// once for each tool, and does not block.
	ReportUncataloged(tool Tool)
}
