package egress

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// maxSearchedNames bounds Relay.searchedNames. An entry is needed only for the duration of one lookup.
const maxSearchedNames = 256

var errNameDenied = errors.New("the name may not be resolved")

// clusterRecordPattern matches the names of the Kubernetes DNS specification, without the cluster's domain.
// Longer names are search-domain expansions, which CoreDNS's autopath plugin would resolve outside the cluster.
var clusterRecordPattern = regexp.MustCompile(`^(` +
	`([\w-]+\.){2,3}(svc|pod)` + // [HOSTNAME.]SERVICE.NAMESPACE.svc and ADDRESS.NAMESPACE.pod
	`|_[\w-]+\._(tcp|udp|sctp)\.([\w-]+\.){2}svc` + // SRV records of named ports
	`|dns-version)$`)

// resolveQuery forwards a query for a cluster name or for a name that the rules open. For any other it
// returns errNameDenied, and the name does not leave the pod.
func (r *Relay) resolveQuery(ctx context.Context, network string, query *dnsmessage.Message) ([]byte, error) {
	question := query.Questions[0]
	name := normalizeQueryName(question.Name)
	forward := func() ([]byte, error) {
		return r.queryNameservers(ctx, network, name, question.Type, getPayloadSize(query))
	}
	if domains := r.resolver.SearchDomains; len(domains) > 0 {
		if original, isExpansion := strings.CutSuffix(name, "."+domains[0]); isExpansion {
			r.searchedNames.Add(original, struct{}{})
		}
	}
	if r.isClusterRecord(name) {
		return forward()
	}
	rules, rulesErr := r.source.Rules()
	if rulesErr == nil && r.isNameAllowed(rules.Open, name) {
		return forward()
	}
	if question.Type == dnsmessage.TypePTR && parseReverseName(name).IsPrivate() {
		if response, err := forward(); err != nil || r.hasOnlyClusterTargets(response) {
			return response, err
		}
	}
	if original := r.removeSearchDomain(name); !r.isClusterLookup(ctx, original) {
		r.recordLookupDenial(original, rulesErr)
	}
	return nil, errNameDenied
}

// normalizeQueryName lowers ASCII letters, and escapes bytes that are not printable ASCII.
func normalizeQueryName(name dnsmessage.Name) string {
	quoted := strconv.QuoteToASCII(name.String())
	return normalizeHost(quoted[1 : len(quoted)-1])
}

func (r *Relay) cutClusterDomain(name string) (prefix string, found bool) {
	prefix, found = strings.CutSuffix(name, "."+r.resolver.ClusterDomain)
	return prefix, found && r.resolver.ClusterDomain != ""
}

func (r *Relay) isClusterRecord(name string) bool {
	prefix, found := r.cutClusterDomain(name)
	return found && clusterRecordPattern.MatchString(prefix)
}

// isNameAllowed reports whether name is an entry's host, with or without a search domain. An entry that
// covers every address opens every name, since the agent can already send data anywhere.
func (r *Relay) isNameAllowed(entries []v1alpha1.Egress, name string) bool {
	return slices.ContainsFunc(entries, func(entry v1alpha1.Egress) bool {
		if entry.Host == "" {
			prefix, err := netip.ParsePrefix(entry.CIDR)
			return err == nil && prefix.Bits() == 0
		}
		host := normalizeHost(entry.Host)
		domain, isExpansion := strings.CutPrefix(name, host+".")
		return name == host || isExpansion && slices.Contains(r.resolver.SearchDomains, domain)
	})
}

// parseReverseName returns the address of a complete in-addr.arpa or ip6.arpa name, or the zero address.
func parseReverseName(name string) (address netip.Addr) {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	switch {
	case strings.HasSuffix(name, ".in-addr.arpa"):
		if parsed, err := netip.ParseAddr(strings.Join(labels[2:], ".")); err == nil && parsed.Is4() {
			address = parsed
		}
	case strings.HasSuffix(name, ".ip6.arpa") && len(labels) == 32+2 && len(name) == 32*2+len("ip6.arpa"):
		digits, _ := hex.DecodeString(strings.Join(labels[2:], ""))
		if len(digits) == 16 {
			address = netip.AddrFrom16([16]byte(digits))
		}
	}
	return address
}

func (r *Relay) hasOnlyClusterTargets(packed []byte) bool {
	var response dnsmessage.Message
	return response.Unpack(packed) == nil &&
		!slices.ContainsFunc(response.Answers, func(record dnsmessage.Resource) bool {
			pointer, isPointer := record.Body.(*dnsmessage.PTRResource)
			return !isPointer || !r.isClusterRecord(normalizeQueryName(pointer.PTR))
		})
}

// removeSearchDomain returns the name that the application looked up, so that one lookup makes one record.
func (r *Relay) removeSearchDomain(name string) string {
	if r.searchedNames.Contains(name) {
		return name
	}
	for _, domain := range r.resolver.SearchDomains {
		if original, found := strings.CutSuffix(name, "."+domain); found && r.searchedNames.Contains(original) {
			// A resolver ends its search with the original name, so the cluster's expansions need no record.
			if _, inCluster := r.cutClusterDomain(name); !inCluster {
				return original
			}
		}
	}
	return name
}

// isClusterLookup reports whether a name that was not forwarded is only a step of a resolver's search:
// a name inside the cluster's domain, or the short name of a Service that exists.
func (r *Relay) isClusterLookup(ctx context.Context, name string) bool {
	if _, inCluster := r.cutClusterDomain(name); inCluster || r.isClusterRecord(name+"."+r.resolver.ClusterDomain) {
		return true
	}
	return slices.ContainsFunc(r.resolver.SearchDomains, func(domain string) bool {
		if !r.isClusterRecord(name + "." + domain) {
			return false
		}
		response, err := r.queryNameservers(ctx, "udp", name+"."+domain, dnsmessage.TypeA, 0)
		header, parseErr := new(dnsmessage.Parser).Start(response)
		return err == nil && parseErr == nil && header.RCode == dnsmessage.RCodeSuccess
	})
}

func (r *Relay) recordLookupDenial(name string, rulesErr error) {
	reason := fmt.Sprintf("It is not a cluster name, and no egress entry opens it. "+
		"To allow it, add {host: %s, port: PORT} to spec.egress of one of the agent's AgentRoles.", name)
	if rulesErr != nil {
		reason = rulesErr.Error()
	}
	r.lookupDenials.addDenial(name, fmt.Sprintf("The DNS lookup of %s was denied. %s", name, reason))
}
