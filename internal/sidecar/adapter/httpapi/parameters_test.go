package httpapi_test

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const (
	formHeader = "Content-Type: application/x-www-form-urlencoded"
	allowAll   = `[{tools: ["*"], actions: [read, write, delete], confirm: None}]`
)

// formatManifests returns a server with the flow-style fields of spec, and a role that has rules on it.
func formatManifests(url, spec, rules string) string {
	return fmt.Sprintf(`
apiVersion: toolremit.dev/v1alpha1
kind: ToolServer
metadata: {name: api}
spec: {protocol: HTTP, url: %q, %s}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: api}
spec: {server: api, rules: %s}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [api]}
`, url, spec, rules)
}

func startServer(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// echoWithHeaders responds with the request's line, its body, and the headers that no client adds by itself.
func echoWithHeaders(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprint(w, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.RequestURI, body)))
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if !slices.Contains([]string{
			"Accept-Encoding", "Authorization", "Content-Length", "Content-Type", "Traceparent", "User-Agent",
		}, name) {
			fmt.Fprintf(w, " | %s: %s", name, strings.Join(r.Header[name], " | "))
		}
	}
}

// requestCase is a request, whose headers are separated by " | ". An allowed one has the arguments that are
// recorded, and the request that the server receives if that differs. A denied one has a part of the denial.
type requestCase struct{ request, headers, body, arguments, sent, denial string }

func assertRequests(t *testing.T, spec, rules string, cases []requestCase) {
	t.Helper()
	s := sidecartest.Start(t, formatManifests(startServer(t, echoWithHeaders), spec, rules))
	var expectedArguments, actualArguments []string
	for _, c := range cases {
		method, target, _ := strings.Cut(c.request, " ")
		var headers []string
		unchanged := strings.TrimSpace(c.request + " " + c.body)
		for line := range strings.SplitSeq(c.headers, " | ") {
			if name, value, found := strings.Cut(line, ": "); found {
				headers = append(headers, name, value)
			}
			if line != "" && line != formHeader {
				unchanged += " | " + line
			}
		}
		status, actual := s.Do(method, "/servers/api"+target, c.body, headers...)
		if c.denial == "" {
			// A server decodes the brackets of a name.
			actual = strings.NewReplacer("%5B", "[", "%5D", "]").Replace(actual)
			testutil.AssertEqual(t, "upstream request for "+unchanged, cmp.Or(c.sent, unchanged), actual)
			expectedArguments = append(expectedArguments, c.arguments)
		} else if status < http.StatusBadRequest || !strings.Contains(actual, c.denial) {
			t.Errorf("%.200s: got %d %s, expected a denial with %s", unchanged, status, actual, c.denial)
		}
	}
	isSent := map[string]bool{}
	records := s.Records()
	for _, record := range records {
		isSent[record.Call] = isSent[record.Call] || record.Outcome == audit.OutcomeOK
	}
	for _, record := range records {
		if record.Type == audit.TypeDecision && isSent[record.Call] {
			actualArguments = append(actualArguments, string(record.Arguments))
		}
	}
	testutil.AssertEqual(t, "recorded arguments", expectedArguments, actualArguments)
}

