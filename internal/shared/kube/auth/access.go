package auth

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// IsAuthorized uses a SubjectAccessReview to check whether user is authorized for access.
func IsAuthorized(
	ctx context.Context, api client.Writer, user authenticationv1.UserInfo, access authorizationv1.ResourceAttributes,
) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &access,
		User:               user.Username,
		UID:                user.UID,
		Groups:             user.Groups,
		Extra:              map[string]authorizationv1.ExtraValue{},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if err := api.Create(ctx, review); err != nil {
		return false, fmt.Errorf("asking whether %s may %s %s: %w", user.Username, access.Verb, access.Resource, err)
	}
	return review.Status.Allowed, nil
}
