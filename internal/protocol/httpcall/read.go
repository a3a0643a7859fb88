package httpcall

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Call is an HTTP request, parsed as a tool call.
type Call struct {
	// Tool is set as soon as the route is known, also when parsing fails.
	Tool string
	// Arguments is a valid JSON object, set once the body is parsed. Values from a JSON body are not decoded here,
	// as policy decodes them.
	Arguments strictjson.Raw

	router    *Router
	template  *pathTemplate
	operation *operation
	// isPathRouted is set if router has matched the path that the caller sent to template.
	isPathRouted bool
	parser       valueParser
	// values collects the arguments until the body is parsed.
	values jsonMembers
	// sent has the arguments that were sent as text or as files, or in a location other than their own.
	sent map[sentKey]sentValue
	body bodyFormat
	// files is nil unless the body has a file.
	files *fileSet
}

type sentKey struct {
	location v1alpha1.ParameterLocation
	argument string
}

// sentValue is an argument as the caller sent it in one location. A field of a JSON body has only its parameter.
type sentValue struct {
	parameter *parameter
	pairs     []pair
	value     strictjson.Raw
}

// jsonMembers maps the keys of a JSON object to their values.
type jsonMembers map[string]strictjson.Raw

func (m jsonMembers) encode() strictjson.Raw {
	object := make(strictjson.Object, 0, len(m))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		object = append(object, strictjson.Member{Name: name, Value: m[name]})
	}
	return object.Encode()
}

// ParseHead parses all of a request but its body, which is for Call.ReadBody. It returns a Call also with an error.
// escapedPath is relative to the server's url.
func (r *Router) ParseHead(request *http.Request, escapedPath string) (*Call, error) {
	c := &Call{router: r, isPathRouted: true, values: jsonMembers{}, sent: map[sentKey]sentValue{}}
	found, pathPairs, err := r.matchRequest(request.Method, escapedPath)
	if found != nil {
		c.Tool, c.template, c.operation = found.tool.Name, found, found.getOperation()
	}
	if err != nil {
		return c, err
	}
	for _, name := range policy.OverrideHeaders {
		if request.Header[name] != nil {
			return c, fmt.Errorf("the %s header is not accepted; send the method and path that you mean", name)
		}
	}
	for _, item := range pathPairs {
		if err := c.addText(c.operation.byName[parameterKey{v1alpha1.InPath, item.name}], []pair{item}); err != nil {
			return c, err
		}
	}
	if err := cmp.Or(c.parseQuery(request.URL.RawQuery), c.parseHeaders(request.Header)); err != nil {
		return c, err
	}
	c.body = c.operation.selectBodyFormat(request)
	return c, nil
}

// DeclaresHeader reports whether the header with the canonical name is a parameter of the tool.
func (c *Call) DeclaresHeader(name string) bool {
	return c.operation.byName[parameterKey{v1alpha1.InHeader, name}] != nil
}

func (c *Call) parseQuery(query string) error {
	if query == "" {
		return nil
	}
	for _, p := range c.operation.parameters {
		if p.In == v1alpha1.InQueryString {
			text, err := url.QueryUnescape(query)
			if err != nil {
				return fmt.Errorf("the query cannot be read: %w", err)
			}
			return c.addText(p, []pair{{name: p.Name, value: text}})
		}
	}
	pairs, err := parsePairs(query)
	if err != nil {
		return fmt.Errorf("the query cannot be read: %w", err)
	}
	return c.addPairs(pairs, func(name string) (*parameter, error) {
		return c.operation.resolvePair(v1alpha1.InQuery, name)
	})
}

func (c *Call) parseHeaders(header http.Header) error {
	hasCookies := false
	for _, p := range c.operation.parameters {
		hasCookies = hasCookies || p.In == v1alpha1.InCookie
		if p.In != v1alpha1.InHeader || header[p.Name] == nil {
			continue
		}
		var pairs []pair
		for _, value := range header[p.Name] {
			pairs = append(pairs, pair{name: p.Name, value: value})
		}
		if err := c.addText(p, pairs); err != nil {
			return err
		}
	}
	if !hasCookies {
		return nil
	}
	return c.parseCookies(strings.Join(header["Cookie"], ";"))
}