func TestHeaderParametersAreArguments(t *testing.T) {
	assertRequests(t, `headers: {X-Region: eu, Acme-Version: "2"}, parameters: [{name: X-Account, in: header}], tools: [
  {name: stock, inputSchema: {properties: {X-Store: {type: string}, theme: {type: string}}},
    http: {method: GET, path: /stock, parameters: [{name: X-Store, in: header}, {name: theme, in: cookie}]}},
  {name: person, http: {method: GET, path: /person}}]`,
		`[{tools: [stock], actions: [read], arguments: {X-Store: {bind: "'north'"}}},
  {tools: [person], actions: [read], redact: {fields: [phone]}}]`,
		func() (cases []requestCase) {
			const (
				north, sent = `{"X-Store":"north"}`, "GET /stock | Acme-Version: 2 | X-Region: eu | X-Store: north"
				undeclared  = "is not a parameter of this tool"
			)
			for _, ignored := range []string{
				"", "x-store: north", "X-Region: eu", "Acme-Version: 3", "Cookie: session=1", "X-Stainless-Os: Linux",
				"Sec-Fetch-Mode: cors", "X-Stripe-Client-Telemetry: {}", "Private-Token: placeholder",
			} {
				c := requestCase{request: "GET /stock", headers: ignored, arguments: north, sent: sent}
				cases = append(cases, c)
			}
			return append(cases, []requestCase{
				{
					request:   "GET /stock",
					headers:   "X-Account: a1 | Stripe-Version: 1 | Cookie: session=1; theme=a%20b",
					arguments: `{"X-Account":"a1","X-Store":"north","theme":"a b"}`,
					sent: "GET /stock | Acme-Version: 2 | Cookie: theme=a%20b | Stripe-Version: 1 | X-Account: a1 | " +
						"X-Region: eu | X-Store: north",
				},
				{request: "GET /stock", headers: "X-Store: south", denial: "ResourceNotAllowed"},
				{request: "GET /stock", headers: "X-Store: north | X-Store: south", denial: "is repeated"},
				{request: "GET /stock", headers: "Cookie: theme=a; theme=b", denial: "is repeated"},
				{request: "GET /stock?X-Store=north", denial: "must be sent as the header parameter"},
				{request: "GET /stock", headers: "X_Store: south", denial: undeclared},
				{request: "GET /stock", headers: "Stripe-Account: a1", denial: "Stripe-Account " + undeclared},
				{request: "GET /stock", headers: "X-Region: us", denial: "X-Region " + undeclared},
				{request: "GET /person", headers: "Stripe-Version: 1", denial: "Stripe-Version " + undeclared},
			}...)
		}())
}

// TestEveryStyleIsReadAndWritten sends each encoding, and has a rule fill in the same value where it can.
func TestEveryStyleIsReadAndWritten(t *testing.T) {
	schemas := []string{"{type: string}", "{type: array, items: {type: integer}}", "{type: object, properties: " +
		"{G: {type: integer}, R: {type: string}}}"}
	values := []string{`"blue"`, `[3,4]`, `{"G":2,"R":"x"}`}
	var tools, rules []string
	var cases []requestCase
	for i, style := range []struct {
		fields    string
		spellings []string
	}{
		{"in: path", []string{"blue", "3,4", "G,2,R,x"}},
		{"in: path, explode: true", []string{"blue", "3,4", "G=2,R=x"}},
		{"in: path, style: label", []string{".blue", ".3,4", ".G,2,R,x"}},
		{"in: path, style: label, explode: true", []string{".blue", ".3.4", ".G=2.R=x"}},
		{"in: path, style: matrix", []string{";C=blue", ";C=3,4", ";C=G,2,R,x"}},
		{"in: path, style: matrix, explode: true", []string{";C=blue", ";C=3;C=4", ";G=2;R=x"}},
		{"in: query", []string{"C=blue", "C=3&C=4", "C[G]=2&C[R]=x"}},
		{"in: query, style: form", []string{"C=blue", "C=3&C=4", "G=2&R=x"}},
		{"in: query, explode: false", []string{"C=blue", "C=3,4", "C=G,2,R,x"}},
		{"in: query, style: spaceDelimited", []string{"C=blue", "C=3%204", "C=G%202%20R%20x"}},
		{"in: query, style: pipeDelimited", []string{"C=blue", "C=3%7C4", "C=G%7C2%7CR%7Cx"}},
		{"in: query, style: pipeDelimited, explode: true", []string{"C=blue", "C=3&C=4", "G=2&R=x"}},
		{"in: query, style: tabDelimited", []string{"C=blue", "C=3%094"}},
		{"in: query, style: deepObject", []string{"C=blue", "C[]=3&C[]=4", "C[G]=2&C[R]=x"}},
		{"in: query, contentType: application/json", []string{"C=%22blue%22", "C=[3%2C4]"}},
		{"in: querystring, contentType: application/json", []string{"%22blue%22", "[3%2C4]"}},
		{"in: header", []string{"blue", "3,4", "G,2,R,x"}},
		{"in: header, explode: true", []string{"blue", "3,4", "G=2,R=x"}},
		{"in: cookie", []string{"C=blue", "C=3; C=4", "G=2; R=x"}},
		{"in: cookie, style: cookie, explode: false", []string{"C=blue", "C=3,4", "C=G,2,R,x"}},
		{"in: body, style: form", []string{"C=blue", "C=3&C=4", "G=2&R=x"}},
		{"in: body, explode: false", []string{"C=blue", "C=3,4", "C=G,2,R,x"}},
		{"in: body, style: deepObject", []string{"C=blue", "C[]=3&C[]=4", "C[G]=2&C[R]=x"}},
	} {
		for j, encoding := range style.spellings {
			name := fmt.Sprintf("t%d_%d", i, j)
			c := requestCase{request: "POST /" + name, arguments: `{"C":` + values[j] + "}"}
			filled, path := c, "/"+name
			switch location, _, _ := strings.Cut(style.fields[len("in: "):], ","); location {
			case "path":
				path += "/{C}"
				c.request += "/" + encoding
			case "header":
				c.headers = "C: " + encoding
				filled.sent = c.request + " | " + c.headers
			case "cookie":
				c.headers = "Cookie: " + encoding
				filled.sent = c.request + " | " + c.headers
			case "body":
				c.headers, c.body = formHeader, encoding
				filled.sent = c.request + " " + encoding
			default:
				c.request += "?" + encoding
				filled.sent = c.request
			}
			if cases = append(cases, c); filled.sent != "" {
				cases = append(cases, filled)
			}
			tools = append(tools, fmt.Sprintf(`{name: %s, inputSchema: {properties: {C: %s}}, http: {method: POST,
  path: %q, contentTypes: [application/x-www-form-urlencoded], parameters: [{name: C, %s}]}}`,
				name, schemas[j], path, style.fields))
			expression := strings.ReplaceAll(values[j], `"`, "'")
			rules = append(rules, fmt.Sprintf(
				`{tools: [%s], actions: [write], confirm: None, arguments: {C: {bind: %q}}}`, name, expression))
		}
	}
	assertRequests(t, "tools: ["+strings.Join(tools, ",\n  ")+"]", "["+strings.Join(rules, ",\n  ")+"]", cases)
}

