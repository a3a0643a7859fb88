package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/secretmask"
)

// ErrKubernetesDisabled is returned for a kubernetes credential while Builder.KubernetesToken is nil.
var ErrKubernetesDisabled = errors.New(
	"kubernetes credentials are off: they need a cluster, and the chart value kubernetesCredentials.enabled=true",
)

// APIServer describes how pods connect to the cluster's API server.
type APIServer struct {
	// Origins are in the form that match.NormalizeOrigin returns.
	Origins []string
	// CA is in PEM.
	CA string
}

func (a APIServer) matchesURL(url string) bool {
	origin, err := match.NormalizeOrigin(url)
	return err == nil && slices.Contains(a.Origins, origin)
}

// addCABundle returns spec with the cluster's CA, if spec.URL is the API server and spec.CABundle is empty.
func (a APIServer) addCABundle(spec v1alpha1.ToolServerSpec) v1alpha1.ToolServerSpec {
	if a.CA != "" && spec.CABundle == "" && a.matchesURL(spec.URL) {
		spec.CABundle = a.CA
	}
	return spec
}

// CheckCredential returns an error if the credential of permission cannot be sent to server. The error contains no
// secret.
func (b *Builder) CheckCredential(permission *v1alpha1.ToolPermission, server *v1alpha1.ToolServer) error {
	_, err := b.readStoredCredential(permission.Namespace, permission, server)
	return err
}

// GetSecretName returns the name of the Secret that a credential reads, or "".
func GetSecretName(credential *v1alpha1.Credential) string {
	switch credential.Type() {
	case v1alpha1.CredentialSecret:
		return credential.Secret.Name
	case v1alpha1.CredentialOAuth2:
		return credential.OAuth2.ClientSecret.Name
	}
	return ""
}

// readStoredCredential checks that the credential of permission may be sent to server, and returns its value if a
// Secret stores it.
func (b *Builder) readStoredCredential(
	namespace string, permission *v1alpha1.ToolPermission, server *v1alpha1.ToolServer,
) (feedapi.Credential, error) {
	credential := permission.Spec.Credential
	destinations := policy.ListGrantedURLs(&permission.Spec, &server.Spec)
	if server.Spec.Protocol == v1alpha1.ProtocolLocal {
		destinations = []string{v1alpha1.SendToCaller}
	}
	switch credential.Type() {
	case v1alpha1.CredentialSecret:
		return b.readSecret(namespace, credential.Secret.SecretKey, destinations...)
	case v1alpha1.CredentialOAuth2:
		destinations = slices.Insert(destinations, 0, credential.OAuth2.TokenURL)
		return b.readSecret(namespace, credential.OAuth2.ClientSecret, destinations...)
	case v1alpha1.CredentialKubernetes:
		for _, destination := range destinations {
			if err := b.checkKubernetesDestination(namespace, credential.Kubernetes, destination); err != nil {
				return feedapi.Credential{}, err
			}
		}
	}
	return feedapi.Credential{}, nil
}

func (b *Builder) checkKubernetesDestination(
	namespace string, credential *v1alpha1.KubernetesCredential, destination string,
) error {
	switch {
	case b.KubernetesToken == nil:
		return ErrKubernetesDisabled
	case destination == v1alpha1.SendToCaller:
		return errors.New("a kubernetes token never reaches the agent's container, so a Local server cannot have one")
	case b.APIServer.matchesURL(destination):
		return nil
	}
	origins, err := match.ParseOrigins(credential.Origins)
	if err != nil {
		return fmt.Errorf("credential.kubernetes.origins: %w", err)
	}
	if !origins.Allows(destination) {
		return fmt.Errorf(
			"the server is not https://kubernetes.default.svc; to send it the token, add %s to "+
				"credential.kubernetes.origins",
			formatOrigin(destination),
		)
	}
	if isExternalCleartext(namespace, destination) {
		return fmt.Errorf("%s would get the token unencrypted; %s", formatOrigin(destination), cleartextFix)
	}
	return nil
}

