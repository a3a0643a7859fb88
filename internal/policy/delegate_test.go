package policy_test

import (
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestDelegateMatchesRenamedAndPrefixedTools(t *testing.T) {
	p := compilePolicy(t, `
server llm: {protocol: OpenAI, url: "http://llm.sales.svc", tools: [{name: own_tool}],
  delegate: [{server: s}, {prefix: mcp_my-server__, server: s}]}
server s: {protocol: MCP, url: "http://s.sales.svc/mcp",
  tools: [{name: get-sum}, {name: files.read}, {name: a-b}, {name: a.b}, {name: c-d}, {name: c_d}, {name: own-tool}]}
permission models: {server: llm}
permission p: {server: s, rules: [{tools: ["*"], actions: [write]}]}
role r: {serviceAccounts: [bot], permissions: [models, p]}
`)
	for name, expected := range map[string]string{
		"get-sum":                "get-sum",
		"get_sum":                "get-sum",
		"files_read":             "files.read",
		"mcp_my-server__get-sum": "get-sum",
		"mcp_my_server__get_sum": "get-sum",
		"a.b":                    "a.b",
		"c_d":                    "c_d",
		"a_b":                    "",
		"own_tool":               "",
		"getsum":                 "",
	} {
		_, actual := p.Server("llm").ResolveDelegate(name, p.Server)
		testutil.AssertEqual(t, name, expected, actual)
	}
}