func TestNestedBracketsAreChecked(t *testing.T) {
	var elevenItems []string
	for i := range 11 {
		elevenItems = append(elevenItems, fmt.Sprintf("expand[%d]=a", i))
	}
	assertRequests(t, `tools: [
  {name: list, http: {method: GET, path: /orders, style: deepObject}, inputSchema: &schema {properties: {
    age: {anyOf: [{type: integer}, {type: object, properties: {max: {type: integer}}}]},
    expand: {type: array, items: {type: string}},
    has: {anyOf: [{type: string}, {type: array, items: {enum: [patch]}}]},
    metadata: {type: object, additionalProperties: {type: string}},
    lines: {anyOf: [{type: string, enum: [""]},
      {type: array, items: {type: object, properties: {sku: {type: string}, count: {type: integer}}}}]}}}},
  {name: plain, http: {method: GET, path: /plain}, inputSchema: *schema},
  {name: create, inputSchema: *schema,
    http: {method: POST, path: /orders, style: deepObject, contentTypes: [application/x-www-form-urlencoded]}},
  {name: cancel, inputSchema: *schema,
    http: {method: DELETE, path: /orders, style: deepObject, contentTypes: [application/x-www-form-urlencoded]}}]`,
		`[{tools: [list, plain, cancel], actions: [read, delete], confirm: None,
    arguments: {age.max: {optional: true, schema: {maximum: 30}}}},
  {tools: [create], actions: [write], confirm: None,
    arguments: {metadata.owner: {bind: "'ada'"}, "lines[*].sku": {optional: true, schema: {const: pen}}}}]`,
		[]requestCase{
			{request: "GET /orders?age[max]=30&expand[]=a", arguments: `{"age":{"max":30},"expand":["a"]}`},
			{request: "GET /orders?lines=&metadata[5]=a", arguments: `{"lines":"","metadata":{"5":"a"}}`},
			{request: "GET /orders?lines[][sku]=pen", arguments: `{"lines":[{"sku":"pen"}]}`},
			{
				request:   "GET /orders?" + strings.Join(elevenItems, "&"),
				arguments: `{"expand":[` + strings.Repeat(`"a",`, 10) + `"a"]}`,
			},
			{request: "GET /plain?has=patch", arguments: `{"has":["patch"]}`},
			{request: "GET /plain?has=other", arguments: `{"has":"other"}`},
			{request: "GET /plain?age[max]=30", arguments: `{"age":{"max":30}}`},
			{request: "DELETE /orders?expand[0]=a", sent: "DELETE /orders expand[0]=a", arguments: `{"expand":["a"]}`},
			{
				request: "POST /orders", headers: formHeader, body: "lines[0][sku]=pen&lines[0][count]=2&metadata[a]=b",
				sent:      "POST /orders lines[0][sku]=pen&lines[0][count]=2&metadata[a]=b&metadata[owner]=ada",
				arguments: `{"lines":[{"count":2,"sku":"pen"}],"metadata":{"a":"b","owner":"ada"}}`,
			},
			{request: "GET /orders?age[max]=31", denial: "ResourceNotAllowed"},
			{request: "GET /orders?age%5Bmax%5D=31", denial: "ResourceNotAllowed"},
			{request: "GET /orders?age[MAX]=31", denial: "InvalidArguments"},
			{request: "GET /orders?age[max]=1&age[max]=31", denial: "is repeated"},
			{request: "GET /orders?age=1&age[max]=31", denial: "two forms"},
			{request: "GET /orders?expand[]=a&expand[0]=b", denial: "two forms"},
			{request: "GET /orders?expand[999999999]=a", denial: "has no item 0"},
			{request: "GET /orders?age[max]x=31", denial: "unpaired brackets"},
			{request: "GET /orders?age.max=31", denial: "not a parameter"},
			{request: "GET /orders?lines[][sku]=a&lines[][count]=1", denial: "number the items"},
			{request: "GET /orders?metadata" + strings.Repeat("[a]", 33) + "=1", denial: "more than 32 levels"},
			{request: "GET /plain?expand[]=a", denial: "the style deepObject"},
			{
				request: "POST /orders", headers: formHeader, body: "lines[0][sku]=pen&lines[1][sku]=ink",
				denial: "ResourceNotAllowed",
			},
			{request: "POST /orders", headers: formHeader, body: "metadata[owner]=eve", denial: "ResourceNotAllowed"},
			{
				request: "POST /orders", headers: formHeader, body: strings.Repeat("expand[]=a&", 10_001),
				denial: "more than 10000 parameters",
			},
		})
}

