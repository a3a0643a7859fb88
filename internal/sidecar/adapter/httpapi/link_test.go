package httpapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

func TestPageLinkStaysOnRequestedResource(t *testing.T) {
	// The server returns the request's X-Request-Id as its Link header.
	url := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Link", strings.ReplaceAll(r.Header.Get("X-Request-Id"), "HOST", r.Host))
		echoRequest(w, r)
	})
	manifests := formatManifests(url+"/v3", `tools: [{name: issues, http: {method: GET, path: "/repos/{repo}/issues"},
  inputSchema: {properties: {repo: {type: string}, page: {type: integer}, cursor: {type: string}}}}]`,
		`[{tools: [issues], actions: [read], arguments: {repo: {schema: {const: r}}}}]`)
	first, second := sidecartest.Start(t, manifests), sidecartest.Start(t, manifests)
	const own = "<SIDECAR/repos/r/issues"
	for link, expected := range map[string]string{
		`</v3/repositories/42/issues?page=2>; rel="next"`:            own + `?page=2>; rel="next"`,
		`<http://HOST/v3/repositories/7/issues?cursor=a>; rel=next`:  own + `?cursor=a>; rel=next`,
		`</v3/repositories/42/issues?page=2&after=Y3Vy>; rel="next"`: own + `?page=2>; rel="next"`,
		`<?page=9>; rel="last", </v3/repositories/42/issues>; rel=first`: own + `?page=9>; rel="last", ` + own +
			`>; rel=first`,
		// These are not pages of the requested resource, so they are checked as they are.
		`</v3/repos/other/issues?page=2>; rel="next"`:       `<SIDECAR/repos/other/issues?page=2>; rel="next"`,
		`</v3/repositories/42/keys?page=2>; rel="next"`:     `<SIDECAR/repositories/42/keys?page=2>; rel="next"`,
		`</v3/pages/2/issues>; rel="next"`:                  `<SIDECAR/pages/2/issues>; rel="next"`,
		`</v3/repositories/42/issues?page=2>; rel="parent"`: `<SIDECAR/repositories/42/issues?page=2>; rel="parent"`,
	} {
		request := testutil.Must(http.NewRequest(http.MethodGet, first.URL+"/servers/api/repos/r/issues", nil))(t)
		request.Header.Set("X-Request-Id", link)
		response := testutil.Must(http.DefaultClient.Do(request))(t)
		response.Body.Close()
		actual := strings.ReplaceAll(response.Header.Get("Link"), first.URL+"/servers/api", "SIDECAR")
		testutil.AssertEqual(t, "Link", expected, actual)

		target, _, _ := strings.Cut(strings.TrimPrefix(actual, "<SIDECAR"), ">")
		status, body := second.Do("GET", "/servers/api"+target, "")
		if strings.HasPrefix(expected, own) {
			testutil.AssertEqual(t, "request through another sidecar", "GET /v3"+target, body)
		} else {
			testutil.AssertEqual(t, "status of "+target, http.StatusForbidden, status)
		}
	}
}

func TestToolWithOwnURLGetsOnlyCredentialsThatMayGoThere(t *testing.T) {
	newNamedHandler := func(name string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "%s %s authorized=%t", name, r.RequestURI, r.Header["Authorization"] != nil)
		}
	}
	mainURL, uploadsURL := startServer(t, newNamedHandler("main")), startServer(t, newNamedHandler("uploads"))
	issued := formatManifests(mainURL, fmt.Sprintf(`tools: [{name: list, http: {method: GET, path: /assets}},
  {name: upload, http: {method: POST, path: /assets, url: %q}}]`, uploadsURL+"/v2"), allowAll)
	withSecret := func(sendTo string) string {
		return strings.Replace(issued, "server: api,", "server: api, credential: {secret: {name: key, key: key}},", 1) +
			fmt.Sprintf(`---
apiVersion: v1
kind: Secret
metadata: {name: key, labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: %q}}
stringData: {key: s3cr3t-value}
`, sendTo)
	}
	guardrail := fmt.Sprintf(`---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: origins}
spec: {origins: [%q]}
`, mainURL)
	bothURLs := mainURL + "," + uploadsURL
	readOnly := strings.NewReplacer("read, write, delete", "read").Replace
	const listed = "main /assets authorized=true"
	for name, c := range map[string]struct{ manifests, list, upload string }{
		"issued token":            {issued, listed, "uploads /v2/assets authorized=false"},
		"secret for both":         {withSecret(bothURLs), listed, "uploads /v2/assets authorized=true"},
		"secret for one":          {withSecret(mainURL), "ToolNotAllowed", "ToolNotAllowed"},
		"secret for granted tool": {readOnly(withSecret(mainURL)), listed, "ActionNotAllowed"},
		"forbidden origin":        {issued + guardrail, "GuardrailDenied", "GuardrailDenied"},
		"origin of granted tool":  {readOnly(issued) + guardrail, listed, "ActionNotAllowed"},
	} {
		s := sidecartest.Start(t, c.manifests)
		for method, expected := range map[string]string{"GET": c.list, "POST": c.upload} {
			if _, actual := s.Do(method, "/servers/api/assets", ""); !strings.Contains(actual, expected) {
				t.Errorf("%s, %s: got %s, expected %s", name, method, actual, expected)
			}
		}
	}
}
