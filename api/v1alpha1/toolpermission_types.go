package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Mode defines whether a failed argument check denies the call or is only recorded.
// +kubebuilder:validation:Enum=Enforce;Audit
type Mode string

// The modes.
const (
	ModeEnforce Mode = "Enforce"
	ModeAudit   Mode = "Audit"
)

// Feature is a client capability that an MCP server may request from the agent.
// +kubebuilder:validation:Enum=Sampling;Elicitation;Roots
type Feature string

// The features.
const (
	FeatureSampling    Feature = "Sampling"
	FeatureElicitation Feature = "Elicitation"
	FeatureRoots       Feature = "Roots"
)

// Endpoint is a group of an LLM server's requests that cannot deliver a tool call.
// +kubebuilder:validation:Enum=Audio;Background;Conversations;FileContent;Files;Images;Moderations
type Endpoint string

// The endpoints.
const (
	EndpointAudio         Endpoint = "Audio"
	EndpointBackground    Endpoint = "Background"
	EndpointConversations Endpoint = "Conversations"
	EndpointFileContent   Endpoint = "FileContent"
	EndpointFiles         Endpoint = "Files"
	EndpointImages        Endpoint = "Images"
	EndpointModerations   Endpoint = "Moderations"
)

// ToolPermissionSpec defines the allowed calls to one server, and the credential that they use.
type ToolPermissionSpec struct {
	// server is the name of a ToolServer in this namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +required
	Server string `json:"server"`

	// credential is attached to the calls that this permission allows. The default is an issued token.
	// +optional
	Credential *Credential `json:"credential,omitempty"`

	// rules lists the allowed calls. Rules are additive: a call is allowed if any one rule allows it.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	// +optional
	Rules []Rule `json:"rules,omitempty"`

	// mode is Enforce (the default) or Audit. In Audit mode, a failed argument check is recorded and the call is
	// allowed, unless one of the caller's enforcing permissions names the same tool and action.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// models are glob patterns for the models of an LLM server that may be called. If omitted, all models are
	// allowed.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=256
	// +optional
	Models []string `json:"models,omitempty"`

	// endpoints grants more of an LLM server's API. Files uploads, lists and deletes files, and FileContent downloads
	// them. Conversations reads and changes stored conversations. Background starts and polls background responses.
	// Audio and Images also need this permission to grant their model. Generation, compaction, token counts,
	// embeddings and the list of models need no entry.
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Endpoints []Endpoint `json:"endpoints,omitempty"`

	// frameworkTools are glob patterns for the tools that an agent framework adds to a model request for its own
	// control flow, such as structured output and handoffs. They need no catalog entry, and take any arguments. Their
	// calls are recorded as reads, and guardrails apply to them. A tool of the catalog never matches.
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=256
	// +optional
	FrameworkTools []string `json:"frameworkTools,omitempty"`

	// limits count the calls whose tool and action, model, resource or prompt this permission names, for every caller
	// who has it, whichever permission or role allows the call.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Limits []Limit `json:"limits,omitempty"`

	Validity `json:",inline"`

	// mcp grants an MCP server's resources, prompts and client features.
	// +optional
	MCP *MCPGrants `json:"mcp,omitempty"`
}

// Rule allows the calls that satisfy all of its fields.
type Rule struct {
	// tools are glob patterns that select tools from the server's catalog.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=256
	// +required
	Tools []string `json:"tools"`

	// actions lists the allowed actions.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=3
	// +required
	Actions []Action `json:"actions"`

	// arguments maps an argument's name, or a selector such as files[*].path, to the constraint on its value.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	Arguments map[string]Constraint `json:"arguments,omitempty"`

	// when is a CEL condition that must also be true for the rule to allow a call.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	When string `json:"when,omitempty"`

	// message is the text that is returned to the model if the "arguments" or "when" field denies the call.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Message string `json:"message,omitempty"`

	// confirm defines who must approve a call before it runs. The default is None for reads, and Approver for writes
	// and deletes.
	// +optional
	Confirm Confirm `json:"confirm,omitempty"`

	// redact masks parts of the result before the agent or the audit trail sees it.
	// +optional
	Redact *Redact `json:"redact,omitempty"`
}

