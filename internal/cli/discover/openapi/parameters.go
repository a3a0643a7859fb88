package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// encodedSlashSchemaPattern is the pattern of a path parameter whose value may contain percent-encoded slashes.
const encodedSlashSchemaPattern = `^[^/]+(/[^/]+)*$`

var (
	// encodedSlashTextPattern matches the description of such a parameter. OpenAPI has no keyword for it.
	encodedSlashTextPattern = regexp.MustCompile(`(?i)%2F|URL-encoded path`)
	credentialNamePattern   = regexp.MustCompile(`(?i)^(x-)?((access|auth|api)[_-]?)?(token|key)$`)
	credentialTextPattern   = regexp.MustCompile(
		`(?i)^(your |the |an? )?(authentication|authorization|api) (token|key)\b`)
	filePathRegexp = regexp.MustCompile(`(?i)path$|^dir(ectory)?$`)
)

// argument is one argument of a tool, and the part of the request that it corresponds to.
type argument struct {
	v1alpha1.HTTPParameter
	// schemas are the document's alternative schemas of the value.
	schemas []any
	// extraKeywords are added to the converted schema, unless it has them.
	extraKeywords jsonObject
	isRequired    bool
	// isScalar is true if the value is neither an array nor an object, so that it needs no style.
	isScalar bool
}

func (a *argument) getArgumentName() string { return cmp.Or(a.Argument, a.Name) }

// request is the depth-independent part of an operation's tool.
type request struct {
	operation *Operation
	arguments []*argument
	// contentTypes is empty if the operation takes no body.
	contentTypes []string
	// allowsAdditional is true if the body may have fields that the document does not name.
	allowsAdditional bool
}

// buildRequest maps the parameters and the body of an operation to arguments.
func (d *Document) buildRequest(o *Operation) (*request, error) {
	parameters, err := d.listParameters(o)
	if err != nil {
		return nil, err
	}
	body := o.definition["requestBody"]
	if d.isSwagger {
		consumes := valueAs[[]any](o.definition["consumes"])
		if len(consumes) == 0 {
			consumes = valueAs[[]any](d.root["consumes"])
		}
		parameters, body = convertSwaggerParameters(parameters, consumes)
	}
	r := &request{operation: o}
	if err := d.addBody(r, body); err != nil {
		return nil, err
	}
	for _, placeholder := range placeholderPattern.FindAllString(o.Path, -1) {
		name := strings.Trim(placeholder, "{}")
		definition := jsonObject{"name": name, "in": "path", "schema": jsonObject{"type": "string"}}
		for _, parameter := range parameters {
			if parameter["in"] == "path" && strings.Trim(valueAs[string](parameter["name"]), "+*") == name {
				definition = parameter
			}
		}
		if r.findArgument(v1alpha1.InPath, name) == nil {
			r.arguments = append(r.arguments, d.buildPathArgument(o, name, definition))
		}
	}
	for _, parameter := range parameters {
		if err := d.addParameter(r, parameter); err != nil {
			return nil, err
		}
	}
	r.renameCollidingArguments()
	return r, nil
}

// listParameters returns the parameters of o. Its own replace those of its path item that have the same identity.
func (d *Document) listParameters(o *Operation) (parameters []jsonObject, err error) {
	for _, owner := range []jsonObject{o.pathItem, o.definition} {
		list, err := d.resolveValue(owner["parameters"])
		if err != nil {
			return nil, err
		}
		if _, isList := list.([]any); !isList && list != nil {
			return nil, errors.New(`"parameters" is not a list`)
		}
		for _, item := range valueAs[[]any](list) {
			parameter, err := d.resolveObject(item)
			if err != nil {
				return nil, err
			}
			parameters = append(slices.DeleteFunc(parameters, func(earlier jsonObject) bool {
				return formatIdentity(earlier) == formatIdentity(parameter)
			}), parameter)
		}
	}
	return parameters, nil
}

// formatIdentity returns the location and the name of a parameter or of an API key. Header names ignore case.
func formatIdentity(parameter jsonObject) string {
	identity := valueAs[string](parameter["in"]) + " " + valueAs[string](parameter["name"])
	if parameter["in"] == "header" {
		return strings.ToLower(identity)
	}
	return identity
}

func (r *request) findArgument(location v1alpha1.ParameterLocation, name string) *argument {
	index := slices.IndexFunc(r.arguments, func(a *argument) bool { return a.In == location && a.Name == name })
	if index < 0 {
		return nil
	}
	return r.arguments[index]
}

