package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Effect is what a guardrail does to a call that it matches.
// +kubebuilder:validation:Enum=Deny;Confirm
type Effect string

// The effects.
const (
	EffectDeny    Effect = "Deny"
	EffectConfirm Effect = "Confirm"
)

// ToolGuardrailSpec defines restrictions that no namespaced object can override, and token audiences that no
// namespaced object can allow.
type ToolGuardrailSpec struct {
	// namespaceSelector selects the namespaces that the guardrail applies to. If omitted, it applies to all
	// namespaces.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// origins are patterns for the only origins that ToolServers and egress entries may connect to, such as
	// http://*.*.svc:*. If omitted, the guardrail does not restrict origins.
	// +kubebuilder:validation:MinItems=1
	// +optional
	Origins Patterns `json:"origins,omitempty"`

	// tokenAudiences are patterns for the origins, such as https://crm.example.com, for which the selected
	// namespaces get issued tokens. A namespace needs no entry for its own Services, or for Services that list it in
	// the annotation toolremit.dev/accept-tokens-from.
	// +kubebuilder:validation:MinItems=1
	// +optional
	TokenAudiences Patterns `json:"tokenAudiences,omitempty"`

	// rules lists conditions under which a call is denied or must wait for an approver.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Rules []GuardrailRule `json:"rules,omitempty"`

	// limits count the calls of every agent in the selected namespaces. Namespaces never share a count.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Limits []Limit `json:"limits,omitempty"`

	// block stops every tool call, model call and open stream of one user, session or agent.
	// +optional
	Block *Block `json:"block,omitempty"`

	Validity `json:",inline"`
}

// Block names what a guardrail blocks.
// +kubebuilder:validation:ExactlyOneOf=user;session;agent
type Block struct {
	// user is the claim sub of an end user, from any issuer.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +optional
	User string `json:"user,omitempty"`

	// session is the id of a session, of any user and agent.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Session string `json:"session,omitempty"`

	// agent is NAMESPACE/SERVICEACCOUNT. The block also closes its egress entries.
	// +kubebuilder:validation:MinLength=3
	// +kubebuilder:validation:MaxLength=317
	// +optional
	Agent string `json:"agent,omitempty"`
}

// GetSubject returns the name and the value of the field that is set.
func (b *Block) GetSubject() (kind, name string) {
	switch {
	case b.User != "":
		return "user", b.User
	case b.Session != "":
		return "session", b.Session
	}
	return "agent", b.Agent
}

// GuardrailRule applies an effect to the calls that match a condition.
type GuardrailRule struct {
	// when is the CEL condition that selects calls. An evaluation error counts as a match.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +required
	When string `json:"when"`

	// effect is Deny to deny a matching call, or Confirm to require an approver for it.
	// +required
	Effect Effect `json:"effect"`

	// message is the text that is returned to the model.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Message string `json:"message,omitempty"`
}

// ToolGuardrailStatus is the state that the manager has observed.
type ToolGuardrailStatus struct {
	Status `json:",inline"`
}

// ToolGuardrail restricts calls and origins across namespaces.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=tguard,categories=toolremit
// +kubebuilder:printcolumn:name="Origins",type=string,JSONPath=`.spec.origins`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ToolGuardrail struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ToolGuardrailSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ToolGuardrailStatus `json:"status,omitzero"`
}

// ToolGuardrailList is a list of ToolGuardrails.
// +kubebuilder:object:root=true
type ToolGuardrailList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ToolGuardrail `json:"items"`
}
