//go:build integration

package sdktest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// executePrompt makes the call that a prompt specifies, and then returns its result as text.
func executePrompt(request *llmtest.Request) llmtest.Reply {
	if len(request.Results) > 0 {
		return llmtest.Reply{Thinking: "Hm.", Text: "Result: " + request.Results[0].Text}
	}
	name, arguments, _ := strings.Cut(request.Prompt, " ")
	return llmtest.Reply{Thinking: "Hm.", Calls: []llmtest.Call{{Name: name, Arguments: arguments}}}
}

// example is an example's own policy, enforced in front of the scripted model.
type example struct {
	t           *testing.T
	dir         string
	environment []string
	model       *llmtest.Model
}

// startExample starts podCount sidecars, and distributes requests among them round-robin.
func startExample(t *testing.T, name, namespace string, podCount int) example {
	t.Parallel()
	dir := filepath.Join(testenv.FindModuleRoot(), "examples", name)
	model := llmtest.Start(t, executePrompt)
	text, err := os.ReadFile(filepath.Join(dir, "policy.yaml"))
	testutil.RequireNoError(t, err)
	const live = "url: https://api.anthropic.com\n"
	if !strings.Contains(string(text), live) {
		t.Fatal("policy.yaml does not have the provider's url, so the test cannot replace it")
	}
	manifests := strings.ReplaceAll(string(text), live, "url: "+model.URL+"\n") + buildKeySecret("anthropic", model)
	var hosts []string
	for range podCount {
		sidecar := sidecartest.StartAs(t, policy.Agent{Namespace: namespace, ServiceAccount: "assistant"}, manifests)
		hosts = append(hosts, strings.TrimPrefix(sidecar.URL, "http://"))
	}
	var requests atomic.Int64
	balancer := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: hosts[int(requests.Add(1))%podCount]})
	}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the response's first byte closes a body that the proxy may still be reading, which truncates
		// the stream.
		_ = http.NewResponseController(w).EnableFullDuplex()
		balancer.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	return example{
		t: t, dir: dir, environment: []string{"ANTHROPIC_BASE_URL=" + proxy.URL + "/servers/claude"}, model: model,
	}
}

// runConversation takes alternating prompts and expected substrings of their outputs, and returns the last request.
func (e example) runConversation(command string, exchanges ...string) *llmtest.Request {
	e.t.Helper()
	var prompts strings.Builder
	for pair := range slices.Chunk(exchanges, 2) {
		prompts.WriteString(pair[0] + "\n")
	}
	output := runCommand(e.t, e.dir, e.environment, prompts.String(), strings.Fields(command)...)
	results := strings.Split(output, "Result: ")[1:]
	if len(results) != len(exchanges)/2 {
		e.t.Fatalf("%s gave %d responses, expected %d:\n%s", command, len(results), len(exchanges)/2, output)
	}
	for i, result := range results {
		if result, _, _ = strings.Cut(result, "\n"); !strings.Contains(result, exchanges[2*i+1]) {
			e.t.Errorf("%s: %s gave %s, expected %s", command, exchanges[2*i], result, exchanges[2*i+1])
		}
	}
	requests := e.model.Requests()
	return requests[len(requests)-1]
}

func TestCampusPython(t *testing.T) {
	campus := startExample(t, "campus-python", "campus", 1)
	const cancel = `cancel_enrollment {"student_id":"s1002","course_id":"CS101"}`
	last := campus.runConversation("python assistant.py s1001 student",
		`search_courses {"query":"algebra"}`, "MATH201",
		`get_enrollments {}`, `["CS101", "MATH201"]`,
		`get_enrollments {"student_id":"s1002"}`, "students may only read their own enrollments",
		`get_roster {"course_id":"CS101"}`, "ToolNotAllowed")
	if !slices.Equal(last.Tools, []string{"search_courses", "get_enrollments"}) {
		t.Errorf("a student's model is offered %v, expected search_courses and get_enrollments", last.Tools)
	}
	campus.runConversation("python assistant.py i2001 instructor", `get_enrollments {"student_id":"s1002"}`,
		`["CS101"]`, cancel, "ToolNotAllowed")
	campus.runConversation("python assistant.py a3001 admin", cancel, "ConfirmationRequired",
		`get_roster {"course_id":"CS101"}`, `["s1001", "s1002"]`)
}

func TestCRMTypeScript(t *testing.T) {
	last := startExample(t, "crm-typescript", "sales", 1).runConversation("node agent.ts user-1 site-1",
		`get_lead_count {"days":7}`, `{"count":1}`,
		`get_lead_count {"days":366}`, "over 1 to 365 days",
		`list_leads {"site_id":"site-2"}`, "your own site's data",
		`get_lead {"lead_id":"lead-3"}`, "null",
		`list_leads {}`, "lead-2",
		`search_kb {"query":"pricing"}`, "free month")
	if !strings.Contains(fmt.Sprint(last.History), "lead-2") ||
		strings.Contains(fmt.Sprint(last.History), "@example.com") {
		t.Errorf("the provider received %v, expected lead-2 and no email address", last.History)
	}
}

func TestToolRunnerRecoversFromAPodThatDoesNotKnowItsThread(t *testing.T) {
	startExample(t, "crm-typescript", "sales", 2).runConversation("node agent.ts user-1 site-1",
		`get_lead_count {"days":366}`, "over 1 to 365 days",
		`list_leads {}`, "lead-2",
		`get_lead_count {"days":7}`, `{"count":1}`)
}
