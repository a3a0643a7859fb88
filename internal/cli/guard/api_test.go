package guard_test

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
)

const apiManifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec:
  protocol: HTTP
  url: URL
  tools:
  - name: get_lead
    http: {method: GET, path: "/leads/{id}"}
    inputSchema: {type: object, properties: {id: {type: string, pattern: "^.+$"}, fields: {type: string}}}
  - name: export
    http: {method: GET, path: /leads/export}
  - name: delete_lead
    http: {method: DELETE, path: "/leads/{id}"}
    inputSchema: {type: object, properties: {id: {type: string}}}
  - name: manage
    http: {method: POST, path: /manage}
    actionFrom: {argument: op, values: {get: read, remove: delete}}
    inputSchema: {type: object, properties: {op: {type: string}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: read}
spec: {server: api, rules: [{tools: [get_lead, manage], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [read]}
`

func TestGuardEnforcesTokenScopeOnHTTPAPI(t *testing.T) {
	i := newIssuer(t)
	server := policy.Compile(agent, loadObjects(t, apiManifests, agent.Namespace, audience)).Server("api")
	target := startServer(t, i.newGuard().NewAPIHandler(server, startEchoServer(t, "/v1/")))
	token := i.issueToken(apiManifests, agent, audience, "read", time.Now())
	for _, c := range []struct{ method, path, body, expected string }{
		{"GET", "/mcp/leads/a%2Fb?fields=name", "", "served GET /v1/leads/a%2Fb?fields=name "},
		{"POST", "/mcp/manage", `{"op": "get"}`, `served POST /v1/manage {"op":"get"}`},
		{"POST", "/mcp/manage", `{"op": "remove"}`, "ActionNotAllowed"},
		{"POST", "/mcp/manage?op=remove", `{"op": "get"}`, "InvalidArguments"},
		{"GET", "/mcp/leads/export", "", "ToolNotAllowed"},
		{"GET", "/mcp/leads/%2e%2e", "", "InvalidArguments"},
		{"DELETE", "/mcp/leads/1", "", "ToolNotAllowed"},
		{"GET", "/mcp/admin", "", "ToolNotAllowed"},
		{"GET", "/mcpleads/1", "", "ToolNotAllowed"},
		{"GET", "/leads/1", "", "ToolNotAllowed"},
	} {
		assertResponse(t, sendRequest(t, c.method, target+c.path, token, c.body, "Content-Type", "application/json"),
			c.expected)
	}
	assertResponse(t, sendRequest(t, "GET", target+"/mcp/leads/1", token, "", "X-HTTP-Method-Override", "DELETE"),
		"InvalidArguments")
	assertResponse(t, sendRequest(t, "GET", target+"/mcp/leads/1", "", ""), "401 ")
}
