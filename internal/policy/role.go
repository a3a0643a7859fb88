package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/apimachinery/pkg/util/validation"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

type compiledRole struct {
	name string
	spec *v1alpha1.AgentRoleSpec
	// attributes is nil if they are invalid.
	attributes map[string]any
	userWhen   *expression
	limits     []limit
	// permissions are sorted. egress is empty while the role is inactive.
	permissions []string
	egress      []v1alpha1.Egress
	// forbiddenReason is why a guardrail keeps its users from being verified, or "".
	forbiddenReason string
	// inactiveFailure is why the role grants nothing, or nil.
	inactiveFailure *failure
	// isUnverifiable is set if user.jwt cannot be used, so the role restricts any user whom another role verifies.
	isUnverifiable bool
	// deniesPermissions is set if an unknown field may restrict all calls that its permissions name.
	deniesPermissions bool
	// isRelayed is set for the gateway's copy of a tenant's role.
	isRelayed bool
	// tenantRole is set if the role grants a cluster permission. The role applies only where tenantRole does.
	tenantRole *compiledRole
}

// compileRole reports an invalid role in r. Only loadRole can use the result then.
func compileRole(object *v1alpha1.AgentRole, g *guardrailSet, r *problemReport) *compiledRole {
	role := &compiledRole{spec: &object.Spec, attributes: map[string]any{}}
	role.name, role.isRelayed = strings.CutSuffix(object.Name, relayedRoleSuffix)
	if len(role.spec.ServiceAccounts) == 0 {
		r.addProblem(Invalid, "spec.serviceAccounts", "name at least one ServiceAccount")
	}
	for i, name := range role.spec.ServiceAccounts {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			r.addProblem(Invalid, formatIndex("spec.serviceAccounts", i),
				"%q is not the name of a ServiceAccount, so it matches no agent; "+
					"list each name, with no wildcard or namespace", name)
		}
	}
	if role.spec.Attributes != nil {
		var err error
		role.attributes, err = strictjson.DecodeObject(role.spec.Attributes.Raw)
		r.addError("spec.attributes", err)
	}
	if user := role.spec.User; user != nil {
		role.userWhen = r.compileExpression("spec.user.when", user.When, userConditionExpression)
		if (user.JWT != nil) == user.TrustHeader {
			r.addProblem(Invalid, "spec.user", "set exactly one of jwt and trustHeader: true")
		}
		if user.JWT != nil {
			checkJWT(user.JWT, r)
			role.forbiddenReason = g.describeForbiddenURL(getKeyURL(user.JWT))
		}
		if len(role.spec.Egress) > 0 {
			r.addProblem(Invalid, "spec.egress",
				"egress is pod-wide, so it cannot be combined with user; put it in a role of its own")
		}
	}
	role.limits = compileLimits("AgentRole", role.name, role.spec.Limits, r)
	checkValidity(role.spec.Validity, r)
	checkHoldDurations(role.spec.Confirmation, r)
	for i, entry := range role.spec.Egress {
		checkEgress(entry, formatIndex("spec.egress", i), r)
	}
	role.permissions = slices.Compact(slices.Sorted(slices.Values(role.spec.Permissions)))
	role.isUnverifiable = role.forbiddenReason != ""
	switch {
	case role.spec.Suspend:
		// Anyone who may edit a role may suspend it, so suspension must remove no restriction.
		role.inactiveFailure = newInactiveFailure(formatKindAndName("AgentRole", role.name), "is suspended")
	case role.forbiddenReason != "":
		role.inactiveFailure = &failure{
			level:  LevelUser,
			reason: GuardrailDenied,
			cause:  errors.New(role.forbiddenReason),
		}
	default:
		role.egress = role.spec.Egress
	}
	return role
}

// getKeyURL returns the URL from which the sidecar fetches an issuer's keys, or "" if they are inline.
func getKeyURL(jwt *v1alpha1.JWT) string {
	if jwt.JWKS != "" {
		return ""
	}
	return cmp.Or(jwt.JWKSURL, jwt.Issuer)
}

func checkJWT(jwt *v1alpha1.JWT, r *problemReport) {
	const field = "spec.user.jwt"
	if jwt.Issuer == "" || len(jwt.Audiences) == 0 {
		r.addProblem(Invalid, field, "give the issuer and at least one audience")
	}
	r.checkCertificates(field+".caBundle", jwt.CABundle)
	switch {
	case jwt.JWKS != "" && jwt.JWKSURL != "":
		r.addProblem(Invalid, field, "set jwksURL or jwks, not both")
	case jwt.JWKS != "":
		var set jose.JSONWebKeySet
		if err := json.Unmarshal([]byte(jwt.JWKS), &set); err != nil || len(set.Keys) == 0 {
			r.addProblem(Invalid, field+".jwks",
				`not a JSON Web Key Set with a usable key; give the text {"keys": [...]} that the issuer publishes`)
		}
		for i, key := range set.Keys {
			if key.Key != nil && !key.IsPublic() {
				r.addProblem(Invalid, field+".jwks",
					"key %d is private or symmetric, and a role is not secret; give only public keys", i)
			}
		}
	case jwt.JWKSURL != "":
		r.checkURL(field+".jwksURL", jwt.JWKSURL)
	case !strings.Contains(jwt.Issuer, "://"):
		r.addProblem(Invalid, field+".issuer",
			"keys can be discovered only from an issuer that is a URL; set jwksURL or jwks")
	default:
		r.checkURL(field+".issuer", jwt.Issuer)
	}
}

// getClaims returns the caller's claims that the role accepts, or nil.
func (role *compiledRole) getClaims(caller *Caller) Claims {
	switch user := role.spec.User; {
	case user == nil:
		return nil
	case role.isRelayed:
		return caller.RoleUsers[role.name]
	case user.TrustHeader:
		return caller.Claimed
	case role.isUnverifiable:
		return caller.getVerifiedUser()
	}
	return caller.Verified[role.name]
}
