package match

import (
	"net/netip"
	"strings"
)

// IsExternalCleartext reports whether rawURL is http:// and its host is neither loopback nor the name
// of a Service. NAME.NAMESPACE has the form of a public domain, so isNamespace decides for two labels.
// An http:// URL that cannot be parsed counts as external.
func IsExternalCleartext(rawURL string, isNamespace func(label string) bool) bool {
	origin, err := parseOrigin(rawURL)
	if err != nil {
		// net/http accepts URLs that parseOrigin rejects, such as one with a user name.
		return strings.HasPrefix(strings.ToLower(rawURL), "http:")
	}
	if origin.scheme != "http" {
		return false
	}
	if address, err := netip.ParseAddr(origin.host); err == nil {
		return !address.IsLoopback()
	}
	switch labels := strings.Split(origin.host, "."); {
	case len(labels) == 1, labels[len(labels)-1] == "localhost":
		return false
	case len(labels) == 2:
		return !isNamespace(labels[1])
	default:
		// Any other domain after "svc" could be a public one, as in auth.prod.svc.example.com.
		return !strings.HasSuffix(strings.TrimSuffix(origin.host, ".cluster.local"), ".svc")
	}
}
