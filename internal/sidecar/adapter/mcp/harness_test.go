package mcp_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// manifestOptions is the part of the manifests that differs between tests. Each field is YAML in flow style.
type manifestOptions struct {
	// server, permission and role are additional fields of each spec, with a comma after each.
	server, permission, role string
	// tools and rules replace defaultTools and defaultRules.
	tools, rules string
	// extraDocuments contains additional documents, and permissions lists the role's permissions.
	extraDocuments, permissions string
}

const (
	defaultTools = `
  {name: list_notes, action: read},
  {name: purge_all, action: delete},
  {name: read_file, action: read, inputSchema: {type: object, properties: {path: {type: string}, "n": {type: number}}}}`
	defaultRules = `
  {tools: [list_notes], actions: [read]},
  {tools: [read_file], actions: [read], arguments: {path: {paths: ["/docs/**"]}}}`
)

func buildDocument(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: toolremit.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}\n", kind,
		name, spec)
}

func (s manifestOptions) buildManifests(url string) string {
	return buildDocument("ToolServer", "notes",
		fmt.Sprintf("%s protocol: MCP, url: %q, tools: [%s]", s.server, url, cmp.Or(s.tools, defaultTools))) +
		buildDocument("ToolPermission", "use-notes",
			fmt.Sprintf("%s server: notes, rules: [%s]", s.permission, cmp.Or(s.rules, defaultRules))) +
		buildDocument("AgentRole", "agent",
			fmt.Sprintf("%s serviceAccounts: [agent], permissions: [%s]", s.role, cmp.Or(s.permissions, "use-notes"))) +
		s.extraDocuments
}

// receivedRequest is a request that the mock server received.
type receivedRequest struct {
	mcp.Message
	*http.Request
	w    http.ResponseWriter
	body string
}

func (r receivedRequest) method() string { return r.Message.Method }

func (r receivedRequest) buildResponse(result string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, r.ID, result)
}

func (r receivedRequest) write(status int, contentType, body string) {
	r.w.Header().Set("Content-Type", contentType)
	r.w.WriteHeader(status)
	_, _ = io.WriteString(r.w, body)
}

// respond writes result as a JSON response, or status 202 if the message is not a request.
func (r receivedRequest) respond(result string) {
	if !r.IsRequest() {
		r.w.WriteHeader(http.StatusAccepted)
		return
	}
	r.write(http.StatusOK, "application/json", r.buildResponse(result))
}

// sendEvents sends events: each is a message, or the fields of an event.
func (r receivedRequest) sendEvents(events ...string) {
	r.w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		if strings.HasPrefix(event, "{") || strings.HasPrefix(event, "[") {
			event = "data: " + event
		}
		_, _ = io.WriteString(r.w, event+"\n\n")
	}
	_ = http.NewResponseController(r.w).Flush()
}

func (r receivedRequest) waitForDisconnect() { <-r.Context().Done() }

const doneResult = `{"content":[{"type":"text","text":"done"}]}`

func respondDone(r receivedRequest) { r.respond(doneResult) }

// fixture is a sidecar in front of a server.
type fixture struct {
	*sidecartest.Sidecar
	t        testing.TB
	upstream string

	mu       sync.Mutex
	requests []receivedRequest
}

// startFixture puts a sidecar in front of a mock server.
func startFixture(t testing.TB, s manifestOptions, serve func(receivedRequest)) *fixture {
	t.Helper()
	g := &fixture{t: t}
	g.startSidecar(s, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, _ := mcp.Parse(body)
		actual := receivedRequest{m, r, w, string(body)}
		g.mu.Lock()
		g.requests = append(g.requests, actual)
		g.mu.Unlock()
		serve(actual)
	}))
	return g
}

func (g *fixture) startSidecar(s manifestOptions, handler http.Handler) {
	server := httptest.NewServer(handler)
	g.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	g.upstream = server.URL
	g.Sidecar = sidecartest.Start(g.t, s.buildManifests(server.URL))
}

func (g *fixture) applyManifests(s manifestOptions) { g.Apply(s.buildManifests(g.upstream)) }

// getForwarded returns what the server has received.
func (g *fixture) getForwarded() []receivedRequest {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.requests)
}

