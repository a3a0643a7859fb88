package httpcall

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/schema"
)

// BodyArgument is the argument for a body that has no fields. A tool accepts such a body only if it declares this
// argument, since no rule on a field can inspect it.
const BodyArgument = policy.BodyArgument

// parameter is a catalog's parameter with its defaults applied. Style stays empty for a query parameter or form
// field if the catalog gives none.
type parameter struct {
	v1alpha1.HTTPParameter
	// delimiter separates the items of a value within one text. It is empty if each item has its own text.
	delimiter  string
	isExploded bool
}

type parameterKey struct {
	location v1alpha1.ParameterLocation
	name     string
}

// operation maps between the names in a tool's request and its arguments.
type operation struct {
	server *policy.Server
	tool   *v1alpha1.Tool
	// parameters has one or more entries for every argument that the catalog declares.
	parameters []*parameter
	byName     map[parameterKey]*parameter
	byArgument map[string][]*parameter
	// foldedNames has the folded names of the path, query and body parameters. The value is true if the argument
	// of one has another name.
	foldedNames map[string]bool
	// explodedObjects are the parameters whose properties are sent under their own names.
	explodedObjects []*parameter
}

func newOperation(server *policy.Server, tool *v1alpha1.Tool) *operation {
	o := &operation{
		server: server, tool: tool, byName: map[parameterKey]*parameter{}, byArgument: map[string][]*parameter{},
		foldedNames: map[string]bool{},
	}
	for _, declared := range policy.ListHTTPParameters(tool.HTTP, server.Spec.Parameters) {
		o.addParameter(o.newParameter(declared))
	}
	arguments, _ := server.ListArgumentNames(tool.Name)
	for _, name := range arguments {
		p := o.newDefaultParameter(name, o.getDefaultLocation())
		if name == BodyArgument {
			p.In = v1alpha1.InBody
		}
		if o.byArgument[name] == nil && o.byName[parameterKey{p.In, name}] == nil {
			o.addParameter(p)
		}
	}
	return o
}

func (o *operation) addParameter(p *parameter) {
	if p.In == v1alpha1.InHeader {
		p.Name = http.CanonicalHeaderKey(p.Name)
	}
	o.parameters = append(o.parameters, p)
	o.byName[parameterKey{p.In, p.Name}] = p
	o.byArgument[p.Argument] = append(o.byArgument[p.Argument], p)
	if p.isInMergedLocation() {
		folded := foldName(p.Name)
		o.foldedNames[folded] = o.foldedNames[folded] || p.Argument != p.Name
	}
	if p.delimiter == "" && p.Style != v1alpha1.StyleDeepObject && p.Style != "" && o.getSchema(p).HasType("object") {
		o.explodedObjects = append(o.explodedObjects, p)
	}
}

// isInMergedLocation reports whether p is in the path, the query or the body, which many frameworks merge.
func (p *parameter) isInMergedLocation() bool {
	return p.In == v1alpha1.InPath || p.In == v1alpha1.InQuery || p.In == v1alpha1.InBody
}

var phpNameReplacer = strings.NewReplacer(".", "_", " ", "_")

// foldName maps the names that some framework reads as one parameter to the same text.
func foldName(name string) string {
	name, _, _ = strings.Cut(name, "[")
	return phpNameReplacer.Replace(strings.ToLower(strings.ToUpper(name)))
}

var delimiters = map[v1alpha1.ParameterStyle]string{
	v1alpha1.StyleSpaceDelimited: " ", v1alpha1.StylePipeDelimited: "|", v1alpha1.StyleTabDelimited: "\t",
}

func (o *operation) newParameter(declared v1alpha1.HTTPParameter) *parameter {
	p := &parameter{HTTPParameter: declared}
	switch {
	case p.ContentType != "" || p.File:
		return p
	case p.In == v1alpha1.InPath || p.In == v1alpha1.InHeader:
		p.Style = cmp.Or(p.Style, v1alpha1.StyleSimple)
	case p.In != v1alpha1.InCookie:
		p.Style = cmp.Or(p.Style, o.tool.HTTP.Style)
	}
	if p.Style == "" && (p.Explode != nil || p.In == v1alpha1.InCookie) {
		p.Style = v1alpha1.StyleForm
	}
	p.isExploded = p.Style == v1alpha1.StyleForm || p.Style == v1alpha1.StyleCookie
	if p.Explode != nil {
		p.isExploded = *p.Explode
	}
	switch {
	case p.Style == "" || p.Style == v1alpha1.StyleDeepObject:
	case !p.isExploded || p.Style == v1alpha1.StyleSimple:
		p.delimiter = cmp.Or(delimiters[p.Style], ",")
	case p.Style == v1alpha1.StyleLabel:
		p.delimiter = "."
	case p.Style == v1alpha1.StyleMatrix:
		p.delimiter = ";"
	}
	return p
}

func (o *operation) newDefaultParameter(name string, location v1alpha1.ParameterLocation) *parameter {
	return o.newParameter(v1alpha1.HTTPParameter{Name: name, Argument: name, In: location})
}

// getDefaultLocation returns the location of an argument that no parameter describes.
func (o *operation) getDefaultLocation() v1alpha1.ParameterLocation {
	if !policy.AcceptsBody(o.tool.HTTP.Method) || o.isDeleteWithoutBody() {
		return v1alpha1.InQuery
	}
	return v1alpha1.InBody
}

// isDeleteWithoutBody reports whether the route is a DELETE for which the catalog declares no body.
func (o *operation) isDeleteWithoutBody() bool {
	route := o.tool.HTTP
	return route.Method == http.MethodDelete && len(route.Query) == 0 && len(route.ContentTypes) == 0
}

