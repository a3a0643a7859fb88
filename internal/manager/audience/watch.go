package audience

import (
	"context"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
)

// +kubebuilder:rbac:groups="",resources=services,verbs=list;watch

// serviceIndex indexes ToolServers by the NAMESPACE/NAME of the Service in their url.
const serviceIndex = "spec.url.service"

// Watch calls onChange with each namespace that has a ToolServer for a Service whose consent has changed. informers
// must not have started, and onChange must not block.
func (a *Authorizer) Watch(ctx context.Context, informers cache.Cache, log logr.Logger, onChange func(string)) error {
	err := informers.IndexField(ctx, &v1alpha1.ToolServer{}, serviceIndex, func(object client.Object) []string {
		host, isService := a.parseServiceHost(object.GetNamespace(), object.(*v1alpha1.ToolServer).Spec.URL)
		if !isService {
			return nil
		}
		return []string{host.service.String()}
	})
	if err != nil {
		return err
	}
	return policycache.OnChange(ctx, informers, &corev1.Service{}, func(previous, current client.Object) {
		if getConsent(previous) == getConsent(current) {
			return
		}
		if current == nil {
			current = previous
		}
		service := client.ObjectKeyFromObject(current).String()
		var servers v1alpha1.ToolServerList
		err := informers.List(
			ctx, &servers, client.MatchingFields{serviceIndex: service}, client.UnsafeDisableDeepCopy,
		)
		if err != nil && ctx.Err() == nil {
			log.Error(err, "Cannot list the ToolServers of a Service; refreshing every namespace", "service", service)
			onChange("")
		}
		for i := range servers.Items {
			onChange(servers.Items[i].Namespace)
		}
	})
}

// consent is the part of a Service that other namespaces depend on. The Service's own namespace is refreshed after
// every change of the Service.
type consent struct {
	namespaces     string
	hasPodSelector bool
}

func getConsent(object client.Object) consent {
	service, exists := object.(*corev1.Service)
	if !exists {
		return consent{}
	}
	return consent{
		namespaces:     service.Annotations[v1alpha1.AnnotationAcceptTokensFrom],
		hasPodSelector: hasPodSelector(service),
	}
}
