package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const blockManifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: events}
spec:
  protocol: HTTP
  url: %s
  tools:
  - {name: get, http: {method: GET, path: /get}}
  - {name: watch, http: {method: GET, path: /watch}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: read}
spec: {server: events, credential: {none: {}}, rules: [{tools: ["*"], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: reader}
spec: {serviceAccounts: [bot], user: {trustHeader: true}, permissions: [read], %s}
`

// blockFixture is a real sidecar in front of a server whose /watch never ends.
type blockFixture struct {
	testing.TB
	site                               *testenv.ControlPlane
	namespace, sidecarURL, upstreamURL string
}

func newBlockFixture(t testing.TB, site *testenv.ControlPlane) *blockFixture {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/watch" {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: first\n\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(upstream.Close)
	f := &blockFixture{TB: t, site: site, namespace: site.CreateNamespace(t), upstreamURL: upstream.URL}
	f.applyRoleFields("")
	f.sidecarURL = site.StartSidecar(t, site.CreateDefaultAgent(t, f.namespace, "bot")).URL
	f.waitForResponse("user-1", http.StatusOK, "")
	return f
}

func (f *blockFixture) applyRoleFields(fields string) {
	f.site.Apply(f, f.namespace, fmt.Sprintf(blockManifests, f.upstreamURL, fields))
}

func (f *blockFixture) runRemit(args ...string) commandResult {
	return runRemit(f, "", append(args, "--kubeconfig", f.site.Kubeconfig)...)
}

func (f *blockFixture) sendRequest(user, path string) *http.Response {
	streamURL := f.sidecarURL + "/servers/events" + path
	request := testutil.Must(http.NewRequestWithContext(f.Context(), "GET", streamURL, nil))(f)
	request.Header.Set("Remit-User", `{"sub":"`+user+`"}`)
	request.Header.Set("Remit-Session", "session-of-"+user)
	return testutil.Must(http.DefaultClient.Do(request))(f)
}

func (f *blockFixture) waitForResponse(user string, status int, text string) {
	f.Helper()
	testenv.WaitUntil(f, func() error {
		response := f.sendRequest(user, "/get")
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != status || !strings.Contains(string(body), text) {
			return fmt.Errorf("%s got %d %s, expected %d with %q", user, response.StatusCode, body, status, text)
		}
		return nil
	})
}

// blockOpenStream opens a stream as user-1, runs remit block with flags, and returns once the stream has ended.
func (f *blockFixture) blockOpenStream(flags ...string) {
	stream := f.sendRequest("user-1", "/watch")
	defer stream.Body.Close()
	testutil.AssertEqual(f, "the stream's status", http.StatusOK, stream.StatusCode)
	f.runRemit(append([]string{"block"}, flags...)...).expect(f, ExitOK, "blocks the ")
	if _, err := io.ReadAll(stream.Body); err == nil {
		f.Error("expected the stream to end with an error, and not as if it were complete")
	}
}

func testBlock(t *testing.T, site *testenv.ControlPlane) {
	f := newBlockFixture(t, site)
	for _, flags := range [][]string{
		{"--user", "user-1"}, {"--session", "session-of-user-1", "-n", f.namespace}, {"--agent", f.namespace + "/bot"},
	} {
		f.blockOpenStream(flags...)
		f.waitForResponse("user-1", http.StatusForbidden, "an administrator has blocked this "+flags[0][2:])
		if flags[0] != "--agent" {
			f.waitForResponse("user-2", http.StatusOK, "")
		}
		f.runRemit("matrix", "-n", f.namespace).expect(t, ExitOK, "blocks the "+flags[0][2:]+" "+flags[1])
		f.runRemit(append([]string{"unblock"}, flags...)...).expect(t, ExitOK, "Deleted ToolGuardrail")
		f.waitForResponse("user-1", http.StatusOK, "")
	}
	f.runRemit("unblock", "--user", "user-1").expect(t, ExitError, "is not blocked")
	f.runRemit("block", "--agent", "bot").expect(t, ExitError, "needs a namespace")

	f.runRemit("block", "--user", "user-1", "-n", f.namespace).expect(t, ExitOK)
	f.waitForResponse("user-1", http.StatusForbidden, "blocked")
	f.runRemit("unblock", "--user", "user-1").expect(t, ExitError, "still blocked by ToolGuardrail block-user-")
	f.runRemit("block", "--user", "user-1", "-n", f.namespace, "--for", "1s").expect(t, ExitOK)
	f.waitForResponse("user-1", http.StatusOK, "")
}

func testExpiry(t *testing.T, site *testenv.ControlPlane) {
	f := newBlockFixture(t, site)
	expiry := time.Now().Add(3 * time.Second).UTC().Format(time.RFC3339)
	f.applyRoleFields(`expiresAt: "` + expiry + `"`)
	f.waitForResponse("user-1", http.StatusForbidden, "expired at "+expiry)
	testenv.WaitUntil(t, func() error {
		const readyReason = `jsonpath={.status.conditions[?(@.type=="Ready")].reason}`
		reason, err := site.RunKubectl("", "get", "agentrole", "reader", "-n", f.namespace, "-o", readyReason)
		if err == nil && reason != "Expired" {
			return fmt.Errorf("the reason of Ready is %q, expected Expired", reason)
		}
		return err
	})
	f.runRemit("status", "-n", f.namespace, "bot").expect(t, ExitNo, "expired at "+expiry)
	f.runRemit("matrix", "-n", f.namespace).expect(t, ExitOK, `AgentRole "reader" expired at `+expiry)
	canI := []string{"can-i", "get", "-n", f.namespace, "--agent", "bot", "--claim", "sub=user-1"}
	f.runRemit(canI...).expect(t, ExitNo, "expired at "+expiry)
	f.runRemit(append(canI, "--now", "2020-01-01T00:00:00Z")...).expect(t, ExitOK)
}

// BenchmarkBlock measures the time from the start of remit block to the end of an open stream.
func BenchmarkBlock(b *testing.B) {
	site := testenv.StartControlPlane(b)
	site.StartLedger(b, b.TempDir())
	f := newBlockFixture(b, site)
	for b.Loop() {
		f.blockOpenStream("--user", "user-1")
		b.StopTimer()
		f.runRemit("unblock", "--user", "user-1").expect(b, ExitOK)
		f.waitForResponse("user-1", http.StatusOK, "")
		b.StartTimer()
	}
}
