package diff

import (
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// isCredentialWithin reports whether narrow is the same credential as wide, with the same or fewer privileges.
func isCredentialWithin(narrow, wide *v1alpha1.Credential) bool {
	if narrow.Type() != wide.Type() {
		return false
	}
	switch narrow.Type() {
	case v1alpha1.CredentialSecret:
		return isEqual(narrow, wide)
	case v1alpha1.CredentialOAuth2:
		// With no scopes, the authorization server chooses them.
		a, b := *narrow.OAuth2, *wide.OAuth2
		if len(a.Scopes) > 0 && isSubset(a.Scopes, b.Scopes) {
			a.Scopes = b.Scopes
		}
		return isEqual(a, b)
	case v1alpha1.CredentialKubernetes:
		return isSubset(narrow.Kubernetes.Rules, wide.Kubernetes.Rules) &&
			isSubset(narrow.Kubernetes.Origins, wide.Kubernetes.Origins)
	}
	return true
}

func describeCredential(c *v1alpha1.Credential) string {
	switch c.Type() {
	case v1alpha1.CredentialSecret:
		return "Secret " + c.Secret.Name + "/" + c.Secret.Key
	case v1alpha1.CredentialOAuth2:
		return "oauth2 from " + c.OAuth2.TokenURL + " with scopes [" + strings.Join(c.OAuth2.Scopes, " ") + "]"
	case v1alpha1.CredentialKubernetes:
		return "kubernetes " + formatJSON(c.Kubernetes)
	}
	return string(c.Type())
}
