package httpapi_test

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	heldTools = `tools: [
  {name: export, http: {method: POST, path: /orders/export}},
  {name: order, inputSchema: {additionalProperties: true, properties: {id: {type: string}, lines: {type: array}}},
    http: {method: POST, path: "/orders/{id}", style: deepObject, contentTypes: [application/x-www-form-urlencoded],
      parameters: [{name: X-Store, in: header}]}},
  {name: patch, inputSchema: {additionalProperties: true},
    http: {method: PATCH, path: /settings,
      contentTypes: [application/merge-patch+json, application/apply-patch+json]}}]`
	confirmWrites = `[{tools: [order, patch], actions: [write], confirm: User}]`
	formType      = "application/x-www-form-urlencoded"
)

// getHoldID returns the id of the hold that a response names.
func getHoldID(t *testing.T, body string) string {
	t.Helper()
	var response struct {
		Confirmation string `json:"confirmation"`
		ID           string `json:"id"`
	}
	testutil.RequireNoError(t, json.Unmarshal([]byte(body), &response))
	if response.Confirmation+response.ID == "" {
		t.Fatalf("got %s, expected a hold", body)
	}
	return response.Confirmation + response.ID
}

func approveHold(t *testing.T, s *sidecartest.Sidecar, id string) {
	t.Helper()
	status, body := s.Do("POST", "/v1/confirmations/"+id, `{"approve":true}`, "Content-Type", "application/json")
	testutil.AssertEqual(t, "status of approval "+body, http.StatusOK, status)
}

// startWaitingCall returns the id of the call's hold once it waits, and a function that returns its response.
func startWaitingCall(t *testing.T, s *sidecartest.Sidecar, path, body, contentType string) (string, func() string) {
	t.Helper()
	_, held := s.Do("POST", path, body, "Content-Type", contentType)
	result := make(chan string, 1)
	go func() {
		defer close(result)
		_, response := s.Do("POST", path, body, "Content-Type", contentType, "Remit-Wait", "60")
		result <- response
	}()
	testenv.WaitUntil(t, func() error {
		if _, metrics := s.Do("GET", "/metrics", ""); !strings.Contains(metrics, "\ntoolremit_waiting_calls 1\n") {
			return fmt.Errorf("the call to %s is not waiting", path)
		}
		return nil
	})
	return getHoldID(t, held), func() string { return <-result }
}

func TestApprovedCallRunsOnceWhenWaitedOnRunByIDAndRepeated(t *testing.T) {
	var requestCount atomic.Int32
	s := sidecartest.Start(t, formatManifests(startServer(t, func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		echoWithHeaders(w, r)
	}), heldTools, confirmWrites))
	const path, body = "/servers/api/orders/7", "lines%5B0%5D%5Bsku%5D=pen"
	id, getResponse := startWaitingCall(t, s, path, body, formType)
	approveHold(t, s, id)
	responses := make([]string, 3)
	var calls sync.WaitGroup
	calls.Go(func() { _, responses[0] = s.Do("POST", "/v1/confirmations/"+id+"/run", "") })
	calls.Go(func() { _, responses[1] = s.Do("POST", path, body, "Content-Type", formType) })
	responses[2] = getResponse()
	calls.Wait()
	testutil.AssertEqual(t, "upstream request count", 1, requestCount.Load())
	testutil.AssertEqual(t, "count of the server's response in "+fmt.Sprint(responses), 1,
		strings.Count(strings.Join(responses, "\n"), "POST /orders/7 "+body))
}

