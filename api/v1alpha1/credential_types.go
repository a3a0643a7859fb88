package v1alpha1

// Credential defines the credential that a server receives with a call.
// +kubebuilder:validation:XValidation:rule="[has(self.issued), has(self.secret), has(self.oauth2), has(self.kubernetes), has(self.none)].exists_one(set, set)",message="set exactly one of issued, secret, oauth2, kubernetes and none"
type Credential struct {
	// issued is a short-lived JWT signed by the manager, scoped to this permission's tools and actions.
	// +optional
	Issued *Empty `json:"issued,omitempty"`

	// secret is the value of a Secret.
	// +optional
	Secret *SecretCredential `json:"secret,omitempty"`

	// oauth2 is a token from an OAuth 2.0 token endpoint.
	// +optional
	OAuth2 *OAuth2Credential `json:"oauth2,omitempty"`

	// kubernetes is a short-lived token of a ServiceAccount that has exactly the listed RBAC rules.
	// +optional
	Kubernetes *KubernetesCredential `json:"kubernetes,omitempty"`

	// none sends no credential.
	// +optional
	None *Empty `json:"none,omitempty"`
}

// CredentialType identifies the field of a Credential that is set.
// +kubebuilder:validation:Enum=issued;secret;oauth2;kubernetes;none
type CredentialType string

// The credential types.
const (
	CredentialIssued     CredentialType = "issued"
	CredentialSecret     CredentialType = "secret"
	CredentialOAuth2     CredentialType = "oauth2"
	CredentialKubernetes CredentialType = "kubernetes"
	CredentialNone       CredentialType = "none"
)

// Type returns the type of the field that is set. A nil Credential has the type CredentialIssued.
func (c *Credential) Type() CredentialType {
	switch {
	case c == nil || c.Issued != nil:
		return CredentialIssued
	case c.Secret != nil:
		return CredentialSecret
	case c.OAuth2 != nil:
		return CredentialOAuth2
	case c.Kubernetes != nil:
		return CredentialKubernetes
	default:
		return CredentialNone
	}
}

// Empty is an option that has no settings. Write it as {}.
type Empty struct{}

// SecretKey selects one value of a Secret in this namespace. The Secret's owner must label it
// toolremit.dev/credential and list the origins that may receive it in the annotation toolremit.dev/send-to.
type SecretKey struct {
	// name is the name of the Secret.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +required
	Name string `json:"name"`

	// key is the key of the value within the Secret.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +required
	Key string `json:"key"`
}

// SecretCredential sends a Secret's value.
type SecretCredential struct {
	SecretKey `json:",inline"`

	// header is the name of the request header that carries the value, with no prefix. If omitted, the value is sent
	// as a bearer token, or in the header that an LLM server's provider expects.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_-]+$`
	// +optional
	Header string `json:"header,omitempty"`
}

// OAuth2Flow is the OAuth 2.0 grant type that is used to obtain a token.
// +kubebuilder:validation:Enum=ClientCredentials;TokenExchange
type OAuth2Flow string

// The flows.
const (
	FlowClientCredentials OAuth2Flow = "ClientCredentials"
	FlowTokenExchange     OAuth2Flow = "TokenExchange"
)

// OAuth2Credential obtains tokens from an authorization server.
type OAuth2Credential struct {
	// tokenURL is the token endpoint. The client secret's toolremit.dev/send-to annotation must list both this URL's
	// origin and the ToolServer's origin.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.startsWith('http://') || self.startsWith('https://')",message="tokenURL must start with http:// or https://"
	// +required
	TokenURL string `json:"tokenURL"`

	// clientID identifies the client.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +required
	ClientID string `json:"clientID"`

	// clientSecret authenticates the client.
	// +required
	ClientSecret SecretKey `json:"clientSecret"`

	// flow is ClientCredentials (the default) or TokenExchange, which exchanges the verified user's token for one
	// with a narrower scope (RFC 8693).
	// +optional
	Flow OAuth2Flow `json:"flow,omitempty"`

	// scopes lists the OAuth scopes to request for the token.
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=512
	// +optional
	Scopes []string `json:"scopes,omitempty"`

	// audience is the audience to request for the token.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	Audience string `json:"audience,omitempty"`

	// caBundle contains the PEM certificates that are trusted for tokenURL, instead of the public root CAs.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	CABundle string `json:"caBundle,omitempty"`
}

// KubernetesCredential grants access to this namespace through the Kubernetes API.
type KubernetesCredential struct {
	// rules are the only RBAC rules that the token has. The permission's author must have every right in them.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +required
	Rules []RBACRule `json:"rules"`

	// origins lists the origins that may receive the token, in addition to the API server.
	// +optional
	Origins Patterns `json:"origins,omitempty"`

	// allowSidecarBypass allows rules with which an agent could bypass its sidecar, such as reading Secrets, running
	// commands in pods or creating workloads. If it is false, such rules are invalid.
	// +optional
	AllowSidecarBypass bool `json:"allowSidecarBypass,omitempty"`
}

// RBACRule is one rule of a Kubernetes Role.
type RBACRule struct {
	// apiGroups lists the API groups of the resources; "" is the core group.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=253
	// +required
	APIGroups []string `json:"apiGroups"`

	// resources lists the resource types, such as pods or pods/log.
	// +kubebuilder:validation:MinItems=1
	// +required
	Resources Patterns `json:"resources"`

	// resourceNames restricts the rule to the objects with these names.
	// +optional
	ResourceNames Patterns `json:"resourceNames,omitempty"`

	// verbs lists the allowed verbs, such as get or list.
	// +kubebuilder:validation:MinItems=1
	// +required
	Verbs Patterns `json:"verbs"`
}