// Constraint restricts the value of one argument.
// +kubebuilder:validation:XValidation:rule="!(has(self.bind) && has(self.default))",message="set bind or default, not both"
// +kubebuilder:validation:XValidation:rule="(has(self.paths) ? 1 : 0) + (has(self.urls) ? 1 : 0) + (has(self.emails) ? 1 : 0) <= 1",message="set only one of paths, urls and emails"
// +kubebuilder:validation:XValidation:rule="!has(self.except) || has(self.paths) || has(self.urls) || has(self.emails)",message="except needs paths, urls or emails"
type Constraint struct {
	// bind is a CEL expression that gives the only allowed value. The value is filled in when the argument is
	// absent, and the argument is hidden from the model.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Bind string `json:"bind,omitempty"`

	// default is a CEL expression whose value is filled in when the argument is absent.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Default string `json:"default,omitempty"`

	// schema is a JSON Schema that the value must also satisfy.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Schema *runtime.RawExtension `json:"schema,omitempty"`

	// paths are the allowed file path patterns: * matches within one segment, and ** matches across segments.
	// +kubebuilder:validation:MinItems=1
	// +optional
	Paths Patterns `json:"paths,omitempty"`

	// urls are the allowed URL patterns, such as https://*.example.com/docs/**.
	// +kubebuilder:validation:MinItems=1
	// +optional
	URLs Patterns `json:"urls,omitempty"`

	// emails are the allowed email address patterns, such as *@example.com.
	// +kubebuilder:validation:MinItems=1
	// +optional
	Emails Patterns `json:"emails,omitempty"`

	// except are case-insensitive patterns for values that are denied even if they match paths, urls or emails.
	// +optional
	Except Patterns `json:"except,omitempty"`

	// optional allows the argument to be absent or null.
	// +optional
	Optional bool `json:"optional,omitempty"`
}

// Patterns is a list of patterns.
// +listType=atomic
// +kubebuilder:validation:MaxItems=128
// +kubebuilder:validation:items:MinLength=1
// +kubebuilder:validation:items:MaxLength=1024
type Patterns []string

// Redact selects the parts of a result to mask.
type Redact struct {
	// fields are selectors for the values to mask, such as leads[*].ssn. In text that is not JSON, the selector's
	// last key is the field name.
	// +optional
	Fields Patterns `json:"fields,omitempty"`

	// patterns are RE2 regular expressions whose matches are masked.
	// +optional
	Patterns Patterns `json:"patterns,omitempty"`
}

// MCPGrants grants the parts of an MCP server that are not tools.
type MCPGrants struct {
	// resources are patterns for the resource URIs that may be listed, read and subscribed to.
	// +optional
	Resources Patterns `json:"resources,omitempty"`

	// prompts are glob patterns for the prompts that may be listed and fetched.
	// +optional
	Prompts Patterns `json:"prompts,omitempty"`

	// features lists the client capabilities that the server may request from the agent.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	Features []Feature `json:"features,omitempty"`
}

// ToolPermissionStatus is the state that the manager has observed.
type ToolPermissionStatus struct {
	Status `json:",inline"`

	// tools is the number of tools in the server's catalog that the rules match.
	// +optional
	Tools int32 `json:"tools,omitempty"`
}

// ToolPermission defines the allowed calls to a ToolServer.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=tperm,categories=toolremit
// +kubebuilder:printcolumn:name="Server",type=string,JSONPath=`.spec.server`
// +kubebuilder:printcolumn:name="Tools",type=integer,JSONPath=`.status.tools`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ToolPermission struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ToolPermissionSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ToolPermissionStatus `json:"status,omitzero"`
}

// ToolPermissionList is a list of ToolPermissions.
// +kubebuilder:object:root=true
type ToolPermissionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ToolPermission `json:"items"`
}
