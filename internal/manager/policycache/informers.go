package policycache

import (
	"context"
	"errors"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

var (
	credentialSelector = labels.SelectorFromSet(labels.Set{v1alpha1.LabelCredential: "true"})
	agentSelector      = labels.SelectorFromSet(labels.Set{v1alpha1.LabelAgent: "true"})
)

// NewCacheOptions limits the cache to labelled Secrets and to trimmed agent pods and ServiceAccounts, and makes it
// detect fields of policy objects that this program does not know. waitForCRDs must return once the installed CRDs
// have every field that this program knows.
func NewCacheOptions(dynamicClient dynamic.Interface, waitForCRDs func(context.Context) error) cache.Options {
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:         {Label: credentialSelector},
			&corev1.Pod{}:            {Label: agentSelector, Transform: trimPod},
			&corev1.ServiceAccount{}: {Transform: trimServiceAccount},
		},
		NewInformer: func(
			source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers,
		) toolscache.SharedIndexInformer {
			if resource := getPolicyResource(kind); resource != "" {
				resourceClient := dynamicClient.Resource(v1alpha1.GroupVersion.WithResource(resource))
				source = newStrictListWatch(resourceClient, kind, waitForCRDs)
			}
			return NewInformer(source, kind, resync, indexers)
		},
	}
}

// trimPod keeps only the fields that status and the feed read, because the full specs of all agent pods would
// exhaust memory.
func trimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	trimmed := &corev1.Pod{
		ObjectMeta: trimMetadata(&pod.ObjectMeta),
		Spec:       corev1.PodSpec{ServiceAccountName: pod.Spec.ServiceAccountName},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase},
	}
	// Status compares the labels with the selectors of NetworkPolicies.
	trimmed.Labels = pod.Labels
	if inject.IsLocked(pod) {
		trimmed.Spec.InitContainers = []corev1.Container{{Name: inject.LockName}}
	}
	// However the pod uses a Secret, inject.ListSecrets finds it in the trimmed pod.
	for _, name := range inject.ListSecrets(pod) {
		trimmed.Spec.Volumes = append(trimmed.Spec.Volumes, corev1.Volume{
			Secret: &corev1.SecretVolumeSource{SecretName: name},
		})
	}
	return trimmed, nil
}

// trimServiceAccount keeps only the metadata of a ServiceAccount, unless the manager created it.
func trimServiceAccount(object any) (any, error) {
	account, ok := object.(*corev1.ServiceAccount)
	if ok && account.Labels[v1alpha1.LabelKubernetesCredential] != "true" {
		return &corev1.ServiceAccount{ObjectMeta: trimMetadata(&account.ObjectMeta)}, nil
	}
	return cache.TransformStripManagedFields()(object)
}

func trimMetadata(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID,
		ResourceVersion: meta.ResourceVersion, DeletionTimestamp: meta.DeletionTimestamp,
	}
}

// NewInformer returns an informer that resumes within a second after the API server is reachable again. An
// ordinary one backs off for up to a minute, and a revocation would wait as long.
func NewInformer(
	source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers,
) toolscache.SharedIndexInformer {
	inner := toolscache.ToListerWatcherWithContext(source)
	return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
		ListWithContextFunc:  retryUntilReachable[runtime.Object](inner.ListWithContext),
		WatchFuncWithContext: retryUntilReachable[watch.Interface](inner.WatchWithContext),
	}, kind, resync, indexers)
}

func retryUntilReachable[T any](
	request func(context.Context, metav1.ListOptions) (T, error),
) func(context.Context, metav1.ListOptions) (T, error) {
	return func(ctx context.Context, options metav1.ListOptions) (T, error) {
		for {
			result, err := request(ctx, options)
			if _, isUnreachable := errors.AsType[*net.OpError](err); !isUnreachable {
				return result, err
			}
			select {
			case <-ctx.Done():
				return result, err
			case <-time.After(time.Second):
			}
		}
	}
}
