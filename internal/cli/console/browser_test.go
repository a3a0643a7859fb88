//go:build integration

package console

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: notes}
spec:
  protocol: HTTP
  url: %s
  tools:
  - name: publish
    action: write
    http: {method: POST, path: /notes}
    inputSchema: {type: object, properties: {text: {type: string}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: publishing}
spec:
  server: notes
  rules: [{tools: [publish], actions: [write]}]
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: writer}
spec: {serviceAccounts: [bot], permissions: [publishing]}
`

// markup is agent-controlled text that would change the page if it were parsed as HTML.
const markup = `<img id=injected src=x onerror=document.title=1><script>document.title=1</script>`

func TestApprovingInABrowser(t *testing.T) {
	var callCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		callCount.Add(1)
		fmt.Fprint(w, "published ", markup)
	}))
	defer server.Close()
	state := t.TempDir()
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	proxy := testenv.FindFreeAddress(t)
	b := newBrowser(t)
	testutil.RequireNoError(b, os.WriteFile(policy, fmt.Appendf(nil, manifests, server.URL), 0o600))
	testenv.StartProcess(t, nil, remitProgram, "proxy", "-f", policy, "--agent", "default/bot", "--state", state,
		"--listen", proxy)
	testenv.WaitUntil(t, func() error { _, err := testenv.GetBody("http://" + proxy + "/readyz"); return err })
	publish := func(text, expected string) {
		t.Helper()
		request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodPost,
			"http://"+proxy+"/servers/notes/notes", strings.NewReader(`{"text":"`+text+`"}`)))(b)
		request.Header = http.Header{"Content-Type": {"application/json"}, "Remit-Session": {"<i id=injected>chat"}}
		response := testutil.Must(http.DefaultClient.Do(request))(b)
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), expected) {
			t.Fatalf("the agent received %s, expected %s", body, expected)
		}
	}

	ui, link := startUI(t, "--state", state, "-f", policy)
	address, fragment, _ := strings.Cut(link, "#")

	b.runActions(chromedp.Navigate(address))
	b.waitForText("main", "The console is unavailable")
	b.runActions(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("location.hash = %q", fragment)))
	b.waitForText("main", "No call is waiting")
	b.waitUntil(`location.hash === "#approvals"`)

	publish(markup+"\u202e", "ConfirmationRequired")
	b.waitForText(".open-call .value", markup+`\u202e`)
	publish("second call", "ConfirmationRequired")
	b.waitForText("#waiting", "2")
	b.activateControl("Approve")
	b.waitForText(".open-call", "The agent may now run the call once")
	b.activateControl("Next waiting call")
	b.waitForText(".open-call .value", "second call")
	b.activateControl("Deny")
	b.waitForText(".open-call", "Denied by local:")

	// The timeline is open before the calls are made, so it must be following the trail.
	b.activateControl("Timeline")
	b.waitForText("tbody", "Held")
	publish("second call", "ConfirmationDenied")
	publish(markup+"\u202e", "published")
	b.waitForText("tbody tr", "Allowed", "notes / publish", "default/bot", "ok")
	b.activateControl("notes / publish")
	b.waitForText("dialog", "Confirmed by", "local:", markup+`\u202e`, "published "+markup)
	b.runActions(chromedp.KeyEvent(kb.Escape), chromedp.KeyEvent(kb.ArrowDown), chromedp.KeyEvent(kb.Enter))
	b.waitForText("dialog[open]", "ConfirmationDenied", "second call", "Denied by")
	b.activateControl("<i id=injected>chat")
	b.waitForText(".session-calls > :last-child", "Allowed", markup+`\u202e`, "published "+markup)

	b.waitForText(".session-calls > [data-verdict=deny]", "Denied by local:")

	b.activateControl("Charts")
	b.waitForText(".tile strong", "4")
	b.activateControl("notes / publish")
	b.waitUntil(`document.querySelectorAll("tbody tr").length === 1`)
	b.runActions(chromedp.SendKeys(chromedp.CSS("[name=user]"), "nobody"))
	b.waitForText("main", "No call matches")

	b.activateControl("Permissions")
	b.waitForText("table", "as writer", "notes / publish")
	b.runActions(chromedp.SendKeys(chromedp.CSS("[name=tool]"), "notes / publish"))
	b.waitUntil(`location.hash.endsWith("publish")`)
	b.waitForText("table", "notes / publish")
	b.activateControl("write (approver)")
	b.waitForText("dialog", "publishing")
	if callCount.Load() != 1 {
		t.Errorf("the server received %d calls, expected 1", callCount.Load())
	}

	b.runActions(chromedp.KeyEvent(kb.Escape))
	testutil.RequireNoError(b, ui.Process.Signal(os.Interrupt))
	testutil.RequireNoError(b, ui.Wait())
	b.activateControl("Reload")
	b.waitForText("body", "remit ui does not respond")
}
