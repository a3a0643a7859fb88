package match

import (
	"errors"
	"strconv"
	"strings"
	"unicode"
)

// defaultPorts has the schemes whose hosts are DNS names or addresses. The host of any other scheme,
// such as an MCP resource's, is defined by its server, and is compared literally.
var defaultPorts = map[string]int{"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "tcp": 0}

const anyPort = -1

// schemeCharacters may appear in a lower-case scheme. Patterns need the *.
const schemeCharacters = "abcdefghijklmnopqrstuvwxyz0123456789+-.*"

// urlParts is a URL or a URL pattern, split but not interpreted. net/url would reject the wildcards,
// and accepts many URLs that other clients parse differently.
type urlParts struct {
	scheme, host, port, path string
	// opaque is set when there is no //, as in urn:notes:1.
	opaque bool
}

func splitURL(text string) (urlParts, error) {
	if hasControlCharacter(text) || strings.ContainsFunc(text, unicode.IsSpace) {
		return urlParts{}, errors.New("the URL has white space or a control character; percent-encode it")
	}
	scheme, rest, found := strings.Cut(text, ":")
	parts := urlParts{scheme: strings.ToLower(scheme)}
	isValidScheme := scheme != "" && isASCII(scheme) && strings.Trim(parts.scheme, schemeCharacters) == ""
	if !found || !isValidScheme {
		return parts, errors.New("the URL does not start with a scheme, such as https://")
	}
	rest, found = strings.CutPrefix(rest, "//")
	if !found {
		if _, isNetworkScheme := defaultPorts[parts.scheme]; isNetworkScheme || parts.scheme == "file" {
			return parts, errors.New("the URL's scheme is not followed by //")
		}
		parts.opaque = true
		parts.path = rest
		return parts, nil
	}
	parts.host = rest
	parts.path = "/"
	if index := strings.IndexByte(rest, '/'); index >= 0 {
		parts.host = rest[:index]
		parts.path = rest[index:]
	}
	if strings.Contains(parts.host, "@") {
		return parts, errors.New("the URL has a user name or password before its host")
	}
	if index := strings.LastIndexByte(parts.host, ':'); index > strings.LastIndexByte(parts.host, ']') {
		parts.host, parts.port = parts.host[:index], parts.host[index+1:]
	}
	bracketed := strings.HasPrefix(parts.host, "[") && strings.HasSuffix(parts.host, "]")
	if strings.Contains(parts.host, ":") != bracketed {
		return parts, errors.New("the URL's host is not a valid name or address")
	}
	if parts.scheme == "file" && strings.EqualFold(parts.host, "localhost") {
		parts.host = ""
	}
	return parts, nil
}

func parsePort(text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("the URL's port is not a number from 1 to 65535")
	}
	return int(port), nil
}

// normalizedURL is a URL in normal form, without its query and fragment.
type normalizedURL struct {
	scheme, host string
	port         int
	opaque       bool
	path         parsedPath
	// pathWithoutParameters is path without each segment's ;parameters, as servlet containers interpret
	// it. It is nil if there are none.
	pathWithoutParameters *parsedPath
}

