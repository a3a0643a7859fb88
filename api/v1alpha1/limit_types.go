package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Per is the scope of a limit's counter.
// +kubebuilder:validation:Enum=Agent;Namespace;User;Session;IdenticalCall
type Per string

// The scopes of a limit's counter.
const (
	PerAgent         Per = "Agent"
	PerNamespace     Per = "Namespace"
	PerUser          Per = "User"
	PerSession       Per = "Session"
	PerIdenticalCall Per = "IdenticalCall"
)

// Limit is a maximum number of calls, of model tokens, or of a sum over calls. Only calls that run are counted.
// +kubebuilder:validation:XValidation:rule="!(has(self.per) && has(self.key))",message="set per or key, not both"
// +kubebuilder:validation:XValidation:rule="has(self.window) || (has(self.per) && self.per == 'Session')",message="window may be left out only with per: Session"
// +kubebuilder:validation:XValidation:rule="(has(self.calls) ? 1 : 0) + (has(self.tokens) ? 1 : 0) + (has(self.amount) ? 1 : 0) == 1",message="set exactly one of calls, tokens and amount"
// +kubebuilder:validation:XValidation:rule="has(self.amount) == has(self.maximum)",message="set amount and maximum together"
type Limit struct {
	// calls is the maximum number of calls that may run.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Calls int32 `json:"calls,omitempty"`

	// tokens is the number of input and output tokens after which requests to a model are denied.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000000000
	// +optional
	Tokens int64 `json:"tokens,omitempty"`

	// amount is a CEL expression, such as args.cents, whose sum over the calls may not exceed maximum. A call for
	// which it is not a number, or is negative, is denied.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Amount string `json:"amount,omitempty"`

	// maximum is the largest allowed sum of amount, with at most 6 decimal places.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:ExclusiveMinimum=true
	// +kubebuilder:validation:Maximum=1000000000000
	// +optional
	Maximum float64 `json:"maximum,omitempty"`

	// window is the sliding period over which calls are counted, such as 1m or 24h.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') && duration(self) <= duration('744h')",message="window must be a duration from 1s to 744h"
	// +optional
	Window *metav1.Duration `json:"window,omitempty"`

	// per selects the scope of the counter: each Agent, Namespace, User, Session or IdenticalCall is counted
	// separately. The default is Agent.
	// +optional
	Per Per `json:"per,omitempty"`

	// key is a CEL expression, such as the user's tenant ID. Each of its values has a separate counter.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Key string `json:"key,omitempty"`

	// tools are glob patterns that select the tools whose calls are counted. If omitted, all tools are counted.
	// A limit with tokens has none.
	// +kubebuilder:validation:MinItems=1
	// +optional
	Tools Patterns `json:"tools,omitempty"`
}
