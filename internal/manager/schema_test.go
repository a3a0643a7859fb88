package manager_test

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/config/crd"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestCRDValidationMessages(t *testing.T) {
	t.Parallel()
	const mcp = `protocol: MCP, url: "https://crm.example.com", `
	server := func(spec string) string { return formatObject("ToolServer", "x", spec) }
	role := func(spec string) string { return formatObject("AgentRole", "x", "serviceAccounts: [bot], "+spec) }
	credential := func(fields string) string { return formatPermission("x", "credential: {"+fields+"}") }
	argument := func(constraint string) string {
		return formatObject(
			"ToolPermission", "x",
			"server: crm, rules: [{tools: [a], actions: [read], arguments: {id: {"+constraint+"}}}]",
		)
	}
	cases := map[string][]string{
		"url is required, except with protocol Local, which has none": {
			server("protocol: MCP"), server(`protocol: Local, url: "https://crm.example.com"`),
		},
		"url must start with http:// or https://": {
			server(`protocol: MCP, url: "file:///tools"`), server(mcp + `inspect: {url: classifier}`),
		},
		"delegate needs protocol Anthropic or OpenAI": {
			server(mcp + "delegate: [{server: other}]"),
		},
		"a Local server is never called, so it takes no timeout or headers": {
			server("protocol: Local, timeout: 5s"),
		},
		"timeout must be a positive duration, such as 30s or 5m": {
			server(mcp + "timeout: 0s"), server(mcp + "timeout: soon"), server(mcp + "timeout: 1d"),
		},
		"timeout must be a positive duration, such as 5s": {
			server(mcp + `inspect: {url: "http://classifier.example.com", timeout: -1s}`),
		},
		"allowedFields needs protocol Anthropic or OpenAI": {
			server(mcp + "allowedFields: [plugins]"),
		},
		"parameters needs protocol HTTP": {
			server(mcp + "parameters: [{name: X-Store, in: header}]"),
		},
		"maxMessageBytes needs protocol MCP": {
			server("protocol: Local, maxMessageBytes: 1048576"),
		},
		"set action or actionFrom, not both": {
			server(mcp + "tools: [{name: a, action: read, actionFrom: {argument: op, values: {get: read}}}]"),
		},
		"set exactly one of issued, secret, oauth2, kubernetes and none": {
			credential(""), credential("issued: {}, none: {}"),
		},
		"tokenURL must start with http:// or https://": {
			credential("oauth2: {tokenURL: id.example.com, clientID: bot, clientSecret: {name: a, key: b}}"),
		},
		"set bind or default, not both": {
			argument("bind: user.sub, default: user.sub"),
		},
		"set only one of paths, urls and emails": {
			argument(`paths: ["**"], emails: ["*@example.com"]`),
		},
		"except needs paths, urls or emails": {
			argument("except: [a]"),
		},
		"egress is pod-wide, so it cannot be combined with user; put it in a role of its own": {
			role("user: {trustHeader: true}, egress: [{host: db.example.com, port: 5432}]"),
		},
		"set exactly one of jwt and trustHeader: true": {
			role("user: {trustHeader: false}"), role("user: {trustHeader: true, jwt: {issuer: a, audiences: [b]}}"),
		},
		"set jwksURL or jwks, not both": {
			role("user: {jwt: {issuer: a, audiences: [b], jwksURL: c, jwks: d}}"),
		},
		"set per or key, not both": {
			role("limits: [{calls: 1, window: 1m, per: User, key: user.sub}]"),
		},
		"window may be left out only with per: Session": {
			role("limits: [{calls: 1}]"), role("limits: [{calls: 1, per: User}]"),
		},
		"set exactly one of calls, tokens and amount": {
			role("limits: [{window: 1m}]"), role("limits: [{calls: 1, tokens: 1, window: 1m}]"),
		},
		"set amount and maximum together": {
			role("limits: [{amount: args.cents, window: 1m}]"), role("limits: [{calls: 1, maximum: 5, window: 1m}]"),
		},
		"window must be a duration from 1s to 744h": {
			role("limits: [{calls: 1, window: 10ms}]"), role("limits: [{calls: 1, window: 745h}]"),
			role("limits: [{calls: 1, window: 1d}]"),
		},
		"ttl must be a duration from 10s to 168h": {
			role("confirmation: {ttl: 9s}"), role("confirmation: {ttl: 169h}"), role("confirmation: {ttl: 1d}"),
		},
		"wait must be a duration from 1s to 168h": {
			role("confirmation: {wait: 0s}"), role("confirmation: {wait: 169h}"),
		},
		"exactly one of the fields in [user session agent] must be set": {
			formatGuardrail("x", "block: {}"), formatGuardrail("x", "block: {user: a, session: b}"),
		},
		"set exactly one of host and cidr": {
			role("egress: [{port: 80}]"), role("egress: [{host: db.example.com, cidr: 10.0.0.0/8, port: 80}]"),
		},
	}
	namespace := installation.CreateNamespace(t)
	for message, manifests := range cases {
		for _, manifest := range manifests {
			_, err := installation.TryApply("", namespace, manifest, client.DryRunAll)
			assertErrorContains(t, err, message)
			if err != nil && strings.Contains(err.Error(), "webhook") {
				t.Errorf("got the webhook error %v, expected a CRD validation error", err)
			}
		}
	}

	for _, plural := range []string{"toolservers", "toolpermissions", "agentroles", "toolguardrails"} {
		text, err := fs.ReadFile(crd.Bases, "bases/toolremit.dev_"+plural+".yaml")
		testutil.RequireNoError(t, err)
		text, err = yaml.YAMLToJSON(text)
		testutil.RequireNoError(t, err)
		for _, match := range regexp.MustCompile(`"message":"([^"]+)"`).FindAllSubmatch(text, -1) {
			if cases[string(match[1])] == nil {
				t.Errorf("no test case covers the CRD message %q, expected at least one", match[1])
			}
		}
	}
}