// parseCookies ignores the cookies that the tool does not declare, which are the caller's own credentials.
func (c *Call) parseCookies(line string) error {
	var pairs []pair
	for cookie := range strings.SplitSeq(line, ";") {
		name, value, _ := strings.Cut(strings.Trim(cookie, " \t"), "=")
		p, err := c.operation.resolveCookie(name)
		if err != nil {
			return err
		}
		if p == nil {
			continue
		}
		if len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
			value = value[1 : len(value)-1]
		}
		if p.Style != v1alpha1.StyleCookie {
			if value, err = url.PathUnescape(value); err != nil {
				return fmt.Errorf("the cookie %.64q cannot be read: %w", name, err)
			}
		}
		pairs = append(pairs, pair{name: name, value: value})
	}
	return c.addPairs(pairs, c.operation.resolveCookie)
}

// addPairs groups pairs by the parameter that resolve returns for each, and adds the arguments.
func (c *Call) addPairs(pairs []pair, resolve func(name string) (*parameter, error)) error {
	var parameters []*parameter
	groups := map[string][]pair{}
	for _, item := range pairs {
		p, err := resolve(item.name)
		if err != nil {
			return err
		}
		if groups[p.Name] == nil {
			parameters = append(parameters, p)
		}
		groups[p.Name] = append(groups[p.Name], item)
	}
	for _, p := range parameters {
		if err := c.addText(p, groups[p.Name]); err != nil {
			return err
		}
	}
	return nil
}

func (c *Call) addText(p *parameter, pairs []pair) error {
	if p.File {
		return fmt.Errorf("%.64q is a file, and must be sent as %s", p.Name, policy.MultipartForm)
	}
	value, err := c.parser.parseValue(p, c.operation.getSchema(p), pairs)
	if err != nil {
		return fmt.Errorf("the parameter %.64q %w", p.Name, err)
	}
	c.sent[sentKey{p.In, p.Argument}] = sentValue{parameter: p, pairs: pairs, value: value}
	return c.addArgument(p, value)
}

// addArgument adds the value of p. An argument that is in several locations must be equal in each.
func (c *Call) addArgument(p *parameter, value strictjson.Raw) error {
	previous, exists := c.values[p.Argument]
	if exists && !isEqualJSON(previous, value) {
		return fmt.Errorf("%.64q is given in two places, with different values", p.Argument)
	}
	c.values[p.Argument] = value
	if slices.ContainsFunc(c.operation.listLocations(p.Argument), func(own *parameter) bool { return own.In == p.In }) {
		return nil
	}
	_, isInPath := c.sent[sentKey{v1alpha1.InPath, p.Argument}]
	switch {
	case p.In == v1alpha1.InBody && c.operation.isDeleteWithoutBody() && !exists:
		// Copying a body field to the URL would put it in access logs.
		return fmt.Errorf("%.64q is in the body, and this tool takes its arguments in the query; "+
			"if the server reads a body, list its type in the tool's http.contentTypes", p.Name)
	case p.In == v1alpha1.InQuery && len(c.operation.tool.HTTP.ContentTypes) > 0 && !isInPath:
		// Moving a parameter such as dryRun to a body in which the server ignores it would change the call.
		return fmt.Errorf("%.64q is in the query, and the tool's http.query does not list it; "+
			"send it in the body, or list it in http.query", p.Name)
	}
	if key := (sentKey{p.In, p.Argument}); c.sent[key].parameter == nil {
		c.sent[key] = sentValue{parameter: p}
	}
	return nil
}

func isEqualJSON(a, b strictjson.Raw) bool {
	if bytes.Equal(a, b) {
		return true
	}
	decodedA, errA := strictjson.Decode(a)
	decodedB, errB := strictjson.Decode(b)
	return errors.Join(errA, errB) == nil && reflect.DeepEqual(decodedA, decodedB)
}