// isDeleteWithForm reports whether the route is a DELETE whose body is a form. Clients that give no DELETE a body,
// such as Stripe's, send its fields in the query, and they are moved to the body.
func (o *operation) isDeleteWithForm() bool {
	return o.tool.HTTP.Method == http.MethodDelete && getMediaRange(o.getContentTypes()[0]) == typeForm
}

func (o *operation) getSchema(p *parameter) schema.Node {
	return o.server.GetArgumentSchema(o.tool.Name).GetProperty(p.Argument)
}

// listLocations returns the parameters in which an argument is sent.
func (o *operation) listLocations(argument string) []*parameter {
	if declared := o.byArgument[argument]; declared != nil {
		return declared
	}
	return []*parameter{o.newDefaultParameter(argument, o.getDefaultLocation())}
}

// resolveName returns the parameter for a name in the query or the body. It denies a name that would give the value
// of an argument, or of another parameter, by a way that the catalog does not describe.
func (o *operation) resolveName(location v1alpha1.ParameterLocation, name string) (*parameter, error) {
	if strings.EqualFold(name, "_method") {
		return nil, errors.New("_method is not accepted; send the method that you mean")
	}
	if name == BodyArgument {
		return nil, fmt.Errorf("a field cannot be named %s", BodyArgument)
	}
	if p := o.byName[parameterKey{location, name}]; p != nil {
		return p, nil
	}
	if o.foldedNames[foldName(name)] {
		return nil, fmt.Errorf("%.64q is in the %s, where the tool does not declare it", name, location)
	}
	declared := o.byArgument[name]
	if declared == nil {
		return o.newDefaultParameter(name, location), nil
	}
	switch p := *declared[0]; {
	case !p.isInMergedLocation() || p.Name != name || p.File:
		return nil, fmt.Errorf("%.64q is in the %s, and must be sent as the %s parameter %q",
			name, location, p.In, p.Name)
	case p.In == v1alpha1.InPath:
		return o.newDefaultParameter(name, location), nil
	case p.In == v1alpha1.InBody && o.isDeleteWithForm():
		return declared[0], nil
	default:
		p.In = location
		return &p, nil
	}
}

// resolvePair returns the parameter that a pair of a query or a form belongs to.
func (o *operation) resolvePair(location v1alpha1.ParameterLocation, name string) (*parameter, error) {
	owner, err := o.findPropertyOwner(location, name)
	if owner != nil || err != nil {
		return owner, err
	}
	if strings.Count(name, "[") > maxBracketDepth {
		return nil, fmt.Errorf("%.64q has more than %d levels", name, maxBracketDepth)
	}
	root := name
	for !o.isDeclared(location, root) && strings.Contains(root, "[") {
		root = root[:strings.LastIndexByte(root, '[')]
	}
	isDeclared := o.isDeclared(location, root)
	// Frameworks read site.id and "site id" as other names than these.
	_, isAlias := o.foldedNames[foldName(root)]
	if !isDeclared && (isAlias || root == "" || strings.ContainsFunc(root, isSpecialCharacter)) {
		return nil, fmt.Errorf("%.64q is not a parameter of this tool", name)
	}
	p, err := o.resolveName(location, root)
	switch {
	case err != nil:
		return nil, err
	case root != name && !o.acceptsBrackets(p):
		return nil, fmt.Errorf("%.64q is not a parameter of this tool; if the server reads brackets, "+
			"give %.64q the style deepObject", name, root)
	case isDeclared || root != name:
		return p, nil
	}
	for _, object := range o.explodedObjects {
		if object.In == location && o.getSchema(object).IsFreeForm() {
			return object, nil
		}
	}
	return p, nil
}

func (o *operation) isDeclared(location v1alpha1.ParameterLocation, name string) bool {
	return o.byName[parameterKey{location, name}] != nil || o.byArgument[name] != nil
}

// findPropertyOwner returns the exploded object that declares the property name, or nil.
func (o *operation) findPropertyOwner(location v1alpha1.ParameterLocation, name string) (owner *parameter, _ error) {
	for _, object := range o.explodedObjects {
		if object.In != location || !o.getSchema(object).HasProperty(name) {
			continue
		}
		if other := o.byName[parameterKey{location, name}]; owner != nil || other != nil && other != object {
			return nil, fmt.Errorf("%.64q belongs to more than one parameter of this tool", name)
		}
		owner = object
	}
	return owner, nil
}

// acceptsBrackets reports whether p has the style deepObject, or has no style and a value that only brackets can
// express.
func (o *operation) acceptsBrackets(p *parameter) bool {
	if p.Style != "" || p.ContentType != "" || p.File {
		return p.Style == v1alpha1.StyleDeepObject
	}
	node := o.getSchema(p)
	return node.HasType("object") || node.GetItems().HasType("object", "array")
}

// resolveCookie returns the parameter that a cookie belongs to, or nil.
func (o *operation) resolveCookie(name string) (*parameter, error) {
	owner, err := o.findPropertyOwner(v1alpha1.InCookie, name)
	return cmp.Or(owner, o.byName[parameterKey{v1alpha1.InCookie, name}]), err
}

// isPartOfParameter reports whether a server reads a pair with name, which is not that of p, as a part of p.
func (o *operation) isPartOfParameter(p *parameter, name string) bool {
	var owner *parameter
	switch {
	case p.In == v1alpha1.InCookie:
		owner, _ = o.resolveCookie(name)
	case p.Style == "" || p.Style == v1alpha1.StyleDeepObject:
		return !o.isDeclared(p.In, name)
	default:
		owner, _ = o.resolvePair(p.In, name)
	}
	return owner != nil && owner.Argument == p.Argument
}

func isSpecialCharacter(c rune) bool {
	return c != '_' && c != '-' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
}
