package policy

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/schema"
)

// Checker finds the problems of objects in the context of their namespace. It compiles each referenced
// object once, however many others refer to it. It is not safe for concurrent use.
type Checker struct {
	objects     Objects
	guardrails  *guardrailSet
	servers     map[string]*serverInfo
	permissions map[string]*permissionInfo
	// getToolNames returns every name that a limit's tools can match.
	getToolNames func() []string
	// clusterChecker is created on first use.
	clusterChecker *ClusterChecker
}

type serverInfo struct {
	object *v1alpha1.ToolServer
	// compile returns nil and the first problem for a server that is invalid.
	compile func() (*Server, Problem)
}

// permissionInfo is what CheckRole needs of a permission. Compiled permissions are too large to keep them all.
type permissionInfo struct {
	object  *v1alpha1.ToolPermission
	checked bool
	// problem is the reason why the permission grants nothing, or nil.
	problem               *Problem
	readsUser, needsToken bool
}

// NewChecker returns a Checker. The objects must not change while it is in use.
func NewChecker(objects Objects) *Checker {
	c := &Checker{
		objects:     objects,
		guardrails:  compileGuardrails(&objects),
		servers:     make(map[string]*serverInfo, len(objects.Servers)),
		permissions: make(map[string]*permissionInfo, len(objects.Permissions)),
	}
	for i := range objects.Servers {
		object := &objects.Servers[i]
		c.servers[object.Name] = &serverInfo{object: object, compile: sync.OnceValues(func() (*Server, Problem) {
			var r problemReport
			if server := compileServer(object, &r); server != nil {
				return server, Problem{}
			}
			return nil, r.problems[0]
		})}
	}
	for i := range objects.Permissions {
		c.permissions[objects.Permissions[i].Name] = &permissionInfo{object: &objects.Permissions[i]}
	}
	c.getToolNames = sync.OnceValue(func() (names []string) {
		for i := range objects.Servers {
			names = slices.AppendSeq(names, listToolNames(objects.Servers[i].Spec.Tools))
		}
		for i := range objects.ClusterServers {
			names = slices.AppendSeq(names, listToolNames(objects.ClusterServers[i].Spec.Tools))
		}
		// Without any catalog, the servers are probably defined elsewhere, so tool names cannot be checked.
		if len(names) == 0 {
			return nil
		}
		return append(names, Call{Kind: KindResource}.Tool(), Call{Kind: KindPrompt}.Tool())
	})
	return c
}

func (c *Checker) reportMissingServer(r *problemReport, field, name string) {
	r.addProblem(Unresolved, field, "the ToolServer %q does not exist%s", name,
		formatSuggestion(name, maps.Keys(c.servers)))
}

// addUnresolved adds a guardrail's reason, unless it is empty. The problem is not Invalid, because a pending
// change to the guardrail or to the object may fix it.
func (r *problemReport) addUnresolved(field, reason string) {
	if reason != "" {
		r.addProblem(Unresolved, field, "%s", reason)
	}
}

func (r *problemReport) addUnresolvedPermission(field, format string, args ...any) {
	r.addProblem(Unresolved, field, format, args...)
	r.problems[len(r.problems)-1].Code = PermissionUnresolved
}

// CheckGuardrail returns a guardrail's problems.
func CheckGuardrail(object *v1alpha1.ToolGuardrail) []Problem {
	var r problemReport
	new(guardrailSet).addGuardrail(object, &r)
	for i, rule := range object.Spec.Rules {
		checkUnguardedClaims(rule.When, formatIndex("spec.rules", i)+".when", &r)
	}
	if object.Spec.Origins == nil && len(object.Spec.Rules) == 0 && len(object.Spec.TokenAudiences) == 0 &&
		object.Spec.Block == nil && len(object.Spec.Limits) == 0 {
		r.addProblem(Ineffective, "spec", "prohibits nothing; add origins, rules or a block")
	}
	return r.problems
}