func TestRunByIDBuildsRequestFromStoredArguments(t *testing.T) {
	s := sidecartest.Start(t, formatManifests(startServer(t, echoWithHeaders), heldTools, confirmWrites))
	for _, c := range []struct{ tool, arguments, contentType, expected string }{
		{
			"order", `{"id":"a b","X-Store":"north","lines":[{"sku":"pen"}]}`, "",
			`POST /orders/a%20b lines%5B0%5D%5Bsku%5D=pen | If-Match: "1" | X-Store: north`,
		},
		{"patch", `{"a":null}`, "application/merge-patch+json", `PATCH /settings {"a":null} | If-Match: "1"`},
		{"patch", `{"a":1}`, "", "name one in Content-Type"},
		// An application can create a hold with arguments that no request could have.
		{"order", `{"id":"export"}`, "", "would lead to another tool"},
		{"order", `{"id":".."}`, "", "would lead to another tool"},
		{"order", `{"id":"7/refund"}`, "", "would lead to another tool"},
		{"order", `{}`, "", "path arguments are missing"},
		{"order", `{"id":"7","_method":"DELETE"}`, "", "_method is not accepted"},
		{"order", `{"id":"7","lines[0]":"a"}`, "", "is not an argument"},
		{"order", `{"id":"7","X-Store":"a\r\nSudo: root"}`, "", "control character"},
	} {
		_, hold := s.Do("POST", "/v1/confirmations",
			fmt.Sprintf(`{"server":"api","tool":%q,"arguments":%s}`, c.tool, c.arguments),
			"Content-Type", "application/json")
		id := getHoldID(t, hold)
		approveHold(t, s, id)
		_, actual := s.Do("POST", "/v1/confirmations/"+id+"/run", "", "If-Match", `"1"`, "Content-Type", c.contentType)
		if !strings.Contains(actual, c.expected) {
			t.Errorf("%s %s: got %s, expected %s", c.tool, c.arguments, actual, c.expected)
		}
	}
}

func TestWaitingCallFollowsCatalogChanges(t *testing.T) {
	manifests := formatManifests(startServer(t, echoWithHeaders), heldTools, confirmWrites)
	for _, c := range []struct{ old, replacement, expected string }{
		{"/settings", "/preferences", "POST /orders/7 a=1"},
		{"/orders/export", "/orders/7", `"reason":"ToolChanged"`},
		{`"/orders/{id}"`, `"/refunds/{id}"`, `"reason":"ToolChanged"`},
		{"tools: [order, patch]", "tools: [patch]", `"reason":"ToolNotAllowed"`},
	} {
		s := sidecartest.Start(t, manifests)
		id, getResponse := startWaitingCall(t, s, "/servers/api/orders/7", "a=1", formType)
		s.Apply(strings.Replace(manifests, c.old, c.replacement, 1))
		if strings.HasPrefix(c.expected, "POST") {
			approveHold(t, s, id)
		}
		if actual := getResponse(); !strings.Contains(actual, c.expected) {
			t.Errorf("after %s became %s: got %s, expected %s", c.old, c.replacement, actual, c.expected)
		}
	}
}

func TestApprovalOfUploadIsBoundToItsContent(t *testing.T) {
	s := sidecartest.Start(t, formatManifests(startServer(t, describeUpload), uploadTools,
		`[{tools: [attach], actions: [write], confirm: User}]`))
	const path = "/servers/api/files"
	formatBody := func(content string) string {
		return formatMultipart(formatFilePart("file", "a.txt", "text/plain", content))
	}
	id, getResponse := startWaitingCall(t, s, path, formatBody("first"), multipartType)
	approveHold(t, s, id)
	testutil.AssertEqual(t, "response to the waiting call", "[file|a.txt|text/plain|first]", getResponse())

	_, held := s.Do("POST", path, formatBody("right"), "Content-Type", multipartType)
	id = getHoldID(t, held)
	approveHold(t, s, id)
	if _, held = s.Do("POST", path, formatBody("wrong"), "Content-Type", multipartType); getHoldID(t, held) == id {
		t.Errorf("a file with the same name, type and size has the same hold: %s, expected a new hold", held)
	}
	if _, actual := s.Do("POST", "/v1/confirmations/"+id+"/run", ""); !strings.Contains(actual, "repeat the upload") {
		t.Errorf("running by id returned %s, expected advice to repeat the upload", actual)
	}
	_, actual := s.Do("POST", path, formatBody("right"), "Content-Type", multipartType)
	testutil.AssertEqual(t, "response to the repeated call", "[file|a.txt|text/plain|right]", actual)
}
