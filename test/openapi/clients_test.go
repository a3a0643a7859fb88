//go:build integration

package openapi

import (
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const png = "\x89PNG\x00\xff"

func runClient(t *testing.T, name string, sidecar *sidecartest.Sidecar) string {
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "node", "clients.ts", name, sidecar.URL+"/servers/api")
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func newExpectedRequest(t *testing.T, method, target, mediaType string, body any) decodedRequest {
	request := testutil.Must(decodeRequest(method, testutil.Must(url.Parse(target))(t), nil, nil))(t)
	request.MediaType = mediaType
	request.Body = body
	return request
}

func TestOctokitCommonOperations(t *testing.T) {
	mock := startMockAPI(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Has("page"):
			fmt.Fprint(w, `[{"number":2}]`)
		case strings.HasSuffix(r.URL.Path, "/issues"):
			// GitHub links to the next page by the repository's ID.
			w.Header().Set("Link",
				"<http://"+r.Host+`/api.github.com/repositories/42/issues?per_page=1&page=2>; rel="next"`)
			fmt.Fprint(w, `[{"number":1}]`)
		default:
			fmt.Fprint(w, "{}")
		}
	})
	selection := openapi.Selection{Tags: []string{"issues", "pulls", "repos"}}
	sidecar := startSidecar(t, openGitHubDocument(t), mock, selection, `[
    {tools: [repos_get-content], actions: [read], arguments: {path: {paths: ["src/**"]}}},
    {tools: [issues_list-for-repo], actions: [read], arguments: {owner: {schema: {const: acme}}}},
    {tools: [repos_upload-release-asset, pulls_create-review], actions: [write], confirm: None}]`)
	testutil.AssertEqual(t, "output", `{"issues":[1,2],"statuses":[200,200,200],"deniedFile":403}`,
		runClient(t, "github", sidecar))
	const repository = "/api.github.com/repos/acme/site"
	testutil.AssertEqual(t, "requests", []decodedRequest{
		newExpectedRequest(t, "GET", repository+"/issues?per_page=1", "", nil),
		newExpectedRequest(t, "GET", repository+"/issues?per_page=1&page=2", "", nil),
		newExpectedRequest(t, "GET", repository+"/contents/src/cmd/main.go?ref=release/1.0", "", nil),
		newExpectedRequest(t, "POST", "/uploads.github.com/repos/acme/site/releases/7/assets?name=logo.png",
			"image/png", png),
		newExpectedRequest(t, "POST", repository+"/pulls/3/reviews", "application/json", object{
			"event": "COMMENT", "comments": []any{object{"path": "src/cmd/main.go", "line": 12.0, "body": "Typo"}},
		}),
	}, mock.takeRequests(), cmpopts.IgnoreUnexported(decodedRequest{}))
}

func TestStripeClientCommonOperations(t *testing.T) {
	mock := startMockAPI(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Has("starting_after"):
			fmt.Fprint(w, `{"object":"list","data":[{"id":"cus_2"}],"has_more":false}`)
		case r.Method == http.MethodGet:
			fmt.Fprint(w, `{"object":"list","data":[{"id":"cus_1"}],"has_more":true}`)
		default:
			fmt.Fprint(w, "{}")
		}
	})
	selection := openapi.Selection{
		Paths: []string{"/v1/customers", "/v1/checkout/sessions", "/v1/files", "/v1/subscriptions/*"},
	}
	sidecar := startSidecar(t, openStripeDocument(t), mock, selection, `[
    {tools: [GetCustomers, PostFiles, "DeleteSubscriptions*"], actions: [read, write, delete], confirm: None},
    {tools: [PostCheckoutSessions], actions: [write], confirm: None,
     arguments: {"line_items[*].quantity": {schema: {maximum: 5}}}}]`)
	testutil.AssertEqual(t, "output", `{"customers":["cus_1","cus_2"],"deniedSession":403}`,
		runClient(t, "stripe", sidecar))
	records := sidecar.Records()
	if message := records[len(records)-1].Message; !strings.Contains(message, "quantity") {
		t.Errorf("got the denial %q, expected one that names quantity", message)
	}
	const (
		firstPage = "/api.stripe.com/v1/customers?limit=1&created[gte]=1700000000&expand[0]=data.default_source"
		formType  = "application/x-www-form-urlencoded"
	)
	testutil.AssertEqual(t, "requests", []decodedRequest{
		newExpectedRequest(t, "GET", firstPage, "", nil),
		newExpectedRequest(t, "GET", firstPage+"&starting_after=cus_1", "", nil),
		newExpectedRequest(t, "POST", "/api.stripe.com/v1/checkout/sessions", formType, url.Values{
			"mode":                                          {"payment"},
			"success_url":                                   {"https://shop.test/done"},
			"metadata[order]":                               {"17"},
			"line_items[0][quantity]":                       {"2"},
			"line_items[0][price_data][currency]":           {"eur"},
			"line_items[0][price_data][unit_amount]":        {"450"},
			"line_items[0][price_data][product_data][name]": {"Pen"},
		}),
		newExpectedRequest(t, "POST", "/files.stripe.com/v1/files", "multipart/form-data",
			url.Values{"purpose": {"business_logo"}, "file": {"logo.png image/png " + png}}),
		newExpectedRequest(t, "DELETE", "/api.stripe.com/v1/subscriptions/sub_1", formType,
			url.Values{"prorate": {"true"}}),
	}, mock.takeRequests(), cmpopts.IgnoreUnexported(decodedRequest{}))
}
