package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Decision is an approver's decision on a held call.
// +kubebuilder:validation:Enum=Approved;Denied
type Decision string

// The decisions.
const (
	DecisionApproved Decision = "Approved"
	DecisionDenied   Decision = "Denied"
)

// ToolApprovalSpec contains a held call and the approver's decision on it.
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.decision) || (has(self.decision) && self.decision == oldSelf.decision)",message="a decision is final"
// +kubebuilder:validation:XValidation:rule="!has(self.reason) || has(self.decision)",message="reason must be set together with decision"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.decision) || (has(self.reason) ? self.reason : \"\") == (has(oldSelf.reason) ? oldSelf.reason : \"\")",message="reason cannot change after the decision"
type ToolApprovalSpec struct {
	// call is the tool call that may run if it is approved.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="call is immutable"
	// +required
	Call HeldCall `json:"call"`

	// decision is Approved or Denied. Setting it requires the RBAC verb "approve".
	// +optional
	Decision Decision `json:"decision,omitempty"`

	// reason explains the decision, and can be set only in the same request as decision. The audit trail records
	// it, and the model reads the reason for a denial.
	// +kubebuilder:validation:MaxLength=1000
	// +optional
	Reason string `json:"reason,omitempty"`

	// decidedBy is the user who set decision. The admission webhook sets this field.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	DecidedBy string `json:"decidedBy,omitempty"`
}

// HeldCall is a call that waits for an approver.
type HeldCall struct {
	// serviceAccount is the name of the agent's ServiceAccount.
	// +kubebuilder:validation:MaxLength=253
	// +required
	ServiceAccount string `json:"serviceAccount"`

	// user is the end user on whose behalf the call is made.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	User string `json:"user,omitempty"`

	// session is the ID of the conversation in which the call is made.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Session string `json:"session,omitempty"`

	// server is the name of the ToolServer.
	// +kubebuilder:validation:MaxLength=253
	// +required
	Server string `json:"server"`

	// tool is the name of the tool.
	// +kubebuilder:validation:MaxLength=256
	// +required
	Tool string `json:"tool"`

	// description is the start of the tool's description in the ToolServer's catalog.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Description string `json:"description,omitempty"`

	// why identifies the parts of the policy that require confirmation of the call.
	// +optional
	Why HoldExplanation `json:"why,omitzero"`

	// action is the call's action: read, write or delete.
	// +required
	Action Action `json:"action"`

	// arguments contains the complete final arguments as JSON text, with invisible characters escaped.
	// +kubebuilder:validation:MaxLength=524288
	// +required
	Arguments string `json:"arguments"`

	// expires is the time at which the hold expires.
	// +required
	Expires metav1.Time `json:"expires"`
}

// HoldExplanation identifies the parts of the policy that require confirmation of a call.
type HoldExplanation struct {
	// rule is the rule that allows the call, as ROLE/PERMISSION/INDEX. Unless guardrail is set, this rule requires
	// the confirmation.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Rule string `json:"rule,omitempty"`

	// labels contains the first 32 labels of the session, if the policy reads them for this tool.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=128
	// +listType=atomic
	// +optional
	Labels []string `json:"labels,omitempty"`

	// guardrail is the name of the ToolGuardrail that requires the confirmation.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Guardrail string `json:"guardrail,omitempty"`

	// message is the message of that guardrail's rule.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Message string `json:"message,omitempty"`
}

// ToolApprovalStatus is the state that the ledger has observed.
type ToolApprovalStatus struct {
	Status `json:",inline"`
}

// ToolApproval is a call that waits for an approver. The ledger creates it.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=tappr,categories=toolremit
// +kubebuilder:printcolumn:name="Agent",type=string,JSONPath=`.spec.call.serviceAccount`
// +kubebuilder:printcolumn:name="Tool",type=string,JSONPath=`.spec.call.tool`
// +kubebuilder:printcolumn:name="Decision",type=string,JSONPath=`.spec.decision`
// +kubebuilder:printcolumn:name="User",type=string,JSONPath=`.spec.call.user`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ToolApproval struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ToolApprovalSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ToolApprovalStatus `json:"status,omitzero"`
}

// ToolApprovalList is a list of ToolApprovals.
// +kubebuilder:object:root=true
type ToolApprovalList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ToolApproval `json:"items"`
}
