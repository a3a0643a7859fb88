package llm

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// request is an agent's request, which applyPolicy edits into the one that may be sent.
type request struct {
	provider.Request
	route *provider.Route
	// body is nil for a method that has none.
	body *jsontree.Node
	// form is the encoding of a multipart body, whose fields are in body.
	form *form
	// models has the requested model, and then its fallbacks.
	models []string
	tools  provider.ToolFilter
	thread provider.Thread
	// diverged is set if the history that the provider stores has turns that the agent has not received.
	diverged bool
}

// findRoute returns the route of r, whose path below the server is requestPath.
func findRoute(
	r *http.Request, service *provider.Service, requestPath string, access *access,
) (*provider.Route, provider.Target, error) {
	if upgrade := r.Header.Get("Upgrade"); upgrade != "" && !strings.EqualFold(upgrade, "h2c") {
		return nil, provider.Target{}, provider.NewUnsupportedDenial("A protocol upgrade, such as WebSocket mode,")
	}
	target, err := service.ResolveTarget(access.server.URL, requestPath, r.URL.Query())
	if err != nil {
		return nil, target, err
	}
	if route := service.FindRoute(r.Method, target.RoutePath); route != nil {
		return route, target, nil
	}
	var names []string
	for _, route := range service.Routes {
		if route.Endpoint == "" {
			names = append(names, route.Method+" /v1"+route.Path)
		}
	}
	slices.Sort(names)
	return nil, target, denial.Newf(policy.ToolNotAllowed,
		"%s is not available through Toolremit, which passes only requests whose tool calls it can check: %s, "+
			"and those of a ToolPermission's spec.endpoints.", access.operation, strings.Join(names, ", "))
}

// readRequest parses the body of r, unless route has none or streams it.
func readRequest(r *http.Request, route *provider.Route, target provider.Target) (*request, error) {
	parsed := &request{route: route}
	if route.Fields == nil {
		return parsed, nil
	}
	data, denied := enforcer.ReadBodyWithCost(r, provider.MaxBodyBytes, memory.TreeCost)
	if denied != nil {
		return nil, denied
	}
	var err error
	if contentType := r.Header.Get("Content-Type"); route.Body == provider.BodyForm && isForm(contentType) {
		parsed.body, parsed.form, err = parseForm(data, contentType)
	} else {
		parsed.body, err = jsontree.ParseObject(data, route.ParseDepth)
	}
	if err != nil {
		return nil, newMalformedDenial(err)
	}
	if route.ListModels != nil {
		parsed.models, err = route.ListModels(parsed.body)
	}
	if target.Model != "" {
		// The path selects the model, but a gateway could read the body's instead, so both must be granted.
		others := slices.DeleteFunc(parsed.models, func(model string) bool { return model == "" })
		parsed.models = slices.Compact(append([]string{target.Model}, others...))
	}
	return parsed, err
}

// applyPolicy removes the tools that access does not grant, and denies a disallowed model, field or feature.
func (r *request) applyPolicy(access *access, threads *threadTable) error {
	if r.body == nil {
		return nil
	}
	r.tools.Grants = access
	var err error
	if api := r.route.Provider; api != nil {
		r.thread = api.ReadThread(r.body)
		if err := threads.inheritOffers(access, r.thread, &r.tools); err != nil {
			return err
		}
		r.Request, err = api.FilterRequest(r.body, &r.tools)
	} else if r.route.FilterBody != nil {
		r.Request, err = r.route.FilterBody(r.body, &r.tools)
	}
	if err != nil {
		return err
	}
	if err := r.checkModels(access.server); err != nil {
		return err
	}
	if err := r.body.Err(); err != nil {
		return newMalformedDenial(err)
	}
	return r.checkFields(access.server)
}

// checkFields denies a request with a non-null field that is neither the route's nor in spec.allowedFields.
func (r *request) checkFields(server *policy.Server) error {
	knownFields := r.route.Fields()
	for _, field := range r.body.Members() {
		if field.HasKind('n') || knownFields[field.Name()] {
			continue
		}
		if !slices.Contains(server.Spec.AllowedFields, field.Name()) {
			return newFieldDenial(field.Name(), server)
		}
	}
	return nil
}

func newFieldDenial(field string, server *policy.Server) error {
	return denial.Newf(policy.ToolNotAllowed,
		"The request field %q is not allowed, because it could select a model or a tool unchecked. "+
			"Remove it, or add it to spec.allowedFields of the ToolServer %q.",
		provider.TruncateName(field), server.Name)
}

// checkModels checks each model's name and each fallback's grant. The requested model's grant selects the credential.
func (r *request) checkModels(server *policy.Server) error {
	for i, model := range r.models {
		if i > 0 && !r.tools.IsModelAllowed(model) {
			return denial.Newf(policy.ResourceNotAllowed,
				"The request may use or fall back to the model %q, which this agent may not use.",
				provider.TruncateName(model))
		}
		if err := r.checkModelName(model, server); err != nil {
			return err
		}
	}
	return nil
}

// getSearchModelPattern matches the OpenAI, Perplexity and Groq models that search the web without an offered tool.
var getSearchModelPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(^|/)(sonar|compound)($|[-:])|-search-(preview|api)`)
})

// checkModelName checks the features that a model's name enables: a web search, or an OpenRouter preset.
func (r *request) checkModelName(model string, server *policy.Server) error {
	name := strings.ToLower(model)
	if strings.Contains(name, "@preset/") && !slices.Contains(server.Spec.AllowedFields, "preset") {
		return newFieldDenial("preset", server)
	}
	// With this OpenRouter suffix the request adds a search to any model, so the model's grant never covers it.
	online := strings.Contains(name, ":online")
	if !online && !getSearchModelPattern().MatchString(name) {
		return nil
	}
	if (online || server.Tool(provider.WebSearch) != nil) && !r.tools.AllowHostedTool(provider.WebSearch) {
		return &provider.ToolDenial{Tool: provider.WebSearch, Message: fmt.Sprintf(
			"The model %q runs the tool %q, which this agent may not use. "+
				"Add that tool to the ToolServer and grant it without conditions, or choose another model.",
			provider.TruncateName(model), provider.WebSearch)}
	}
	r.tools.MarkUnreported(provider.WebSearch)
	return nil
}
