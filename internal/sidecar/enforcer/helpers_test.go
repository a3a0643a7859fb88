package enforcer_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// manifestSpec holds the variable fields of a server, a permission and a role, each as members of a YAML flow mapping.
type manifestSpec struct{ server, permission, role, extraManifests string }

const readAll = `rules: [{tools: ["*"], actions: [read]}]`

func (s manifestSpec) renderManifests(url string) string {
	return strings.ReplaceAll(`
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: crm}
spec: {protocol: MCP, url: "$URL/mcp", tools: [
  {name: get, action: read, inputSchema: {properties: {id: {type: string}}}},
  {name: put, action: write, inputSchema: {properties: {id: {type: string}}}}], `+s.server+`}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: leads}
spec: {server: crm, `+s.permission+`}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: support}
spec: {serviceAccounts: [agent], permissions: [leads], `+s.role+`}
---
`+s.extraManifests, "$URL", url)
}

func renderSecret(value, sendTo string) string {
	return `
apiVersion: v1
kind: Secret
metadata: {name: key, labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: "` +
		sendTo + `"}}
stringData: {token: "` + value + `"}`
}

type fixture struct {
	*sidecartest.Sidecar
	t *testing.T
}

func startFixture(t *testing.T, s manifestSpec, upstream http.HandlerFunc) fixture {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	return fixture{Sidecar: sidecartest.Start(t, s.renderManifests(server.URL)), t: t}
}

func newTextHandler(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func (r fixture) identifyCaller(headers ...string) *enforcer.Caller {
	header := http.Header{}
	for i := 0; i < len(headers); i += 2 {
		header.Add(headers[i], headers[i+1])
	}
	return r.Enforcer.IdentifyCaller(r.t.Context(), header)
}

func (r fixture) beginCall(request enforcer.Request, headers ...string) (*enforcer.Call, *enforcer.Denial) {
	return r.Enforcer.Authorizer.BeginCall(r.t.Context(), r.identifyCaller(headers...), request)
}

func (r fixture) resumeCall(key string) *enforcer.Call {
	return r.Enforcer.Pending.ResumeCall(r.identifyCaller(), "crm", key)
}

func newRequest(tool, arguments string) enforcer.Request {
	return enforcer.Request{Server: "crm", Name: tool, Arguments: []byte(arguments)}
}

// runCall runs a call to completion, as an adapter does, and forwards every header that the agent sent.
func (r fixture) runCall(tool, arguments string, headers ...string) (string, *enforcer.Denial) {
	call, denial := r.beginCall(newRequest(tool, arguments), headers...)
	if denial != nil {
		return "", denial
	}
	request := enforcer.UpstreamRequest{Method: http.MethodPost, Body: call.Arguments, Header: http.Header{}}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := call.Upstream.Send(r.t.Context(), request)
	if err != nil {
		return "", call.Fail(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", call.Fail(err)
	}
	body, denial = call.Finish(r.t.Context(), enforcer.Result{Outcome: audit.OutcomeOK, Body: body})
	return string(body), denial
}

func (r fixture) requireAllowed(tool, arguments string, headers ...string) string {
	r.t.Helper()
	body, denial := r.runCall(tool, arguments, headers...)
	if denial != nil {
		r.t.Fatalf("denied: %+v, expected no denial", denial)
	}
	return body
}

func (r fixture) requireDenied(reason policy.Reason, tool, arguments string, headers ...string) enforcer.Denial {
	r.t.Helper()
	body, denial := r.runCall(tool, arguments, headers...)
	if denial == nil || denial.Reason != reason || body != "" {
		r.t.Fatalf("got %q, %+v; expected %s", body, denial, reason)
	}
	return *denial
}

func (r fixture) readTrail() string {
	var lines []byte
	for _, record := range r.Records() {
		lines = record.Append(lines)
	}
	return string(lines)
}
