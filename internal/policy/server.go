package policy

import (
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/policy/schema"
)

var allActions = []v1alpha1.Action{v1alpha1.ActionRead, v1alpha1.ActionWrite, v1alpha1.ActionDelete}

// Server is a compiled, valid ToolServer.
type Server struct {
	Name string
	Spec v1alpha1.ToolServerSpec
	// URL is nil for a Local server.
	URL *url.URL

	tools map[string]*compiledTool
	// namesByNormalizedName is built on first use. It has "" where two tools have the same normalized name.
	namesByNormalizedName map[string]string
	indexNamesOnce        sync.Once
}

// compiledTool is an entry of a catalog.
type compiledTool struct {
	*v1alpha1.Tool
	// url is nil unless the tool has its own.
	url *url.URL
	// sharedParameters are the server's spec.parameters.
	sharedParameters []v1alpha1.HTTPParameter
	// Schemas are compiled only for the tools that a rule names.
	once      sync.Once
	schema    *schema.Schema
	schemaErr error
}

// Tool returns the catalog entry with this name, or nil.
func (s *Server) Tool(name string) *v1alpha1.Tool {
	if t := s.tools[name]; t != nil {
		return t.Tool
	}
	return nil
}

// matchTools returns the tools that patterns match, each once.
func (s *Server) matchTools(patterns []string) (tools []*compiledTool) {
	if !slices.ContainsFunc(patterns, func(pattern string) bool { return strings.Contains(pattern, "*") }) {
		for _, name := range patterns {
			if t := s.tools[name]; t != nil {
				tools = sliceset.Union(tools, []*compiledTool{t})
			}
		}
		return tools
	}
	globs := match.NewGlobs(patterns)
	for i := range s.Spec.Tools {
		if name := s.Spec.Tools[i].Name; globs.Match(name) {
			tools = append(tools, s.tools[name])
		}
	}
	return tools
}

func getInspectURL(spec *v1alpha1.ToolServerSpec) string {
	if spec.Inspect == nil {
		return ""
	}
	return spec.Inspect.URL
}

// ListActions returns the actions that a call of the tool can have, weakest first.
func ListActions(t *v1alpha1.Tool) []v1alpha1.Action {
	if t.ActionFrom == nil {
		return []v1alpha1.Action{getFixedAction(t)}
	}
	listed := slices.Collect(maps.Values(t.ActionFrom.Values))
	return slices.DeleteFunc(slices.Clone(allActions), func(action v1alpha1.Action) bool {
		return !slices.Contains(listed, action)
	})
}

func getFixedAction(t *v1alpha1.Tool) v1alpha1.Action {
	if t.Action != "" {
		return t.Action
	}
	if t.HTTP != nil {
		switch t.HTTP.Method {
		case "GET", "HEAD", "OPTIONS", "QUERY":
			return v1alpha1.ActionRead
		case "DELETE":
			return v1alpha1.ActionDelete
		}
	}
	return v1alpha1.ActionWrite
}

// getInputSchema returns nil for a tool that has none.
func (t *compiledTool) getInputSchema() (*schema.Schema, error) {
	t.once.Do(func() {
		if t.InputSchema != nil && len(t.InputSchema.Raw) > 0 {
			document := declareSharedParameters(t.InputSchema.Raw, t.sharedParameters)
			t.schema, t.schemaErr = schema.Compile(document, false)
		}
	})
	return t.schema, t.schemaErr
}

var getRouteParameterPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{[^{}/]+\}`) })

// listCatalogArguments returns the arguments that the catalog entry names outside its schema.
func (t *compiledTool) listCatalogArguments() (names []string) {
	if t.ActionFrom != nil {
		names = append(names, t.ActionFrom.Argument)
	}
	if t.HTTP != nil {
		for _, parameter := range ListHTTPParameters(t.HTTP, t.sharedParameters) {
			names = append(names, parameter.Argument)
		}
	}
	return names
}

// compileServer returns nil if the server is invalid. Schemas are compiled later, so that an invalid one
// affects only its tool.
func compileServer(object *v1alpha1.ToolServer, r *problemReport) *Server {
	spec := &object.Spec
	s := &Server{Name: object.Name, Spec: *spec, tools: make(map[string]*compiledTool, len(spec.Tools))}
	checkEnum(r, "spec.protocol", spec.Protocol, v1alpha1.ProtocolMCP, v1alpha1.ProtocolHTTP,
		v1alpha1.ProtocolAnthropic, v1alpha1.ProtocolOpenAI, v1alpha1.ProtocolLocal)
	if spec.Protocol != v1alpha1.ProtocolLocal {
		r.checkURL("spec.url", spec.URL)
		var err error
		if s.URL, err = url.Parse(spec.URL); !r.isInvalid {
			r.addError("spec.url", errors.Unwrap(err))
		}
	} else if spec.URL != "" {
		r.addProblem(Invalid, "spec.url", "a Local server is never called; remove url, or choose another protocol")
	}
	if spec.Inspect != nil {
		r.checkURL("spec.inspect.url", spec.Inspect.URL)
	}
	r.checkCertificates("spec.caBundle", spec.CABundle)
	checkHeaders(spec.Headers, r)
	checkSharedParameters(spec, r)
	if len(spec.Delegate) > 0 && !spec.Protocol.IsLLM() {
		r.addProblem(Invalid, "spec.delegate", "delegate needs protocol Anthropic or OpenAI")
	}
	checkAllowedFields(spec, r)
	tools := make([]compiledTool, len(spec.Tools))
	routes := map[string]string{}
	for i := range tools {
		t := &tools[i]
		t.Tool = &spec.Tools[i]
		t.sharedParameters = spec.Parameters
		var toolReport problemReport
		if t.Name == "" || s.tools[t.Name] != nil {
			toolReport.addProblem(Invalid, "name", "each tool needs a name of its own, and %q is not one", t.Name)
		}
		s.tools[t.Name] = t
		checkAction(t.Tool, &toolReport)
		checkRoute(t.Tool, spec.Protocol, routes, &toolReport)
		t.url = parseToolURL(t.Tool, &toolReport)
		r.addProblems(formatIndex("spec.tools", i)+".", toolReport.problems)
	}
	if r.isInvalid {
		return nil
	}
	return s
}

var getFieldNamePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_-]+$`) })

// alwaysCheckedFields are the LLM request fields that can be denied although they are in spec.allowedFields.
var alwaysCheckedFields = []string{
	"background", "fallbacks", "functions", "items", "mcp_servers", "model", "models", "multi_agent", "prompt",
	"resumption", "tool_choice", "tools", "web_search_options",
}

func checkAllowedFields(spec *v1alpha1.ToolServerSpec, r *problemReport) {
	if len(spec.AllowedFields) > 0 && !spec.Protocol.IsLLM() {
		r.addProblem(Invalid, "spec.allowedFields", "allowedFields needs protocol Anthropic or OpenAI")
	}
	for i, name := range spec.AllowedFields {
		switch field := formatIndex("spec.allowedFields", i); {
		case !getFieldNamePattern().MatchString(name):
			r.addProblem(Invalid, field, "%q is not a top-level field name; use only letters, digits, _ and -", name)
		case slices.Contains(alwaysCheckedFields, name):
			r.addProblem(Ineffective, field, "%q is checked even if it is listed; remove it", name)
		}
	}
}

func checkAction(t *v1alpha1.Tool, r *problemReport) {
	if t.Action != "" {
		checkEnum(r, "action", t.Action, allActions...)
	}
	if t.ActionFrom == nil {
		return
	}
	if t.Action != "" {
		r.addProblem(Invalid, "actionFrom", "set action or actionFrom, not both")
	}
	if t.ActionFrom.Argument == "" || len(t.ActionFrom.Values) == 0 {
		r.addProblem(Invalid, "actionFrom", "name the argument, and give the action for each of its values")
	}
	for _, value := range slices.Sorted(maps.Keys(t.ActionFrom.Values)) {
		checkEnum(r, "actionFrom.values["+value+"]", t.ActionFrom.Values[value], allActions...)
	}
}
