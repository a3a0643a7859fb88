package httpclient

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
)

// ErrForbiddenAddress is wrapped by the error for a link-local or cloud metadata destination.
var ErrForbiddenAddress = errors.New("link-local and cloud metadata addresses are never connected to")

// forbiddenPrefixes are the link-local ranges, and the metadata services that are outside them.
var forbiddenPrefixes = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("fd00:ec2::/32"),          // AWS, including EKS Pod Identity
	netip.MustParsePrefix("fd20:ce::254/128"),       // Google Cloud
	netip.MustParsePrefix("168.63.129.16/32"),       // Azure WireServer
	netip.MustParsePrefix("100.100.100.200/32"),     // Alibaba Cloud
	netip.MustParsePrefix("192.0.0.192/32"),         // Oracle Cloud
	netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle Cloud
	netip.MustParsePrefix("fd00:a9fe:a9fe::1/128"),  // Akamai
	netip.MustParsePrefix("fd00:42::42/128"),        // Scaleway
}

// nat64Prefixes embed an IPv4 address in their last four bytes (RFC 6052 and RFC 8215).
var nat64Prefixes = []netip.Prefix{netip.MustParsePrefix("64:ff9b::/96"), netip.MustParsePrefix("64:ff9b:1::/48")}

var metadataHostnames = []string{"metadata.google.internal", "metadata.goog"}

// CheckAddress returns an error that wraps ErrForbiddenAddress if address is link-local or belongs to
// a cloud metadata service, in any IPv6 encoding. Those give the node's credentials to any caller.
func CheckAddress(address netip.Addr) error {
	destination := address.WithZone("").Unmap()
	if containsAddress(nat64Prefixes, destination) {
		destination = netip.AddrFrom4([4]byte(destination.AsSlice()[12:]))
	}
	if containsAddress(forbiddenPrefixes, destination) {
		return fmt.Errorf("%w: %s", ErrForbiddenAddress, address)
	}
	return nil
}

func containsAddress(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

// checkDialAddress is the dialer's Control function. It runs on the resolved address of each
// connection attempt, so a DNS record that changes after a check cannot bypass it.
func checkDialAddress(_, address string, _ syscall.RawConn) error {
	addressPort, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return CheckAddress(addressPort.Addr())
}

// selectCheckedProxy is the transports' Proxy function. Through a proxy the dialer receives only the
// proxy's address, so the request's host is checked here, as far as that needs no DNS lookup.
func selectCheckedProxy(request *http.Request) (*url.URL, error) {
	proxy, err := SelectProxy(request)
	if proxy == nil || err != nil {
		return nil, err
	}
	return proxy, checkProxiedHost(request.URL.Hostname())
}

func checkProxiedHost(host string) error {
	if address, err := netip.ParseAddr(host); err == nil {
		return CheckAddress(address)
	}
	if slices.Contains(metadataHostnames, strings.ToLower(strings.TrimSuffix(host, "."))) {
		return fmt.Errorf("%w: %s", ErrForbiddenAddress, host)
	}
	return nil
}
