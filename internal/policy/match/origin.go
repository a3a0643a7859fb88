package match

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

var originSchemes = []string{"http", "https", "tcp"}

func parseOrigin(rawURL string) (normalizedURL, error) {
	parsed, err := parseURL(rawURL)
	if _, isNetworkScheme := defaultPorts[parsed.scheme]; err == nil && !isNetworkScheme {
		err = errors.New("the URL does not start with http:// or https://")
	}
	return parsed, err
}

// NormalizeOrigin returns the normal form scheme://host[:port] of a URL. The scheme's default port is left out.
func NormalizeOrigin(rawURL string) (string, error) {
	parsed, err := parseOrigin(rawURL)
	if err != nil {
		return "", err
	}
	if strings.Contains(parsed.host, ":") {
		parsed.host = "[" + parsed.host + "]"
	}
	if parsed.port != defaultPorts[parsed.scheme] {
		parsed.host += ":" + strconv.Itoa(parsed.port)
	}
	return parsed.scheme + "://" + parsed.host, nil
}

// ParseHostPort returns the normalized host and the port of a URL.
func ParseHostPort(rawURL string) (host string, port int, err error) {
	parsed, err := parseOrigin(rawURL)
	return parsed.host, parsed.port, err
}

// Origins are patterns such as https://api.example.com or http://*.*.svc:*. With none, nothing is allowed.
type Origins []urlPattern

// ParseOrigins parses origin patterns. The error names the first invalid one.
func ParseOrigins(patterns []string) (Origins, error) {
	origins := make(Origins, len(patterns))
	for i, text := range patterns {
		p, err := parseURLPattern(strings.TrimSuffix(text, "/"))
		if err == nil && !p.pathless {
			err = errors.New(
				"an origin is a scheme, a host and perhaps a port, with no path, such as https://api.example.com",
			)
		}
		if err == nil && !slices.ContainsFunc(originSchemes, p.scheme.Match) {
			err = errors.New("the scheme must be http, https, tcp or *")
		}
		if err == nil && p.port == 0 && !p.scheme.Match("http") && !p.scheme.Match("https") {
			err = errors.New("tcp has no default port; give one, or *")
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an origin: %w", text, err)
		}
		origins[i] = p
	}
	return origins, nil
}

// Allows reports whether the URL's origin matches.
func (o Origins) Allows(rawURL string) bool {
	parsed, err := parseOrigin(rawURL)
	return err == nil && slices.ContainsFunc(o, func(p urlPattern) bool { return p.allowsOrigin(&parsed) })
}

// AllowsHost reports whether a TCP connection to host and port reaches a matching origin, of any scheme.
func (o Origins) AllowsHost(host string, port int) bool {
	host, err := NormalizeHost(host)
	return err == nil && slices.ContainsFunc(o, func(p urlPattern) bool {
		return p.allowsTCP(port) && p.host.allows(host)
	})
}

// AllowsRange reports whether one pattern allows that port on every address of the range.
func (o Origins) AllowsRange(prefix netip.Prefix, port int) bool {
	first := prefix.Masked().Addr()
	octets := first.AsSlice()
	for bit := prefix.Bits(); bit < first.BitLen(); bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(octets)
	// Each octet of an IP range pattern is one number or *, so checking the first and last address suffices.
	return slices.ContainsFunc(o, func(p urlPattern) bool {
		return p.allowsTCP(port) && p.host.allows(first.String()) && p.host.allows(last.String())
	})
}

func (p *urlPattern) allowsTCP(port int) bool {
	return slices.ContainsFunc(originSchemes, func(scheme string) bool {
		return p.scheme.Match(scheme) && p.allowsPort(scheme, port)
	})
}
