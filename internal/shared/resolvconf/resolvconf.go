// Package resolvconf reads the resolver configuration that the kubelet gives a pod.
package resolvconf

import (
	"net/netip"
	"os"
	"slices"
	"strings"
)

// DNSPort is the port of every nameserver.
const DNSPort = 53

// Config is the content of resolv.conf. Its domains are in lower case and have no trailing dot.
type Config struct {
	Nameservers   []netip.AddrPort
	SearchDomains []string
	// ClusterDomain is empty unless SearchDomains has the kubelet's entries svc.DOMAIN and DOMAIN.
	ClusterDomain string
}

// Read parses /etc/resolv.conf.
func Read() (Config, error) {
	text, err := os.ReadFile("/etc/resolv.conf")
	return Parse(string(text)), err
}

// Parse ignores malformed lines, as resolvers do.
func Parse(text string) (config Config) {
	for line := range strings.Lines(strings.ToLower(text)) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "nameserver":
			if address, err := netip.ParseAddr(fields[1]); err == nil {
				config.Nameservers = append(config.Nameservers, netip.AddrPortFrom(address, DNSPort))
			}
		case "search":
			config.SearchDomains = nil
			for _, domain := range fields[1:] {
				config.SearchDomains = append(config.SearchDomains, strings.TrimSuffix(domain, "."))
			}
		}
	}
	// The kubelet writes NAMESPACE.svc.DOMAIN, svc.DOMAIN and DOMAIN first. NAMESPACE may be "svc".
	if domains := config.SearchDomains; len(domains) >= 3 && slices.Index(domains, "svc."+domains[2]) == 1 {
		config.ClusterDomain = domains[2]
	}
	return config
}
