package httpcall

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/match"
)

// formatSuffix matches an extension such as .json, and not the end of a version such as v1.2.
var formatSuffix = regexp.MustCompile(`\.[A-Za-z][A-Za-z0-9]*$`)

// bareFormats are the last segments that a server may read as the format of the parent path. Other
// names that start with a dot are ordinary file names.
var bareFormats = []string{".json", ".xml", ".csv", ".html", ".yaml"}

// isAmbiguous reports whether a server could route a request for found to another tool. interpretation is one of
// the case-folded ways to split the request's path.
func (r *Router) isAmbiguous(found *route, interpretation []string, trailingSlash bool) bool {
	method := found.tool.HTTP.Method
	last := len(interpretation) - 1
	if other := r.findRoute(method, interpretation, trailingSlash, true); other != nil && other.tool != found.tool {
		return true
	}
	if last >= 0 && slices.Contains(bareFormats, interpretation[last]) &&
		r.findRoute(method, interpretation[:last], true, true) != nil {
		return true
	}
	return slices.ContainsFunc(found.getShadowingRoutes(), func(other *route) bool {
		return other.matchesInAnyFormat(interpretation)
	})
}

// findShadowingRoutes returns those of routes, of any method, that are more specific than target. Many
// servers choose the handler by path alone, and most serve HEAD with the handler of GET.
func findShadowingRoutes(routes []*route, target *route) []*route {
	return slices.DeleteFunc(slices.Clone(routes), func(candidate *route) bool {
		return candidate.tool == target.tool || !candidate.isMoreSpecificThan(target)
	})
}

// isMoreSpecificThan reports whether r is at least as specific as target in every segment, and more so in one.
func (r *route) isMoreSpecificThan(target *route) (moreSpecific bool) {
	for i := range r.segments {
		own := r.segments[i]
		other := target.segments[i]
		if own.getSpecificity() < other.getSpecificity() {
			return false
		}
		if len(other.names) == 0 &&
			!strings.EqualFold(trimFormatSuffix(own.literals[0]), trimFormatSuffix(other.literals[0])) {
			return false
		}
		// {index}.{format} for one method does not take the names with a dot from {name} for another.
		comparableMethod := r.tool.HTTP.Method == target.tool.HTTP.Method || len(own.names) < 2
		moreSpecific = moreSpecific || comparableMethod && own.getSpecificity() > other.getSpecificity()
	}
	return moreSpecific
}

func trimFormatSuffix(name string) string {
	return formatSuffix.ReplaceAllLiteralString(name, "")
}

// matchesInAnyFormat matches as Rails and Spring do, for which export, export.json and export.csv are one route.
func (r *route) matchesInAnyFormat(interpretation []string) bool {
	last := len(r.segments) - 1
	if len(interpretation) != len(r.segments) || last < 0 {
		return false
	}
	for i, text := range interpretation[:last] {
		if !r.segments[i].matches(text, true) {
			return false
		}
	}
	lastSegment := r.segments[last]
	name := interpretation[last]
	// The limit keeps the cost linear in the length of a name that has many dots.
	const maxSuffixes = 8
	for range maxSuffixes {
		if lastSegment.matches(name, true) {
			return true
		}
		dot := strings.LastIndexByte(name, '.')
		if dot <= 0 {
			break
		}
		name = name[:dot]
	}
	if len(lastSegment.names) > 0 {
		return false
	}
	stem := strings.ToLower(trimFormatSuffix(lastSegment.literals[0]))
	return stem != "" && strings.HasPrefix(interpretation[last]+".", stem+".")
}

// checkSlashes denies a slash in any encoding within a segment of a path parameter, unless its schema has a pattern
// that matches the whole value. A server that decodes before it routes would serve another resource.
func (r *route) checkSlashes(parameters []pair) error {
	for _, item := range parameters {
		text := item.value
		if r.hasMultiSegment && r.getOperation().byName[parameterKey{v1alpha1.InPath, item.name}].MultiSegment {
			text = strings.ReplaceAll(text, "/", "_")
		}
		if !containsSlash(text) {
			continue
		}
		if pattern := r.getPatterns()[item.name]; pattern == nil || !pattern.MatchString(item.value) {
			return fmt.Errorf("the path parameter %.64q has an encoded slash; if the server expects one, make the "+
				"parameter multiSegment, or give it a pattern in the tool's inputSchema that matches the whole value",
				item.name)
		}
	}
	return nil
}

func containsSlash(value string) bool {
	if !strings.ContainsFunc(value, isSpecialCharacter) {
		return false
	}
	// The surrounding text keeps a slash at either end of value from being ignored.
	_, interpretations, err := match.SplitRequestPath("/x" + url.PathEscape(value) + "x")
	return err != nil || len(interpretations[0]) > 1
}

// restoreVerbSuffix appends the verb of a route such as /books/{id}:cancel to an interpretation that was truncated
// at the colon. A server that has such a route does not truncate there.
func (r *route) restoreVerbSuffix(segments, interpretation []string) []string {
	if len(segments) == 0 || len(interpretation) == 0 {
		return interpretation
	}
	literals := r.segments[len(segments)-1].literals
	last := len(interpretation) - 1
	_, verb, found := strings.Cut(literals[len(literals)-1], ":")
	stem := strings.TrimSuffix(segments[len(segments)-1], ":"+verb)
	if !found || strings.ContainsAny(stem, ";:?#%") || strings.Contains(interpretation[last], ":") {
		return interpretation
	}
	return append(slices.Clone(interpretation[:last]), interpretation[last]+":"+verb)
}
