package httpcall

import (
	"net/http"
	"net/url"
	"path"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// ResolvePageLink returns the path and query by which the caller can request the page that a link in the response
// to sent names. isOtherPage is set if the link must differ from sent, as the next and the previous page do.
//
// A server may link to an alias of the resource that the catalog lacks, as GitHub does with /repositories/42/issues.
// The result then has the path of sent. It is an ordinary request, which is checked again and needs no stored state.
func (c *Call) ResolvePageLink(sent *Request, escapedPath, query string, isOtherPage bool) (_, _ string) {
	pairs, err := parsePairs(query)
	if err != nil || sent.Method != http.MethodGet {
		return escapedPath, query
	}
	sentPairs, _ := parsePairs(sent.Query)
	isNew := func(item pair) bool { return !slices.Contains(sentPairs, item) }
	found, _, err := c.router.matchRequest(sent.Method, escapedPath)
	if err != nil || found != c.template {
		// If the path itself selects the page, the path of sent would return the same page for ever.
		isSameQuery := len(pairs) == len(sentPairs) && !slices.ContainsFunc(pairs, isNew)
		if getLastSegment(escapedPath) != getLastSegment(sent.Path) || isOtherPage && isSameQuery {
			return escapedPath, query
		}
		escapedPath = sent.Path
	}
	// GitHub adds an undocumented cursor to a numbered page. The schema would reject it, and the number suffices.
	_, acceptsOthers := c.operation.server.ListArgumentNames(c.Tool)
	isNumbered := slices.ContainsFunc(pairs, func(item pair) bool { return item.name == "page" && isNew(item) })
	if isNumbered && !acceptsOthers && c.operation.isDeclared(v1alpha1.InQuery, "page") {
		query = encodePairs(slices.DeleteFunc(pairs, func(item pair) bool {
			isCursor := item.name == "after" || item.name == "before"
			return isCursor && !c.operation.isDeclared(v1alpha1.InQuery, item.name)
		}))
	}
	return escapedPath, query
}

func getLastSegment(escapedPath string) string {
	decoded, _ := url.PathUnescape(escapedPath)
	return path.Base(decoded)
}
