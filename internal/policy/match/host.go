package match

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/idna"
)

const maxHostLength = 253

var (
	// Underscores are not legal in host names, but resolvers and container networks accept them.
	idnaCurrent      = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false))
	idnaTransitional = idna.New(idna.MapForLookup(), idna.Transitional(true), idna.StrictDomainName(false))

	getNumericLabelPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([0-9]+|0x[0-9a-f]*)$`)
	})
)

// NormalizeHost returns the normal form of a DNS name or an IP address: lower-case ASCII with no final dot,
// and no brackets.
func NormalizeHost(text string) (string, error) {
	if strings.Contains(text, ":") {
		address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
		if err != nil || address.Zone() != "" {
			return "", errors.New("the host is not a plain IPv6 address")
		}
		return address.Unmap().String(), nil
	}
	name, err := toASCIIName(text)
	if err != nil {
		return "", err
	}
	name = strings.TrimSuffix(name, ".")
	hasEmptyLabel := name == "" || name[0] == '.' || name[len(name)-1] == '.' || strings.Contains(name, "..")
	if hasEmptyLabel || len(name) > maxHostLength || !hasOnlyHostCharacters(name) {
		return "", errors.New("the host is not a valid name")
	}
	// Resolvers read 127.1, 0x7f.0.0.1, 0177.0.0.1 and 2130706433 as addresses, and not all as the same one.
	lastLabel := name[strings.LastIndexByte(name, '.')+1:]
	if lastLabel[0] <= '9' && getNumericLabelPattern().MatchString(lastLabel) && !isIPAddress(name) {
		return "", errors.New("the host is an IP address that is not written as four decimal numbers")
	}
	return name, nil
}

func toASCIIName(text string) (string, error) {
	// Some libraries decode xn--example- as example, and others look it up as it is.
	for label := range strings.FieldsFuncSeq(foldText(text), func(r rune) bool { return r == '.' || r == '。' }) {
		if strings.HasPrefix(label, "xn--") && strings.HasSuffix(label, "-") {
			return "", errors.New("the host has an xn-- label that encodes only ASCII")
		}
	}
	if isASCII(text) {
		return strings.ToLower(text), nil
	}
	if len(text) > 4*maxHostLength {
		return "", errors.New("the host is too long")
	}
	name, err := idnaCurrent.ToASCII(text)
	if transitional, _ := idnaTransitional.ToASCII(text); err != nil || transitional != name {
		return "", errors.New("the host has characters that clients read differently; write it in its xn-- form")
	}
	return name, nil
}

func hasOnlyHostCharacters(text string) bool {
	return strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

func isIPAddress(host string) bool {
	if host == "" || host[len(host)-1] > '9' && !strings.Contains(host, ":") {
		return false
	}
	_, err := netip.ParseAddr(host)
	return err == nil
}

type hostPattern struct {
	// matchesAll is set by a lone * or **.
	matchesAll bool
	// isIPRange is set by a range such as 10.0.*.*, which must not match the name 10.0.example.com.
	isIPRange bool
	labels    globSequence
}

// parseHostPattern reads a pattern over DNS names and IP addresses.
func parseHostPattern(text string) (hostPattern, error) {
	if text == "*" || text == "**" {
		return hostPattern{matchesAll: true}, nil
	}
	if !strings.Contains(text, "*") {
		host, err := NormalizeHost(text)
		return hostPattern{labels: splitLiteralLabels(host)}, err
	}
	p := hostPattern{isIPRange: strings.Trim(text, "0123456789.*") == "" && strings.ContainsAny(text, "0123456789")}
	for label := range strings.SplitSeq(strings.TrimSuffix(text, "."), ".") {
		if label == "**" {
			p.labels = append(p.labels, Glob{"", ""}, nil)
			continue
		}
		if !strings.Contains(label, "*") {
			var err error
			if label, err = toASCIIName(label); err != nil {
				return p, err
			}
		}
		glob := NewGlob(strings.ToLower(label))
		if label == "" || strings.Contains(label, ".") || strings.Contains(label, "**") ||
			!hasOnlyHostCharacters(strings.Join(glob, "")) {
			return p, fmt.Errorf("%q is not a label of a host; write a host such as *.example.com or **.example.com",
				label)
		}
		p.labels = append(p.labels, glob)
	}
	partial := slices.ContainsFunc(p.labels, func(g Glob) bool { return !g.IsLiteral() && !g.isSingleWildcard() })
	if p.isIPRange && (partial || !isIPAddress(strings.ReplaceAll(text, "*", "0"))) {
		return p, errors.New(
			"write a range of addresses as four parts, each * or a number from 0 to 255, such as 10.0.*.*",
		)
	}
	return p, nil
}

func splitLiteralLabels(host string) (labels globSequence) {
	for label := range strings.SplitSeq(host, ".") {
		labels = append(labels, Glob{label})
	}
	return labels
}

func (p *hostPattern) allows(host string) bool {
	if p.matchesAll {
		return true
	}
	hasWildcard := p.labels.countLiteralPrefix() < len(p.labels)
	return (!hasWildcard || p.isIPRange == isIPAddress(host)) && p.labels.matchSegments(strings.Split(host, "."))
}

// excludes is allows, but a leading * matches any depth of subdomains.
func (p *hostPattern) excludes(host string) bool {
	if p.allows(host) {
		return true
	}
	return !p.isIPRange && len(p.labels) > 0 && p.labels[0].isSingleWildcard() &&
		append(globSequence{nil}, p.labels...).matchSegments(strings.Split(host, "."))
}
