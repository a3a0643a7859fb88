package provider

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// Service is the HTTP interface of one ToolServer protocol.
type Service struct {
	// Routes has the requests that may be forwarded. Any other could deliver a tool call that was not checked.
	Routes []Route
	// ResolveTarget maps the path and query of an agent's request to the server at base.
	ResolveTarget func(base *url.URL, requestPath string, query url.Values) (Target, error)
	// FormatError returns the body of an error that the sidecar generates.
	FormatError func(*Error) *jsontree.Node
}

// Target is what the URL of a request selects.
type Target struct {
	// RoutePath is matched against Route.Path, and UpstreamPath is appended to the server's url.
	RoutePath, UpstreamPath string
	// Model is the model that the path selects, or "".
	Model string
}

// Route describes one kind of request.
type Route struct {
	// A segment {id} of Path matches an identifier, and a final {id...} also one that has slashes.
	Method, Path string
	// Endpoint, unless empty, is the entry of spec.endpoints that the route needs.
	Endpoint v1alpha1.Endpoint
	Body     BodyFormat
	// ListModels, unless nil, returns the models that body names: the requested one, and then its fallbacks.
	ListModels func(body *jsontree.Node) ([]string, error)
	// Provider is set if the body contains a conversation for a model. FilterBody replaces its FilterRequest for any
	// other body that can contain tools or results.
	Provider   Provider
	FilterBody func(body *jsontree.Node, tools *ToolFilter) (Request, error)
	// FilterResponse, unless nil, removes unchecked calls from a response that contains stored history. fetch
	// repeats the request with another query.
	FilterResponse func(body *jsontree.Node, fetch func(query url.Values) (*jsontree.Node, error)) error
	// Generates is set if the response may contain tool calls.
	Generates bool
	// ParseDepth is the number of levels of the body that are parsed eagerly, because Provider reads them all.
	ParseDepth int
	// Fields has the top-level fields that a JSON or form body may have.
	Fields FieldSet
}

// BodyFormat is how a request's body is read.
type BodyFormat int

const (
	// BodyJSON is a JSON object. A route without Fields has no body.
	BodyJSON BodyFormat = iota
	// BodyForm is a JSON object, or multipart/form-data whose fields are checked as one.
	BodyForm
	// BodyUpload is a file, which is streamed without being read.
	BodyUpload
)

// NewFileRoutes returns the routes of the Files API that Anthropic and OpenAI share.
func NewFileRoutes() []Route {
	return []Route{
		{Method: http.MethodPost, Path: "/files", Endpoint: v1alpha1.EndpointFiles, Body: BodyUpload},
		{Method: http.MethodGet, Path: "/files", Endpoint: v1alpha1.EndpointFiles},
		{Method: http.MethodGet, Path: "/files/{id}", Endpoint: v1alpha1.EndpointFiles},
		{Method: http.MethodDelete, Path: "/files/{id}", Endpoint: v1alpha1.EndpointFiles},
		{Method: http.MethodGet, Path: "/files/{id}/content", Endpoint: v1alpha1.EndpointFileContent},
	}
}

// IsIdentifier reports whether segment is a name that every server reads as one path segment.
func IsIdentifier(segment string) bool { return getIDPattern().MatchString(segment) }

var getIDPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:@-]*$`) })

// FindRoute returns the route of a request, or nil.
func (s *Service) FindRoute(method, path string) *Route {
	for i, route := range s.Routes {
		if route.Method == method && matchPath(route.Path, path) {
			return &s.Routes[i]
		}
	}
	return nil
}

func matchPath(pattern, path string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "{id...}"); ok {
		name, found := strings.CutPrefix(path, prefix)
		segments := strings.Split(strings.ReplaceAll(name, "%2F", "/"), "/")
		return found && !slices.ContainsFunc(segments, func(segment string) bool { return !IsIdentifier(segment) })
	}
	if !strings.Contains(pattern, "{id}") {
		return pattern == path
	}
	return slices.EqualFunc(strings.Split(pattern, "/"), strings.Split(path, "/"), func(expected, actual string) bool {
		if expected == "{id}" {
			return IsIdentifier(actual)
		}
		return expected == actual
	})
}
