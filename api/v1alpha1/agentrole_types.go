package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// AgentRoleSpec grants permissions to agents.
// +kubebuilder:validation:XValidation:rule="!(has(self.egress) && has(self.user))",message="egress is pod-wide, so it cannot be combined with user; put it in a role of its own"
type AgentRoleSpec struct {
	// serviceAccounts lists the agents that the role applies to, by the name of the ServiceAccount that their pods
	// run as. Wildcards are not supported.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +required
	ServiceAccounts []string `json:"serviceAccounts"`

	// user restricts the role to calls that are made on behalf of a matching end user.
	// +optional
	User *User `json:"user,omitempty"`

	// attributes are constants that CEL expressions can read as role.attributes.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Attributes *runtime.RawExtension `json:"attributes,omitempty"`

	// permissions lists the ToolPermissions in this namespace that the role grants. The role's author needs the RBAC
	// verb "use" on each of them.
	// +listType=set
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	Permissions []string `json:"permissions,omitempty"`

	// clusterPermissions lists the ClusterToolPermissions that the role grants. Each must select this namespace. The
	// role's author needs no RBAC verb on them.
	// +listType=set
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	ClusterPermissions []string `json:"clusterPermissions,omitempty"`

	// limits are rate limits and budgets for every caller that the role applies to. They are counted across all of
	// the agent's pods.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Limits []Limit `json:"limits,omitempty"`

	// confirmation configures how the calls that this role allows are held, if they need confirmation.
	// +optional
	Confirmation *Confirmation `json:"confirmation,omitempty"`

	// egress lists TCP destinations, other than ToolServers, that the agent may connect to through the egress lock.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Egress []Egress `json:"egress,omitempty"`

	// suspend stops the role from granting anything. Its limits and its permissions' restrictions still apply.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	Validity `json:",inline"`
}

// Confirmation configures the holds of a role's calls.
type Confirmation struct {
	// wait is how long a held call stays open for its answer, such as 5m. The Remit-Wait header overrides it. By
	// default, the sidecar responds at once.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') && duration(self) <= duration('168h')",message="wait must be a duration from 1s to 168h"
	// +optional
	Wait *metav1.Duration `json:"wait,omitempty"`

	// elicit asks the user about an MCP call with confirm: User through the MCP client's elicitation prompt.
	// +optional
	Elicit bool `json:"elicit,omitempty"`

	// ttl is how long a hold can be answered and used after it was created. The default is 1h.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('10s') && duration(self) <= duration('168h')",message="ttl must be a duration from 10s to 168h"
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`
}

// User defines how the end user is identified, and which users the role applies to.
// +kubebuilder:validation:XValidation:rule="has(self.jwt) != (has(self.trustHeader) && self.trustHeader)",message="set exactly one of jwt and trustHeader: true"
type User struct {
	// jwt identifies the user by verifying the token in the Remit-User-Token header.
	// +optional
	JWT *JWT `json:"jwt,omitempty"`

	// trustHeader accepts the claims in the Remit-User header without verification. It restricts the model, but not
	// malicious code in the agent's container.
	// +optional
	TrustHeader bool `json:"trustHeader,omitempty"`

	// when is a CEL condition on the user's claims. The role applies only if it is true.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	When string `json:"when,omitempty"`
}

// JWT defines which user tokens are accepted.
// +kubebuilder:validation:XValidation:rule="!(has(self.jwksURL) && has(self.jwks))",message="set jwksURL or jwks, not both"
type JWT struct {
	// issuer must equal the token's "iss" claim. If neither jwksURL nor jwks is set, the issuer's keys are found by
	// OIDC discovery.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	// +required
	Issuer string `json:"issuer"`

	// audiences lists the accepted audiences. The token's "aud" claim must include at least one of them.
	// +kubebuilder:validation:MinItems=1
	// +required
	Audiences Patterns `json:"audiences"`

	// jwksURL is the URL of the issuer's JSON Web Key Set.
	// +kubebuilder:validation:MaxLength=2048
	// +optional
	JWKSURL string `json:"jwksURL,omitempty"`

	// jwks contains the issuer's public keys, as the text of a JSON Web Key Set.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	JWKS string `json:"jwks,omitempty"`

	// caBundle contains the PEM certificates that are trusted for the issuer, instead of the public root CAs.
	// +kubebuilder:validation:MaxLength=65536
	// +optional
	CABundle string `json:"caBundle,omitempty"`
}

// Egress is a TCP destination.
// +kubebuilder:validation:XValidation:rule="has(self.host) != has(self.cidr)",message="set exactly one of host and cidr"
type Egress struct {
	// host is a DNS name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Host string `json:"host,omitempty"`

	// cidr is an IP address range, such as 10.0.8.0/24.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	// +optional
	CIDR string `json:"cidr,omitempty"`

	// port is the TCP port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +required
	Port int32 `json:"port"`
}

// AgentRoleStatus reports what the role grants and how many pods enforce it.
type AgentRoleStatus struct {
	Status `json:",inline"`

	// grants has an entry for each permission that is in effect.
	// +listType=map
	// +listMapKey=permission
	// +kubebuilder:validation:MaxItems=512
	// +optional
	Grants []GrantStatus `json:"grants,omitempty"`

	// pods is the number of running agent pods that use one of the role's ServiceAccounts.
	// +optional
	Pods int32 `json:"pods"`

	// enforcingPods is the number of the role's pods whose sidecar enforces the current version of the policy.
	// +optional
	EnforcingPods int32 `json:"enforcingPods"`

	// unlockedPods is the number of the role's pods that run without the egress lock.
	// +optional
	UnlockedPods int32 `json:"unlockedPods,omitempty"`

	// deniedServiceAccounts lists the ServiceAccounts for which guardrails deny every call that the role grants.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	DeniedServiceAccounts []string `json:"deniedServiceAccounts,omitempty"`
}

// GrantStatus describes what one permission grants to a role.
type GrantStatus struct {
	// permission is the name of the ToolPermission, or cluster:NAME for a ClusterToolPermission.
	// +kubebuilder:validation:MaxLength=261
	// +required
	Permission string `json:"permission"`

	// server is the name of the permission's ToolServer.
	// +kubebuilder:validation:MaxLength=253
	// +required
	Server string `json:"server"`

	// tools lists the granted tools.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2048
	// +kubebuilder:validation:items:MaxLength=256
	// +optional
	Tools []string `json:"tools,omitempty"`

	// credential is the type of credential that is sent with calls to the granted tools.
	// +required
	Credential CredentialType `json:"credential"`

	// scopes lists the scopes that the credential is limited to.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=6144
	// +optional
	Scopes []string `json:"scopes,omitempty"`
}

// AgentRole grants ToolPermissions to agents, optionally only for calls made on behalf of matching users.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=arole,categories=toolremit
// +kubebuilder:printcolumn:name="Agents",type=string,JSONPath=`.spec.serviceAccounts`
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name="Enforcing",type=integer,JSONPath=`.status.enforcingPods`
// +kubebuilder:printcolumn:name="Permissions",type=string,JSONPath=`.spec.permissions`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type AgentRole struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec AgentRoleSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status AgentRoleStatus `json:"status,omitzero"`
}

// AgentRoleList is a list of AgentRoles.
// +kubebuilder:object:root=true
type AgentRoleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []AgentRole `json:"items"`
}