func (g *fixture) getLastRequest() receivedRequest {
	g.t.Helper()
	observed := g.getForwarded()
	if len(observed) == 0 {
		g.t.Fatal("the server received no requests, expected at least 1")
	}
	return observed[len(observed)-1]
}

func (g *fixture) assertForwardedCount(count int) {
	g.t.Helper()
	if observed := g.getForwarded(); len(observed) != count {
		g.t.Fatalf("the server received %d requests, expected %d", len(observed), count)
	}
}

const endpoint = "/servers/notes"

// post sends a message, and returns the status and the body as one string.
func (g *fixture) post(body string, headers ...string) textAssertion {
	g.t.Helper()
	return g.sendRequest(http.MethodPost, body, headers...)
}

func (g *fixture) sendRequest(method, body string, headers ...string) textAssertion {
	g.t.Helper()
	status, httpResponse := g.Do(method, endpoint, body, headers...)
	return textAssertion{g.t, fmt.Sprintf("HTTP %d %s", status, httpResponse)}
}

// initialize opens a session for a client with capabilities, and returns headers with the session's added.
func (g *fixture) initialize(capabilities string, headers ...string) []string {
	g.t.Helper()
	params := fmt.Sprintf(`"protocolVersion":%q,"capabilities":%s,"clientInfo":{"name":"agent","version":"1"}`,
		mcp.LegacyVersion, capabilities)
	httpResponse := g.openStream(http.MethodPost, buildRequest(0, "initialize", params), headers...)
	session := httpResponse.Header.Get(mcp.HeaderSession)
	if session == "" {
		g.t.Fatalf("initialize returned HTTP %d without a session", httpResponse.StatusCode)
	}
	return append([]string{mcp.HeaderSession, session}, headers...)
}

// countForwarded returns how many messages with method the server has received.
func (g *fixture) countForwarded(method string) int {
	return len(slices.DeleteFunc(g.getForwarded(), func(r receivedRequest) bool { return r.method() != method }))
}

// postModern sends a request in mcp.ModernVersion. params are members, with a comma after each.
func (g *fixture) postModern(method, params string, headers ...string) textAssertion {
	g.t.Helper()
	body, required := buildModernRequest(method, params)
	return g.post(body, append(required, headers...)...)
}

func buildModernRequest(method, params string) (body string, headers []string) {
	body = buildRequest(1, method, fmt.Sprintf(`%s"_meta":{%q:%q,%q:{"roots":{},"sampling":{},"elicitation":{}}}`,
		params, mcp.MetaVersion, mcp.ModernVersion, mcp.MetaCapabilities))
	headers = []string{mcp.HeaderVersion, mcp.ModernVersion, mcp.HeaderMethod, method}
	m, _ := mcp.Parse([]byte(body))
	if subject, ok := m.Subject(); ok {
		headers = append(headers, mcp.HeaderName, subject)
	}
	return body, headers
}

func buildRequest(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":{%s}}`, id, method, params)
}

func buildToolCall(id int, tool, arguments string) string {
	return buildRequest(id, "tools/call", fmt.Sprintf(`"name":%q,"arguments":%s`, tool, arguments))
}

func buildUserHeader(user string) []string {
	return []string{"Remit-User", fmt.Sprintf(`{"sub":%q}`, user)}
}

var sessionHeader = []string{mcp.HeaderSession, "s-1"}

// textAssertion provides chainable substring assertions on actual.
type textAssertion struct {
	t      testing.TB
	actual string
}

func (x textAssertion) assertContains(parts ...string) textAssertion {
	x.t.Helper()
	for _, part := range parts {
		if !strings.Contains(x.actual, part) {
			x.t.Errorf("expected %s in %.1500s", part, x.actual)
		}
	}
	return x
}

func (x textAssertion) assertOmits(parts ...string) textAssertion {
	x.t.Helper()
	for _, part := range parts {
		if strings.Contains(x.actual, part) {
			x.t.Errorf("unexpected %s in %.1500s", part, x.actual)
		}
	}
	return x
}

// assertDenied expects a tool error result with the given denial reason.
func (x textAssertion) assertDenied(reason string) textAssertion {
	x.t.Helper()
	return x.assertContains("HTTP 200", `"isError":true`, `"_meta":{"toolremit.dev/refusal":{"reason":"`+reason+`"`).
		assertOmits("structuredContent")
}