func parseURL(text string) (normalizedURL, error) {
	if strings.Contains(text, `\`) {
		return normalizedURL{}, errors.New("the URL has a backslash")
	}
	if lower := strings.ToLower(text); strings.Contains(lower, ",http://") || strings.Contains(lower, ",https://") {
		return normalizedURL{}, errors.New("the URL can be read as several URLs")
	}
	if index := strings.IndexAny(text, "?#"); index >= 0 {
		head := text[:index]
		tail := text[index:]
		if hasControlCharacter(tail) || strings.ContainsFunc(tail, unicode.IsSpace) {
			return normalizedURL{}, errors.New("the query has white space or a control character; percent-encode it")
		}
		// Clients disagree on whether https://a.example#@b.example leads to a or to b.
		if before, _, _ := strings.Cut(tail, "/"); strings.Count(head, "/") <= 2 && strings.Contains(before, "@") {
			return normalizedURL{}, errors.New("the URL's host can be read in two ways; put a / after it")
		}
		text = head
	}
	parts, err := splitURL(text)
	if err != nil {
		return normalizedURL{}, err
	}
	parsed := normalizedURL{scheme: parts.scheme, host: parts.host, opaque: parts.opaque}
	if parsed.port, err = parsePort(parts.port); err != nil {
		return parsed, err
	}
	if port, isNetworkScheme := defaultPorts[parsed.scheme]; isNetworkScheme {
		if parsed.port == 0 {
			parsed.port = port
		}
		parsed.host, err = NormalizeHost(parsed.host)
	} else if parsed.host != "" && !isPlainOpaqueHost(parsed.host) {
		err = errors.New("the URL's host is not a plain name")
	}
	if err == nil {
		err = parsed.parsePath(parts.path)
	}
	return parsed, err
}

// isPlainOpaqueHost reports whether host is safe to use as one path segment. Servers often append the
// host of a custom scheme to a directory.
func isPlainOpaqueHost(host string) bool {
	lenient, _ := normalizeSegment(host)
	return lenient != "" && !isDotSegment(trimNameSuffix(lenient)) && !strings.Contains(lenient, "/")
}

func (parsed *normalizedURL) parsePath(text string) (err error) {
	if parsed.path, err = parsePath(text, true); err != nil {
		return err
	}
	// A server that resolves the request's path against its own URL reads //docs/admin as /admin.
	if before, _, found := strings.Cut(text, "//"); found && strings.Trim(before, "/.") == "" {
		return errors.New("the URL's path starts with //, which can name another host")
	}
	if !strings.Contains(text, ";") || parsed.scheme != "http" && parsed.scheme != "https" {
		return nil
	}
	segments := strings.Split(text, "/")
	for i, segment := range segments {
		segments[i], _, _ = strings.Cut(segment, ";")
	}
	stripped, err := parsePath(strings.Join(segments, "/"), true)
	parsed.pathWithoutParameters = &stripped
	return err
}

type urlPattern struct {
	scheme Glob
	host   hostPattern
	// port is 0 for the scheme's default.
	port   int
	opaque bool
	path   pathPattern
	// pathless is set if the pattern ends with its host or port, and hasParameters if its path has a ;.
	pathless, hasParameters bool
}

func parseURLPattern(text string) (urlPattern, error) {
	if text == "**" {
		text = "*://**"
	}
	if strings.ContainsAny(text, "?#") {
		return urlPattern{}, errors.New(
			"a pattern has no query or fragment: any is allowed, and a condition can limit it",
		)
	}
	parts, err := splitURL(text)
	if err != nil {
		return urlPattern{}, err
	}
	p := urlPattern{
		scheme:        NewGlob(parts.scheme),
		opaque:        parts.opaque,
		hasParameters: strings.Contains(parts.path, ";"),
	}
	p.pathless = !p.opaque && strings.Count(text, "/") == 2
	if parts.host == "**" && p.pathless {
		parts.path = "/**"
		if parts.port == "" {
			parts.port = "*"
		}
	}
	if parts.port == "*" {
		p.port = anyPort
	} else if p.port, err = parsePort(parts.port); err != nil {
		return p, err
	}
	_, isNetworkScheme := defaultPorts[parts.scheme]
	isWildcardHost := parts.host != "" && strings.Trim(parts.host, "*") == ""
	if isNetworkScheme || !p.scheme.IsLiteral() || isWildcardHost {
		p.host, err = parseHostPattern(parts.host)
	} else {
		p.host, err = parseOpaqueHostPattern(parts.host)
	}
	if err == nil {
		p.path, err = parsePathPattern(parts.path, true)
	}
	return p, err
}

func parseOpaqueHostPattern(text string) (p hostPattern, err error) {
	for label := range strings.SplitSeq(text, ".") {
		if label == "**" {
			p.labels = append(p.labels, Glob{"", ""}, nil)
			continue
		}
		glob, err := parseGlob(label)
		if err != nil {
			return p, err
		}
		p.labels = append(p.labels, glob)
	}
	return p, nil
}

func (p *urlPattern) allowsPort(scheme string, port int) bool {
	return p.port == anyPort || p.port == port || p.port == 0 && port == defaultPorts[scheme]
}

func (p *urlPattern) allowsOrigin(parsed *normalizedURL) bool {
	return p.opaque == parsed.opaque && p.scheme.Match(parsed.scheme) && p.host.allows(parsed.host) &&
		p.allowsPort(parsed.scheme, parsed.port)
}

func (p *urlPattern) allows(parsed *normalizedURL) bool {
	return p.allowsOrigin(parsed) && p.path.allows(&parsed.path) &&
		(parsed.pathWithoutParameters == nil || p.hasParameters || p.path.allows(parsed.pathWithoutParameters))
}

// excludes matches a named web host on every scheme, since ws or gopher reach the same server, and
// on every port and path unless the pattern gives one.
func (p *urlPattern) excludes(parsed *normalizedURL) bool {
	namesWebHost := !p.host.matchesAll && (p.scheme.Match("http") || p.scheme.Match("https"))
	if !p.scheme.Match(parsed.scheme) && (!namesWebHost || parsed.scheme == "file") {
		return false
	}
	// A URL with no port and no known default port may refer to any port.
	if p.opaque != parsed.opaque || p.port > 0 && parsed.port > 0 && p.port != parsed.port {
		return false
	}
	host := parsed.host
	folded := p.host
	if _, isNetworkScheme := defaultPorts[parsed.scheme]; !isNetworkScheme {
		// The client of a scheme such as postgres or ssh resolves its host as any other does.
		var err error
		if host, err = NormalizeHost(parsed.host); err != nil && parsed.host != "" {
			return true
		}
		folded.labels = nil
		for _, label := range p.host.labels {
			folded.labels = append(folded.labels, label.mapLiterals(foldText))
		}
	}
	// Most tools ignore the host of a file URL.
	return (parsed.scheme == "file" || folded.excludes(host)) && (p.pathless || p.path.excludes(&parsed.path))
}
