package manifest

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// Manifest is an object without its status and the metadata that the API server adds.
type Manifest struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   metav1.ObjectMeta `json:"metadata"`
	Spec       any               `json:"spec,omitempty"`
}

// Export returns all objects but the Secrets, each after those that it refers to.
func (s *Set) Export() (manifests []Manifest) {
	addManifest := func(apiVersion, kind string, meta *metav1.ObjectMeta, spec any) {
		annotations := maps.Clone(meta.Annotations)
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		manifests = append(manifests, Manifest{
			APIVersion: apiVersion,
			Kind:       kind,
			Metadata: metav1.ObjectMeta{
				Name:        meta.Name,
				Namespace:   meta.Namespace,
				Labels:      meta.Labels,
				Annotations: annotations,
			},
			Spec: spec,
		})
	}
	groupVersion := v1alpha1.GroupVersion.String()
	for _, o := range s.Namespaces {
		addManifest("v1", "Namespace", &o.ObjectMeta, nil)
	}
	for _, o := range s.Guardrails {
		addManifest(groupVersion, KindGuardrail, &o.ObjectMeta, o.Spec)
	}
	for _, o := range s.ClusterServers {
		addManifest(groupVersion, KindClusterServer, &o.ObjectMeta, o.Spec)
	}
	for _, o := range s.ClusterPermissions {
		addManifest(groupVersion, KindClusterPermission, &o.ObjectMeta, o.Spec)
	}
	for _, o := range s.Servers {
		addManifest(groupVersion, KindServer, &o.ObjectMeta, o.Spec)
	}
	for _, o := range s.Permissions {
		addManifest(groupVersion, KindPermission, &o.ObjectMeta, o.Spec)
	}
	for _, o := range s.Roles {
		addManifest(groupVersion, KindRole, &o.ObjectMeta, o.Spec)
	}
	return manifests
}
