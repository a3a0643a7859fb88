package webhook

import (
	"context"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
)

// +kubebuilder:rbac:groups="",resources=namespaces;secrets,verbs=get;list;watch

// Pods injects the sidecar into agents, and validates them.
type Pods struct {
	Config inject.Config
	// Cache has the Namespaces and the credential Secrets.
	Cache client.Reader
	// Live reads a Namespace that is newer than the cache, and creates SubjectAccessReviews.
	Live client.Client
}

// Register serves both webhooks.
func (p *Pods) Register(server webhook.Server) {
	server.Register("/mutate-pod", &admission.Webhook{Handler: admission.HandlerFunc(p.Mutate)})
	server.Register("/validate-pod", &admission.Webhook{Handler: admission.HandlerFunc(p.Validate)})
}

// Mutate injects a new agent, and confines the ephemeral containers that are added to one.
func (p *Pods) Mutate(ctx context.Context, request admission.Request) admission.Response {
	old, pod, err := decodePods(request)
	switch {
	case err != nil:
		return admission.Errored(http.StatusBadRequest, err)
	case !inject.IsAgent(pod):
		return admission.Allowed("")
	case old != nil:
		return admission.Patched("", inject.PatchEphemeral(old, pod)...)
	}
	namespace, err := p.getNamespace(ctx, request.Namespace)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	patch, err := p.Config.Patch(pod, namespace)
	if err != nil {
		return admission.Denied(err.Error())
	}
	return admission.Patched("", patch...)
}

// Validate checks an agent as it will be stored, after every other webhook has run.
func (p *Pods) Validate(ctx context.Context, request admission.Request) admission.Response {
	old, pod, err := decodePods(request)
	if err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if !inject.IsAgent(pod) && (old == nil || !inject.IsAgent(old)) {
		return admission.Allowed("")
	}
	var internalErr, violation error
	isCredential := func(name string) bool {
		var secret corev1.Secret
		key := client.ObjectKey{Namespace: request.Namespace, Name: name}
		if err := p.Cache.Get(ctx, key, &secret); client.IgnoreNotFound(err) != nil {
			internalErr = fmt.Errorf("reading the Secret %q: %w", name, err)
		}
		return secret.Labels[v1alpha1.LabelCredential] == "true"
	}
	if old != nil {
		violation = inject.ValidateUpdate(old, pod, isCredential)
	} else if namespace, err := p.getNamespace(ctx, request.Namespace); err != nil {
		internalErr = err
	} else {
		violation = p.Config.ValidateCreate(pod, namespace, isCredential)
	}
	if old == nil && internalErr == nil && violation == nil {
		if err := p.checkConfinement(ctx, request.Namespace, pod); err != nil {
			return newErrorResponse(err)
		}
		if err := p.checkOwnToken(ctx, request.Namespace, pod); err != nil {
			return newErrorResponse(err)
		}
	}
	switch {
	case internalErr != nil:
		return admission.Errored(http.StatusInternalServerError, internalErr)
	case violation != nil:
		return admission.Denied(violation.Error())
	}
	return admission.Allowed("")
}

func (p *Pods) getNamespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	namespace := &corev1.Namespace{}
	key := client.ObjectKey{Name: name}
	err := p.Cache.Get(ctx, key, namespace)
	if apierrors.IsNotFound(err) {
		err = p.Live.Get(ctx, key, namespace)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the namespace %q: %w", name, err)
	}
	return namespace, nil
}

// decodePods returns no old pod for a creation.
func decodePods(request admission.Request) (old, pod *corev1.Pod, err error) {
	pod = &corev1.Pod{}
	if err := json.Unmarshal(request.Object.Raw, pod); err != nil {
		return nil, nil, fmt.Errorf("the request's object is not a pod: %w", err)
	}
	if request.Operation == admissionv1.Update {
		old = &corev1.Pod{}
		err = json.Unmarshal(request.OldObject.Raw, old)
	}
	return old, pod, err
}
