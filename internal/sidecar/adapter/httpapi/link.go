package httpapi

import (
	"net/url"
	"regexp"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
)

var (
	// linkPattern matches one link of a Link header: its target, and its parameters.
	linkPattern  = regexp.MustCompile(`<([^>]*)>([^<]*)`)
	pageRelation = regexp.MustCompile(`(?i);\s*rel\s*=\s*(?:"(?:[^"]*\s)?)?(?:(next|prev|previous)|first|last)\b`)
)

// linkRewriter rewrites a response's URLs to the sidecar, so that pagination and redirects are checked too.
type linkRewriter struct {
	server *policy.Server
	call   *httpcall.Call
	// sent is the upstream request, and host the sidecar's address.
	sent *httpcall.Request
	host string
}

func (l linkRewriter) rewriteLinks(value string) string {
	return linkPattern.ReplaceAllStringFunc(value, func(link string) string {
		parts := linkPattern.FindStringSubmatch(link)
		target, isInside := l.resolveReference(parts[1])
		if !isInside {
			return "<" + target + ">" + parts[2]
		}
		if relation := pageRelation.FindStringSubmatch(parts[2]); relation != nil {
			path, query, _ := strings.Cut(target, "?")
			if target, query = l.call.ResolvePageLink(l.sent, path, query, relation[1] != ""); query != "" {
				target += "?" + query
			}
		}
		return "<" + l.formatSidecarURL(target) + ">" + parts[2]
	})
}

func (l linkRewriter) formatSidecarURL(target string) string {
	return "http://" + l.host + "/servers/" + l.server.Name + target
}

// resolveReference returns reference relative to the tool's or the server's url if it is below one, and otherwise
// as an absolute URL.
func (l linkRewriter) resolveReference(reference string) (target string, isInside bool) {
	toolRoot := formatBaseURL(l.server.GetToolURL(l.call.Tool))
	resolved, err := url.Parse(toolRoot + l.sent.Path)
	if err == nil {
		resolved, err = resolved.Parse(reference)
	}
	if err != nil {
		return reference, false
	}
	for _, root := range [...]string{toolRoot, formatBaseURL(l.server.URL)} {
		rest, found := strings.CutPrefix(resolved.String(), root)
		if found && (rest == "" || rest[0] == '/' || rest[0] == '?') {
			return rest, true
		}
	}
	return resolved.String(), false
}

func formatBaseURL(base *url.URL) string {
	return base.Scheme + "://" + base.Host + strings.TrimSuffix(base.EscapedPath(), "/")
}
