// Package v1alpha1 holds the toolremit.dev/v1alpha1 API.
//
// The sidecar imports it, so it depends on apimachinery alone.
//
// +kubebuilder:object:generate=true
// +groupName=toolremit.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of every kind in this package.
var GroupVersion = schema.GroupVersion{Group: "toolremit.dev", Version: "v1alpha1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&ToolServer{}, &ToolServerList{},
		&ToolPermission{}, &ToolPermissionList{},
		&ClusterToolServer{}, &ClusterToolServerList{},
		&ClusterToolPermission{}, &ClusterToolPermissionList{},
		&AgentRole{}, &AgentRoleList{},
		&ToolGuardrail{}, &ToolGuardrailList{},
		&ToolApproval{}, &ToolApprovalList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
