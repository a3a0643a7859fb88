package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Protocol is the protocol that an agent uses to call a server.
// +kubebuilder:validation:Enum=MCP;HTTP;Anthropic;OpenAI;Local
type Protocol string

// The protocols.
const (
	ProtocolMCP       Protocol = "MCP"
	ProtocolHTTP      Protocol = "HTTP"
	ProtocolAnthropic Protocol = "Anthropic"
	ProtocolOpenAI    Protocol = "OpenAI"
	ProtocolLocal     Protocol = "Local"
)

// IsLLM reports whether the server is a model provider.
func (p Protocol) IsLLM() bool { return p == ProtocolAnthropic || p == ProtocolOpenAI }

// ToolServerSpec defines a server's address and its tools.
// +kubebuilder:validation:XValidation:rule="(self.protocol == 'Local') != has(self.url)",message="url is required, except with protocol Local, which has none"
// +kubebuilder:validation:XValidation:rule="!has(self.delegate) || self.protocol in ['Anthropic', 'OpenAI']",message="delegate needs protocol Anthropic or OpenAI"
// +kubebuilder:validation:XValidation:rule="self.protocol != 'Local' || !(has(self.timeout) || has(self.headers))",message="a Local server is never called, so it takes no timeout or headers"
// +kubebuilder:validation:XValidation:rule="!has(self.maxMessageBytes) || self.protocol == 'MCP'",message="maxMessageBytes needs protocol MCP"
// +kubebuilder:validation:XValidation:rule="!has(self.allowedFields) || self.protocol in ['Anthropic', 'OpenAI']",message="allowedFields needs protocol Anthropic or OpenAI"
// +kubebuilder:validation:XValidation:rule="!has(self.parameters) || self.protocol == 'HTTP'",message="parameters needs protocol HTTP"
type ToolServerSpec struct {
	// protocol is MCP (Streamable HTTP), HTTP, Anthropic, OpenAI, or Local for in-process tools.
	// +required
	Protocol Protocol `json:"protocol"`

	// url is the MCP endpoint, or the base URL of an HTTP or LLM API.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.startsWith('http://') || self.startsWith('https://')",message="url must start with http:// or https://"
	// +optional
	URL string `json:"url,omitempty"`

	// tools is the server's tool catalog. A tool that is not listed here cannot be granted or called.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=2048
	// +optional
	Tools []Tool `json:"tools,omitempty"`

	// timeout is the maximum duration of one call. It does not apply to MCP notification streams. The default is
	// 10m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="timeout must be a positive duration, such as 30s or 5m"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`

	// maxMessageBytes is the maximum size of one message from an MCP server. A call whose result is larger returns
	// an error. The default is 32 MiB. The sidecar needs about four times as much memory.
	// +kubebuilder:validation:Minimum=4096
	// +kubebuilder:validation:Maximum=268435456
	// +optional
	MaxMessageBytes int32 `json:"maxMessageBytes,omitempty"`

	// caBundle contains the PEM certificates that are trusted for this server, instead of the public root CAs.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	CABundle string `json:"caBundle,omitempty"`

	// headers are constant HTTP headers that are set on every request to the server. They are not treated as
	// secrets.
	// +kubebuilder:validation:MaxProperties=32
	// +optional
	Headers map[string]string `json:"headers,omitempty"`

	// parameters lists the query, header and cookie parameters that every tool of an HTTP server accepts. A tool's
	// own parameter with the same name and location replaces one of these.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Parameters []HTTPParameter `json:"parameters,omitempty"`

	// delegate selects tools that are offered to the model but run on another ToolServer, which enforces policy for
	// them.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Delegate []Delegate `json:"delegate,omitempty"`

	// allowedFields lists top-level fields of an LLM request that are forwarded unchecked. A request with any other
	// field that Toolremit does not recognize is denied. A field that Toolremit checks is checked even if it is
	// listed.
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=128
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9_-]+$`
	// +optional
	AllowedFields []string `json:"allowedFields,omitempty"`

	// inspect posts each result to a classifier before the agent sees it.
	// +optional
	Inspect *Inspect `json:"inspect,omitempty"`
}

// Tool is one entry of a server's catalog.
// +kubebuilder:validation:XValidation:rule="!(has(self.action) && has(self.actionFrom))",message="set action or actionFrom, not both"
type Tool struct {
	// name is the tool's name. It is compared exactly.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +required
	Name string `json:"name"`

	// description is the description of the tool that the model receives.
	// +kubebuilder:validation:MaxLength=32768
	// +optional
	Description string `json:"description,omitempty"`

	// action is the tool's action: read, write or delete. If omitted, it is derived from the method of an HTTP tool,
	// and is write for any other tool.
	// +optional
	Action Action `json:"action,omitempty"`

	// actionFrom derives the action from one of the call's arguments.
	// +optional
	ActionFrom *ActionFrom `json:"actionFrom,omitempty"`

	// inputSchema is the JSON Schema that the arguments must satisfy.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	InputSchema *runtime.RawExtension `json:"inputSchema,omitempty"`

	// digest pins an MCP server's definition of the tool. While the server's definition has a different digest, the
	// tool is hidden and calls to it are denied.
	// +kubebuilder:validation:Pattern=`^sha256:[0-9a-f]{64}$`
	// +optional
	Digest string `json:"digest,omitempty"`

	// sessionLabels are added to every session that calls the tool.
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	SessionLabels []string `json:"sessionLabels,omitempty"`

	// http is the route of this tool on an HTTP server.
	// +optional
	HTTP *HTTPRoute `json:"http,omitempty"`
}

// ActionFrom maps the values of an argument to actions.
type ActionFrom struct {
	// argument is the name of a top-level string argument.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +required
	Argument string `json:"argument"`

	// values maps each value of the argument to an action. A call with any other value is denied.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=128
	// +required
	Values map[string]Action `json:"values"`
}

// Delegate assigns the tools whose names have a prefix to another ToolServer.
type Delegate struct {
	// prefix is the text that the agent's framework prepends to the other server's tool names. It may be empty.
	// +kubebuilder:validation:MaxLength=128
	// +optional
	Prefix string `json:"prefix,omitempty"`

	// server is the name of the ToolServer that enforces policy for these tools.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +required
	Server string `json:"server"`
}

// Inspect configures a classifier for tool results. If the classifier fails, the result is withheld.
type Inspect struct {
	// url receives a POST request for each result. The server's caBundle also applies to this URL.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.startsWith('http://') || self.startsWith('https://')",message="url must start with http:// or https://"
	// +required
	URL string `json:"url"`

	// timeout is the maximum time to wait for the classifier's response. The default is 10s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="timeout must be a positive duration, such as 5s"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// ToolServerStatus is the state that the manager and the sidecars have observed.
type ToolServerStatus struct {
	Status `json:",inline"`

	// tools is the number of tools in the catalog.
	// +optional
	Tools int32 `json:"tools,omitempty"`

	// changedTools lists the pinned tools whose definition on the server does not match their digest.
	// +listType=set
	// +kubebuilder:validation:MaxItems=2048
	// +kubebuilder:validation:items:MaxLength=256
	// +optional
	ChangedTools []string `json:"changedTools,omitempty"`
}

// ToolServer describes a server and its catalog of tools.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=tsrv,categories=toolremit
// +kubebuilder:printcolumn:name="Protocol",type=string,JSONPath=`.spec.protocol`
// +kubebuilder:printcolumn:name="Tools",type=integer,JSONPath=`.status.tools`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.spec.url`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ToolServer struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ToolServerSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ToolServerStatus `json:"status,omitzero"`
}

// ToolServerList is a list of ToolServers.
// +kubebuilder:object:root=true
type ToolServerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ToolServer `json:"items"`
}
