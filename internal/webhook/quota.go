package webhook

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

const (
	// defaultPolicyQuota bounds the encoded specs of one namespace, which every manager keeps in memory.
	defaultPolicyQuota = 16 << 20
	// objectOverheadBytes is charged for the metadata and status of each object.
	objectOverheadBytes = 2 << 10
)

// checkQuota denies a change that grows a namespace's policy beyond its quota. old is nil for a new object.
func (p *Policy) checkQuota(ctx context.Context, object, old client.Object) error {
	if object.GetNamespace() == "" {
		return nil
	}
	growthBytes := p.measureObject(object) - p.measureObject(old)
	if growthBytes <= 0 {
		return nil
	}
	quotaBytes, err := p.getQuota(ctx, object.GetNamespace())
	if err != nil {
		return err
	}
	cached, err := p.PolicyCache.GetNamespaceObjects(ctx, object.GetNamespace())
	if err != nil {
		return err
	}
	usedBytes := p.measureObjects(policy.Objects{
		Servers:     slices.Concat(cached.Servers, cached.Unreadable.Servers),
		Permissions: slices.Concat(cached.Permissions, cached.Unreadable.Permissions),
		Roles:       slices.Concat(cached.Roles, cached.Unreadable.Roles),
	})
	if usedBytes+growthBytes <= quotaBytes {
		return nil
	}
	return forbiddenError(fmt.Sprintf("the policy objects of namespace %s would exceed its quota of %s; delete some, "+
		"or have a cluster administrator raise the namespace's annotation %s",
		object.GetNamespace(), resource.NewQuantity(quotaBytes, resource.BinarySI), v1alpha1.AnnotationPolicyQuota))
}

func (p *Policy) getQuota(ctx context.Context, name string) (int64, error) {
	var namespace corev1.Namespace
	err := p.PolicyCache.Cache().Get(ctx, client.ObjectKey{Name: name}, &namespace)
	if client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	text, isSet := namespace.Annotations[v1alpha1.AnnotationPolicyQuota]
	if !isSet {
		return defaultPolicyQuota, nil
	}
	quota, err := resource.ParseQuantity(text)
	if err != nil {
		return 0, forbiddenError(fmt.Sprintf("the annotation %s of namespace %s must be a size, such as 64Mi",
			v1alpha1.AnnotationPolicyQuota, name))
	}
	return quota.Value(), nil
}

// measureObject copies only the name and the spec: a request's UID must not become a key of the Builder's cache.
func (p *Policy) measureObject(object client.Object) int64 {
	var objects policy.Objects
	switch object := object.(type) {
	case *v1alpha1.ToolServer:
		objects.Servers = []v1alpha1.ToolServer{{Name: object.Name, Spec: object.Spec}}
	case *v1alpha1.ToolPermission:
		objects.Permissions = []v1alpha1.ToolPermission{{Name: object.Name, Spec: object.Spec}}
	case *v1alpha1.AgentRole:
		objects.Roles = []v1alpha1.AgentRole{{Name: object.Name, Spec: object.Spec}}
	}
	return p.measureObjects(objects)
}

func (p *Policy) measureObjects(objects policy.Objects) (sizeBytes int64) {
	for _, part := range p.Builder.EncodeObjects(objects) {
		sizeBytes += int64(len(part.Line)) + objectOverheadBytes
	}
	return sizeBytes
}
