// Package policy compiles the CRDs and decides calls. It is pure: it does no I/O, and reads the clock only to time
// out a backtracking pattern. The webhook, the controllers, the proxy and the CLI all call it, so they cannot
// disagree.
package policy

import (
	"strings"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Agent is a ServiceAccount whose pods are agents.
type Agent struct {
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
}

// String returns NAMESPACE/SERVICEACCOUNT.
func (a Agent) String() string { return a.Namespace + "/" + a.ServiceAccount }

// Subject returns the agent's Kubernetes user name.
func (a Agent) Subject() string {
	return subjectPrefix + a.Namespace + ":" + a.ServiceAccount
}

const subjectPrefix = "system:serviceaccount:"

// ParseSubject is the inverse of Agent.Subject. It reports false for the name of any other kind of user.
func ParseSubject(subject string) (Agent, bool) {
	account, hasPrefix := strings.CutPrefix(subject, subjectPrefix)
	namespace, name, _ := strings.Cut(account, ":")
	if !hasPrefix || namespace == "" || name == "" {
		return Agent{}, false
	}
	return Agent{Namespace: namespace, ServiceAccount: name}, true
}

// Objects are the policy objects of one namespace.
type Objects struct {
	Servers     []v1alpha1.ToolServer
	Permissions []v1alpha1.ToolPermission
	Roles       []v1alpha1.AgentRole
	// Guardrails are those that select the namespace.
	Guardrails []v1alpha1.ToolGuardrail
	// UnreadableGuardrails names those that could not be decoded. Each denies everything.
	UnreadableGuardrails []string
	// Time is the time for which validity periods are evaluated. If it is zero, they are for the current time.
	Time time.Time
	// UnknownFields are those that the other objects lost when they were decoded.
	UnknownFields UnknownFields
	// UnavailablePermissions names those whose credential cannot be obtained. They only restrict.
	UnavailablePermissions []string

	ClusterObjects
}

// Caller identifies the user and the session of a call.
type Caller struct {
	// Claimed is the Remit-User header. Only roles with trustHeader read it.
	Claimed Claims
	// Verified has the claims of the user's token, by the name of each role whose user.jwt accepted it.
	Verified map[string]Claims
	// RoleUsers is set only in the gateway, to the ListRoleUsers of the tenant's sidecar. Only the conditions and
	// limits of the tenant's own roles read it, so it need not be trusted.
	RoleUsers map[string]Claims
	Session   string
	Labels    []string
	Now       time.Time
}

// Kind is the type of target that a call uses.
type Kind int

// The kinds of call. Audit records and guardrails treat the others as a tool named after their MCP method.
const (
	// KindTool calls the tool Name.
	KindTool Kind = iota
	// KindResource reads the MCP resource whose URI is Name.
	KindResource
	// KindPrompt gets the MCP prompt Name.
	KindPrompt
	// KindFeature lets an MCP server use the v1alpha1.Feature Name.
	KindFeature
	// KindModel calls the model Name of an LLM server.
	KindModel
	// KindFrameworkTool is the kind that Decide gives a KindTool call that a permission's frameworkTools match.
	KindFrameworkTool
	// KindEndpoint uses the v1alpha1.Endpoint Name of an LLM server. If the call has the argument "model", the same
	// permission must grant that model.
	KindEndpoint
)

// kindServer is used only to format the denial of a whole server.
const kindServer Kind = -1

// String returns the word by which messages, records and authors name the kind.
func (k Kind) String() string {
	if k == kindServer {
		return "server"
	}
	return [...]string{"tool", "resource", "prompt", "feature", "model", "framework tool", "endpoint"}[k]
}

// Call is a request to authorize.
type Call struct {
	Kind   Kind
	Server string
	Name   string
	// Arguments come from strictjson.DecodeObject. Deciding never changes them.
	Arguments map[string]any
}

// Reason is the code for why a call is denied.
type Reason string

// The reasons. Decide returns the first six and Unavailable; the enforcer adds the rest.
const (
	Unauthenticated      Reason = "Unauthenticated"
	ToolNotAllowed       Reason = "ToolNotAllowed"
	ActionNotAllowed     Reason = "ActionNotAllowed"
	InvalidArguments     Reason = "InvalidArguments"
	ResourceNotAllowed   Reason = "ResourceNotAllowed"
	GuardrailDenied      Reason = "GuardrailDenied"
	ToolChanged          Reason = "ToolChanged"
	RateLimited          Reason = "RateLimited"
	ConfirmationRequired Reason = "ConfirmationRequired"
	ConfirmationDenied   Reason = "ConfirmationDenied"
	Unavailable          Reason = "Unavailable"
)

// Decision is the result of authorizing a Call.
type Decision struct {
	Allowed bool
	// Reason and Message explain a denial to the model. With Allowed, they describe what mode Audit ignored.
	Reason  Reason
	Message string
	// Action is set once it is known, also in a denial.
	Action v1alpha1.Action
	// Rule is ROLE/PERMISSION/INDEX of the rule that allowed the call, or that failed at the latest level.
	Rule string

	// The rest is set only with Allowed.

	// Role and Permission are those of Rule. The call uses the permission's credential.
	Role, Permission string
	// Arguments are what must be forwarded, with bound and default values filled in.
	Arguments map[string]any
	Confirm   v1alpha1.Confirm
	// ConfirmGuardrail and ConfirmMessage are the name and message of the guardrail that requires confirmation.
	ConfirmGuardrail, ConfirmMessage string
	// Description is the tool's.
	Description string
	Counters    []Counter
	// Labels are those that the session gains.
	Labels []string
	// Redactor is nil when nothing is to be masked.
	Redactor *redact.Redactor
}

// NeedsConfirmation reports whether someone must agree before an allowed call runs.
func (d *Decision) NeedsConfirmation() bool { return RankConfirmation(d.Confirm) > 0 }

// ExplainHold returns why the call needs confirmation. sessionLabels are those that the decision read.
func (d *Decision) ExplainHold(sessionLabels []string) v1alpha1.HoldExplanation {
	return v1alpha1.HoldExplanation{
		Rule: d.Rule, Labels: sessionLabels, Guardrail: d.ConfirmGuardrail, Message: d.ConfirmMessage,
	}
}

func (d *Decision) setConfirmation(result *ruleResult) {
	d.Confirm = result.confirm
	d.ConfirmGuardrail, d.ConfirmMessage = "", ""
	if rule := result.confirmGuardrail; rule != nil {
		d.ConfirmGuardrail, d.ConfirmMessage = rule.guardrail, rule.Message
	}
}

// Offer is a tool that is listed to the model.
type Offer struct {
	Name        string
	Description string
	// Hidden names the top-level arguments that the model must not see, because they are bound.
	Hidden []string
	// Optional names those that it need not give, because they are filled in.
	Optional []string
	// Schema is the catalog's input schema as the model should see it. It is never empty.
	Schema strictjson.Raw

	// nestedEdits is Hidden and Optional for arguments below the top level.
	nestedEdits []schemaEdit
}

// Destination is a TCP destination that the egress lock allows. It has Host or CIDR.
type Destination = v1alpha1.Egress

// Problem is a validation error or warning about an object.
type Problem struct {
	// Field is a path such as spec.rules[0].when.
	Field string
	// Message names the cause and the fix.
	Message string
	// Severity determines the effect on admission and on the object's status.
	Severity Severity
	// Code is set for a problem that a program must distinguish from others of its Severity.
	Code ProblemCode
}

// ProblemCode identifies a kind of Problem.
type ProblemCode string

// PermissionUnresolved is a role's permission that is missing or invalid. Its other permissions still apply.
const PermissionUnresolved ProblemCode = "PermissionUnresolved"

// Severity classifies a Problem by its effect on admission and status.
type Severity int

// The severities.
const (
	// Invalid marks an object that can never work. Admission rejects the object, and a stored one only restricts.
	Invalid Severity = iota
	// Unresolved waits for another object. Admission warns, and the object is not Ready.
	Unresolved
	// Ineffective is a part that grants nothing, or is likely not to work. Admission warns, and the object
	// can be Ready.
	Ineffective
)
