package snapshot

import (
	"fmt"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// TokenCheck is the result of Builder.CheckIssuedToken.
type TokenCheck struct {
	// IsWithheld is true if no call of the permission carries an issued token. Warnings[0] is then the reason.
	IsWithheld bool
	// Warnings says why calls carry no issued token, or one whose aud is not the server's url.
	Warnings []string
}

// CheckIssuedToken checks whether the calls of permission carry an issued token for server, which may be nil.
func (b *Builder) CheckIssuedToken(permission *v1alpha1.ToolPermission, server *v1alpha1.ToolServer) TokenCheck {
	isIssued := permission.Spec.Credential.Type() == v1alpha1.CredentialIssued
	if !isIssued || server == nil || server.Spec.Protocol == v1alpha1.ProtocolLocal {
		return TokenCheck{}
	}
	check := b.checkTokenAudience(permission, server)
	for _, toolURL := range policy.ListGrantedURLs(&permission.Spec, &server.Spec) {
		if !policy.HasSameOrigin(toolURL, server.Spec.URL) {
			check.Warnings = append(check.Warnings, fmt.Sprintf("spec.credential: calls to %s carry no issued token, "+
				"because its aud is the server's url; if that host needs one, give it a ToolServer of its own",
				toolURL))
		}
	}
	return check
}

func (b *Builder) checkTokenAudience(permission *v1alpha1.ToolPermission, server *v1alpha1.ToolServer) TokenCheck {
	if b.GetAudience == nil {
		return TokenCheck{}
	}
	switch audience, err := b.GetAudience(permission.Namespace, server.Spec.URL); {
	case err != nil:
		return TokenCheck{IsWithheld: true, Warnings: []string{
			"spec.credential: calls carry no issued token: " + err.Error() +
				". If the server needs no token, set credential: {none: {}}",
		}}
	case audience != server.Spec.URL:
		return TokenCheck{Warnings: []string{
			fmt.Sprintf("spec.credential: the issued token's aud is %s, because a short host name is "+
				"ambiguous; use that URL in ToolServer %s and in its verifier", audience, server.Name),
		}}
	}
	return TokenCheck{}
}
