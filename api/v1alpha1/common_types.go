package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Labels and annotations that users set.
const (
	// LabelAgent, set to "true", makes a pod an agent.
	LabelAgent = "toolremit.dev/agent"
	// LabelEgress, set to EgressOpen on a namespace, disables the egress lock for the namespace's agents.
	LabelEgress = "toolremit.dev/egress"
	// EgressOpen is the value of LabelEgress that disables the egress lock.
	EgressOpen = "open"
	// LabelCredential, set to "true" by a Secret's owner, lets permissions use the Secret.
	LabelCredential = "toolremit.dev/credential"
	// AnnotationSendTo lists the origins that a Secret's value may be sent to.
	AnnotationSendTo = "toolremit.dev/send-to"
	// SendToCaller, in AnnotationSendTo, lets an allowed /v1/check request return the Secret's value.
	SendToCaller = "caller"
	// AnnotationAllowCleartext, set to "true" on a Secret, allows its value to be sent to an http:// URL outside the
	// cluster.
	AnnotationAllowCleartext = "toolremit.dev/allow-cleartext"
	// AnnotationAcceptTokensFrom, on a Service, lists the other namespaces that get issued tokens for it.
	AnnotationAcceptTokensFrom = "toolremit.dev/accept-tokens-from"
	// AnnotationPolicyQuota, on a namespace, replaces the default size limit of its policy objects.
	AnnotationPolicyQuota = "toolremit.dev/policy-quota"
	// LabelControlPlane, set to "true" on a namespace, lets its pods relay the API server's webhook requests.
	LabelControlPlane = "toolremit.dev/control-plane"
)

// LabelKubernetesCredential is "true" on the objects that the manager creates for kubernetes credentials.
const LabelKubernetesCredential = "toolremit.dev/kubernetes-credential"

// Condition types, which follow the kstatus conventions.
const (
	// ConditionReady is always present.
	ConditionReady = "Ready"
	// ConditionStalled is present while only a change to the spec can make the object ready.
	ConditionStalled = "Stalled"
	// ConditionReconciling is present while the object waits for something other than a change to its spec.
	ConditionReconciling = "Reconciling"
	// ConditionAvailable reports whether calls through an AgentRole can run now. Only AgentRoles have it.
	ConditionAvailable = "Available"
)

// The reasons of ConditionAvailable. While a role is not ready or is suspended, it has the reason of Ready.
const (
	// ReasonAvailable means that the role is ready, the ledger responds, and every pod enforces the role.
	ReasonAvailable = "Available"
	// ReasonGuardrailDenied means that guardrails deny every call that the role grants.
	ReasonGuardrailDenied = "GuardrailDenied"
	// ReasonLedgerUnavailable means that calls cannot be recorded, and so are denied.
	ReasonLedgerUnavailable = "LedgerUnavailable"
	// ReasonStaleSidecar means that some pod has not confirmed that it enforces the current policy.
	ReasonStaleSidecar = "StaleSidecar"
	// ReasonManagerUnavailable means that no manager is running, so the rest of the status may be outdated.
	ReasonManagerUnavailable = "ManagerUnavailable"
)

// The reasons of the Ready, Stalled and Reconciling conditions, and of the corresponding Events.
const (
	// ReasonAccepted means that the object is in effect.
	ReasonAccepted = "Accepted"
	// ReasonSuspended means that a role grants nothing because spec.suspend is true.
	ReasonSuspended = "Suspended"
	// ReasonScheduled means that the object is not in force, because spec.notBefore is in the future.
	ReasonScheduled = "Scheduled"
	// ReasonExpired means that the object is not in force, because spec.expiresAt has passed.
	ReasonExpired = "Expired"
	// ReasonInvalid means that the spec can never work.
	ReasonInvalid = "Invalid"
	// ReasonUnreadable means that the spec has a field that is newer than the manager.
	ReasonUnreadable = "Unreadable"
	// ReasonUnresolved means that another object is missing, is invalid, or forbids this one.
	ReasonUnresolved = "Unresolved"
	// ReasonCredentialUnavailable means that a permission's credential cannot be obtained.
	ReasonCredentialUnavailable = "CredentialUnavailable"
	// ReasonPermissionNotReady means that one of a role's permissions grants nothing. The others still apply.
	ReasonPermissionNotReady = "PermissionNotReady"
)

// Action is what a call does to its resource.
// +kubebuilder:validation:Enum=read;write;delete
type Action string

// The actions.
const (
	ActionRead   Action = "read"
	ActionWrite  Action = "write"
	ActionDelete Action = "delete"
)

// Confirm defines who must approve a call before it runs.
// +kubebuilder:validation:Enum=None;User;Approver
type Confirm string

// The kinds of confirmation, weakest first.
const (
	ConfirmNone     Confirm = "None"
	ConfirmUser     Confirm = "User"
	ConfirmApprover Confirm = "Approver"
)

// Status contains the status fields that all kinds share.
type Status struct {
	// observedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions always contains Ready, and contains Stalled or Reconciling while that condition is true.
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=8
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// warnings lists the parts of the spec that are accepted but have no effect.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=1024
	// +optional
	Warnings []string `json:"warnings,omitempty"`
}
