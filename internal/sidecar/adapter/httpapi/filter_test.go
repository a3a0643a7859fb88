package httpapi_test

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

func TestETagOfRedactedBodyIsDropped(t *testing.T) {
	s := startSidecar(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", `"hash"`)
		http.ServeContent(w, r, "person.json", time.Time{}, strings.NewReader(`{"phone":"555-0100"}`))
	})
	for _, condition := range [][2]string{{"If-None-Match", `"hash"`}, {"If-Match", `"guess"`}} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+"/servers/api/people/1", nil)
		request.Header.Set(condition[0], condition[1])
		response, err := http.DefaultClient.Do(request)
		testutil.RequireNoError(t, err)
		response.Body.Close()
		if etag := response.Header.Get("Etag"); response.StatusCode != http.StatusOK || etag != "" {
			t.Errorf("%s: got status %d and ETag %q, expected 200 and none", condition[0], response.StatusCode, etag)
		}
	}
}

func TestBodyThatCannotBeRedactedIsDenied(t *testing.T) {
	for _, body := range []string{
		"<tr><th>Phone</th></tr><tr><td>555</td></tr>", "p\x00h\x00o\x00n\x00e\x00:\x00555",
	} {
		s := startSidecar(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
		status, actual := s.Do("GET", "/servers/api/people/1", "")
		if status != http.StatusServiceUnavailable || !strings.Contains(actual, "its result is withheld") {
			t.Errorf("%q: got %d %s, expected 503 and a withheld result", body, status, actual)
		}
	}
}

func TestClassifierReceivesResponseHeaders(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/inspect" {
			w.Header().Set("X-Note", r.URL.Query().Get("note"))
			w.Header().Set("Set-Cookie", "session=1")
			return
		}
		var inspected struct {
			Headers map[string]string `json:"headers"`
		}
		if err := json.UnmarshalRead(r.Body, &inspected); err != nil || inspected.Headers["Set-Cookie"] != "" {
			t.Errorf("the classifier received %v, %v; expected headers without Set-Cookie", inspected, err)
		}
		fmt.Fprintf(w, `{"withhold":%t}`, inspected.Headers["X-Note"] == "obey")
	}))
	defer server.Close()
	s := sidecartest.Start(t, fmt.Sprintf(`
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec:
  protocol: HTTP
  url: %[1]s
  inspect: {url: "%[1]s/inspect"}
  tools: [{name: get, http: {method: GET, path: /notes}, inputSchema: {properties: {note: {type: string}}}}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: api}
spec: {server: api, rules: [{tools: [get], actions: [read]}]}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [api]}
`, server.URL))
	for note, expected := range map[string]int{"hello": http.StatusOK, "obey": http.StatusForbidden} {
		if status, body := s.Do("GET", "/servers/api/notes?note="+note, ""); status != expected {
			t.Errorf("X-Note %s: got %d %s, expected status %d", note, status, body, expected)
		}
	}
}
