package webhook

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

// validateClusterApproval requires a cluster-wide right for approving a call of a cluster permission, so that a
// namespace's administrator cannot grant it. Denying such a call needs no further right.
func (a *Approvals) validateClusterApproval(
	ctx context.Context, request admission.Request, spec v1alpha1.ToolApprovalSpec,
) admission.Response {
	if !strings.HasPrefix(request.Name, gatewayapi.HoldIDPrefix) || spec.Decision != v1alpha1.DecisionApproved {
		return admission.Allowed("")
	}
	// A rule is ROLE/PERMISSION/INDEX. Without a permission's name, the right must cover all names.
	var permission string
	if parts := strings.Split(spec.Call.Why.Rule, "/"); len(parts) >= 3 {
		permission, _ = policy.ParseClusterPermissionName(parts[len(parts)-2])
	}
	allowed, err := auth.IsAuthorized(ctx, a.Client, request.UserInfo, authorizationv1.ResourceAttributes{
		Verb: "approve", Group: v1alpha1.GroupVersion.Group, Resource: "clustertoolpermissions", Name: permission,
	})
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	if !allowed {
		return admission.Denied(fmt.Sprintf("approving a call of the ClusterToolPermission %q needs the RBAC verb "+
			"approve on it from a ClusterRoleBinding, which %s lacks", permission, request.UserInfo.Username))
	}
	return admission.Allowed("")
}
