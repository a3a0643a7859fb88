package audience

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// uidSuffix marks an edited copy of an object, because encoded specs are cached by UID and generation.
const uidSuffix = "/audience"

// Apply returns a namespace's objects as its sidecars get them, and does not change its argument.
//
// A permission whose token is withheld has the credential none, which every sidecar version
// supports, and which changes the policy's version and so evicts the tokens cached for users.
func (a *Authorizer) Apply(namespace string, objects policy.Objects) policy.Objects {
	isWithheld := map[string]bool{}
	for i := range objects.Servers {
		if server := &objects.Servers[i]; server.Spec.Protocol != v1alpha1.ProtocolLocal {
			_, err := a.GetAudience(namespace, server.Spec.URL)
			isWithheld[server.Name] = err != nil
		}
	}
	objects.Permissions = slices.Clone(objects.Permissions)
	for i := range objects.Permissions {
		permission := &objects.Permissions[i]
		if permission.Spec.Credential.Type() == v1alpha1.CredentialIssued && isWithheld[permission.Spec.Server] {
			permission.UID += uidSuffix
			permission.Spec.Credential = &v1alpha1.Credential{None: &v1alpha1.Empty{}}
		}
	}
	objects.Guardrails = removeTokenAudiences(objects.Guardrails)
	return objects
}

func isOnlyTokenAudiences(spec v1alpha1.ToolGuardrailSpec) bool {
	return equality.Semantic.DeepEqual(spec, v1alpha1.ToolGuardrailSpec{
		NamespaceSelector: spec.NamespaceSelector, TokenAudiences: spec.TokenAudiences, Validity: spec.Validity,
	})
}

// removeTokenAudiences drops the field that only the manager reads, and the guardrails that have no
// other. A sidecar that does not support the field would deny every call.
func removeTokenAudiences(guardrails []v1alpha1.ToolGuardrail) (remaining []v1alpha1.ToolGuardrail) {
	for _, guardrail := range guardrails {
		switch spec := &guardrail.Spec; {
		case spec.TokenAudiences == nil:
		case isOnlyTokenAudiences(*spec) && len(policy.CheckGuardrail(&guardrail)) == 0:
			continue
		default:
			guardrail.UID += uidSuffix
			spec.TokenAudiences = nil
		}
		remaining = append(remaining, guardrail)
	}
	return remaining
}