func (d *Document) buildPathArgument(o *Operation, name string, parameter jsonObject) *argument {
	a := d.buildArgument(parameter)
	a.Name = name
	a.isRequired = true
	schema, _ := d.resolveObject(a.schemas[0])
	a.MultiSegment = slices.Contains(o.greedyParameters, name) || schema["format"] == "path" ||
		slices.ContainsFunc([]string{"x-multi-segment", "allowReserved", "x-ms-skip-url-encoding"},
			func(key string) bool { return parameter[key] == true })
	switch {
	case a.MultiSegment && o.Method == "GET" && strings.HasSuffix(o.Path, "/{"+name+"}") &&
		filePathRegexp.MatchString(name) && !d.routes[FormatRoute(o.Method, strings.TrimSuffix(o.Path, "/{"+name+"}"))]:
		// The empty path is the root directory.
		a.extraKeywords = jsonObject{"minLength": json.Number("0")}
	case !a.MultiSegment && encodedSlashTextPattern.MatchString(valueAs[string](parameter["description"])):
		a.extraKeywords = jsonObject{"pattern": encodedSlashSchemaPattern}
	}
	return a
}

// addParameter adds a parameter that is not in the path.
func (d *Document) addParameter(r *request, parameter jsonObject) error {
	a := d.buildArgument(parameter)
	o := r.operation
	switch {
	case a.Name == "" && a.In != v1alpha1.InQueryString:
		return fmt.Errorf("a parameter in %.20q has no name", a.In)
	case a.In == v1alpha1.InPath:
		if r.findArgument(a.In, strings.Trim(a.Name, "+*")) == nil {
			o.addNote("left out the path parameter %.60q, which is not in the path", a.Name)
		}
	case d.apiKeys[formatIdentity(parameter)]:
		o.addNote("left out the %s parameter %.60q, which is the API key; a ToolPermission's credential supplies it",
			a.In, a.Name)
	case a.In == v1alpha1.InHeader && policy.IsReservedHeader(a.Name):
		// OpenAPI itself ignores these three.
		if !slices.Contains([]string{"accept", "authorization", "content-type"}, strings.ToLower(a.Name)) {
			o.addNote("left out the header parameter %.60q, which only the sidecar may set", a.Name)
		}
	case a.In == v1alpha1.InQueryString && isFormType(a.ContentType):
		media, err := d.resolveObject(valueAs[jsonObject](parameter["content"])[a.ContentType])
		if err != nil {
			return err
		}
		return d.addFields(r, v1alpha1.InQuery, media, a.isRequired, true)
	case a.In == v1alpha1.InQuery, a.In == v1alpha1.InHeader, a.In == v1alpha1.InCookie, a.In == v1alpha1.InQueryString:
		a.Name = cmp.Or(a.Name, string(v1alpha1.InQueryString))
		markCredentialOptional(o, a, parameter)
		r.arguments = append(r.arguments, a)
	default:
		return fmt.Errorf("the parameter %.60q has the unknown location %.20q", a.Name, a.In)
	}
	return nil
}

// markCredentialOptional makes a parameter that carries the caller's own token optional, because an agent has none.
func markCredentialOptional(o *Operation, a *argument, definition jsonObject) {
	description := valueAs[string](definition["description"])
	if credentialNamePattern.MatchString(a.Name) && credentialTextPattern.MatchString(description) {
		a.isRequired = false
		o.addNote("the parameter %q is a credential, so it is optional; "+
			"remove it from inputSchema if agents must not send their own", a.Name)
	}
}

func (d *Document) buildArgument(parameter jsonObject) *argument {
	a := &argument{schemas: []any{parameter["schema"]}, isRequired: parameter["required"] == true}
	a.Name = valueAs[string](parameter["name"])
	a.In = v1alpha1.ParameterLocation(valueAs[string](parameter["in"]))
	if content := valueAs[jsonObject](parameter["content"]); len(content) > 0 {
		a.ContentType = slices.Min(slices.Collect(maps.Keys(content)))
		media, _ := d.resolveObject(content[a.ContentType])
		a.schemas[0] = media["schema"]
		return a
	}
	a.setStyle(parameter, d.inferKinds(a.schemas...))
	return a
}