// CheckServer returns the problems of one server. To check many, use a Checker.
func CheckServer(object *v1alpha1.ToolServer, objects Objects) []Problem {
	return NewChecker(objects).CheckServer(object)
}

// CheckPermission returns the problems of one permission.
func CheckPermission(object *v1alpha1.ToolPermission, objects Objects) []Problem {
	return NewChecker(objects).CheckPermission(object)
}

// CheckRole returns the problems of one role.
func CheckRole(object *v1alpha1.AgentRole, objects Objects) []Problem {
	return NewChecker(objects).CheckRole(object)
}

// CheckServer returns a server's problems.
func (c *Checker) CheckServer(object *v1alpha1.ToolServer) []Problem {
	var r problemReport
	spec := &object.Spec
	c.checkShadowing(object.Name, "metadata.name", &r)
	if compileServer(object, &r) != nil {
		r.addUnresolved("spec.url", c.guardrails.describeForbiddenURL(spec.URL))
		r.addUnresolved("spec.inspect.url", c.guardrails.describeForbiddenURL(getInspectURL(spec)))
		r.addUnresolved("spec.tools", c.guardrails.describeForbiddenURLs(ListServerURLs(spec)[1:]))
	}
	isHTTPS := func(rawURL string) bool { return strings.HasPrefix(rawURL, "https:") }
	if spec.CABundle != "" && !slices.ContainsFunc(append(ListServerURLs(spec), getInspectURL(spec)), isHTTPS) {
		r.addProblem(Ineffective, "spec.caBundle", "is used only for an https URL, and the server has none")
	}
	for i := range spec.Tools {
		t := &compiledTool{Tool: &spec.Tools[i], sharedParameters: spec.Parameters}
		checkTool(t, spec.Protocol, formatIndex("spec.tools", i), &r)
	}
	for i, delegate := range spec.Delegate {
		field := formatIndex("spec.delegate", i) + ".server"
		other := c.servers[delegate.Server]
		if delegate.Server == object.Name || other != nil && other.object.Spec.Protocol.IsLLM() {
			r.addProblem(Ineffective, field,
				"an LLM server runs no tools for another; name the MCP, HTTP or Local server that does")
		} else if other == nil && c.objects.hasPermissionOn(delegate.Server) {
			r.addProblem(Ineffective, field, "a ToolServer cannot delegate to the ClusterToolServer %q; "+
				"use a ClusterToolServer for the model too", delegate.Server)
		} else if other == nil {
			c.reportMissingServer(&r, field, delegate.Server)
		}
	}
	return r.problems
}

func checkTool(t *compiledTool, protocol v1alpha1.Protocol, field string, r *problemReport) {
	if t.Digest != "" && protocol != v1alpha1.ProtocolMCP {
		r.addProblem(Ineffective, field+".digest",
			"pins nothing: only an MCP server publishes definitions to compare it with")
	}
	s, err := t.getInputSchema()
	if errors.Is(err, schema.ErrExternal) {
		r.addProblem(Ineffective, field+".inputSchema", "the tool %q cannot be called: %v", t.Name, err)
	} else {
		r.addError(field+".inputSchema", err)
	}
	if s != nil && len(s.Repairs) > 0 {
		r.addProblem(Ineffective, field+".inputSchema", "%s", schema.DescribeRepairs(s.Repairs))
	}
	for _, name := range t.listCatalogArguments() {
		if s != nil && !s.Properties.AllowsAdditional && !s.Properties.DeclaresKey(name, new(time.Duration)) {
			r.addProblem(Ineffective, field+".inputSchema",
				"does not declare the argument %q, so a call of %q that gives it is denied%s",
				name, t.Name, formatSuggestion(name, s.Properties.Named.ListNames()))
		}
	}
}

