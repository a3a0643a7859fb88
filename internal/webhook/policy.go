// Package webhook holds the admission webhooks.
package webhook

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// maxProblems keeps a response readable. The API server truncates warnings anyway.
const maxProblems = 20

// Policy admits policy objects.
//
// The API server does not authenticate to a webhook, so any client that reaches the port can send a request. A
// denial therefore depends only on the object, which also lets GitOps tools apply objects in any order. Warnings
// name the namespace's other objects, and are served only at a secret path. They have a separate webhook, whose
// failure is ignored, because the API server shows the user the URL of a mandatory webhook that it cannot call.
type Policy struct {
	PolicyCache *policycache.PolicyCache
	Builder     *snapshot.Builder
	// Client creates SubjectAccessReviews.
	Client client.Writer
	// GetWarningsPath returns that path, which begins with WarningsPrefix, or "" while there is none.
	GetWarningsPath func() string
}

// The name of the webhook that gives warnings, and how its path begins.
const (
	WarningsName   = "warn-policy.toolremit.dev"
	WarningsPrefix = "/warn-policy/"
)

// Register serves the webhooks.
func (p *Policy) Register(server webhook.Server) {
	server.Register("/validate-policy", &admission.Webhook{Handler: admission.HandlerFunc(p.validate)})
	server.Register(
		"/validate-role-deletion", &admission.Webhook{Handler: admission.HandlerFunc(p.validateRoleDeletion)},
	)
	warnings := &admission.Webhook{Handler: admission.HandlerFunc(p.admitWithWarnings)}
	// A registered path is logged, and labels metrics, so it is only the prefix.
	server.Register(WarningsPrefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.URL.Path), []byte(p.GetWarningsPath())) == 1 {
			warnings.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	}))
}

// validate denies an invalid object, and one that grants rights which the requesting user lacks.
func (p *Policy) validate(ctx context.Context, request admission.Request) admission.Response {
	object, spec, err := decodePolicy(request, request.Object.Raw)
	if err != nil {
		return admission.Denied(fmt.Sprintf(
			"this manager cannot read the spec (%v); if an upgrade is under way, try again when it is done", err,
		))
	}
	// An unreadable old spec is treated as absent, so that the new spec is validated in full.
	old, oldSpec, _ := decodePolicy(request, request.OldObject.Raw)
	if equality.Semantic.DeepEqual(oldSpec, spec) {
		return admission.Allowed("")
	}
	switch object := object.(type) {
	case *v1alpha1.ToolPermission:
		if object.Spec.Credential.Type() == v1alpha1.CredentialKubernetes {
			err = p.newAccessReviewer(request).requireRuleAccess(ctx, object.Spec.Credential.Kubernetes.Rules)
		}
	case *v1alpha1.AgentRole:
		stored := policycache.DecodeRole(request.OldObject.Raw)
		if old != nil && isSuspensionOnly(stored.Spec, object.Spec) {
			// Any user who may edit a role may suspend it.
			return admission.Allowed("")
		}
		err = p.newAccessReviewer(request).requireUseVerb(ctx, stored, object)
	}
	if err != nil {
		return newErrorResponse(err)
	}
	if err := p.checkQuota(ctx, object, old); err != nil {
		return newErrorResponse(err)
	}
	var invalid field.ErrorList
	for _, problem := range p.listProblems(object, policy.Objects{}) {
		if problem.Severity == policy.Invalid && len(invalid) < maxProblems {
			invalid = append(invalid, &field.Error{
				Type: field.ErrorTypeInvalid, Field: problem.Field, BadValue: field.OmitValueType{},
				Detail: problem.Message,
			})
		}
	}
	response := admission.Allowed("")
	if len(invalid) > 0 {
		kind := schema.GroupKind{Group: request.Kind.Group, Kind: request.Kind.Kind}
		response.Allowed = false
		response.Result = &apierrors.NewInvalid(kind, request.Name, invalid).ErrStatus
	}
	return response
}

func isSuspensionOnly(old, current v1alpha1.AgentRoleSpec) bool {
	old.Suspend = true
	return equality.Semantic.DeepEqual(old, current)
}

