package policy

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	// BodyArgument is the argument name for an entire HTTP body.
	BodyArgument = "$body"
	// maxMultiSegmentParameters bounds the number of ways in which one route can divide a path.
	maxMultiSegmentParameters = 2
)

var queryStyles = []v1alpha1.ParameterStyle{
	v1alpha1.StyleForm, v1alpha1.StyleSpaceDelimited, v1alpha1.StylePipeDelimited, v1alpha1.StyleTabDelimited,
	v1alpha1.StyleDeepObject,
}

var stylesByLocation = map[v1alpha1.ParameterLocation][]v1alpha1.ParameterStyle{
	v1alpha1.InPath:        {v1alpha1.StyleSimple, v1alpha1.StyleLabel, v1alpha1.StyleMatrix},
	v1alpha1.InQuery:       queryStyles,
	v1alpha1.InQueryString: nil,
	v1alpha1.InHeader:      {v1alpha1.StyleSimple},
	v1alpha1.InCookie:      {v1alpha1.StyleForm, v1alpha1.StyleCookie},
	v1alpha1.InBody:        queryStyles,
}

// ListHTTPParameters returns the parameters that route declares in any of its fields, followed by those of shared
// that it does not replace. Argument is set in each.
func ListHTTPParameters(route *v1alpha1.HTTPRoute, shared []v1alpha1.HTTPParameter) []v1alpha1.HTTPParameter {
	parameters := slices.Clone(route.Parameters)
	add := func(parameter v1alpha1.HTTPParameter) {
		if findParameter(parameters, parameter.In, parameter.Name) == nil {
			parameters = append(parameters, parameter)
		}
	}
	for _, name := range listPlaceholders(route.Path) {
		add(v1alpha1.HTTPParameter{Name: name, In: v1alpha1.InPath})
	}
	for _, name := range route.Query {
		// A path argument is repeated in the query only if the caller does so.
		if inPath := findParameter(parameters, v1alpha1.InPath, name); inPath == nil || getArgument(inPath) != name {
			add(v1alpha1.HTTPParameter{Name: name, In: v1alpha1.InQuery})
		}
	}
	for _, parameter := range shared {
		add(parameter)
	}
	for i := range parameters {
		parameters[i].Argument = getArgument(&parameters[i])
	}
	return parameters
}

func getArgument(parameter *v1alpha1.HTTPParameter) string {
	return cmp.Or(parameter.Argument, parameter.Name)
}

func listPlaceholders(path string) []string {
	names := getRouteParameterPattern().FindAllString(path, -1)
	for i, name := range names {
		names[i] = strings.Trim(name, "{}")
	}
	return names
}

func findParameter(
	parameters []v1alpha1.HTTPParameter, location v1alpha1.ParameterLocation, name string,
) *v1alpha1.HTTPParameter {
	for i := range parameters {
		p := &parameters[i]
		if p.In == location && (p.Name == name || location == v1alpha1.InHeader && strings.EqualFold(p.Name, name)) {
			return p
		}
	}
	return nil
}

// declareSharedParameters returns inputSchema with a string property for each of shared that it does not declare.
func declareSharedParameters(inputSchema []byte, shared []v1alpha1.HTTPParameter) []byte {
	if len(shared) == 0 {
		return inputSchema
	}
	root, err := strictjson.DecodeObject(inputSchema)
	properties, isObject := root["properties"].(map[string]any)
	if err != nil || !isObject && root["properties"] != nil {
		return inputSchema // Compiling it reports the error.
	}
	if properties == nil {
		properties = map[string]any{}
	}
	for i := range shared {
		if argument := getArgument(&shared[i]); properties[argument] == nil {
			properties[argument] = map[string]any{"type": "string"}
		}
	}
	root["properties"] = properties
	return strictjson.Encode(root)
}

func checkSharedParameters(spec *v1alpha1.ToolServerSpec, r *problemReport) {
	if len(spec.Parameters) > 0 && spec.Protocol != v1alpha1.ProtocolHTTP {
		r.addProblem(Invalid, "spec.parameters", "parameters needs protocol HTTP")
	}
	for i, parameter := range spec.Parameters {
		field := formatIndex("spec.parameters", i)
		checkEnum(r, field+".in", parameter.In, v1alpha1.InQuery, v1alpha1.InHeader, v1alpha1.InCookie)
		checkParameter(&parameter, spec.Parameters[:i], field, r)
	}
}

