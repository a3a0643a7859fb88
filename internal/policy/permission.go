package policy

import (
	"cmp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy/internal/sliceset"
	"toolremit.dev/toolremit/internal/policy/match"
)

// Permission is a compiled ToolPermission, joined with its server.
type Permission struct {
	Name   string
	Spec   v1alpha1.ToolPermissionSpec
	Server *Server

	rules []*compiledRule
	// coverages has an entry for each rule and each tool that it names, in the rules' order.
	coverages       []coverage
	models, prompts match.Globs
	frameworkTools  match.Globs
	resources       []patternTemplate
	limits          []limit
	// forbiddenReason is why a guardrail keeps the permission from being used, or "".
	forbiddenReason string
	// isEffective is set if an active role names the permission, and no guardrail forbids it.
	isEffective bool
	// inactiveFailure is why the permission grants nothing, or nil.
	inactiveFailure *failure
	// denials replace its restrictions that cannot be understood. They have no role yet.
	denials []fallbackDenial
	// actionRank is the index in allActions of the strongest action that it grants, plus one.
	actionRank int
}

// compilePermission reports an invalid permission in r. It does not look at the server.
func compilePermission(object *v1alpha1.ToolPermission, r *problemReport) *Permission {
	p := &Permission{Name: object.Name, Spec: object.Spec, models: match.NewGlobs(object.Spec.Models)}
	_, r.forbidsRole = ParseClusterPermissionName(object.Name)
	if r.forbidsRole && p.Spec.Credential.Type() == v1alpha1.CredentialKubernetes {
		r.addProblem(Invalid, "spec.credential.kubernetes", "a ClusterToolPermission cannot have a kubernetes "+
			"credential, whose ServiceAccount is in the agent's namespace; use a ToolPermission")
	}
	if p.Spec.Server == "" {
		r.addProblem(Invalid, "spec.server", "name the ToolServer that the permission is for")
	}
	checkEnum(r, "spec.mode", p.Spec.Mode, "", v1alpha1.ModeEnforce, v1alpha1.ModeAudit)
	if p.Spec.Models != nil && len(p.Spec.Models) == 0 {
		r.addProblem(Invalid, "spec.models", "list at least one model, or leave models out to allow all")
	}
	p.frameworkTools = match.NewGlobs(p.Spec.FrameworkTools)
	checkFrameworkToolPatterns(p.Spec.FrameworkTools, r)
	checkEndpointNames(p.Spec.Endpoints, r)
	checkValidity(p.Spec.Validity, r)
	p.limits = compileLimits("ToolPermission", p.Name, p.Spec.Limits, r)
	checkCredential(p.Spec.Credential, r)
	for i := range p.Spec.Rules {
		rule := compileRule(&p.Spec.Rules[i], formatIndex("spec.rules", i), r)
		rule.permission = p
		rule.index = i
		p.rules = append(p.rules, rule)
	}
	if grants := p.Spec.MCP; grants != nil {
		p.prompts = match.NewGlobs(grants.Prompts)
		p.resources = compileTemplates(match.URLs, grants.Resources, "spec.mcp.resources", r,
			compileIdentityExpression)
		for i, feature := range grants.Features {
			checkEnum(r, formatIndex("spec.mcp.features", i), feature, v1alpha1.FeatureSampling,
				v1alpha1.FeatureElicitation, v1alpha1.FeatureRoots)
		}
	}
	return p
}

// compileIdentityExpression compiles an expression by which lists are filtered, so it may read only identityVariables.
func compileIdentityExpression(r *problemReport, field, source string, usage expressionKind) *expression {
	expr := r.compileExpression(field, source, usage)
	if expr != nil && len(sliceset.Union(slices.Clone(identityVariables), expr.variables)) > len(identityVariables) {
		r.addProblem(Invalid, field, "${...} sees only user, agent and role here")
	}
	return expr
}

func checkCredential(c *v1alpha1.Credential, r *problemReport) {
	if c == nil {
		return
	}
	kinds := []bool{c.Issued != nil, c.Secret != nil, c.OAuth2 != nil, c.Kubernetes != nil, c.None != nil}
	if first := slices.Index(kinds, true); first < 0 || slices.Contains(kinds[first+1:], true) {
		r.addProblem(Invalid, "spec.credential", "set exactly one of issued, secret, oauth2, kubernetes and none")
	}
	if c.Secret != nil && slices.Contains(reservedHeaders, strings.ToLower(c.Secret.Header)) {
		r.addProblem(Invalid, "spec.credential.secret.header",
			"this header is the proxy's to set; name the one that the server reads its key from")
	}
	if c.OAuth2 != nil {
		r.checkURL("spec.credential.oauth2.tokenURL", c.OAuth2.TokenURL)
		r.checkCertificates("spec.credential.oauth2.caBundle", c.OAuth2.CABundle)
		checkEnum(r, "spec.credential.oauth2.flow", c.OAuth2.Flow, "", v1alpha1.FlowClientCredentials,
			v1alpha1.FlowTokenExchange)
	}
	if c.Kubernetes != nil {
		_, err := match.ParseOrigins(c.Kubernetes.Origins)
		r.addError("spec.credential.kubernetes.origins", err)
		checkSidecarBypass(c.Kubernetes, r)
	}
}

// joinServer computes which tools of server the permission covers, and whether the guardrails forbid it.
func (p *Permission) joinServer(server *Server, g *guardrailSet) {
	p.Server = server
	for _, rule := range p.rules {
		for _, t := range server.matchTools(rule.spec.Tools) {
			c := rule.computeCoverage(t)
			p.coverages = append(p.coverages, c)
			for _, action := range c.listActions() {
				p.actionRank = max(p.actionRank, slices.Index(allActions, action)+1)
			}
		}
	}
	p.forbiddenReason = cmp.Or(g.denyAllReason, g.describeForbiddenURLs(ListGrantedURLs(&p.Spec, &server.Spec)),
		g.describeForbiddenURL(getInspectURL(&server.Spec)), g.describeForbiddenURL(p.getTokenURL()))
}

func (p *Permission) getTokenURL() string {
	if p.Spec.Credential.Type() != v1alpha1.CredentialOAuth2 {
		return ""
	}
	return p.Spec.Credential.OAuth2.TokenURL
}

// Grant is what one rule allows with one tool, before its arguments and when are evaluated.
type Grant struct {
	Tool    string
	Actions []v1alpha1.Action
	// Rule is the rule's index in the permission.
	Rule int
	// Named are the top-level arguments that the rule mentions. A tool with no schema takes no others.
	Named []string
}

// ListGrants lists each tool that each rule covers, in the rules' order.
func (p *Permission) ListGrants() (grants []Grant) {
	for i := range p.coverages {
		if actions := p.coverages[i].listActions(); len(actions) > 0 {
			grants = append(grants, Grant{
				Tool:    p.coverages[i].tool.Name,
				Actions: actions,
				Rule:    p.coverages[i].index,
				Named:   p.coverages[i].argumentNames,
			})
		}
	}
	return grants
}

// ListTools returns the sorted names of the tools that the rules cover.
func (p *Permission) ListTools() (names []string) {
	for _, grant := range p.ListGrants() {
		names = append(names, grant.Tool)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ComparePrivilege is a comparison function that sorts the least privileged permission first.
func ComparePrivilege(a, b *Permission) int {
	return cmp.Or(cmp.Compare(a.actionRank, b.actionRank), cmp.Compare(len(a.coverages), len(b.coverages)),
		cmp.Compare(a.Name, b.Name))
}
