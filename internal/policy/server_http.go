package policy

import (
	"errors"
	"maps"
	"mime"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"toolremit.dev/toolremit/api/v1alpha1"
)

func checkRoute(t *v1alpha1.Tool, protocol v1alpha1.Protocol, routes map[string]string, r *problemReport) {
	switch {
	case t.HTTP == nil && protocol == v1alpha1.ProtocolHTTP:
		r.addProblem(Invalid, "http",
			`a tool of an HTTP server needs its request, such as {method: GET, path: "/leads/{id}"}`)
	case t.HTTP != nil && protocol != v1alpha1.ProtocolHTTP:
		r.addProblem(Invalid, "http", "only a tool of an HTTP server has a request; remove it, or set protocol: HTTP")
	case t.HTTP != nil:
		checkEnum(r, "http.method", t.HTTP.Method, "GET", "HEAD", "OPTIONS", "QUERY", "POST", "PUT", "PATCH", "DELETE")
		pathPattern := getRouteParameterPattern().ReplaceAllString(ExpandPathStyles(t.HTTP), "\x00")
		hasDotSegment := strings.Contains(pathPattern+"/", "/../") || strings.Contains(pathPattern+"/", "/./")
		if !strings.HasPrefix(pathPattern, "/") || strings.ContainsAny(pathPattern, "{}?# \\") || hasDotSegment {
			r.addProblem(Invalid, "http.path",
				"write a path such as /leads/{id}, with no query, space, dot segment or unpaired brace")
		}
		if strings.Contains(pathPattern, "\x00\x00") {
			r.addProblem(Invalid, "http.path",
				"two adjacent parameters are ambiguous; put text between them")
		}
		route := t.HTTP.Method + " " + pathPattern
		if other, isDuplicate := routes[route]; isDuplicate {
			r.addProblem(Invalid, "http", "the tool %q has the same method and path; keep one of them", other)
		}
		routes[route] = t.Name
		checkContentTypes(t.HTTP, r)
		checkRouteParameters(t.HTTP, r)
	}
}

var stylePrefixes = map[v1alpha1.ParameterStyle]string{v1alpha1.StyleLabel: ".", v1alpha1.StyleMatrix: ";"}

// ExpandPathStyles returns the route's path template with the prefix of each label and matrix parameter as literal
// text.
func ExpandPathStyles(route *v1alpha1.HTTPRoute) string {
	path := route.Path
	for _, p := range route.Parameters {
		if prefix := stylePrefixes[p.Style]; prefix != "" {
			path = strings.ReplaceAll(path, "{"+p.Name+"}", prefix+"{"+p.Name+"}")
		}
	}
	return path
}

// parseToolURL returns nil for a tool that uses the server's url.
func parseToolURL(t *v1alpha1.Tool, r *problemReport) *url.URL {
	if t.HTTP == nil || t.HTTP.URL == "" {
		return nil
	}
	r.checkURL("http.url", t.HTTP.URL)
	parsed, err := url.Parse(t.HTTP.URL)
	if !r.isInvalid {
		r.addError("http.url", errors.Unwrap(err))
	}
	return parsed
}

func checkContentTypes(route *v1alpha1.HTTPRoute, r *problemReport) {
	hasFileBody := findParameter(route.Parameters, v1alpha1.InBody, BodyArgument) != nil
	for i, contentType := range route.ContentTypes {
		_, err := ParseMediaType(contentType)
		if hasFileBody {
			_, _, err = ParseMediaRange(contentType)
		}
		r.addError(formatIndex("http.contentTypes", i), err)
	}
}

// MultipartForm is the only multipart media type whose parts are checked.
const MultipartForm = "multipart/form-data"

func isMultipartForm(contentType string) bool {
	mediaType, _ := ParseMediaType(contentType)
	return mediaType == MultipartForm
}

var errNotMediaType = errors.New("the content type must be one media type, such as application/json")

// ParseMediaRange parses a media type, or a range such as image/*.
func ParseMediaRange(contentType string) (mediaType string, parameters map[string]string, err error) {
	mediaType, parameters, err = mime.ParseMediaType(contentType)
	if err != nil || !httpguts.ValidHeaderFieldValue(contentType) || !strings.Contains(mediaType, "/") {
		return "", nil, errNotMediaType
	}
	return mediaType, parameters, nil
}

// ParseMediaType returns a Content-Type without its parameters, if a body of that type can be checked.
func ParseMediaType(contentType string) (string, error) {
	mediaType, parameters, err := ParseMediaRange(contentType)
	switch charset, hasCharset := parameters["charset"]; {
	case err != nil || strings.Contains(mediaType, "*"):
		return "", errNotMediaType
	case strings.HasPrefix(mediaType, "multipart/") && mediaType != MultipartForm:
		return "", errors.New("a multipart body can be checked only as " + MultipartForm)
	case hasCharset && !strings.EqualFold(charset, "utf-8"):
		return "", errors.New("a body can be checked only in UTF-8")
	}
	return mediaType, nil
}

// OverrideHeaders make some servers process a request with another method or path.
var OverrideHeaders = []string{
	"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url",
}

// reservedHeaders frame a request, or belong to the proxy or the protocol.
var reservedHeaders = []string{
	"accept-encoding", "connection", "content-encoding", "content-length", "expect", "host", "keep-alive",
	"last-event-id", "mcp-method", "mcp-name", "mcp-session-id", "proxy-authorization", "proxy-connection", "te",
	"trailer", "transfer-encoding", "upgrade",
}

func checkHeaders(headers map[string]string, r *problemReport) {
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		field := "spec.headers[" + name + "]"
		lower := strings.ToLower(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			r.addProblem(Invalid, field, "not a header name; use letters, digits and hyphens")
		case !httpguts.ValidHeaderFieldValue(headers[name]):
			r.addProblem(Invalid, field, "the value has a line break or a control character; write it on one line")
		case lower == "authorization":
			r.addProblem(Invalid, field, "headers are not secret; put the value in a Secret and name it in a "+
				"ToolPermission's credential")
		case lower == "content-type":
			r.addProblem(Invalid, field,
				"this header is the proxy's to set; for an HTTP server, give each tool its http.contentTypes")
		case slices.Contains(OverrideHeaders, textproto.CanonicalMIMEHeaderKey(name)):
			r.addProblem(Invalid, field, "this header would have the server run another request than the one that "+
				"was checked; remove it")
		case slices.Contains(reservedHeaders, lower) || strings.HasPrefix(lower, "remit-") ||
			strings.HasPrefix(lower, "mcp-param-"):
			r.addProblem(Invalid, field, "this header is the proxy's to set; remove it")
		case seen[lower]:
			r.addProblem(Invalid, field, "header names ignore case, so this one is given twice; keep one")
		}
		seen[lower] = true
	}
}

// IsReservedHeader reports whether a header cannot be a parameter, because the proxy sets it or it carries a
// credential.
func IsReservedHeader(name string) bool {
	lower := strings.ToLower(name)
	return slices.Contains(reservedHeaders, lower) || strings.HasPrefix(lower, "remit-") ||
		slices.Contains([]string{"accept", "authorization", "content-type", "cookie", "x-api-key"}, lower) ||
		slices.Contains(OverrideHeaders, textproto.CanonicalMIMEHeaderKey(name))
}