func checkRouteParameters(route *v1alpha1.HTTPRoute, r *problemReport) {
	if route.Style != "" {
		checkEnum(r, "http.style", route.Style, queryStyles...)
	}
	multiSegmentCount := 0
	for i := range route.Parameters {
		p := &route.Parameters[i]
		field := formatIndex("http.parameters", i)
		checkParameter(p, route.Parameters[:i], field, r)
		if p.MultiSegment {
			multiSegmentCount++
		}
		before, after, isInPath := strings.Cut(route.Path, "{"+p.Name+"}")
		restOfSegment, _, _ := strings.Cut(after, "/")
		restOfSegment += before[strings.LastIndexByte(before, '/')+1:]
		isOtherQuery := func(other v1alpha1.HTTPParameter) bool {
			return other.In == v1alpha1.InQuery || other.In == v1alpha1.InQueryString && other.Name != p.Name
		}
		switch {
		case p.In == v1alpha1.InPath && !isInPath:
			r.addProblem(Invalid, field+".name", "http.path has no placeholder {%s}", p.Name)
		case p.MultiSegment && isInPath &&
			(strings.Contains(restOfSegment, "{") || multiSegmentCount > maxMultiSegmentParameters):
			r.addProblem(Invalid, field+".multiSegment", "a path can have at most %d multiSegment parameters, and "+
				"each must be the only placeholder in its segment", maxMultiSegmentParameters)
		case p.In == v1alpha1.InBody && !AcceptsBody(route.Method):
			r.addProblem(Invalid, field+".in", "a %s request has no body", route.Method)
		case p.In == v1alpha1.InQueryString &&
			(len(route.Query) > 0 || slices.ContainsFunc(route.Parameters, isOtherQuery)):
			r.addProblem(Invalid, field+".in", "querystring is the entire query; remove the other query parameters")
		case p.File && p.Name != BodyArgument && !slices.ContainsFunc(route.ContentTypes, isMultipartForm):
			r.addProblem(Invalid, field+".file", "a file field needs %s in http.contentTypes", MultipartForm)
		}
	}
}

func checkParameter(p *v1alpha1.HTTPParameter, previous []v1alpha1.HTTPParameter, field string, r *problemReport) {
	styles, isLocation := stylesByLocation[p.In]
	isToken := p.In == v1alpha1.InHeader || p.In == v1alpha1.InCookie
	hasStyle := p.Style != "" || p.Explode != nil
	switch {
	case !isLocation:
		r.addProblem(Invalid, field+".in", "%q is not one of path, query, querystring, header, cookie and body", p.In)
	case p.Name == "" || isToken && !httpguts.ValidHeaderFieldName(p.Name):
		r.addProblem(Invalid, field+".name", "%q is not a valid name of a %s parameter", p.Name, p.In)
	case p.In == v1alpha1.InHeader && IsReservedHeader(p.Name):
		r.addProblem(Invalid, field+".name", "the header %s is reserved for the proxy or a credential", p.Name)
	case findParameter(previous, p.In, p.Name) != nil:
		r.addProblem(Invalid, field, "the %s parameter %q is declared twice; keep one", p.In, p.Name)
	case p.Style != "" && !slices.Contains(styles, p.Style):
		r.addProblem(Invalid, field+".style", "a %s parameter cannot have the style %s; it can have %v",
			p.In, p.Style, styles)
	case p.MultiSegment && p.In != v1alpha1.InPath:
		r.addProblem(Invalid, field+".multiSegment", "multiSegment needs in: path")
	case p.File && p.In != v1alpha1.InBody:
		r.addProblem(Invalid, field+".file", "file needs in: body")
	case p.Name == BodyArgument && !p.File || p.Argument == BodyArgument && p.Name != BodyArgument:
		r.addProblem(Invalid, field, "%s can be a parameter only with in: body and file: true", BodyArgument)
	case (p.File || p.MultiSegment) && (hasStyle || p.ContentType != ""):
		r.addProblem(Invalid, field, "a file or multiSegment parameter has no style, explode or contentType")
	case p.ContentType != "" && hasStyle:
		r.addProblem(Invalid, field, "set contentType, or style and explode, not both")
	case p.ContentType != "" || p.In == v1alpha1.InQueryString:
		_, err := ParseMediaType(p.ContentType)
		r.addError(field+".contentType", err)
	}
}

// AcceptsBody reports whether a request with method can have a body.
func AcceptsBody(method string) bool {
	return method != "GET" && method != "HEAD" && method != "OPTIONS"
}
