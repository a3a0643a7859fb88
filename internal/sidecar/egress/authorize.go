package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

const recheckTimeout = 200 * time.Millisecond

// Rules determine which destinations the relay allows.
type Rules struct {
	// Open are the roles' egress entries.
	Open []v1alpha1.Egress
	// Reserved has each HOST:PORT at which a ToolServer or the API server listens. No entry opens one. An
	// empty HOST matches every address.
	Reserved []string
}

// authorizeConnection returns the entry that opens destination, or else a denial message. currentEntry is nil
// for a new connection, and otherwise the entry of an open connection, which a change in DNS does not close.
func (r *Relay) authorizeConnection(
	ctx context.Context, destination netip.AddrPort, currentEntry *v1alpha1.Egress,
) (*v1alpha1.Egress, string) {
	rules, err := r.source.Rules()
	if err != nil {
		return nil, err.Error()
	}
	if currentEntry != nil {
		// Slow DNS must not delay the next policy change. A late response is still cached for the next check.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, recheckTimeout)
		defer cancel()
	}
	entry := currentEntry
	if currentEntry == nil || !slices.Contains(rules.Open, *currentEntry) {
		entry = r.findMatchingEntry(ctx, rules.Open, destination)
	}
	if entry == nil {
		return nil, fmt.Sprintf("No egress entry of the agent's roles opens %s.", destination)
	}
	if denial := r.getProxyAccessDenial(ctx, rules.Open, destination, currentEntry == nil); denial != "" {
		return nil, denial
	}
	for _, reserved := range rules.Reserved {
		host, port, _ := net.SplitHostPort(reserved)
		if number, _ := strconv.Atoi(port); !isSameService(number, int(destination.Port())) {
			continue
		}
		if host == "" {
			return nil, fmt.Sprintf("Port %s could lead to a ToolServer at any address.", port)
		}
		found, err := r.addresses.hasAddress(ctx, host, destination.Addr())
		if found {
			return nil, fmt.Sprintf("%s is a ToolServer, which only $REMIT_URL/servers/NAME reaches, "+
				"or the Kubernetes API server, "+
				"which only an egress entry for the host kubernetes.default.svc opens.", destination)
		}
		if err != nil && currentEntry == nil {
			return nil, fmt.Sprintf("%s could be the ToolServer at %s, whose address is unknown: %v.",
				destination, reserved, err)
		}
	}
	return entry, ""
}

// isSameService treats ports 80 and 443 as equal, since a server usually listens on both.
func isSameService(a, b int) bool { return a == b || min(a, b) == 80 && max(a, b) == 443 }

// findMatchingEntry returns the entry that covers destination, or nil. It queries DNS only if no CIDR and no
// cached address matches.
func (r *Relay) findMatchingEntry(
	ctx context.Context, entries []v1alpha1.Egress, destination netip.AddrPort,
) *v1alpha1.Egress {
	address := destination.Addr()
	// The relay would connect to itself.
	if address.IsLoopback() || address.IsUnspecified() {
		return nil
	}
	var hostEntries []*v1alpha1.Egress
	for i, entry := range entries {
		if entry.Port != int32(destination.Port()) {
			continue
		}
		if prefix, err := netip.ParsePrefix(entry.CIDR); err == nil && prefix.Contains(address) {
			return &entries[i]
		}
		// The owner of a name's DNS zone must not be able to point it at a cloud metadata service.
		if entry.Host != "" && httpclient.CheckAddress(address) == nil {
			if r.addresses.hasCachedAddress(entry.Host, address) {
				return &entries[i]
			}
			hostEntries = append(hostEntries, &entries[i])
		}
	}
	for _, entry := range hostEntries {
		if found, _ := r.addresses.hasAddress(ctx, entry.Host, address); found {
			return entry
		}
	}
	return nil
}
