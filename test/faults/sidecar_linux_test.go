package faults

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// memoryLimitMiB is the memory limit of the injected container. A sidecar that exceeded it would be OOM-killed.
const memoryLimitMiB = 256

const faultPolicy = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: MCP
  url: %[1]s
  tools:
  - {name: read, action: read, inputSchema: &any {properties: {fault: {}}}}
  - {name: write, action: write, inputSchema: *any}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: short-timeout}
spec:
  protocol: MCP
  url: "%[1]s"
  timeout: 500ms
  tools: [{name: read, action: read, inputSchema: {properties: {fault: {}}}}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: notes}
spec: {server: notes, rules: [{tools: ["*"], actions: [read, write], confirm: None}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: short-timeout}
spec: {server: short-timeout, rules: [{tools: [read], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: bot}
spec: {serviceAccounts: [bot], permissions: [notes, short-timeout]}
`

// faultyUpstream simulates the fault that a call's "fault" argument names.
type faultyUpstream struct{ callCount atomic.Int64 }

func (u *faultyUpstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.callCount.Add(1)
	body, _ := io.ReadAll(r.Body)
	hasFault := func(fault string) bool { return strings.Contains(string(body), `"fault":"`+fault) }
	writeRepeatedly := func(chunk string, interval time.Duration) {
		for r.Context().Err() == nil {
			_, _ = io.WriteString(w, chunk)
			w.(http.Flusher).Flush()
			time.Sleep(interval)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	switch {
	case hasFault("hang"):
		<-r.Context().Done()
	case hasFault("drip"):
		writeRepeatedly(" ", 20*time.Millisecond)
	case hasFault("reset"):
		panic(http.ErrAbortHandler)
	case hasFault("flood-events"):
		w.Header().Set("Content-Type", "text/event-stream")
		writeRepeatedly("data: "+strings.Repeat("x", 1<<16)+"\n", 0)
	case hasFault("flood"):
		writeRepeatedly(strings.Repeat(" ", 1<<16), 0)
	case hasFault("large"):
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"done %s"}]}}`,
			strings.Repeat("x", 31<<20))
	default:
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"done"}]}}`)
	}
}

