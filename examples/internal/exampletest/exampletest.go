// Package exampletest runs an example's policy and server behind the real sidecar.
package exampletest

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"toolremit.dev/toolremit/examples/internal/assistant"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

var clusterOrigin = regexp.MustCompile(`http://[a-z.]+\.svc:8080`)

// Example is a running example.
type Example struct {
	*sidecartest.Sidecar
	// Origin is where its tool server listens.
	Origin string

	t      *testing.T
	server string
}

// Start enforces the policy in files. The ToolServer named server is served on loopback by handler.
func Start(t *testing.T, server string, handler func(*Example) http.Handler, files ...string) *Example {
	t.Helper()
	upstream := httptest.NewUnstartedServer(nil)
	t.Cleanup(upstream.Close)
	e := &Example{t: t, server: server, Origin: "http://" + upstream.Listener.Addr().String()}
	var manifests []string
	for _, file := range files {
		content, err := os.ReadFile(file)
		testutil.RequireNoError(t, err)
		manifests = append(manifests, clusterOrigin.ReplaceAllLiteralString(string(content), e.Origin))
	}
	agent := policy.Agent{Namespace: "example", ServiceAccount: "assistant"}
	e.Sidecar = sidecartest.StartAs(t, agent, strings.Join(manifests, "---\n"))
	upstream.Config.Handler = handler(e)
	upstream.Start()
	return e
}

// User is one user's conversation with the assistant.
type User struct {
	assistant.Conversation

	t     *testing.T
	agent *assistant.Assistant
}

// ConnectAs starts a conversation for a user with these claims.
func (e *Example) ConnectAs(claims, session string) *User {
	e.t.Helper()
	conversation := assistant.Conversation{RemitURL: e.URL, Server: e.server, User: claims, Session: session}
	agent, err := conversation.Connect(e.t.Context())
	testutil.RequireNoError(e.t, err)
	e.t.Cleanup(func() { _ = agent.Close() })
	return &User{Conversation: conversation, t: e.t, agent: agent}
}

// AssertTools checks that the offered tools are expected, a space-separated list of names.
func (u *User) AssertTools(expected string) {
	u.t.Helper()
	names, err := u.agent.ListTools(u.t.Context())
	if actual := strings.Join(names, " "); err != nil || actual != expected {
		u.t.Errorf("%s is offered %q (%v), expected %q", u.User, actual, err, expected)
	}
}

// AssertCall calls tool, and checks that the formatted result contains all of parts.
func (u *User) AssertCall(tool, arguments string, parts ...string) assistant.Result {
	u.t.Helper()
	result, err := u.agent.CallTool(u.t.Context(), tool, arguments)
	testutil.RequireNoError(u.t, err)
	for _, part := range parts {
		if !strings.Contains(result.String(), part) {
			u.t.Errorf("%s %s for %s: expected %q in: %s", tool, arguments, u.User, part, result)
		}
	}
	return result
}