// validateRoleDeletion requires the same rights as emptying the role, because deletion removes its restrictions. It
// also receives the updates that give a role an owner, since the garbage collector may then delete it.
func (p *Policy) validateRoleDeletion(ctx context.Context, request admission.Request) admission.Response {
	role := policycache.DecodeRole(request.OldObject.Raw)
	if role == nil {
		return admission.Errored(http.StatusBadRequest, errors.New("the request has no oldObject"))
	}
	if err := p.newAccessReviewer(request).requireUseVerb(ctx, role, &v1alpha1.AgentRole{}); err != nil {
		return newErrorResponse(fmt.Errorf("deleting this role, or giving it an owner, lifts its restrictions; "+
			"to stop it granting anything, set spec.suspend instead: %w", err))
	}
	return admission.Allowed("")
}

func (p *Policy) newAccessReviewer(request admission.Request) accessReviewer {
	return accessReviewer{api: p.Client, user: request.UserInfo, namespace: request.Namespace}
}

func newErrorResponse(err error) admission.Response {
	if errors.As(err, new(forbiddenError)) {
		return admission.Denied(err.Error())
	}
	return admission.Errored(http.StatusInternalServerError, err)
}

// admitWithWarnings always allows the request. Only validate denies.
func (p *Policy) admitWithWarnings(ctx context.Context, request admission.Request) admission.Response {
	object, _, err := decodePolicy(request, request.Object.Raw)
	if err != nil {
		return admission.Allowed("")
	}
	others, err := p.getOtherObjects(ctx, request.Namespace)
	if err != nil {
		return admission.Allowed("").WithWarnings("references were not checked: " + err.Error())
	}
	var warnings []string
	for _, problem := range p.listProblems(object, others) {
		if problem.Severity != policy.Invalid {
			warnings = append(warnings, problem.Field+": "+problem.Message)
		}
	}
	warnings = append(warnings, p.listTokenWarnings(object, others)...)
	if len(warnings) > maxProblems {
		warnings = append(
			warnings[:maxProblems], fmt.Sprintf("and %d more, which `remit lint` shows", len(warnings)-maxProblems),
		)
	}
	return admission.Allowed("").WithWarnings(warnings...)
}

// listProblems returns the problems of object, given the other objects of its namespace.
func (p *Policy) listProblems(object client.Object, others policy.Objects) (problems []policy.Problem) {
	switch object := object.(type) {
	case *v1alpha1.ToolServer:
		problems = policy.CheckServer(object, others)
	case *v1alpha1.AgentRole:
		problems = policy.CheckRole(object, others)
	case *v1alpha1.ToolGuardrail:
		problems = policy.CheckGuardrail(object)
	case *v1alpha1.ToolPermission:
		problems = append(policy.CheckPermission(object, others), p.listCredentialProblems(object, others)...)
	case *v1alpha1.ClusterToolServer:
		problems = policy.NewClusterChecker(others).CheckServer(object)
	case *v1alpha1.ClusterToolPermission:
		problems = append(policy.NewClusterChecker(others).CheckPermission(object),
			p.listCredentialProblems(new(others.ConvertPermission(object)), others.ConvertAll())...)
	}
	return problems
}

// decodePolicy reads the request's new or old object. spec points into it.
func decodePolicy(request admission.Request, raw []byte) (object client.Object, spec any, err error) {
	switch request.Kind.Kind {
	case "ToolServer":
		server := &v1alpha1.ToolServer{}
		object, spec = server, &server.Spec
	case "ToolPermission":
		permission := &v1alpha1.ToolPermission{}
		object, spec = permission, &permission.Spec
	case "ClusterToolServer":
		server := &v1alpha1.ClusterToolServer{}
		object, spec = server, &server.Spec
	case "ClusterToolPermission":
		permission := &v1alpha1.ClusterToolPermission{}
		object, spec = permission, &permission.Spec
	case "AgentRole":
		role := &v1alpha1.AgentRole{}
		object, spec = role, &role.Spec
	case "ToolGuardrail":
		guardrail := &v1alpha1.ToolGuardrail{}
		object, spec = guardrail, &guardrail.Spec
	default:
		return nil, nil, fmt.Errorf("kind %q is not a policy kind", request.Kind.Kind)
	}
	if err := policycache.Decode(raw, object); err != nil {
		return nil, nil, err
	}
	object.SetNamespace(request.Namespace)
	return object, spec, nil
}
