package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const manifests = `
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec:
  protocol: HTTP
  url: $URL/v4
  tools:
  - {name: doc, http: {method: GET, path: "/docs/{page}"}}
  - {name: index, http: {method: GET, path: "/docs/"}}
  - {name: admin, http: {method: GET, path: /docs/admin}}
  - {name: history, http: {method: GET, path: "/docs/{page}/history"}}
  - {name: file, http: {method: GET, path: "/files/{stem}.{kind}"}}
  - {name: preview, http: {method: GET, path: "/docs/{page}:preview"}}
  - {name: search, http: {method: GET, path: "/docs:searchAll"}}
  - {name: person, http: {method: GET, path: "/people/{id}"}}
  - name: issues
    http: {method: GET, path: "/projects/{project}/issues"}
    inputSchema: &fields
      additionalProperties: true
      properties:
        project: {type: string, pattern: "^[a-z/]+$"}
        site: {type: string}
        days: {type: integer}
        open: {type: boolean}
        tags: {type: array, items: {type: string}}
  - {name: create, http: {method: POST, path: "/projects/{project}/issues", query: [days],
      contentTypes: [application/json, application/x-www-form-urlencoded]}, inputSchema: *fields}
  - {name: clear, http: {method: DELETE, path: "/projects/{project}/issues"}, inputSchema: *fields}
  - {name: drop, http: {method: DELETE, path: "/docs/{page}"}}
  - {name: patch, http: {method: PATCH, path: /settings, contentTypes: [application/json-patch+json, text/plain]},
      inputSchema: {properties: {$body: {type: [array, string]}}}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: api}
spec:
  server: api
  rules:
  - {tools: [doc, index, file, drop, preview, search], actions: [read]}
  - {tools: [patch], actions: [write], confirm: None}
  - {tools: [person], actions: [read],
      redact: {fields: [phone, location], patterns: ['\w+@\w+\.example', 'Ada Byron']}}
  - tools: [issues, create, clear]
    actions: [read, write, delete]
    confirm: None
    arguments:
      site: {bind: "'eu'"}
      days: {schema: {maximum: 30}, optional: true}
      tags: {schema: {items: {pattern: "^ok"}}, optional: true}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [api]}
`

func startSidecar(t *testing.T, upstream http.HandlerFunc) *sidecartest.Sidecar {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	return sidecartest.Start(t, strings.ReplaceAll(manifests, "$URL", server.URL))
}

func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprint(w, strings.TrimSpace(fmt.Sprintf("%s %s %s%s", r.Method, r.RequestURI, body,
		r.Header.Get("Impersonate-User"))))
}

