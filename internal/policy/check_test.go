package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestValidObjectsHaveNoProblems(t *testing.T) {
	o := parseObjects(t, allowAllManifests+`guardrail g: {origins: ["http://*.*.svc:*"]}`)
	testutil.AssertEqual(t, "problems", nil, listProblems(o))
}

func TestProblemsNameFieldAndFix(t *testing.T) {
	rule := func(fields string) string {
		return `permission p: {server: s, rules: [{tools: [get], actions: [read], ` + fields + `}]}`
	}
	server := func(fields string) string { return `server x: {protocol: MCP, url: "http://x/", ` + fields + `}` }
	route := func(tools string) string {
		return `server x: {protocol: HTTP, url: "http://x/", tools: [` + tools + `]}`
	}
	role := func(fields string) string { return `role r: {serviceAccounts: [bot], ` + fields + `}` }
	jwt := func(fields string) string { return role(`user: {jwt: {audiences: [a], ` + fields + `}}`) }
	for severity, cases := range map[policy.Severity][][3]string{
		policy.Invalid: {
			{rule(`when: "arg.size > 1"`), "spec.rules[0].when", "did you mean 'args'?"},
			{rule(`when: "'a' in session.label"`), "spec.rules[0].when", "session.labels"},
			{rule(`when: "tool"`), "spec.rules[0].when", "must be true or false"},
			{rule(`when: "tool.matches('(')"`), "spec.rules[0].when", "not valid CEL"},
			{rule(`arguments: {site: {bind: acme}}`), "spec.rules[0].arguments[site].bind", "text needs quotes"},
			{rule(`arguments: {site: {default: now}}`), "spec.rules[0].arguments[site].default", "string()"},
			{rule(`arguments: {"a[0]": {}}`), "spec.rules[0].arguments[a[0]]", "only [*]"},
			{rule(`arguments: {size: {schema: {maximum: many}}}`), "spec.rules[0].arguments[size].schema", "/maximum"},
			{
				rule(`arguments: {size: {schema: {items: {maximun: 5}}}}`), "spec.rules[0].arguments[size].schema",
				`did you mean "maximum"?`,
			},
			{
				rule(`arguments: {size: {schema: {oneOf: [{maximum: 5}, {minimun: 9}]}}}`),
				"spec.rules[0].arguments[size].schema", `did you mean "minimum"?`,
			},
			{
				rule(`arguments: {size: {schema: {format: emial}}}`), "spec.rules[0].arguments[size].schema",
				`did you mean "email"?`,
			},
			{
				rule(`arguments: {site: {paths: ["**"], except: [a, "*.{pem,key}"]}}`),
				"spec.rules[0].arguments[site].except[1]", "list each alternative",
			},
			{
				rule(`arguments: {site: {urls: ["https://${usr.a}/"]}}`), "spec.rules[0].arguments[site].urls[0]",
				"did you mean 'user'?",
			},
			{rule(`arguments: {site: {paths: []}}`), "spec.rules[0].arguments[site].paths", "at least one pattern"},
			{
				rule(`arguments: {site: {paths: [a], emails: [a@b.example]}}`), "spec.rules[0].arguments[site]",
				"only one of",
			},
			{rule(`arguments: {site: {except: [a]}}`), "spec.rules[0].arguments[site].except", "needs paths"},
			{rule(`redact: {patterns: ["(?=a)"]}`), "spec.rules[0].redact.patterns[0]", "RE2"},
			{rule(`redact: {fields: [$.a]}`), "spec.rules[0].redact.fields[0]", "no leading $"},
			{rule(`confirm: none`), "spec.rules[0].confirm", "None, User, Approver"},
			{
				`permission p: {server: s, mcp: {resources: ["a://${session.id}"]}}`, "spec.mcp.resources[0]",
				"only user",
			},
			{`server x: {protocol: MCP, url: "http://u:p@x/"}`, "spec.url", "user name or password"},
			{server(`caBundle: LS0tLS1`), "spec.caBundle", "PEM"},
			{server(`headers: {Authorization: a}`), "spec.headers[Authorization]", "Secret"},
			{server(`headers: {x-original-url: /admin}`), "spec.headers[x-original-url]", "another request"},
			{server(`headers: {content-type: text/plain}`), "spec.headers[content-type]", "http.contentTypes"},
			{
				route(`{name: a, http: {method: PUT, path: /a, contentTypes: ["*/*"]}}`),
				"spec.tools[0].http.contentTypes[0]", "one media type",
			},
			{server(`headers: {Proxy-Connection: a}`), "spec.headers[Proxy-Connection]", "remove it"},
			{server(`headers: {Host: a}`), "spec.headers[Host]", "remove it"},
			{server(`headers: {A: "a\r\nB: b"}`), "spec.headers[A]", "one line"},
			{server(`tools: [{name: a}, {name: a}]`), "spec.tools[1].name", "of its own"},
			{server(`tools: [{name: a, inputSchema: {type: customer}}]`), "spec.tools[0].inputSchema", "/type"},
			{server(`tools: [{name: a, http: {method: GET, path: /}}]`), "spec.tools[0].http", "protocol: HTTP"},
			{route(`{name: a}`), "spec.tools[0].http", "needs its request"},
			{route(`{name: a, http: {method: GET, path: "/a/{id"}}`), "spec.tools[0].http.path", "unpaired brace"},
			{
				route(`{name: a, http: {method: GET, path: "/{a}"}}, {name: b, http: {method: GET, path: "/{b}"}}`),
				"spec.tools[1].http", "same method and path",
			},
			{role(`user: {trustHeader: true, when: "tool == 'a'"}`), "spec.user.when", "only user, agent and role"},
			{jwt(`issuer: corp`), "spec.user.jwt.issuer", "set jwksURL or jwks"},
			{jwt(`issuer: a, jwks: "{}"`), "spec.user.jwt.jwks", "Key Set"},
			{jwt(`issuer: a, jwks: '{"keys":[{"kty":"oct","k":"YWJj"}]}'`), "spec.user.jwt.jwks", "only public keys"},
			{role(`egress: [{cidr: 10.0.0.7/8, port: 1}]`), "spec.egress[0].cidr", "10.0.0.7/32"},
			{role(`egress: [{host: "*.example.com", port: 1}]`), "spec.egress[0].host", "no scheme, port or wildcard"},
			{role(`limits: [{calls: 1}]`), "spec.limits[0].window", "per: Session"},
			{`guardrail g: {origins: ["https://a", "https://b/c"]}`, "spec.origins[1]", "no path"},
		},
		policy.Unresolved: {
			{"server crm: {protocol: Local}\npermission p: {server: cmr}", "spec.server", `did you mean "crm"?`},
			{rule("") + "\n" + role(`permissions: [q]`), "spec.permissions[0]", `did you mean "p"?`},
			{
				"permission p: {server: gone}\n" + role(`permissions: [p]`), "spec.permissions[0]",
				`"gone" does not exist`,
			},
			{`guardrail g: {origins: ["https://a"]}`, "spec.url", "does not allow the origin http://notes.sales.svc"},
			{
				`server x: {protocol: OpenAI, url: "http://x/", delegate: [{server: gone}]}`,
				"spec.delegate[0].server", "does not exist",
			},
		},
		policy.Ineffective: {
			{
				`permission p: {server: s, rules: [{tools: [get, "edti*"], actions: [read]}]}`,
				"spec.rules[0].tools[1]", `did you mean "edit"?`,
			},
			{
				`permission p: {server: s, rules: [{tools: [put], actions: [read]}]}`, "spec.rules[0].actions[0]",
				"they have [write]",
			},
			{
				rule(`arguments: {sit: {bind: "'a'"}}`), "spec.rules[0].arguments[sit]",
				`does not cover get, whose inputSchema lacks this argument; did you mean "site"?`,
			},
			{rule(`arguments: {sit: {optional: true}}`), "spec.rules[0].arguments[sit]", "checks nothing"},
			{rule(`when: "args.sizes > 1"`), "spec.rules[0].when", `did you mean "size"?`},
			{`permission p: {server: s, models: [a]}`, "spec.models", "Anthropic or OpenAI"},
			{
				"server x: {protocol: Local}\npermission p: {server: x, mcp: {prompts: [a]}}", "spec.mcp",
				"only an MCP server",
			},
			{
				server(`tools: [{name: a, inputSchema: {$schema: "https://example.com/mine"}}]`),
				"spec.tools[0].inputSchema", "never fetched",
			},
			{
				server(`tools: [{name: a, actionFrom: {argument: opp, values: {a: read}}, ` +
					`inputSchema: {properties: {op: {}}}}]`),
				"spec.tools[0].inputSchema", `did you mean "op"?`,
			},
			{rule(`when: "user.a"`) + "\n" + role(`permissions: [p]`), "spec.permissions[0]", "no spec.user"},
			{
				`permission p: {server: s, mcp: {resources: ["a://${user.sub}"]}}` + "\n" + role(`permissions: [p]`),
				"spec.permissions[0]", "no spec.user",
			},
			{role(`egress: [{host: notes, port: 80}]`), "spec.egress[0]", `the ToolServer "s"`},
			{
				role(`limits: [{calls: 1, per: Session, tools: [gett]}]`), "spec.limits[0].tools[0]",
				`did you mean "get"?`,
			},
		},
	} {
		for _, c := range cases {
			found := listProblems(parseObjects(t, notesManifests+c[0]))
			if !slices.ContainsFunc(found, func(p policy.Problem) bool {
				return p.Severity == severity && p.Field == c[1] && strings.Contains(p.Message, c[2])
			}) {
				t.Errorf("%s\nexpected %s: ...%s..., got %v", c[0], c[1], c[2], found)
			}
		}
	}
}

func TestLargeIssuedTokenIsWarning(t *testing.T) {
	var tools []string
	for i := range 200 {
		tools = append(tools, fmt.Sprintf("{name: list_the_things_of_kind_%03d, action: read}", i))
	}
	server := `server s: {protocol: MCP, url: "http://x/", tools: [` + strings.Join(tools, ", ") + "]}\n"
	found := listProblems(parseObjects(t,
		server+`permission p: {server: s, rules: [{tools: ["*"], actions: [read]}]}`))
	if len(found) != 1 || found[0].Severity != policy.Ineffective ||
		!strings.Contains(found[0].Message, "split the permission") {
		t.Errorf("expected one warning to split the permission, got %v", found)
	}
	found = listProblems(parseObjects(t, server+`
permission half: {server: s, rules: [{tools: ["*_0*"], actions: [read]}]}
permission bare: {server: s, credential: {none: {}}, rules: [{tools: ["*"], actions: [read]}]}`))
	testutil.AssertEqual(t, "problems with half of the tools, or no token", nil, found)
}