func buildFaultCall(tool, fault string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"name":"` + tool + `","arguments":{"fault":` + fault + `}}}`
}

// postJSON returns the first 600 bytes of the response, or the error's text.
func postJSON(url string, body io.Reader) string {
	response, err := http.Post(url, "application/json", body)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	prefix, _ := io.ReadAll(io.LimitReader(response.Body, 600))
	return string(prefix)
}

func TestSidecarWithFaultyPeers(t *testing.T) {
	site := testenv.StartControlPlane(t)
	server := new(faultyUpstream)
	upstreamServer := httptest.NewServer(server)
	t.Cleanup(upstreamServer.Close)
	ledger := site.StartLedger(t, t.TempDir())
	namespace := site.CreateNamespace(t)
	site.Apply(t, namespace, fmt.Sprintf(faultPolicy, upstreamServer.URL))
	sidecar := site.StartSidecar(t, site.CreateDefaultAgent(t, namespace, "bot"))
	address := strings.TrimPrefix(sidecar.URL, "http://")
	notesURL := sidecar.URL + "/servers/notes"

	checkResponse := func(url, body, expected string) error {
		if actual := postJSON(url, strings.NewReader(body)); !strings.Contains(actual, expected) {
			return fmt.Errorf("%.100s got %s, expected %s", body, actual, expected)
		}
		return nil
	}
	expectResponse := func(t *testing.T, url, body, expected string) {
		t.Helper()
		if err := checkResponse(url, body, expected); err != nil {
			t.Error(err)
		}
	}
	waitForRecovery := func(t *testing.T) {
		t.Helper()
		testenv.WaitUntil(t, func() error { return checkResponse(notesURL, buildFaultCall("write", `""`), "done") })
	}
	waitForRecovery(t)

	t.Run("faulty upstream", func(t *testing.T) {
		expectResponse(t, sidecar.URL+"/servers/short-timeout", buildFaultCall("read", `"hang"`), "timeout of 500ms")
		expectResponse(t, sidecar.URL+"/servers/short-timeout", buildFaultCall("read", `"drip"`), "timeout of 500ms")
		expectResponse(t, notesURL, buildFaultCall("read", `"reset"`), "may or may not have taken effect")
		expectResponse(t, notesURL, buildFaultCall("read", `"flood"`), "over the limit")
		expectResponse(t, notesURL, buildFaultCall("read", `"flood-events"`), "over the limit")
		expectResponse(t, notesURL, buildFaultCall("read", `"large"`), "done x")
		waitForRecovery(t)
	})

	t.Run("concurrent large messages", func(t *testing.T) {
		var calls sync.WaitGroup
		// White space makes a request large, and leaves its record small.
		padded := buildFaultCall("read", `""`+strings.Repeat(" ", 15<<20))
		for range 12 {
			calls.Go(func() { expectResponse(t, notesURL, buildFaultCall("read", `"large"`), "done x") })
			calls.Go(func() { expectResponse(t, notesURL, padded, "done") })
		}
		calls.Wait()
	})

	t.Run("faulty client", func(t *testing.T) {
		initialCallCount := server.callCount.Load()
		completeBody := buildFaultCall("write", `""`)
		header := fmt.Sprintf("POST /servers/notes HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n", address,
			len(completeBody)+1)
		for _, sent := range []string{header[:20], header, header + completeBody} {
			for _, reset := range []bool{false, true} {
				conn, err := net.Dial("tcp", address)
				testutil.RequireNoError(t, err)
				defer conn.Close()
				_, _ = io.WriteString(conn, sent)
				if reset {
					_ = conn.(*net.TCPConn).SetLinger(0)
					conn.Close()
				}
			}
		}
		actual := postJSON(notesURL, infiniteReader{})
		if !strings.Contains(actual, "larger than") && !strings.Contains(actual, "tcp") {
			t.Errorf("an infinite body got %s, expected a size or connection error", actual)
		}
		expectResponse(t, notesURL, completeBody, "done")
		if server.callCount.Load() != initialCallCount+1 {
			t.Error("an incomplete request reached the upstream")
		}
	})

	t.Run("input that exceeds the limits", func(t *testing.T) {
		initialCallCount := server.callCount.Load()
		expectResponse(t, notesURL, buildFaultCall("read", strings.Repeat("[", 200)+strings.Repeat("]", 200)),
			"nested more than")
		expectResponse(t, notesURL, buildFaultCall("read", strings.Repeat("[", 4<<20)), "cannot be read")
		expectResponse(t, notesURL, buildFaultCall("read", "["+strings.Repeat(`{"a":0},`, 1<<20)+"0]"),
			"more than 250000 values")
		expectResponse(t, notesURL, buildFaultCall("read", "1e999999999"), "exponent")
		conn, err := net.Dial("tcp", address)
		testutil.RequireNoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "GET /servers/notes HTTP/1.1\r\nHost: %s\r\nRemit-User: %s\r\n\r\n", address,
			strings.Repeat("x", 80<<10))
		status, _ := bufio.NewReader(conn).ReadString('\n')
		if !strings.Contains(status, "431") || server.callCount.Load() != initialCallCount {
			t.Errorf("oversized headers got %q and %d calls ran, expected 431 and 0", status,
				server.callCount.Load()-initialCallCount)
		}
	})

	t.Run("ledger unreachable", func(t *testing.T) {
		site.Ledgers.RemoveEndpoint(ledger.Address)
		site.Ledgers.CloseConnections()
		initialCallCount := server.callCount.Load()
		expectResponse(t, notesURL, buildFaultCall("write", `""`), "cannot be recorded")
		if server.callCount.Load() != initialCallCount {
			t.Error("a write ran with no acknowledgement")
		}
		for range 10 {
			expectResponse(t, notesURL, buildFaultCall("read", `""`), "ledger.spoolDuringOutage")
		}
		if runCount := server.callCount.Load() - initialCallCount; runCount != 0 {
			t.Errorf("%d reads ran with no acknowledgement, expected 0", runCount)
		}
		site.Ledgers.AddEndpoint(ledger.Address)
		waitForRecovery(t)
	})

	t.Run("ledger unreachable, with spooling", func(t *testing.T) {
		agent := site.CreateDefaultAgent(t, namespace, "bot")
		agent.Env[podconfig.EnvSpoolDuringOutage] = "true"
		spoolingSidecar := site.StartSidecar(t, agent)
		notesURL := spoolingSidecar.URL + "/servers/notes"
		site.Ledgers.RemoveEndpoint(ledger.Address)
		site.Ledgers.CloseConnections()
		initialCallCount := server.callCount.Load()
		// Reads are allowed until the spool is full.
		large := buildFaultCall("read", `"`+strings.Repeat("x", 900<<10)+`"`)
		allowedCount := int64(0)
		for allowedCount < 200 && checkResponse(notesURL, large, "done") == nil {
			allowedCount++
		}
		expectResponse(t, notesURL, large, "spool is full")
		if allowedCount < 50 || server.callCount.Load() != initialCallCount+allowedCount {
			t.Errorf("%d reads were allowed and %d ran, expected equal counts of at least 50", allowedCount,
				server.callCount.Load()-initialCallCount)
		}
		site.Ledgers.AddEndpoint(ledger.Address)
		testenv.WaitUntil(t, func() error { return checkResponse(notesURL, large, "done") })
		peak := spoolingSidecar.ReadMemoryMiB(t, "VmHWM")
		exitCode := spoolingSidecar.Terminate(syscall.SIGTERM)
		if peak > memoryLimitMiB || exitCode != 0 {
			t.Errorf("the sidecar's memory peaked at %.0f MiB, and it exited with %d, expected at most %v MiB and 0",
				peak, exitCode, memoryLimitMiB)
		}
	})

	if peak := sidecar.ReadMemoryMiB(t, "VmHWM"); peak > memoryLimitMiB {
		t.Errorf("the sidecar's memory peaked at %.0f MiB, expected at most %d", peak, memoryLimitMiB)
	}
	if exitCode := sidecar.Terminate(syscall.SIGTERM); exitCode != 0 {
		t.Errorf("the sidecar exited with %d, expected 0", exitCode)
	}
	var auditOutput strings.Builder
	cli.Run(t.Context(), []string{
		"remit", "audit", "--kubeconfig", site.Kubeconfig, "--cache-dir", t.TempDir(), "-n", namespace,
		"--verdict", "allow", "-o", "json",
		"--ledger-url", "https://" + ledger.Address, "--ledger-ca", site.LedgerCA,
	}, genericiooptions.IOStreams{Out: &auditOutput, ErrOut: &auditOutput})
	recordedCount := strings.Count(auditOutput.String(), `"decision":"allow"`)
	if int64(recordedCount) != server.callCount.Load() {
		t.Errorf("%d calls ran, and %d were recorded, expected equal counts: %.200s",
			server.callCount.Load(), recordedCount, &auditOutput)
	}
}

type infiniteReader struct{}

func (infiniteReader) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", len(p))), nil }