const cleartextFix = "use https, or write a Service's host as NAME.NAMESPACE.svc"

func isExternalCleartext(namespace, destination string) bool {
	return match.IsExternalCleartext(destination, func(label string) bool { return label == namespace })
}

// readSecret returns the value of key if the Secret's annotations allow all destinations, which are URLs or
// SendToCaller. The value itself is sent to destinations[0].
func (b *Builder) readSecret(
	namespace string, key v1alpha1.SecretKey, destinations ...string,
) (feedapi.Credential, error) {
	secret := b.GetSecret(namespace, key.Name)
	// Both cases have the same message, so that status does not reveal which Secrets exist.
	if secret == nil || secret.Labels[v1alpha1.LabelCredential] != "true" {
		return feedapi.Credential{}, fmt.Errorf(
			`there is no Secret %q with the label %s: "true"`, key.Name, v1alpha1.LabelCredential,
		)
	}
	sendTo := strings.FieldsFunc(secret.Annotations[v1alpha1.AnnotationSendTo], func(r rune) bool {
		return r == ',' || unicode.IsSpace(r)
	})
	toCaller := slices.Contains(sendTo, v1alpha1.SendToCaller)
	origins, err := match.ParseOrigins(slices.DeleteFunc(sendTo, func(entry string) bool {
		return entry == v1alpha1.SendToCaller
	}))
	if err != nil {
		return feedapi.Credential{}, fmt.Errorf(
			"the annotation %s of Secret %q: %w", v1alpha1.AnnotationSendTo, key.Name, err,
		)
	}
	for _, destination := range destinations {
		allowed := toCaller
		if destination != v1alpha1.SendToCaller {
			allowed = origins.Allows(destination)
		}
		if !allowed {
			return feedapi.Credential{}, fmt.Errorf(
				"the owner of Secret %q must add %s to its annotation %s", key.Name, formatOrigin(destination),
				v1alpha1.AnnotationSendTo,
			)
		}
		allowsCleartext := secret.Annotations[v1alpha1.AnnotationAllowCleartext] == "true"
		if isExternalCleartext(namespace, destination) && !allowsCleartext {
			return feedapi.Credential{}, fmt.Errorf(
				`%s would get the credential unencrypted; %s, or have the owner of Secret %q set its `+
					`annotation %s: "true"`,
				formatOrigin(destination), cleartextFix, key.Name, v1alpha1.AnnotationAllowCleartext)
		}
	}
	data, ok := secret.Data[key.Key]
	if !ok {
		return feedapi.Credential{}, fmt.Errorf("there is no key %q in Secret %q", key.Key, key.Name)
	}
	value, err := parseSecretValue(data, destinations[0] != v1alpha1.SendToCaller)
	if err != nil {
		return feedapi.Credential{}, fmt.Errorf("the key %q of Secret %q %w", key.Key, key.Name, err)
	}
	return feedapi.Credential{Value: value, ToCaller: toCaller}, nil
}

// parseSecretValue returns data as a credential. Its errors are predicates, to which the caller adds the subject.
func parseSecretValue(data []byte, inHeader bool) (string, error) {
	value := string(data)
	if inHeader {
		// echo and most editors end a file with a line break, and some begin it with a byte-order mark.
		value = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
	}
	switch {
	case value == "":
		return "", errors.New("is empty")
	case !utf8.ValidString(value):
		return "", errors.New("is not UTF-8 text")
	case len(value) < secretmask.MinSecretLength:
		return "", fmt.Errorf(
			"is shorter than %d bytes, too short to be found and masked in responses and records",
			secretmask.MinSecretLength,
		)
	case inHeader && strings.ContainsFunc(value, unicode.IsControl):
		return "", errors.New("contains a line break or a control character, which an HTTP header cannot carry")
	}
	return value, nil
}

func formatOrigin(destination string) string {
	if origin, err := match.NormalizeOrigin(destination); err == nil {
		return origin
	}
	return destination
}
