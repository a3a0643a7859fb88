package webhook

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

const (
	// maxAccesses bounds the reviews that one request can cause.
	maxAccesses     = 1000
	parallelReviews = 16
)

// forbiddenError is an error that denies the admission request.
type forbiddenError string

func (f forbiddenError) Error() string { return string(f) }

// accessReviewer checks the RBAC rights of user in namespace, so that nobody grants a right that they lack.
type accessReviewer struct {
	api       client.Writer
	user      authenticationv1.UserInfo
	namespace string
}

// requireUseVerb requires the verb use on each permission that a change can widen, or whose restrictions it can
// remove: those of old and of role. old is nil for a new role.
func (a accessReviewer) requireUseVerb(ctx context.Context, old, role *v1alpha1.AgentRole) error {
	newUseAccess := func(name string) authorizationv1.ResourceAttributes {
		return authorizationv1.ResourceAttributes{
			Verb: "use", Group: v1alpha1.GroupVersion.Group, Resource: "toolpermissions", Name: name,
		}
	}
	if denied, err := a.listDeniedAccesses(ctx, newUseAccess("")); err != nil || len(denied) == 0 {
		return err
	}
	if cause := findReasonToRequireAllPermissions(old, role); cause != "" {
		const format = "%s, so %s needs the RBAC verb use on all toolpermissions in namespace %s"
		return forbiddenError(fmt.Sprintf(format, cause, a.user.Username, a.namespace))
	}
	names := role.Spec.Permissions
	if old != nil {
		names = slices.Concat(names, old.Spec.Permissions)
	}
	var accesses []authorizationv1.ResourceAttributes
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		accesses = append(accesses, newUseAccess(name))
	}
	denied, err := a.listDeniedAccesses(ctx, accesses...)
	if err != nil || len(denied) == 0 {
		return err
	}
	return forbiddenError(fmt.Sprintf(
		"spec.permissions: %s needs these RBAC rights in namespace %s: %s", a.user.Username, a.namespace,
		formatAccesses(denied),
	))
}

// findReasonToRequireAllPermissions returns why a change of a role needs the verb use on all permissions, or "".
func findReasonToRequireAllPermissions(old, role *v1alpha1.AgentRole) string {
	switch {
	case len(role.Spec.Egress) > 0:
		return "spec.egress allows connections that no permission governs"
	case role.Spec.User != nil && len(role.Spec.Permissions) == 0:
		return "spec.user identifies users to guardrails and to the agent's other roles"
	case old == nil:
		return ""
	case policycache.GetUnreadableReason(old) != "":
		return "the stored role has a field that this manager cannot read, which may be a restriction"
	case len(old.Spec.Permissions) == 0 && (len(old.Spec.Limits) > 0 || old.Spec.User != nil):
		return "this role's limits and user apply to the agent's other roles"
	}
	return ""
}

// requireRuleAccess requires every right that rules grant. Only a wildcard right satisfies a wildcard rule.
func (a accessReviewer) requireRuleAccess(ctx context.Context, rules []v1alpha1.RBACRule) error {
	wildcard := authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"}
	if denied, err := a.listDeniedAccesses(ctx, wildcard); err != nil || len(denied) == 0 {
		return err
	}
	var accesses []authorizationv1.ResourceAttributes
	for _, rule := range rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		if len(accesses)+len(rule.APIGroups)*len(rule.Resources)*len(rule.Verbs)*len(names) > maxAccesses {
			return forbiddenError(fmt.Sprintf(
				"spec.credential.kubernetes.rules: more than %d combinations of group, resource, name and verb "+
					"cannot be checked; split the permission",
				maxAccesses,
			))
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				resource, subresource, _ := strings.Cut(resource, "/")
				for _, verb := range rule.Verbs {
					for _, name := range names {
						accesses = append(accesses, authorizationv1.ResourceAttributes{
							Verb: verb, Group: group, Resource: resource, Subresource: subresource, Name: name,
						})
					}
				}
			}
		}
	}
	denied, err := a.listDeniedAccesses(ctx, accesses...)
	if err != nil || len(denied) == 0 {
		return err
	}
	return forbiddenError(fmt.Sprintf(
		"spec.credential.kubernetes.rules: %s cannot grant what they do not hold in namespace %s: %s", a.user.Username,
		a.namespace, formatAccesses(denied),
	))
}

func (a accessReviewer) listDeniedAccesses(
	ctx context.Context, accesses ...authorizationv1.ResourceAttributes,
) ([]authorizationv1.ResourceAttributes, error) {
	allowed := make([]bool, len(accesses))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(parallelReviews)
	for i, access := range accesses {
		access.Namespace = a.namespace
		reviews.Go(func() (err error) {
			allowed[i], err = auth.IsAuthorized(ctx, a.api, a.user, access)
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, err
	}
	var denied []authorizationv1.ResourceAttributes
	for i, access := range accesses {
		if !allowed[i] {
			denied = append(denied, access)
		}
	}
	return denied, nil
}

func formatAccesses(accesses []authorizationv1.ResourceAttributes) string {
	var texts []string
	for _, access := range accesses[:min(len(accesses), maxProblems)] {
		resource := strings.TrimSuffix(access.Resource+"."+access.Group, ".")
		texts = append(
			texts, strings.TrimSpace(access.Verb+" "+path.Join(resource, access.Subresource)+" "+access.Name),
		)
	}
	if len(accesses) > maxProblems {
		texts = append(texts, fmt.Sprintf("and %d more", len(accesses)-maxProblems))
	}
	return strings.Join(texts, ", ")
}
