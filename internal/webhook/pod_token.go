package webhook

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// annotationAllowBypass admits an agent whose own ServiceAccount token has one of policy.ListBypassAccesses.
const annotationAllowBypass = "toolremit.dev/allow-sidecar-bypass"

// checkOwnToken returns a forbiddenError if the pod mounts a token for the API server that has rights to bypass
// the sidecar.
func (p *Pods) checkOwnToken(ctx context.Context, namespace string, pod *corev1.Pod) error {
	if !mountsAPIToken(pod) || pod.Annotations[annotationAllowBypass] == "true" {
		return nil
	}
	name := cmp.Or(pod.Spec.ServiceAccountName, "default")
	var credentials corev1.SecretList
	err := p.Cache.List(
		ctx, &credentials, client.InNamespace(namespace), client.MatchingLabels{v1alpha1.LabelCredential: "true"},
	)
	if err != nil {
		return fmt.Errorf("listing the credential Secrets: %w", err)
	}
	var accesses []authorizationv1.ResourceAttributes
	for _, access := range policy.ListBypassAccesses() {
		accesses = append(accesses, authorizationv1.ResourceAttributes{
			Verb: access.Verb, Group: access.Group, Resource: access.Resource, Subresource: access.Subresource,
		})
	}
	// A rule with resourceNames grants nothing on the resource as a whole.
	accesses = append(accesses, authorizationv1.ResourceAttributes{
		Verb: "create", Resource: "serviceaccounts", Subresource: "token", Name: name,
	})
	for _, secret := range credentials.Items {
		accesses = append(accesses, authorizationv1.ResourceAttributes{
			Verb: "get", Resource: "secrets", Name: secret.Name,
		})
	}
	reviewer := accessReviewer{api: p.Live, namespace: namespace, user: authenticationv1.UserInfo{
		Username: policy.Agent{Namespace: namespace, ServiceAccount: name}.Subject(),
		Groups:   []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"},
	}}
	denied, err := reviewer.listDeniedAccesses(ctx, accesses...)
	if err != nil || len(denied) == len(accesses) {
		return err
	}
	allowed := slices.DeleteFunc(accesses, func(access authorizationv1.ResourceAttributes) bool {
		return slices.Contains(denied, access)
	})
	return forbiddenError(fmt.Sprintf("the pod mounts a token of the ServiceAccount %s, "+
		"whose RBAC rights bypass the sidecar: %s. "+
		"Remove the token or those rights, or accept the risk with the pod annotation %s: \"true\"",
		name, formatAccesses(allowed), annotationAllowBypass))
}

func mountsAPIToken(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isAPIToken)
	})
}

func isAPIToken(source corev1.VolumeProjection) bool {
	token := source.ServiceAccountToken
	return token != nil &&
		(token.Audience == "" || strings.HasPrefix(token.Audience, "https://kubernetes.default.svc"))
}
