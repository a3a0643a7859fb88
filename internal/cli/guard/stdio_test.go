package guard_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"toolremit.dev/toolremit/internal/cli/guard"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

const serverArgument = "be-a-stdio-server"

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == serverArgument {
		runStdioServer()
		return
	}
	m.Run()
}

func runStdioServer() {
	type input struct {
		Do string `json:"do,omitempty"`
	}
	fmt.Println("a stray line of logging")
	server := mcp.NewServer(&mcp.Implementation{Name: "stdio"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "get"},
		func(ctx context.Context, r *mcp.CallToolRequest, in input) (*mcp.CallToolResult, any, error) {
			capabilities := r.Session.InitializeParams().Capabilities
			hasRoots := capabilities.RootsV2 != nil //nolint:staticcheck // Servers still act on roots.
			text := fmt.Sprintf("pid %d, roots %v", os.Getpid(), hasRoots)
			switch in.Do {
			case "exit":
				os.Exit(3)
			case "large":
				text = strings.Repeat("x", 10<<20)
			case "flood":
				text = strings.Repeat("x", 33<<20)
			case "ask":
				text = fmt.Sprint("pinged: ", r.Session.Ping(ctx, nil))
			case "hang":
				_ = r.Session.NotifyProgress(ctx,
					&mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Progress: 1})
				<-ctx.Done()
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
		})
	_ = server.Run(context.Background(), &mcp.StdioTransport{})
}

func startStdioGuard(t *testing.T, maxSessions int) (*issuer, string) {
	return startGuardForCommand(t, maxSessions, os.Args[0], serverArgument)
}

func startGuardForCommand(t *testing.T, maxSessions int, command ...string) (*issuer, string) {
	i := newIssuer(t)
	stdio := &guard.Stdio{
		Command: command, MaxSessions: maxSessions, Stderr: os.Stderr, Log: slog.New(slog.DiscardHandler),
	}
	target := startServer(t, i.newGuard().NewMCPHandler(stdio))
	t.Cleanup(stdio.Close)
	return i, target
}

type bearerTransport string

func (b bearerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

func TestOfficialClientUsesStdioServer(t *testing.T) {
	i, target := startStdioGuard(t, 4)
	connectClient := func() *mcp.ClientSession {
		transport := &mcp.StreamableClientTransport{
			Endpoint: target, HTTPClient: &http.Client{Transport: bearerTransport(i.issueDefaultToken(agent, "read"))},
		}
		session := testutil.Must(
			mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))(t)
		t.Cleanup(func() { session.Close() })
		return session
	}
	callTool := func(session *mcp.ClientSession, tool, action string) string {
		result, err := session.CallTool(t.Context(),
			&mcp.CallToolParams{Name: tool, Arguments: map[string]string{"do": action}})
		if err != nil {
			return err.Error()
		}
		return result.Content[0].(*mcp.TextContent).Text
	}
	first, second := connectClient(), connectClient()
	if a, b := callTool(first, "get", ""), callTool(second, "get", ""); a == b || !strings.HasSuffix(a, "roots false") {
		t.Errorf("two sessions returned %q and %q, expected different PIDs and no roots", a, b)
	}
	if actual := len(callTool(first, "get", "large")); actual != 10<<20 {
		t.Errorf("a large result has %d bytes, expected %d", actual, 10<<20)
	}
	for _, c := range []struct {
		session            *mcp.ClientSession
		tool, do, expected string
	}{
		{first, "purge", "", "outside this call's token"},
		{first, "get", "ask", "pinged: <nil>"},
		{first, "get", "exit", "ended before it answered"},
		{second, "get", "", "pid"},
		{second, "get", "flood", "ended before it answered"},
	} {
		if actual := callTool(c.session, c.tool, c.do); !strings.Contains(actual, c.expected) {
			t.Errorf("%s %s: got %.200q, expected %q", c.tool, c.do, actual, c.expected)
		}
	}
}

const initializeParams = `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}`

