// Package httpcall parses an HTTP request as a tool call, and builds the upstream request for a checked call. The
// sidecar and `remit guard` share it, so they parse requests identically.
package httpcall

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
)

// maxPathSegments bounds the routes that the templates with multiSegment parameters expand to.
const maxPathSegments = 64

// ErrNoTool means that no tool of the catalog has the request's method and path.
var ErrNoTool = errors.New("no tool has this method and path")

var errAmbiguousPath = errors.New("a server could route the path to another tool")

// Router maps a request's method and path to a tool.
type Router struct {
	server    *policy.Server
	templates []*pathTemplate
	byTool    map[string]*pathTemplate
	// routes has a function for each number of segments, which returns the routes with the most specific first.
	routes []func() []*route
}

// NewRouter indexes the catalog of an HTTP server.
func NewRouter(server *policy.Server) *Router {
	r := &Router{server: server, byTool: map[string]*pathTemplate{}}
	maxSegmentCount := maxPathSegments
	for i := range server.Spec.Tools {
		if tool := &server.Spec.Tools[i]; tool.HTTP != nil {
			template := newPathTemplate(server, tool)
			r.templates = append(r.templates, template)
			r.byTool[tool.Name] = template
			maxSegmentCount = max(maxSegmentCount, len(template.declared))
		}
	}
	for segmentCount := range maxSegmentCount + 1 {
		r.routes = append(r.routes, sync.OnceValue(func() []*route { return r.buildRoutes(segmentCount) }))
	}
	return r
}

func (r *Router) buildRoutes(segmentCount int) (routes []*route) {
	for _, template := range r.templates {
		routes = append(routes, template.listRoutes(segmentCount)...)
	}
	for _, target := range routes {
		target.getShadowingRoutes = sync.OnceValue(func() []*route { return findShadowingRoutes(routes, target) })
	}
	compareSegments := func(a, b *segment) int { return b.getSpecificity() - a.getSpecificity() }
	// Of two equally specific routes, the one that is closer to its template comes first.
	getDistance := func(r *route) int { return max(segmentCount-len(r.declared), len(r.declared)-segmentCount) }
	slices.SortStableFunc(routes, func(a, b *route) int {
		return cmp.Or(slices.CompareFunc(a.segments, b.segments, compareSegments), getDistance(a)-getDistance(b))
	})
	return routes
}

func (r *Router) listRoutes(segmentCount int) []*route {
	if segmentCount >= len(r.routes) {
		return nil
	}
	return r.routes[segmentCount]()
}

// findRoute returns the most specific route. trailingSlash only selects between routes that are otherwise equal.
func (r *Router) findRoute(method string, segments []string, trailingSlash, ignoreCase bool) (found *route) {
	for _, candidate := range r.listRoutes(len(segments)) {
		if candidate.tool.HTTP.Method != method || !candidate.matches(segments, ignoreCase) {
			continue
		}
		path := candidate.tool.HTTP.Path
		if found == nil || strings.HasSuffix(path, "/") == trailingSlash && found.tool != candidate.tool &&
			strings.TrimSuffix(path, "/") == strings.TrimSuffix(found.tool.HTTP.Path, "/") {
			found = candidate
		}
	}
	return found
}

// matchRequest returns the template of a request, and the text of its path parameters.
func (r *Router) matchRequest(method, escapedPath string) (*pathTemplate, []pair, error) {
	found, parameters, err := r.matchPath(method, escapedPath)
	if found == nil {
		return nil, nil, err
	}
	if err == nil && found.hasMultiSegment {
		err = r.checkMultiSegmentValues(found, parameters)
	}
	if err == nil {
		err = found.checkSlashes(parameters)
	}
	return found.pathTemplate, parameters, err
}

func (r *Router) matchPath(method, escapedPath string) (*route, []pair, error) {
	segments, interpretations, err := match.SplitRequestPath(escapedPath)
	if err != nil {
		return nil, nil, fmt.Errorf("the path is ambiguous: %w", err)
	}
	trailingSlash := strings.HasSuffix(escapedPath, "/")
	found := r.findRoute(method, segments, trailingSlash, false)
	if found == nil {
		return nil, nil, ErrNoTool
	}
	// Many servers ignore case, or decode a slash before they route.
	for _, interpretation := range slices.CompactFunc(interpretations, slices.Equal) {
		// A server that has matrix parameters does not truncate a segment at its semicolon.
		if found.hasMatrix && !strings.Contains(strings.Join(interpretation, ""), ";") {
			continue
		}
		if r.isAmbiguous(found, found.restoreVerbSuffix(segments, interpretation), trailingSlash) {
			return found, nil, errAmbiguousPath
		}
	}
	if found.hasMultiSegment && slices.ContainsFunc(r.listRoutes(len(segments)), func(other *route) bool {
		return other != found && other.tool == found.tool && other.matches(segments, true)
	}) {
		return found, nil, errors.New("the path can be split into its multiSegment parameters in more than one way")
	}
	parameters, err := found.extractParameters(segments)
	// In an object store, dir/ and dir are two keys, and the request would be forwarded for the second.
	if err == nil && trailingSlash && found.hasMultiSegment && method != http.MethodGet && method != http.MethodHead &&
		strings.HasSuffix(found.tool.HTTP.Path, "}") && parameters[len(parameters)-1].value != "" {
		err = errors.New("the path has a multiSegment parameter, so it must not end with a slash")
	}
	return found, parameters, err
}

// checkMultiSegmentValues routes the path again with plain slashes, as it is forwarded. That denies an encoded slash
// that hides an empty segment, or another route.
func (r *Router) checkMultiSegmentValues(found *route, parameters []pair) error {
	escapedValues := map[string]string{}
	for _, item := range parameters {
		p := found.getOperation().byName[parameterKey{v1alpha1.InPath, item.name}]
		escapedValues[item.name] = escapePathValue(p, item)
	}
	rematched, reparsed, err := r.matchPath(found.tool.HTTP.Method, found.formatPath(escapedValues))
	if err != nil || rematched.tool != found.tool || !slices.Equal(reparsed, parameters) {
		return errAmbiguousPath
	}
	return nil
}
