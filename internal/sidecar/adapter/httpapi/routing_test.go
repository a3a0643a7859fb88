package httpapi_test

import (
	"encoding/json/v2"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/cli/discover"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// startEchoSidecar serves tools, a YAML list, under rules, in front of a server that echoes each request.
func startEchoSidecar(t *testing.T, tools, rules string) *sidecartest.Sidecar {
	t.Helper()
	return sidecartest.Start(t, formatManifests(startServer(t, echoRequest), "tools: "+tools, rules))
}

func TestImportedArgumentsAreSentOnlyWhereDeclared(t *testing.T) {
	imported, err := discover.Import([]byte(`
openapi: 3.1.0
paths:
  /grants:
    delete:
      requestBody: {content: {application/json: &token {schema: {properties: {token: {}, site: {}}}}}}
    post:
      parameters: [{name: notify, in: query}]
      requestBody: {content: {application/json: *token}}
  /forms/{id}: {delete: {requestBody: {content: {application/x-www-form-urlencoded: *token}}}}
  /any: {delete: {requestBody: {content: {"*/*": *token}}}}
  /queries: {delete: {parameters: [{name: token, in: query}, {name: site, in: query}]}}`), discover.Options{})
	testutil.RequireNoError(t, err)
	tools, err := json.Marshal(imported.Spec.Tools)
	testutil.RequireNoError(t, err)
	s := startEchoSidecar(t, string(tools),
		`[{tools: ["*"], actions: [write, delete], confirm: None, arguments: {site: {bind: "'eu'"}}}]`)
	for _, c := range []struct{ method, path, body, expected string }{
		{"DELETE", "/grants", `{"token":"x"}`, `DELETE /grants {"site":"eu","token":"x"}`},
		{"DELETE", "/forms/1", "token=x", "DELETE /forms/1 site=eu&token=x"},
		{"DELETE", "/any", `{"token":"x"}`, `DELETE /any {"site":"eu","token":"x"}`},
		{"DELETE", "/queries?token=x", "", "DELETE /queries?site=eu&token=x"},
		{"POST", "/grants?notify=1", `{"token":"x"}`, `POST /grants?notify=1 {"site":"eu","token":"x"}`},
	} {
		if _, actual := s.Do(c.method, "/servers/api"+c.path, c.body); actual != c.expected {
			t.Errorf("%s %s %s: got %s, expected %s", c.method, c.path, c.body, actual, c.expected)
		}
	}
}

func TestUnlistedQueryArgumentIsDeniedBeforeItIsCounted(t *testing.T) {
	s := startEchoSidecar(t, `[
  {name: deploy, http: {method: POST, path: /deploy, contentTypes: [application/json]}},
  {name: listed, http: {method: POST, path: /listed, query: [dryRun], contentTypes: [application/json]}},
  {name: untyped, http: {method: POST, path: /untyped}}]`,
		`[{tools: ["*"], actions: [write], confirm: None, arguments: {dryRun: {optional: true}}}]`)
	const expected = `\"dryRun\" is in the query, and the tool's http.query does not list it; ` +
		"send it in the body, or list it in http.query"
	for _, body := range []string{"", "{}"} {
		status, actual := s.Do("POST", "/servers/api/deploy?dryRun=true", body)
		if status != http.StatusBadRequest || !strings.Contains(actual, expected) {
			t.Errorf("body %q: got %d %s, expected 400 and %s", body, status, actual, expected)
		}
	}
	// A call that was admitted and then abandoned would have a result record too.
	if records := s.Records(); len(records) != 2 {
		t.Errorf("got the records %+v, expected only 2 denials", records)
	}
	for _, target := range []string{"/listed?dryRun=true", "/untyped?dryRun=true"} {
		if _, actual := s.Do("POST", "/servers/api"+target, ""); !strings.HasPrefix(actual, "POST "+target) {
			t.Errorf("got %s, expected POST %s", actual, target)
		}
	}
}

func TestUndeclaredBodyIsDenied(t *testing.T) {
	s := startEchoSidecar(t,
		`[{name: revoke, http: {method: DELETE, path: /grants}}, {name: grant, http: {method: POST, path: /grants}}]`,
		`[{tools: ["*"], actions: [write, delete], confirm: None, arguments: {token: {}}}]`)
	for _, c := range []struct{ method, contentType, body string }{
		{"DELETE", "application/json", `{"token":"x"}`},
		{"POST", "application/x-www-form-urlencoded", "token=x"},
	} {
		status, body := s.Do(c.method, "/servers/api/grants", c.body, "Content-Type", c.contentType)
		if status != http.StatusBadRequest || !strings.Contains(body, "http.contentTypes") {
			t.Errorf("%+v: got %d %s, expected 400 and a message that names http.contentTypes", c, status, body)
		}
	}
}

func TestAmbiguousPathsAreDenied(t *testing.T) {
	s := startEchoSidecar(t, `[
  {name: other_list, http: {method: GET, path: /users}},
  {name: other_export, http: {method: GET, path: /users/export}},
  {name: other_report, http: {method: GET, path: /users/report.csv}},
  {name: other_purge, http: {method: POST, path: /users/purge}},
  {name: other_lock, http: {method: POST, path: "/users/{id}:lock"}},
  {name: other_teams, http: {method: GET, path: /teams/all}},
  {name: other_pull, http: {method: GET, path: "/pulls/{index}"}},
  {name: ok_user, http: {method: GET, path: "/users/{id}"}},
  {name: ok_exists, http: {method: HEAD, path: "/users/{id}"}},
  {name: ok_export, http: {method: GET, path: /users/export.zip}},
  {name: ok_team, http: {method: GET, path: "/teams/{id}.json"}},
  {name: ok_patch, http: {method: GET, path: "/pulls/{index}.{format}"}},
  {name: ok_close, http: {method: DELETE, path: "/pulls/{index}"}},
  {name: ok_project, http: {method: GET, path: "/projects/{id}"},
    inputSchema: {properties: {id: {pattern: "[a-z]+/[a-z]+"}}}},
  {name: ok_group, http: {method: GET, path: "/groups/{id}"}, inputSchema: {properties: {id: {pattern: "[^/]+"}}}}]`,
		`[{tools: ["ok_*"], actions: [read, delete], confirm: None}]`)
	for expected, requests := range map[int][]string{
		http.StatusBadRequest: {
			"GET /users/export.json", "GET /users/EXPORT.Json", "GET /users/export%2Ejson", "GET /users/export.json/",
			"GET /users/export.json;v=1", "GET /users/export.tar.gz", "GET /users/export.a.b.c.d.e.f.g.h.i.j",
			"GET /users/report", "GET /users/report.json", "GET /users/.json", "GET /teams/all.json",
			"HEAD /users/export", "GET /users/purge", "GET /users/7:lock", "GET /users/7:lock.json",
			"GET /users/7%2Fkeys", "GET /users/7%2fkeys", "GET /users/7%252Fkeys", "GET /users/7%EF%BC%8Fkeys",
			"GET /users/7%2F", "GET /groups/a%2Fb", "GET /projects/a%2Fb%2Fc",
		},
		http.StatusOK: {
			"GET /users/7", "GET /users/7.json", "GET /users/exporter.json", "GET /users/ada.export",
			"GET /users/.profile",
			"GET /users/ada@mail.example", "GET /users/100%25", "GET /users/export.zip", "HEAD /users/7",
			"GET /teams/7.json",
			"GET /pulls/7.diff", "DELETE /pulls/1.2", "GET /projects/shop%2Fcart",
		},
	} {
		for _, request := range requests {
			method, path, _ := strings.Cut(request, " ")
			if status, body := s.Do(method, "/servers/api"+path, ""); status != expected {
				t.Errorf("%s: got %d %s, expected %d", request, status, body, expected)
			}
		}
	}
}