// assertSucceeded expects the mock server's doneResult.
func (x textAssertion) assertSucceeded() textAssertion {
	x.t.Helper()
	return x.assertContains("HTTP 200", `"text":"done"`).assertOmits("refusal")
}

func (g *fixture) getLastBody() textAssertion {
	g.t.Helper()
	return textAssertion{g.t, g.getLastRequest().body}
}

// getAuditTrail returns each record's decision and reason, or its outcome.
func (g *fixture) getAuditTrail() string {
	var steps []string
	for _, record := range g.Records() {
		steps = append(steps, strings.TrimSuffix(cmp.Or(record.Outcome, record.Decision+":"+record.Reason), ":"))
	}
	return strings.Join(steps, " ")
}

// waitForAuditTrail waits for the records, some of which follow the response.
func (g *fixture) waitForAuditTrail(expected string) {
	g.t.Helper()
	for deadline := time.Now().Add(waitTimeout); g.getAuditTrail() != expected; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) || !strings.HasPrefix(expected, g.getAuditTrail()) {
			g.t.Fatalf("the audit trail is %q, expected %q", g.getAuditTrail(), expected)
		}
	}
}

func (g *fixture) getResultRecords() textAssertion {
	var results [][]byte
	for _, record := range g.Records() {
		if record.Type == audit.TypeResult {
			results = append(results, record.Append(nil))
		}
	}
	return textAssertion{g.t, string(bytes.Join(results, []byte("\n")))}
}

const waitTimeout = 30 * time.Second

func receiveWithTimeout[T any](t testing.TB, description string, source <-chan T) T {
	t.Helper()
	select {
	case value := <-source:
		return value
	case <-time.After(waitTimeout):
		t.Fatalf("timed out waiting for %s", description)
		panic("unreachable")
	}
}

// eventStream is a response that is read event by event.
type eventStream struct {
	*http.Response
	t      testing.TB
	events *sse.Reader
}

// openStream returns once the response's headers have arrived.
func (g *fixture) openStream(method, body string, headers ...string) *eventStream {
	g.t.Helper()
	r, _ := http.NewRequestWithContext(g.t.Context(), method, g.URL+endpoint, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	httpResponse, err := (&http.Client{Timeout: waitTimeout}).Do(r)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { httpResponse.Body.Close() })
	return &eventStream{httpResponse, g.t, sse.NewReader(httpResponse.Body, 1<<20)}
}

// readEvent returns the next event that is not a keep-alive, as it was written.
func (s *eventStream) readEvent() textAssertion {
	s.t.Helper()
	for {
		event, err := s.events.Next()
		if err != nil {
			s.t.Fatalf("reading the stream with status %d failed: %v", s.StatusCode, err)
		}
		if !event.IsKeepAlive() {
			return textAssertion{s.t, string(sse.Append(nil, event))}
		}
	}
}

// readMessage returns the message in the next event that is not a keep-alive.
func (s *eventStream) readMessage() mcp.Message {
	s.t.Helper()
	_, data, _ := strings.Cut(s.readEvent().actual, "data: ")
	m, err := mcp.Parse([]byte(data))
	if err != nil {
		s.t.Fatalf("parsing the event data %q: %v", data, err)
	}
	return m
}

// readRemaining returns all events up to the end of the stream.
func (s *eventStream) readRemaining() textAssertion {
	s.t.Helper()
	var rest []byte
	for {
		event, err := s.events.Next()
		if errors.Is(err, io.EOF) {
			return textAssertion{s.t, string(rest)}
		} else if err != nil {
			s.t.Fatalf("reading the stream returned %v, expected io.EOF", err)
		}
		rest = sse.Append(rest, event)
	}
}

func buildToolDefinition(name, extraMembers string) string {
	return fmt.Sprintf(`{"name":%q,%s"inputSchema":{"type":"object"}}`, name, extraMembers)
}

func buildToolList(definitions ...string) string {
	return `{"tools":[` + strings.Join(definitions, ",") + `]}`
}

var bothTools = buildToolList(buildToolDefinition("purge_all", ""), buildToolDefinition("list_notes", ""))

func computeDigest(definition string) string {
	members, _ := strictjson.ParseObject([]byte(definition))
	digest, _ := mcp.ComputeToolDigest(members)
	return digest
}
