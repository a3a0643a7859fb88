package webhook

import (
	"context"
	"fmt"
	"net/http"

	"gomodules.xyz/jsonpatch/v2"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/auth"
)

// Approvals admits ToolApprovals. The CRD's own rules keep the call and a given decision from changing.
type Approvals struct {
	// Client creates SubjectAccessReviews.
	Client client.Writer
}

// Register serves both webhooks.
func (a *Approvals) Register(server webhook.Server) {
	server.Register("/mutate-toolapproval", &admission.Webhook{Handler: admission.HandlerFunc(a.setDecidedBy)})
	server.Register("/validate-toolapproval", &admission.Webhook{Handler: admission.HandlerFunc(a.validate)})
}

// approvalChange is the spec of a ToolApproval before and after a request.
type approvalChange struct {
	oldSpec, spec v1alpha1.ToolApprovalSpec
	// decidedBy is the required value of spec.DecidedBy.
	decidedBy string
}

func readApprovalChange(request admission.Request) (approvalChange, error) {
	var old, object v1alpha1.ToolApproval
	err := json.Unmarshal(request.Object.Raw, &object)
	if err == nil && len(request.OldObject.Raw) > 0 {
		err = json.Unmarshal(request.OldObject.Raw, &old)
	}
	change := approvalChange{oldSpec: old.Spec, spec: object.Spec, decidedBy: old.Spec.DecidedBy}
	if change.changesDecision() {
		change.decidedBy = request.UserInfo.Username
	}
	return change, err
}

func (c approvalChange) changesDecision() bool { return c.spec.Decision != c.oldSpec.Decision }

func (a *Approvals) setDecidedBy(_ context.Context, request admission.Request) admission.Response {
	change, err := readApprovalChange(request)
	switch {
	case err != nil:
		return admission.Errored(http.StatusBadRequest, err)
	case change.spec.DecidedBy == change.decidedBy:
		return admission.Allowed("")
	case change.decidedBy == "":
		return admission.Patched("", jsonpatch.NewOperation("remove", "/spec/decidedBy", nil))
	}
	return admission.Patched("", jsonpatch.NewOperation("add", "/spec/decidedBy", change.decidedBy))
}

func (a *Approvals) validate(ctx context.Context, request admission.Request) admission.Response {
	change, err := readApprovalChange(request)
	user := request.UserInfo
	agent := policy.Agent{Namespace: request.Namespace, ServiceAccount: change.spec.Call.ServiceAccount}
	switch {
	case err != nil:
		return admission.Errored(http.StatusBadRequest, err)
	case change.spec.DecidedBy != change.decidedBy:
		return admission.Denied("spec.decidedBy is stamped by admission, and cannot be set")
	case !change.changesDecision():
		return admission.Allowed("")
	case len(request.OldObject.Raw) == 0:
		return admission.Denied(
			"a ToolApproval cannot be created with spec.decision: the ledger creates one for each held call, and an " +
				"approver then answers it",
		)
	case user.Username == agent.Subject():
		return admission.Denied("an agent cannot answer for its own call")
	case kubecredential.IsCredentialUser(user.Username):
		return admission.Denied("an agent's kubernetes credential cannot answer for a call, whatever its rules")
	}
	allowed, err := auth.IsAuthorized(ctx, a.Client, user, authorizationv1.ResourceAttributes{
		Verb: "approve", Group: v1alpha1.GroupVersion.Group, Resource: "toolapprovals", Namespace: request.Namespace,
		Name: request.Name,
	})
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	if !allowed {
		return admission.Denied(fmt.Sprintf(
			"setting spec.decision needs the RBAC verb approve on toolapprovals in %s, which %s lacks",
			request.Namespace, user.Username,
		))
	}
	return a.validateClusterApproval(ctx, request, change.spec)
}