func TestPathsRuleAppliesToMultiSegmentParameter(t *testing.T) {
	const ambiguous, notAllowed = "InvalidArguments", "ResourceNotAllowed"
	assertRequests(t, `tools: [
  {name: file, inputSchema: {properties: {repo: {type: string}, path: {type: string, minLength: 0}}},
    http: {method: GET, path: "/{repo}/contents/{path}",
      parameters: [&path {name: path, in: path, multiSegment: true}]}},
  {name: root, inputSchema: {properties: {path: {type: string, minLength: 0}}},
    http: {method: GET, path: "/r/tree/{path}", parameters: [*path]}},
  {name: branch, http: {method: GET, path: "/r/branches/{path}", parameters: [*path]}},
  {name: drop, http: {method: DELETE, path: "/r/branches/{path}", parameters: [*path]}},
  {name: protection, http: {method: GET, path: "/r/branches/{path}/protection", parameters: [*path]}},
  {name: run, http: {method: GET, path: "/jobs/{path}:run", parameters: [*path]}},
  {name: copy, http: {method: GET, path: "/copy/{path}/to/{target}",
    parameters: [*path, {name: target, in: path, multiSegment: true}]}}]`,
		`[{tools: [file], actions: [read], arguments: {path: {paths: ["src/**"], except: ["**/*.key"]}}},
  {tools: [root, branch, drop, run, copy], actions: [read, delete], confirm: None}]`,
		[]requestCase{
			{request: "GET /r/contents/src/main.go", arguments: `{"path":"src/main.go","repo":"r"}`},
			{
				request: "GET /r/contents/src%2Fa%20b%2Fc.go", sent: "GET /r/contents/src/a%20b/c.go",
				arguments: `{"path":"src/a b/c.go","repo":"r"}`,
			},
			{request: "GET /r/tree/", arguments: `{"path":""}`},
			{request: "GET /r/branches/fix/a", arguments: `{"path":"fix/a"}`},
			{request: "GET /jobs/a/b/c:run", arguments: `{"path":"a/b/c"}`},
			{request: "GET /copy/a/b/to/c/d", arguments: `{"path":"a/b","target":"c/d"}`},
			{request: "GET /r/contents/docs/a.md", denial: notAllowed},
			{request: "GET /r/contents/", denial: notAllowed},
			{request: "GET /r/contents/src/a/tls.KEY", denial: notAllowed},
			{request: "GET /r/contents/src/tls.key;v=1", denial: notAllowed},
			{request: "GET /r/contents/src/../docs/a.md", denial: ambiguous},
			{request: "GET /r/contents/src%2F..%2Fdocs", denial: ambiguous},
			{request: "GET /r/contents/src/%252e%252e/docs", denial: ambiguous},
			{request: "GET /r/contents/src/a%252Fb", denial: ambiguous},
			{request: "GET /r/contents/src%2F%2Fa", denial: ambiguous},
			{request: "GET /r/contents/%2Fsrc/a", denial: ambiguous},
			{request: "GET /r%2Fx/contents/src/a", denial: ambiguous},
			{request: "GET /r/branches/", denial: "ToolNotAllowed"},
			{request: "GET /r/branches/fix/a/protection", denial: "ToolNotAllowed"},
			{request: "GET /r/branches/fix/a%2Fprotection", denial: ambiguous},
			{request: "GET /r/branches/fix/a/Protection.json", denial: ambiguous},
			{request: "DELETE /r/branches/fix/a/protection", denial: ambiguous},
			{request: "DELETE /r/branches/fix/a/", denial: "must not end with a slash"},
			{request: "GET /copy/a/to/b/to/c", denial: "more than one way"},
			{request: "GET /copy/a%2Fto%2Fb/to/c", denial: ambiguous},
			{request: "GET /r/branches" + strings.Repeat("/a", 63), denial: "ToolNotAllowed"},
		})
}

