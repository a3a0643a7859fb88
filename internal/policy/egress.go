package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
)

func checkEgress(entry v1alpha1.Egress, field string, r *problemReport) {
	if entry.Port < 1 || entry.Port > 65535 {
		r.addProblem(Invalid, field+".port", "give a port from 1 to 65535")
	}
	if (entry.Host == "") == (entry.CIDR == "") {
		r.addProblem(Invalid, field, "set exactly one of host and cidr")
	} else if entry.Host != "" {
		if _, err := match.NormalizeHost(entry.Host); err != nil {
			r.addProblem(Invalid, field+".host",
				"write one DNS name, such as db.sales.svc, with no scheme, port or wildcard")
		}
	} else if prefix, err := netip.ParsePrefix(entry.CIDR); err != nil || prefix.Addr().Is4In6() {
		r.addProblem(Invalid, field+".cidr", "write a range such as 10.0.8.0/24, or 10.0.8.7/32 for one address")
	} else if prefix != prefix.Masked() {
		r.addProblem(Invalid, field+".cidr", "%s has bits set beyond its length; write %s, or %s for the one address",
			prefix, prefix.Masked(), netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen()))
	}
}

// describeBlockedEgress returns why a valid egress entry has no effect, or "" if it allows traffic.
func describeBlockedEgress(
	entry v1alpha1.Egress, namespace string, servers []v1alpha1.ToolServer, g *guardrailSet,
) string {
	if reason := cmp.Or(g.denyAllReason, g.describeForbiddenEgress(entry)); reason != "" {
		return reason
	}
	host, _ := match.NormalizeHost(entry.Host)
	prefix, _ := netip.ParsePrefix(entry.CIDR)
	isDestination := func(rawURL string) bool {
		serverHost, port, err := match.ParseHostPort(rawURL)
		if err != nil || port != int(entry.Port) {
			return false
		}
		address, _ := netip.ParseAddr(serverHost)
		return prefix.Contains(address) ||
			host != "" && NormalizeServiceName(host, namespace) == NormalizeServiceName(serverHost, namespace)
	}
	for i := range servers {
		if slices.ContainsFunc(ListServerURLs(&servers[i].Spec), isDestination) {
			return fmt.Sprintf("the destination is the ToolServer %q, which is reached only through its rules",
				servers[i].Name)
		}
	}
	return ""
}

// NormalizeServiceName maps the names that cluster DNS gives one Service to NAME.NAMESPACE.
func NormalizeServiceName(host, namespace string) string {
	labels := strings.Split(host, ".")
	switch {
	case len(labels) == 1:
		return host + "." + namespace
	case len(labels) > 2 && labels[2] == "svc":
		return labels[0] + "." + labels[1]
	}
	return host
}

func sortDestinations(destinations []Destination) []Destination {
	slices.SortFunc(destinations, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.CIDR, b.CIDR), cmp.Compare(a.Port, b.Port))
	})
	return slices.Compact(destinations)
}