// openSession returns a function that posts in a new session.
func openSession(t *testing.T, target, token string) (id string, post func(body string) *http.Response) {
	response := sendRequest(t, "POST", target, token, buildRequest("initialize", initializeParams))
	assertResponse(t, response, "200 ", "serverInfo")
	id = response.Header.Get("Mcp-Session-Id")
	post = func(body string) *http.Response {
		return sendRequest(t, "POST", target, token, body, "Mcp-Session-Id", id)
	}
	assertResponse(t, post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`), "202 ")
	return id, post
}

func TestStdioSessionIsRestrictedToItsAgent(t *testing.T) {
	i, target := startStdioGuard(t, 4)
	token := i.issueDefaultToken(agent, "read")
	id, post := openSession(t, target, token)
	other := i.issueDefaultToken(policy.Agent{Namespace: "ops", ServiceAccount: "other"}, "read")
	assertResponse(t, sendRequest(t, "POST", target, other, buildRequest("ping", ""), "Mcp-Session-Id", id), "404 ")
	assertResponse(t, sendRequest(t, "DELETE", target, other, "", "Mcp-Session-Id", id), "404 ")
	assertResponse(t, post(buildRequest("ping", "")), `"result"`)
	assertResponse(t, sendRequest(t, "DELETE", target, token, "", "Mcp-Session-Id", id), "204 ")
	assertResponse(t, post(buildRequest("ping", "")), "404 ")
}

func TestNewlineCannotInjectStdioMessage(t *testing.T) {
	// This server responds with the first line that it reads.
	i, target := startGuardForCommand(t, 1, "sh", "-c",
		`read -r line; printf '{"jsonrpc":"2.0","id":1,"result":{"line":%s}}\n' "$line"`)
	inner := buildRequest("tools/call", `{"name":"purge"}`)
	body := buildRequest("initialize", "{\"a\":[\n"+inner+"\r\n],\"n\":1.0}")
	assertResponse(t, sendRequest(t, "POST", target, i.issueDefaultToken(agent, "read"), body),
		`"a":[`+inner+`],"n":1.0`)
}

func TestStdioSessionsAreBoundedAndStreamProgress(t *testing.T) {
	i, target := startStdioGuard(t, 1)
	token := i.issueDefaultToken(agent, "read")
	_, postToIdleSession := openSession(t, target, token)
	_, post := openSession(t, target, token)
	assertResponse(t, postToIdleSession(buildRequest("ping", "")), "404 ")

	running := post(
		buildRequest("tools/call", `{"name":"get","arguments":{"do":"hang"},"_meta":{"progressToken":"p"}}`))
	line := testutil.Must(bufio.NewReader(running.Body).ReadString('\n'))(t)
	if !strings.Contains(line, "notifications/progress") {
		t.Errorf("the first event is %s, expected a notifications/progress event", line)
	}
	assertResponse(t, post(buildRequest("ping", "")), "400 ", "still running")
	assertResponse(t, sendRequest(t, "POST", target, token, buildRequest("initialize", initializeParams)), "503 ",
		"--max-sessions")
	assertResponse(t, post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`), "202 ")
	assertResponse(t, running, "200 ")
	assertResponse(t, post(strings.Replace(buildRequest("ping", ""), `"id":1`, `"id":2`, 1)), `"result"`)
}

func TestOneAgentCannotExhaustStdioSessions(t *testing.T) {
	i, target := startStdioGuard(t, 2)
	firstToken := i.issueDefaultToken(agent, "read")
	otherToken := i.issueDefaultToken(policy.Agent{Namespace: "ops", ServiceAccount: "other"}, "read")
	for range 2 {
		id, _ := openSession(t, target, firstToken)
		defer openStream(t, target, firstToken, id).Body.Close()
	}
	_, post := openSession(t, target, otherToken)
	assertResponse(t, sendRequest(t, "POST", target, firstToken, buildRequest("initialize", initializeParams)), "503 ")
	assertResponse(t, post(buildRequest("ping", "")), `"result"`)
}

func openStream(t testing.TB, target, token, session string) *http.Response {
	return sendRequest(t, "GET", target, token, "", "Mcp-Session-Id", session, "Accept", "text/event-stream")
}

// startScriptServer runs a shell script as a server, after a handshake. The script sends a message with say.
func startScriptServer(t *testing.T, script string) (get func() *http.Response, post func(body string) *http.Response) {
	i, target := startGuardForCommand(t, 1, "sh", "-c", `say() { echo "{\"jsonrpc\":\"2.0\",$1}"; }
		read -r line; say '"id":1,"result":{"serverInfo":{}}'; read -r line; `+script)
	token := i.issueDefaultToken(agent, "read")
	id, post := openSession(t, target, token)
	return func() *http.Response { return openStream(t, target, token, id) }, post
}