func TestUpstreamRequestMatchesCheckedArguments(t *testing.T) {
	const (
		form       = "Content-Type: application/x-www-form-urlencoded"
		invalid    = `"reason":"InvalidArguments"`
		notAllowed = `"reason":"ResourceNotAllowed"`
		unknown    = `"reason":"ToolNotAllowed"`
	)
	s := startSidecar(t, echoRequest)
	cases := []struct{ request, header, body, expected string }{
		{"GET /docs/intro", "", "", "GET /v4/docs/intro"},
		{"GET /docs", "", "", "GET /v4/docs/"},
		{"GET /%64ocs/a%3Fb%20c/", "", "", "GET /v4/docs/a%3Fb%20c"},
		{"GET /docs/intro:preview", "", "", "GET /v4/docs/intro:preview"},
		{"GET /docs:searchAll", "", "", "GET /v4/docs:searchAll"},
		{"GET /files/a.txt", "", "", "GET /v4/files/a.txt"},
		{
			"GET /projects/shop%2Fcart/issues?days=7&open=true", "", "",
			"GET /v4/projects/shop%2Fcart/issues?days=7&open=true&site=eu",
		},
		{"GET /projects/p/issues?tags=ok1,ok2", "", "", "GET /v4/projects/p/issues?site=eu&tags=ok1%2Cok2"},
		{"GET /projects/p/issues?tags=ok1&tags=ok2", "", "", "GET /v4/projects/p/issues?site=eu&tags=ok1&tags=ok2"},
		{
			"POST /projects/p/issues?days=1", "", `{"n": 9007199254740993, "project": "p"}`,
			`POST /v4/projects/p/issues?days=1 {"n":9007199254740993,"project":"p","site":"eu"}`,
		},
		{"POST /projects/p/issues", form, "open=false", "POST /v4/projects/p/issues open=false&site=eu"},
		{
			"PATCH /settings", "Content-Type: application/json-patch+json", `[{"op": "test"}]`,
			`PATCH /v4/settings [{"op":"test"}]`,
		},
		{"PATCH /settings", "Content-Type: text/plain", "a: b", "PATCH /v4/settings a: b"},
		// A checked value cannot be sent only in a location that the server does not read.
		{"POST /projects/p/issues?site=eu", "", `{"days":1}`, invalid},
		{"POST /projects/p/issues", "", `{"days":1}`, `POST /v4/projects/p/issues?days=1 {"days":1,"site":"eu"}`},
		{"DELETE /projects/p/issues", "", "", "DELETE /v4/projects/p/issues?site=eu"},

		{"GET /billing", "", "", unknown},
		{"PUT /docs/intro", "", "", unknown},
		{"GET /docs/%61dmin", "", "", unknown},
		{"DELETE /docs/intro", "", "", `"reason":"ActionNotAllowed"`},
		{"GET /docs/ADMIN", "", "", invalid},
		{"GET /docs/admin;v=1", "", "", invalid},
		{"GET /docs/admin;v=1:preview", "", "", invalid},
		{"GET /docs/intro:PREVIEW", "", "", invalid},
		{"GET /docs/intro%2Fhistory", "", "", invalid},
		{"GET /docs/../billing", "", "", invalid},
		{"GET /docs/.%2E/billing", "", "", invalid},
		{"GET /docs/..;v=1/billing", "", "", invalid},
		{"GET /docs/..%2Fbilling", "", "", invalid},
		{"GET /docs/..%5Cbilling", "", "", invalid},
		{"GET /docs/%252e%252e%252fbilling", "", "", invalid},
		{"GET /docs//intro", "", "", invalid},
		{"GET /docs/%ff", "", "", invalid},
		{"GET /files/a.tar.gz", "", "", invalid},
		{"GET /docs/intro?page=other", "", "", invalid},
		{"GET /docs/intro", "Impersonate-User: root", "", invalid},
		{"GET /docs/intro", "X-HTTP-Method-Override: DELETE", "", invalid},
		{"GET /docs/intro", "", `{"page":"intro"}`, invalid},
		{"GET /projects/p/issues?_method=DELETE", "", "", invalid},
		{"GET /projects/p/issues?site=us", "", "", notAllowed},
		{"GET /projects/p/issues?days=31", "", "", notAllowed},
		{"GET /projects/p/issues?tags=ok,bad", "", "", notAllowed},
		{"DELETE /projects/p/issues", "", `{"tags":["ok,bad"]}`, invalid},
		{"GET /projects/p/issues?days=1e1", "", "", invalid},
		{"GET /projects/p/issues?site=eu&site=us", "", "", invalid},
		{"GET /projects/p/issues?site[]=us", "", "", invalid},
		{"GET /projects/p/issues?SITE=us", "", "", invalid},
		{"GET /projects/p/issues?a=1;site=us", "", "", invalid},
		{"POST /projects/p/issues?site=eu", "", `{"site":"us"}`, invalid},
		{"POST /projects/p/issues?site=us", form, "site=eu", invalid},
		{"POST /projects/p/issues", "", `{"site":"eu","site":"us"}`, invalid},
		{"POST /projects/p/issues", "", `[{"site":"us"}]`, invalid},
		{"POST /projects/p/issues", "Content-Type: application/yaml", "site: us", invalid},
		{"POST /projects/p/issues", "Content-Type: application/json; charset=utf-7", "{}", invalid},
		{"POST /projects/p/issues", "Content-Encoding: gzip", "{}", invalid},
		{
			"POST /projects/p/issues", "", `{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}",
			"128 levels",
		},
		{"POST /projects/p/issues", "", `{"a":[` + strings.Repeat("0,", 250_000) + "0]}", "250000 values"},
	}
	for _, c := range cases {
		method, path, _ := strings.Cut(c.request, " ")
		var header []string
		if c.header != "" {
			header = strings.SplitN(c.header, ": ", 2)
		}
		status, actual := s.Do(method, "/servers/api"+path, c.body, header...)
		allowed := strings.HasPrefix(c.expected, method)
		if allowed && actual != c.expected || !allowed && (status < 400 || !strings.Contains(actual, c.expected)) {
			t.Errorf("%s %s %.40s:\n got %d %s\nexpected %s", c.request, c.header, c.body, status, actual, c.expected)
		}
	}
	decisions := 0
	for _, record := range s.Records() {
		if record.Type == audit.TypeDecision {
			decisions++
		}
	}
	if decisions != len(cases) {
		t.Errorf("%d decision records for %d requests, expected one for each", decisions, len(cases))
	}
}

func TestResponseIsStreamedAndTruncationAbortsConnection(t *testing.T) {
	firstLineRead := make(chan struct{})
	s := startSidecar(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		<-firstLineRead
		panic(http.ErrAbortHandler)
	})
	response, err := http.Get(s.URL + "/servers/api/docs/intro")
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	lines := bufio.NewReader(response.Body)
	first, _ := lines.ReadString('\n')
	close(firstLineRead)
	if _, err := io.ReadAll(lines); first != "first\n" || err == nil {
		t.Errorf("read %q and then %v, expected the first line and an error", first, err)
	}
	if result := s.Records()[1]; result.Outcome != audit.OutcomeError || result.ResultSize != 6 {
		t.Errorf("recorded %+v, expected an error after 6 bytes", result)
	}
}

func TestRangeIsIgnoredForRedactedResponse(t *testing.T) {
	s := startSidecar(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "person.json", time.Time{}, strings.NewReader(`{"id":"1","phone":"555-0100"}`))
	})
	status, body := s.Do("GET", "/servers/api/people/1", "", "Range", "bytes=18-")
	if status != http.StatusOK || !strings.Contains(body, `"id":"1"`) || strings.Contains(body, "555") {
		t.Errorf("got %d %s, expected 200 and the complete redacted body", status, body)
	}
}

func TestHeadersWithRedactedValuesAreDropped(t *testing.T) {
	dropped := map[string]string{
		"Phone": "555-0100", "X-Owner": "ada@mail.example", "X-Next": "/v4/people/ada%40mail.example",
		"Link": `</v4/people/1?phone=555-0100>; rel="self"`, "Content-Location": "/v4/people?name=Ada+Byron",
		"Content-Digest": "sha-256=:AAAA:",
	}
	kept := map[string]string{
		"Content-Type": "application/json", "Etag": `"7"`, "X-Quota": "90% left", "Location": "https://docs.example/1",
	}
	s := startSidecar(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, headers := range []map[string]string{dropped, kept} {
			for name, value := range headers {
				w.Header().Set(name, value)
			}
		}
		_, _ = io.WriteString(w, `{"id":"1"}`)
	})
	response, err := http.Get(s.URL + "/servers/api/people/1")
	testutil.RequireNoError(t, err)
	response.Body.Close()
	for name := range dropped {
		if actual := response.Header.Get(name); actual != "" {
			t.Errorf("%s is %q, expected no such header", name, actual)
		}
	}
	for name, expected := range kept {
		if actual := response.Header.Get(name); actual != expected {
			t.Errorf("%s is %q, expected %q", name, actual, expected)
		}
	}
}

func TestLinksAreRewrittenToSidecar(t *testing.T) {
	s := startSidecar(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("Link", `<http://`+r.Host+`/v4/docs/a?page=2>; rel="next"`)
		w.Header().Set("Location", map[string]string{"/v4/docs/in": "moved", "/v4/docs/out": "/v44/x"}[r.URL.Path])
		w.WriteHeader(http.StatusFound)
	})
	for page, location := range map[string]string{"in": s.URL + "/servers/api/docs/moved", "out": ""} {
		request, _ := http.NewRequest(http.MethodGet, s.URL+"/servers/api/docs/"+page, nil)
		response, err := http.DefaultTransport.RoundTrip(request)
		testutil.RequireNoError(t, err)
		response.Body.Close()
		actual := response.Header
		if actual.Get("Location") != location || actual.Get("Set-Cookie") != "" ||
			actual.Get("Link") != "<"+s.URL+`/servers/api/docs/a?page=2>; rel="next"` {
			t.Errorf("%s: got %v, expected Location %q, a rewritten Link and no cookie", page, actual, location)
		}
	}
}

// A server that ignores a body of another type would never receive the bound argument, and one that reads
// JSON as a form would find site=us in a note.
func TestBodyIsSentOnlyWithDeclaredContentType(t *testing.T) {
	const form, json = "application/x-www-form-urlencoded", "application/json"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s", r.Header.Get("Content-Type"), body)
	}))
	defer server.Close()
	for _, c := range []struct{ listed, sent, body, expected string }{
		{"", form, "note=a", "this tool takes " + json},
		{json, form, "note=a", "this tool takes " + json},
		{"", "application/other+json", "{}", "this tool takes " + json},
		{"", form, "", json + ` {"site":"eu"}`},
		{form, json, `{"note":"&site=us&"}`, "this tool takes " + form},
		{form, json, "", form + " site=eu"},
		{form, form, "note=a", form + " note=a&site=eu"},
		{"application/api+json; v=2", "application/API+json; v=1", "{}", `application/api+json; v=2 {"site":"eu"}`},
		{"text/plain", "", "", "cannot be written as text/plain"},
	} {
		s := sidecartest.Start(t, strings.NewReplacer("$URL", server.URL, json+", "+form, c.listed).Replace(manifests))
		if _, actual := s.Do("POST", "/servers/api/projects/p/issues", c.body, "Content-Type",
			c.sent); !strings.Contains(actual, c.expected) {
			t.Errorf("%+v: got %s, expected text with %v", c, actual, c.expected)
		}
	}
	for _, action := range []string{"read", "delete"} {
		s := sidecartest.Start(t, strings.NewReplacer("$URL", server.URL, json+", "+form, "", "name: create,",
			"name: create, action: "+action+",").Replace(manifests))
		if _, actual := s.Do("POST", "/servers/api/projects/p/issues", "note=a", "Content-Type",
			form); !strings.Contains(actual, "this tool takes "+json) {
			t.Errorf("action %s: got %s, expected the form to be denied", action, actual)
		}
	}
}

func TestWriteIsNotRetried(t *testing.T) {
	var writes atomic.Int32
	s := startSidecar(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Idempotency-Key") == "k" && writes.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
	})
	// net/http retries only on a reused connection.
	s.Do("GET", "/servers/api/docs/intro", "")
	if status, _ := s.Do("POST", "/servers/api/projects/p/issues", "{}", "Idempotency-Key",
		"k"); status != http.StatusBadGateway || writes.Load() != 1 {
		t.Errorf("got %d after %d writes, expected 502 after 1", status, writes.Load())
	}
}