// ResolvePermission returns a permission joined with its server, regardless of roles. It returns nil if the
// permission is invalid, or if a guardrail forbids it.
func ResolvePermission(object *v1alpha1.ToolPermission, objects Objects) *Permission {
	if p := NewChecker(objects).resolvePermission(object, new(problemReport)); p != nil && p.forbiddenReason == "" {
		return p
	}
	return nil
}

// resolvePermission joins a permission with its server. It returns nil if either is invalid.
func (c *Checker) resolvePermission(object *v1alpha1.ToolPermission, r *problemReport) *Permission {
	p := compilePermission(object, r)
	if c.checkShadowing(object.Spec.Server, "spec.server", r) {
		return nil
	}
	found := c.servers[object.Spec.Server]
	if found == nil {
		if object.Spec.Server != "" {
			c.reportMissingServer(r, "spec.server", object.Spec.Server)
		}
		return nil
	}
	server, problem := found.compile()
	if server == nil {
		r.addProblem(Unresolved, "spec.server", "the ToolServer %q is not valid: %s: %s", object.Spec.Server,
			problem.Field, problem.Message)
	}
	if r.isInvalid || server == nil {
		return nil
	}
	p.joinServer(server, c.guardrails)
	if reason := c.guardrails.describeForbiddenURL(p.getTokenURL()); reason != "" {
		r.addUnresolved("spec.credential.oauth2.tokenURL", reason)
	} else {
		r.addUnresolved("spec.server", p.forbiddenReason)
	}
	return p
}

// CheckPermission returns a permission's problems, including the parts that have no effect with its
// server's catalog.
func (c *Checker) CheckPermission(object *v1alpha1.ToolPermission) []Problem {
	var r problemReport
	p := c.resolvePermission(object, &r)
	if p == nil {
		return r.problems
	}
	protocol := p.Server.Spec.Protocol
	if len(p.Spec.Models) > 0 && !protocol.IsLLM() {
		r.addProblem(Ineffective, "spec.models", "only an Anthropic or OpenAI server has models, and %q is %s",
			p.Server.Name, protocol)
	}
	if p.Spec.MCP != nil && protocol != v1alpha1.ProtocolMCP {
		r.addProblem(Ineffective, "spec.mcp", "only an MCP server has these, and %q is %s", p.Server.Name, protocol)
	}
	if len(p.rules) == 0 && p.Spec.MCP == nil && !protocol.IsLLM() {
		r.addProblem(Ineffective, "spec.rules", "the permission grants nothing; add a rule")
	}
	checkPermissionLimits(p, &r)
	coverages := map[*compiledRule][]coverage{}
	for _, cover := range p.coverages {
		coverages[cover.compiledRule] = append(coverages[cover.compiledRule], cover)
	}
	for _, rule := range p.rules {
		checkRuleCoverage(rule, coverages[rule], &r)
	}
	checkFrameworkToolCoverage(p, &r)
	checkEndpointCoverage(p, &r)
	checkTokenSize(p, &r)
	return r.problems
}

const (
	// maxTokenBytes leaves space for a request's other headers within the 8 KB that common servers accept.
	maxTokenBytes = 7000
	// tokenOverheadBytes is the approximate size of a token's header, signature and other claims.
	tokenOverheadBytes = 600
)

// checkTokenSize warns about an issued token that may exceed a server's limit on header size.
func checkTokenSize(p *Permission, r *problemReport) {
	if p.Spec.Credential.Type() != v1alpha1.CredentialIssued || p.Server.URL == nil {
		return
	}
	grant, _ := json.Marshal(map[string]any{
		"aud": p.Server.Spec.URL, "scope": strings.Join(p.ListScopes(), " "), "only": p.GetActionFilters(),
	})
	if size := tokenOverheadBytes + base64.RawURLEncoding.EncodedLen(len(grant)); size > maxTokenBytes {
		r.addProblem(Ineffective, "spec.rules", "the issued token names %d tools and takes about %.1f KB, "+
			"and many servers refuse headers over 8 KB; "+
			"split the permission into several with fewer tools each", len(p.ListTools()), float64(size)/1000)
	}
}