func buildPing(id string) string { return `{"jsonrpc":"2.0","method":"ping","id":` + id + "}" }

func TestServerInitiatedMessageIsNotRoutedToUnrelatedCall(t *testing.T) {
	get, post := startScriptServer(t, `note() { say '"method":"notifications/message","params":{"data":"'$1'"}'; }
		read -r line; note alone; say '"id":1,"result":{}'
		read -r line; read -r line; note either; say '"id":9,"method":"roots/list"'; read -r answer
		say '"id":2,"result":{"answer":'"$answer}"; say '"id":3,"result":{}'
		read -r line; note listened; say '"id":4,"result":{}'`)
	assertResponse(t, post(buildPing("1")), "alone")
	second, third := post(buildPing("2")), post(buildPing("3"))
	actual := assertResponse(t, second, "no stream open") + readResponse(t, third)
	if strings.Contains(actual, "either") || strings.Contains(actual, "roots/list") {
		t.Errorf("one of two concurrent calls received an unrelated message: %s, expected only the response", actual)
	}
	getStream := get()
	if actual := readResponse(t, post(buildPing("4"))); strings.Contains(actual, "notifications/") {
		t.Errorf("a call concurrent with a GET stream received a notification: %s, expected only the response", actual)
	}
	assertResponse(t, getStream, "listened")
}

func TestProgressWithAmbiguousTokenIsDropped(t *testing.T) {
	_, post := startScriptServer(t, `read -r line; read -r line
		say '"method":"notifications/progress","params":{"progressToken":"p","progress":1,"message":"either"}'
		say '"id":1,"result":{}'; say '"id":2,"result":{}'; read -r line`)
	const meta = `,"params":{"_meta":{"progressToken":"p"}}`
	first, second := post(buildPing("1"+meta)), post(buildPing("2"+meta))
	actual := assertResponse(t, first, `"result"`) + assertResponse(t, second, `"result"`)
	if strings.Contains(actual, "either") {
		t.Errorf("one of two concurrent calls received an unrelated message: %s, expected only the response", actual)
	}
}

func TestMalformedResponseFailsItsCall(t *testing.T) {
	_, post := startScriptServer(t, `read -r line; echo '{"id":1,"level":"info"}'; say '"id":1,"result":{}'
		read -r line; say '"id":2,"result":{"a":1,"a":2}'; read -r line`)
	assertResponse(t, post(buildPing("1")), `"result"`)
	assertResponse(t, post(buildPing("2")), `"id":2`, "not valid, unambiguous JSON-RPC")
}

func TestCallToStalledServerCanBeCancelled(t *testing.T) {
	_, post := startScriptServer(t, "sleep 600")
	large := buildRequest("ping", `{"a":"`+strings.Repeat("x", 1<<20)+`"}`)
	post(large).Body.Close()
	// The id is reusable once the guard has released the first request.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		response := post(buildPing("1"))
		if response.Body.Close(); response.StatusCode == http.StatusOK {
			return
		} else if time.Now().After(deadline) {
			t.Fatal("the first request is still running after 1 minute, expected it to be cancelled")
		}
	}
}

func TestServerProcessGroupExitsBeforeNextServerStarts(t *testing.T) {
	// The child keeps a FIFO open until it exits, and only SIGKILL terminates it.
	dir := t.TempDir()
	i, target := startGuardForCommand(t, 1, "sh", "-c", `cd "$0"; read -r line
		[ -e fifo ] && { printf '{"jsonrpc":"2.0","id":1,"result":{"first":"%s"}}\n' "$(cat state)"; exit; }
		mkfifo fifo; exec 3<>fifo; (trap '' TERM; exec sleep 600 >&-) &
		trap 'echo terminated >state; exit' TERM
		echo '{"jsonrpc":"2.0","id":1,"result":{}}'; wait`, dir)
	token := i.issueDefaultToken(agent, "read")
	assertResponse(t, sendRequest(t, "POST", target, token, buildRequest("initialize", initializeParams)), `"result"`)
	fifo := testutil.Must(os.Open(filepath.Join(dir, "fifo")))(t)
	defer fifo.Close()
	assertResponse(t, sendRequest(t, "POST", target, token, buildRequest("initialize", initializeParams)),
		`"first":"terminated"`)
	testutil.Must(io.ReadAll(fifo))(t)
}