// setStyle sets the style and explode of a Parameter or Encoding Object, unless the catalog's default reads the value
// in the same way.
func (a *argument) setStyle(definition jsonObject, kinds kindSet) {
	isSimpleByDefault := a.In == v1alpha1.InPath || a.In == v1alpha1.InHeader
	defaultStyle := v1alpha1.StyleForm
	if isSimpleByDefault {
		defaultStyle = v1alpha1.StyleSimple
	}
	style := cmp.Or(v1alpha1.ParameterStyle(valueAs[string](definition["style"])), defaultStyle)
	a.isScalar = kinds&(kindArray|kindObject) == 0
	// These styles change the text of a scalar too.
	changesScalars := style == v1alpha1.StyleLabel || style == v1alpha1.StyleMatrix || style == v1alpha1.StyleCookie
	if a.isScalar && !changesScalars {
		return
	}
	explodesByDefault := style == v1alpha1.StyleForm || style == v1alpha1.StyleCookie
	explode, isExplicit := definition["explode"].(bool)
	if isExplicit && explode != explodesByDefault && style != v1alpha1.StyleDeepObject && !a.isScalar {
		a.Explode = &explode
	}
	// Without a style, the catalog reads an object in the query or in a form with brackets.
	if style != defaultStyle || !isSimpleByDefault && (a.Explode != nil || kinds&kindObject != 0) {
		a.Style = style
	}
}

// locationPrecedence decides which of the parameters that share a name keeps it as the name of its argument.
var locationPrecedence = []v1alpha1.ParameterLocation{
	v1alpha1.InPath, v1alpha1.InQuery, v1alpha1.InQueryString, v1alpha1.InBody, v1alpha1.InHeader, v1alpha1.InCookie,
}

// renameCollidingArguments renames lower-precedence arguments to LOCATION_NAME. It compares names ignoring case.
func (r *request) renameCollidingArguments() {
	declaredNames := map[string]bool{}
	for _, a := range r.arguments {
		declaredNames[strings.ToLower(a.Name)] = true
	}
	owners := map[string]*argument{}
	for _, location := range locationPrecedence {
		for _, a := range r.arguments {
			if a.In != location {
				continue
			}
			owner := owners[strings.ToLower(a.Name)]
			if owner == nil || owner.In == a.In {
				owners[strings.ToLower(a.Name)] = a
				continue
			}
			for a.Argument = a.Name; declaredNames[strings.ToLower(a.Argument)]; {
				a.Argument = string(a.In) + "_" + a.Argument
			}
			declaredNames[strings.ToLower(a.Argument)] = true
			r.operation.addNote("%.60q is in the %s and in the %s, so the latter is the separate argument %.80q",
				a.Name, owner.In, a.In, a.Argument)
		}
	}
}

// buildRoute lists only the parameters that differ from the catalog's defaults.
func (r *request) buildRoute() *v1alpha1.HTTPRoute {
	route := &v1alpha1.HTTPRoute{Method: r.operation.Method, Path: r.operation.Path, ContentTypes: r.contentTypes}
	hasForm := slices.ContainsFunc(r.contentTypes, isFormType)
	usesRouteStyle := func(a *argument) bool {
		return (a.In == v1alpha1.InQuery || a.In == v1alpha1.InBody && hasForm) &&
			!a.isScalar && !a.File && a.ContentType == ""
	}
	if slices.ContainsFunc(r.arguments, usesRouteStyle) && !slices.ContainsFunc(r.arguments, func(a *argument) bool {
		return usesRouteStyle(a) && a.Style != v1alpha1.StyleDeepObject
	}) {
		route.Style = v1alpha1.StyleDeepObject
	}
	for _, a := range r.arguments {
		parameter := a.HTTPParameter
		if route.Style != "" && usesRouteStyle(a) {
			parameter.Style = ""
		}
		isDefault := parameter == v1alpha1.HTTPParameter{Name: a.Name, In: a.In}
		switch {
		case !isDefault, a.In == v1alpha1.InHeader, a.In == v1alpha1.InCookie, a.In == v1alpha1.InQueryString:
			route.Parameters = append(route.Parameters, parameter)
		case a.In == v1alpha1.InQuery && acceptsBody(route.Method):
			route.Query = append(route.Query, a.Name)
		}
	}
	return route
}

func acceptsBody(method string) bool {
	return method != "GET" && method != "HEAD" && method != "OPTIONS"
}
