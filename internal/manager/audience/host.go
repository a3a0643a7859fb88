package audience

import (
	"net"
	"net/netip"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"toolremit.dev/toolremit/internal/policy/match"
)

// serviceHost is a host that cluster DNS may resolve to a Service.
type serviceHost struct {
	service types.NamespacedName
	// isQualified is false for NAME and NAME.NAMESPACE, which mean the Service only by a pod's search path.
	isQualified bool
}

// parseServiceHost accepts NAME, NAME.NAMESPACE and [HOSTNAME.]NAME.NAMESPACE.svc[.DOMAIN].
func (a *Authorizer) parseServiceHost(namespace, rawURL string) (host serviceHost, isService bool) {
	name, _, err := match.ParseHostPort(rawURL)
	_, addressErr := netip.ParseAddr(name)
	if err != nil || addressErr == nil || name == "localhost" {
		return host, false
	}
	prefix, isQualified := strings.CutSuffix(name, ".svc."+a.ClusterDomain)
	if !isQualified {
		prefix, isQualified = strings.CutSuffix(name, ".svc")
	}
	labels := strings.Split(prefix, ".")
	switch {
	case len(labels) == 1 && !isQualified:
		labels = append(labels, namespace)
	case len(labels) == 3 && isQualified:
		labels = labels[1:]
	case len(labels) != 2:
		return host, false
	}
	service := types.NamespacedName{Namespace: labels[1], Name: labels[0]}
	return serviceHost{service: service, isQualified: isQualified}, true
}

// qualifyURL replaces a short host by NAME.NAMESPACE.svc. As an aud, http://crm would be valid at the
// Service crm of every namespace, and https://crm.dev at the public domain of that name.
func (h serviceHost) qualifyURL(rawURL string) string {
	if h.isQualified {
		return rawURL
	}
	qualified := h.service.Name + "." + h.service.Namespace + ".svc"
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return qualified
	}
	if port := parsed.Port(); port != "" {
		qualified = net.JoinHostPort(qualified, port)
	}
	parsed.Host = qualified
	return parsed.String()
}
