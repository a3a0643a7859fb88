// Package audience decides which namespaces get issued tokens for which URLs.
//
// One key signs for every namespace, so a token's aud proves something only if the owner of that URL
// has consented to the namespace whose policy set the token's scope.
package audience

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// Authorizer decides from Service annotations and ToolGuardrails whether a namespace gets tokens for a URL.
type Authorizer struct {
	// Cache has the Services, Namespaces and ToolGuardrails.
	Cache         client.Reader
	ClusterDomain string
}

// GetAudience returns the aud of a namespace's tokens for rawURL. If the namespace gets no token,
// the error names the fix. It does not reveal whether a Service of another namespace exists.
func (a *Authorizer) GetAudience(namespace, rawURL string) (string, error) {
	ctx := context.Background()
	origin, err := match.NormalizeOrigin(rawURL)
	if err != nil {
		return "", err
	}
	guardrailFix := fmt.Sprintf("list %s in spec.tokenAudiences of a ToolGuardrail that selects namespace %s",
		origin, namespace)
	denial := errors.New("the URL names no Service; a cluster administrator can " + guardrailFix)
	if host, isService := a.parseServiceHost(namespace, rawURL); isService {
		denial = a.checkService(ctx, namespace, host)
		if denial == nil {
			return host.qualifyURL(rawURL), nil
		}
		denial = fmt.Errorf("%w; or a cluster administrator can %s", denial, guardrailFix)
	}
	admitted, err := a.isAdmittedByGuardrail(ctx, namespace, rawURL)
	if err != nil {
		return "", fmt.Errorf("reading the guardrails: %w", err)
	}
	if !admitted {
		return "", denial
	}
	return rawURL, nil
}

func (a *Authorizer) checkService(ctx context.Context, namespace string, host serviceHost) error {
	var service corev1.Service
	err := a.Cache.Get(ctx, host.service, &service, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading Service %s: %w", host.service, err)
	}
	isOwn := host.service.Namespace == namespace
	switch {
	case isOwn && apierrors.IsNotFound(err) && host.isQualified:
		// Only this namespace can create that name, so policy may be applied before its Service.
		return nil
	case isOwn && apierrors.IsNotFound(err):
		return fmt.Errorf("there is no Service %s; create it", host.service)
	case !isOwn && !acceptsTokensFrom(&service, namespace):
		return fmt.Errorf("no Service %s accepts tokens from namespace %s; its owner can add %s to its annotation %s",
			host.service, namespace, namespace, v1alpha1.AnnotationAcceptTokensFrom)
	case !hasPodSelector(&service):
		return fmt.Errorf("the Service %s is an ExternalName or has no selector, so its backend may belong to "+
			"anyone; set the ToolServer's url to the backend's own name", host.service)
	}
	return nil
}

func hasPodSelector(service *corev1.Service) bool {
	return service.Spec.Type != corev1.ServiceTypeExternalName && len(service.Spec.Selector) > 0
}

func acceptsTokensFrom(service *corev1.Service, namespace string) bool {
	patterns := strings.FieldsFunc(service.Annotations[v1alpha1.AnnotationAcceptTokensFrom], func(r rune) bool {
		return r == ',' || unicode.IsSpace(r)
	})
	return match.NewGlobs(patterns).Match(namespace)
}

func (a *Authorizer) isAdmittedByGuardrail(ctx context.Context, name, rawURL string) (bool, error) {
	var namespace corev1.Namespace
	var guardrails v1alpha1.ToolGuardrailList
	err := errors.Join(
		a.Cache.Get(ctx, types.NamespacedName{Name: name}, &namespace, client.UnsafeDisableDeepCopy),
		a.Cache.List(ctx, &guardrails, client.UnsafeDisableDeepCopy),
	)
	if err != nil {
		return false, err
	}
	// An invalid or unreadable guardrail may be selected here, but then it denies every permission.
	selected := policy.SelectGuardrails(guardrails.Items, namespace.Labels)
	return slices.ContainsFunc(selected, func(guardrail v1alpha1.ToolGuardrail) bool {
		origins, err := match.ParseOrigins(guardrail.Spec.TokenAudiences)
		return err == nil && origins.Allows(rawURL) && guardrail.Spec.Contains(time.Now())
	}), nil
}