func TestOneNameInTwoLocationsIsTwoArguments(t *testing.T) {
	assertRequests(t, `tools: [
  {name: rename,
    inputSchema: &schema {additionalProperties: true, properties: {name: {type: string}, tag: {type: string}}},
    http: {method: PUT, path: "/tags/{name}", parameters: [{name: name, in: path, argument: tag}]}},
  {name: copy, inputSchema: *schema,
    http: {method: POST, path: "/tags/{name}", parameters: [{name: name, in: body, argument: tag}]}}]`,
		`[{tools: [rename], actions: [write], confirm: None,
    arguments: {tag: {schema: {const: old}}, name: {bind: "'new'"}}},
  {tools: [copy], actions: [write], confirm: None, arguments: {tag: {bind: "'new'"}}}]`,
		[]requestCase{
			{request: "PUT /tags/old", body: `{"name":"new"}`, arguments: `{"name":"new","tag":"old"}`},
			{request: "POST /tags/old", sent: `POST /tags/old {"name":"new"}`, arguments: `{"name":"old","tag":"new"}`},
			{request: "PUT /tags/other", body: `{"name":"new"}`, denial: "ResourceNotAllowed"},
			{request: "PUT /tags/old", body: `{"name":"other"}`, denial: "ResourceNotAllowed"},
			{request: "PUT /tags/other", body: `{"tag":"old"}`, denial: "must be sent as the path parameter"},
			{request: "POST /tags/old?name=old", denial: "does not declare it"},
			{request: "POST /tags/old", body: `{"NAME":"other"}`, denial: "does not declare it"},
		})
}
