// Package feedapi defines the feed's protocol.
//
// A sidecar sends GET Path over TLS with its token, and requests an upgrade of the connection to Protocol. After
// that each side sends one JSON value per line: a ManagerMessage or a SidecarMessage. Both sides ignore unknown
// members, except within an Object's Spec.
package feedapi

import (
	"encoding/json"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"

	"toolremit.dev/toolremit/internal/policy"
)

// The request that opens a stream.
const (
	StreamPath      = "/v1/feed"
	UpgradeProtocol = "toolremit-feed/1"
	// HeaderLastSeenVersion is the last version that the pod received. A replica that has another version first
	// confirms that its cache is not behind the API server.
	HeaderLastSeenVersion = "Remit-Seen"
	// HeaderCachedVersion is the version whose objects the sidecar still has, so that they need not be sent again.
	HeaderCachedVersion = "Remit-Holds"
	// HeaderFeatures lists what the sidecar supports, separated by commas.
	HeaderFeatures = "Remit-Features"
	// FeatureRestrictions declares that the sidecar keeps the restrictions of objects that grant nothing, and
	// denies the calls that an unknown field could restrict. Any other sidecar is sent a downgraded policy.
	FeatureRestrictions = "restrictions"
)

// IsLegacy reports whether the sidecar that sent header lacks FeatureRestrictions.
func IsLegacy(header http.Header) bool {
	return !httpguts.HeaderValuesContainsToken(header.Values(HeaderFeatures), FeatureRestrictions)
}

// StaleAfter is how long a sidecar enforces a snapshot after its last confirmation.
const StaleAfter = 10 * time.Minute

const (
	// MaxSidecarLineBytes bounds a line from a sidecar, and so the manager's buffer for each stream.
	MaxSidecarLineBytes = 32 << 10
	// MaxUserBytes bounds a user's iss and sub, so that a TokenRequest fits a line even if every byte is escaped.
	MaxUserBytes = MaxSidecarLineBytes / 8
)

// The kinds of Object.
const (
	KindServer     = "ToolServer"
	KindPermission = "ToolPermission"
	KindRole       = "AgentRole"
	KindGuardrail  = "ToolGuardrail"
)

// ManagerMessage is a line from the manager. Exactly one field is set.
type ManagerMessage struct {
	// Object is for the next Snapshot.
	Object   *Object          `json:"object,omitempty"`
	Snapshot *EncodedSnapshot `json:"snapshot,omitempty"`
	// Heartbeat confirms the last Snapshot.
	Heartbeat *Heartbeat `json:"heartbeat,omitempty"`
	// CA replaces the PEM roots with which the sidecar verifies the manager and the ledger.
	CA            string         `json:"ca,omitempty"`
	TokenResponse *TokenResponse `json:"issued,omitempty"`
	// Reconnect requests that the sidecar open another stream. This stream keeps working until then.
	Reconnect bool `json:"leave,omitempty"`
	// Revoked is the reason why the sidecar must deny every call from now on.
	Revoked string `json:"revoked,omitempty"`
}

// Object is one policy object. A guardrail has no Spec if the manager cannot read it.
type Object struct {
	Digest string          `json:"digest"`
	Kind   string          `json:"kind"`
	Name   string          `json:"name"`
	Spec   json.RawMessage `json:"spec,omitempty"`
}

// EncodedSnapshot replaces the agent's policy and credentials.
type EncodedSnapshot struct {
	Version string       `json:"version"`
	Agent   policy.Agent `json:"agent"`
	// Objects has the digests of objects that were in the last Snapshot, or were sent since.
	Objects     []string              `json:"objects"`
	Credentials map[string]Credential `json:"credentials"`
	Reserved    []string              `json:"reserved,omitempty"`
	// UnknownFields and UnavailablePermissions are those of policy.Objects. A legacy sidecar is sent none.
	UnknownFields          policy.UnknownFields `json:"unknownFields,omitzero"`
	UnavailablePermissions []string             `json:"unavailablePermissions,omitempty"`
	// NamespaceLabels and RelayedServers are those of policy.Objects. The labels are sent only if an object reads them.
	NamespaceLabels map[string]string      `json:"namespaceLabels,omitempty"`
	RelayedServers  []policy.RelayedServer `json:"relayedServers,omitempty"`
	// IgnorableFields is the manager's policy.IgnorableFields, which can name fields that the sidecar does not know.
	IgnorableFields []string `json:"ignorableFields,omitempty"`
}

// Heartbeat reports that the manager has compared its cache with the API server. It contains durations, because the
// two clocks may differ.
type Heartbeat struct {
	// Age is the time since that comparison.
	Age time.Duration `json:"age"`
	// Interval is the time between comparisons.
	Interval time.Duration `json:"every"`
}

// TokenResponse is the response to the TokenRequest with the same ID.
type TokenResponse struct {
	ID         uint64     `json:"id"`
	Credential Credential `json:"credential"`
	Error      string     `json:"error,omitempty"`
}

// SidecarMessage is a line from the sidecar. Exactly one field is set.
type SidecarMessage struct {
	// Enforcing is the version that the sidecar has applied, all of which it understands.
	Enforcing string `json:"enforcing,omitempty"`
	// Changed is a pinned tool that differs from its digest, and Restored one that no longer does.
	Changed  *Tool `json:"changed,omitempty"`
	Restored *Tool `json:"restored,omitempty"`
	// Uncataloged is a tool that was removed from a model request because no catalog has it.
	Uncataloged  *Tool         `json:"uncataloged,omitempty"`
	TokenRequest *TokenRequest `json:"issue,omitempty"`
	// LedgerError is why the ledger rejects the sidecar's records, or "" once it accepts them again.
	LedgerError *string `json:"ledgerError,omitempty"`
}

// Tool names a tool.
type Tool struct {
	Server string `json:"server"`
	Name   string `json:"name"`
}

// TokenRequest requests an issued token for Permission with User in its claims.
type TokenRequest struct {
	ID         uint64 `json:"id"`
	Permission string `json:"permission"`
	User       User   `json:"user"`
}

// EncodeLine returns value as JSON, followed by a line break.
func EncodeLine[T ManagerMessage | SidecarMessage](value T) []byte {
	// Encoding fails only for an Object whose Spec is not JSON, and specs come from the encoder.
	line, _ := json.Marshal(value)
	return append(line, '\n')
}
