package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ClusterToolServer describes a server that the platform owns. Agents call it through the gateway.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=ctsrv,categories=toolremit
// +kubebuilder:printcolumn:name="Protocol",type=string,JSONPath=`.spec.protocol`
// +kubebuilder:printcolumn:name="Tools",type=integer,JSONPath=`.status.tools`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.spec.url`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterToolServer struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ToolServerSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ToolServerStatus `json:"status,omitzero"`
}

// ClusterToolServerList is a list of ClusterToolServers.
// +kubebuilder:object:root=true
type ClusterToolServerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ClusterToolServer `json:"items"`
}

// ClusterToolPermissionSpec is a ToolPermission's spec, and the namespaces that may use it. Its server is a
// ClusterToolServer, and its Secrets are in the operator's namespace.
type ClusterToolPermissionSpec struct {
	ToolPermissionSpec `json:",inline"`

	// namespaceSelector selects the namespaces whose AgentRoles may list this permission in clusterPermissions. An
	// empty selector, {}, selects every namespace.
	// +required
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`

	// user requires each call to have a verified end user. It is the only source of the CEL variable "user" for
	// this permission.
	// +optional
	User *ClusterUser `json:"user,omitempty"`
}

// ClusterUser defines how the gateway identifies the end user.
type ClusterUser struct {
	// jwt identifies the user by verifying the token in the Remit-User-Token header.
	// +required
	JWT JWT `json:"jwt"`
}

// ClusterToolPermissionStatus is the state that the manager has observed.
type ClusterToolPermissionStatus struct {
	ToolPermissionStatus `json:",inline"`

	// namespaces is the number of namespaces that namespaceSelector selects.
	// +optional
	Namespaces int32 `json:"namespaces"`
}

// ClusterToolPermission defines the allowed calls to a ClusterToolServer, for the namespaces that it selects.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=ctperm,categories=toolremit
// +kubebuilder:printcolumn:name="Server",type=string,JSONPath=`.spec.server`
// +kubebuilder:printcolumn:name="Tools",type=integer,JSONPath=`.status.tools`
// +kubebuilder:printcolumn:name="Namespaces",type=integer,JSONPath=`.status.namespaces`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`,priority=1
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterToolPermission struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ClusterToolPermissionSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ClusterToolPermissionStatus `json:"status,omitzero"`
}

// GetValidity returns the period in which the permission is in force.
func (p *ClusterToolPermission) GetValidity() Validity { return p.Spec.Validity }

// ClusterToolPermissionList is a list of ClusterToolPermissions.
// +kubebuilder:object:root=true
type ClusterToolPermissionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ClusterToolPermission `json:"items"`
}