// CheckRole returns a role's problems.
func (c *Checker) CheckRole(object *v1alpha1.AgentRole) []Problem {
	var r problemReport
	role := compileRole(object, c.guardrails, &r)
	for i, name := range object.Spec.Permissions {
		c.checkRolePermission(&object.Spec, name, formatIndex("spec.permissions", i), &r)
	}
	c.checkClusterPermissions(object, &r)
	if r.isInvalid {
		return r.problems
	}
	r.addUnresolved("spec.user.jwt", role.forbiddenReason)
	c.checkConfirmationEffect(role.spec, &r)
	for i, entry := range role.spec.Egress {
		if reason := describeBlockedEgress(entry, object.Namespace, c.objects.Servers, c.guardrails); reason != "" {
			r.addProblem(Ineffective, formatIndex("spec.egress", i), "opens nothing: %s", reason)
		}
	}
	for i, l := range role.limits {
		field := formatIndex("spec.limits", i)
		const readsNoUser = "reads user, but the role has no spec.user, so every call that it counts is denied"
		if role.spec.User == nil && l.key.readsVariable(varUser) {
			r.addProblem(Ineffective, field+".key", readsNoUser)
		}
		if role.spec.User == nil && l.amount.readsVariable(varUser) {
			r.addProblem(Ineffective, field+".amount", readsNoUser)
		}
		for j, glob := range l.tools {
			if names := c.getToolNames(); len(names) > 0 && !slices.ContainsFunc(names, glob.Match) {
				pattern := role.spec.Limits[i].Tools[j]
				r.addProblem(Ineffective, formatIndex(field+".tools", j), "%q matches no tool of any ToolServer%s",
					pattern, formatSuggestion(pattern, slices.Values(names)))
			}
		}
	}
	return r.problems
}

func (c *Checker) checkRolePermission(spec *v1alpha1.AgentRoleSpec, name, field string, r *problemReport) {
	p := c.getPermissionInfo(name)
	if p == nil {
		r.addUnresolvedPermission(field, "the ToolPermission %q does not exist%s", name,
			formatSuggestion(name, maps.Keys(c.permissions)))
		return
	}
	if p.problem != nil {
		r.addUnresolvedPermission(field, "the ToolPermission %q grants nothing: %s: %s", name, p.problem.Field,
			p.problem.Message)
	}
	if p.readsUser && spec.User == nil {
		r.addProblem(Ineffective, field,
			"the ToolPermission %q reads user, but this role has no spec.user, so it sees no claims", name)
	}
	if p.needsToken && (spec.User == nil || spec.User.JWT == nil) {
		r.addProblem(Ineffective, field, "the ToolPermission %q exchanges the user's token, "+
			"but this role has no spec.user.jwt to verify one", name)
	}
}

// getPermissionInfo returns the cached summary of the permission name, or nil if it does not exist.
func (c *Checker) getPermissionInfo(name string) *permissionInfo {
	return c.summarizePermission(c.permissions[name])
}

// summarizePermission computes the fields of known on first use, and returns known.
func (c *Checker) summarizePermission(known *permissionInfo) *permissionInfo {
	if known == nil || known.checked {
		return known
	}
	known.checked = true
	var r problemReport
	if p := c.resolvePermission(known.object, &r); p == nil || p.forbiddenReason != "" {
		known.problem = &r.problems[0]
	} else {
		readsUser := func(rule *compiledRule) bool { return rule.readsVariable(varUser) }
		known.readsUser = slices.ContainsFunc(p.rules, readsUser) ||
			slices.ContainsFunc(p.resources, func(t patternTemplate) bool { return t.readsVariable(varUser) })
		known.needsToken = p.getTokenURL() != "" && p.Spec.Credential.OAuth2.Flow == v1alpha1.FlowTokenExchange
	}
	return known
}
