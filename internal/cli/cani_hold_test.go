package cli

import "testing"

func TestCanIShowsHoldSettings(t *testing.T) {
	const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: mail}
spec: {protocol: MCP, url: "http://mail.default.svc/mcp", tools: [{name: send, action: write}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: send}
spec: {server: mail, rules: [{tools: [send], actions: [write], confirm: User}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: staff}
spec: {serviceAccounts: [bot], permissions: [send], confirmation: {wait: 2m, elicit: true, ttl: 10m}}
`
	runRemit(t, manifests, "can-i", "send", "-f", "-").
		expect(t, ExitOK, "expires after 10m0s; the call waits up to 2m0s; the MCP client asks the user")
}
