//go:build integration

package console

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var remitProgram string

func TestMain(m *testing.M) {
	directory, err := os.MkdirTemp("", "toolremit-console-")
	if err == nil {
		remitProgram, err = testenv.BuildProgramIn(directory, "./cmd/remit")
	}
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(directory)
	m.Run()
}

// startUI runs remit ui until the test ends, and returns the link that it prints.
func startUI(t *testing.T, flags ...string) (ui *exec.Cmd, link string) {
	t.Helper()
	ui = exec.CommandContext(t.Context(), remitProgram, append([]string{"ui"}, flags...)...)
	ui.Stderr = t.Output()
	stdout := testutil.Must(ui.StdoutPipe())(t)
	testutil.RequireNoError(t, ui.Start())
	t.Cleanup(func() { _ = ui.Wait() })
	return ui, strings.TrimSpace(testutil.Must(bufio.NewReader(stdout).ReadString('\n'))(t))
}

// openBrowser serves the fixture's console, and opens its link.
func (f *fixture) openBrowser() (b browser, address string) {
	server := httptest.NewServer(f.console)
	f.Cleanup(server.Close)
	b = newBrowser(f.T)
	b.runActions(chromedp.Navigate(server.URL + "/#secret=" + f.console.secret))
	b.waitForText("h1", "Approvals")
	return b, server.URL
}

// startMailServer returns the policy in testdata, for a server that responds "done" to every call.
func startMailServer(t *testing.T) (policy string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "done")
	}))
	t.Cleanup(server.Close)
	return strings.Replace(string(testutil.Must(os.ReadFile("testdata/policy.yaml"))(t)), "UPSTREAM_URL", server.URL, 1)
}

// mailAgent calls the mail server through the proxy at url.
type mailAgent struct {
	*testing.T
	url string
}

// callTool posts arguments to path in a session, and expects the response to contain expected.
func (a mailAgent) callTool(session, path string, arguments map[string]any, expected string) {
	a.Helper()
	body := testutil.Must(json.Marshal(arguments))(a)
	request := testutil.Must(http.NewRequestWithContext(a.Context(), http.MethodPost, a.url+"/servers/mail"+path,
		strings.NewReader(string(body))))(a)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(podconfig.HeaderUser, `{"sub":"maria"}`)
	request.Header.Set(podconfig.HeaderSession, session)
	response := testutil.Must(http.DefaultClient.Do(request))(a)
	defer response.Body.Close()
	if actual, _ := io.ReadAll(response.Body); !strings.Contains(string(actual), expected) {
		a.Fatalf("%s responded %s, expected %s", path, actual, expected)
	}
}

// localSetup is remit proxy and remit ui on one state directory, and a browser that displays the console.
type localSetup struct {
	browser
	agent      mailAgent
	proxyFlags []string
	proxy      *testenv.Process
	ui         *exec.Cmd
}

func newLocalSetup(t *testing.T) *localSetup {
	policyFile := filepath.Join(t.TempDir(), "policy.yaml")
	testutil.RequireNoError(t, os.WriteFile(policyFile, []byte(startMailServer(t)), 0o600))
	sourceFlags := []string{"-f", policyFile, "--state", t.TempDir()}
	address := testenv.FindFreeAddress(t)
	s := &localSetup{
		browser:    newBrowser(t),
		agent:      mailAgent{T: t, url: "http://" + address},
		proxyFlags: append([]string{"--agent", "office/assistant", "--listen", address}, sourceFlags...),
	}
	s.startProxy()
	var link string
	s.ui, link = startUI(t, append(sourceFlags, "-n", "office")...)
	s.runActions(chromedp.Navigate(link))
	s.waitForText("h1", "Approvals")
	return s
}

func (s *localSetup) startProxy() {
	s.proxy = testenv.StartProcess(s.T, nil, append([]string{remitProgram, "proxy"}, s.proxyFlags...)...)
	testenv.WaitUntil(s.T, func() error {
		_, err := testenv.GetBody(s.agent.url + "/readyz")
		return err
	})
}
