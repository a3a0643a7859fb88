package httpcall_test

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

const roundTripServerYAML = `
metadata: {name: api}
spec:
  protocol: HTTP
  url: http://127.0.0.1
  tools:
  - name: list_items
    http: {method: GET, path: /items}
    inputSchema: &itemSchema
      type: object
      properties:
        id: {type: string}
        title: {type: string}
        limit: {type: integer}
        price: {type: number}
        dryRun: {type: boolean}
        tags: {type: array, items: {type: string}}
  - {name: get_item, inputSchema: *itemSchema, http: {method: GET, path: "/items/{id}"}}
  - {name: export_items, inputSchema: *itemSchema, http: {method: GET, path: /items/export}}
  - {name: delete_item, inputSchema: *itemSchema, http: {method: DELETE, path: "/items/{id}"}}
  - {name: update_item, inputSchema: *itemSchema, http: {method: PATCH, path: "/items/{id}"}}
  - {name: cancel_order, inputSchema: *itemSchema, http: {method: POST, path: "/orders/{id}:cancel"}}
  - name: create_item
    inputSchema: *itemSchema
    http:
      method: POST
      path: /items/
      query: [dryRun, limit, tags]
      contentTypes: [application/json, application/x-www-form-urlencoded]
  - name: get_report
    http: {method: GET, path: "/reports/{name}.{format}"}
    inputSchema: {type: object}
  - name: put_file
    http: {method: PUT, path: "/files/{path}", contentTypes: [text/plain, application/json-patch+json]}
    inputSchema: {type: object, properties: {path: {type: string, pattern: "[a-z/]+"}, $body: {}}}
  - name: put_blob
    inputSchema:
      type: object
      properties:
        path: {type: string}
        id: {type: array, items: {type: integer}}
        name: {type: string}
        newName: {type: string}
        filter: {type: object}
        color: {type: object, properties: {R: {type: integer}, G: {type: integer}}}
        lines: {type: array, items: {type: object, properties: {sku: {type: string}, count: {type: integer}}}}
        tags: {type: array, items: {type: string}}
        store: {type: array, items: {type: string}}
        theme: {type: string}
        file: {type: object}
    http:
      method: PUT
      path: /blobs/{id}/{path}
      style: deepObject
      query: [name]
      contentTypes: [application/x-www-form-urlencoded, multipart/form-data, application/json]
      parameters:
      - {name: id, in: path, style: matrix, explode: true}
      - {name: path, in: path, multiSegment: true}
      - {name: name, in: body, argument: newName}
      - {name: filter, in: query, contentType: application/json}
      - {name: color, in: query, style: form}
      - {name: tags, in: query, style: pipeDelimited}
      - {name: X-Store, in: header, argument: store}
      - {name: theme, in: cookie}
      - {name: file, in: body, file: true}
  - name: put_lock
    http:
      method: PUT
      path: /blobs/{id}/{path}/lock
      parameters: [{name: id, in: path, style: matrix}, {name: path, in: path, multiSegment: true}]
    inputSchema: {type: object}
  - name: post_image
    http: {method: POST, path: /images, contentTypes: ["image/*"], parameters: [{name: $body, in: body, file: true}]}
    inputSchema: {type: object}
`

// FuzzRequestRoundTrip checks that a request and the request that is built from it have the same tool and
// arguments. Its headers are the lines of a header block, of which the first is the value of Content-Type.
func FuzzRequestRoundTrip(f *testing.F) {
	var server v1alpha1.ToolServer
	testutil.RequireNoError(f, yaml.UnmarshalStrict([]byte(roundTripServerYAML), &server))
	objects := policy.Objects{Servers: []v1alpha1.ToolServer{server}}
	router := httpcall.NewRouter(policy.Compile(policy.Agent{}, objects).Server(server.Name))
	schemas := compileRoundTripSchemas(f, server.Spec.Tools)

	const jsonType, formType = "application/json", "application/x-www-form-urlencoded"
	for _, seed := range []struct {
		method, target, headers, body string
		isAccepted                    bool
	}{
		{"GET", "/items?limit=10&price=1e3&dryRun=true&tags=a,b&tags=c&title=a+%26+b", "", "", true},
		{"GET", "/items/caf%C3%A9%20au%20lait", "", "", true},
		{"GET", "/items/export", "", "", true},
		{"GET", "/reports/sales.csv", "", "", true},
		{"DELETE", "/items/7?id=7&dryRun=false", "", "", true},
		{"PATCH", "/items/7?title=a", jsonType, `{"id": "7", "nested": {"list": [1.50, null]}}`, true},
		{"POST", "/orders/7:cancel", jsonType, `{}`, true},
		{"POST", "/items?dryRun=true", jsonType + "; charset=utf-8", `{"title":"\u00e9","tags":["a","b"]}`, true},
		{"POST", "/items/", formType, "title=a%3Db&price=0.10&tags=a,b&limit=3", true},
		{"PUT", "/files/a%2Fb", "text/plain", "line 1\r\nline 2", true},
		{"PUT", "/files/a", "application/json-patch+json", ` [{"op": "remove", "path": "/a"}] `, true},
		{"POST", "/items", jsonType, `{"limit":1e3}`, true},
		{"GET", "/items/EXPORT", "", "", false},
		{"GET", "/items/a%2Fb", "", "", false},
		{"GET", "/items?limit=1&limit=2", "", "", false},
		{"GET", "/reports/a.b.c", "", "", false},
		{"PATCH", "/items/7", jsonType, `{"id":"8"}`, false},
		{"POST", "/items", formType, "_method=DELETE", false},
		{"POST", "/items", jsonType, `{"title":`, false},
		{"PUT", "/blobs/;id=1;id=2/a/b%2Fc?name=a&R=1&tags=a|b&filter={}", formType, "name=b&lines[0][count]=2", true},
		{"PUT", "/blobs/;id=1/a", jsonType + "\nX-Store: a, b\nCookie: id=1; theme=\"a%20b\"", `{"tags":["a"]}`, true},
		{
			"PUT", "/blobs/;id=1/a", "multipart/form-data; boundary=B",
			"--B\r\nContent-Disposition: form-data; name=file; filename=a.png\r\n\r\n\x89PNG\r\n" +
				"--B\r\nContent-Disposition: form-data; name=\"lines[0][sku]\"\r\n\r\npen\r\n--B--", true,
		},
		{"POST", "/images", "image/png; a=b", "\x89PNG", true},
		{"PUT", "/blobs/;id=1/a%2Flock", formType, "", false},
		{"PUT", "/blobs/;id=1/a", formType, "lines[1][sku]=pen", false},
		{"POST", "/images", "text/html", "a", false},
	} {
		target := testutil.Must(url.ParseRequestURI(seed.target))(f)
		_, err := readRoundTripRequest(f, router, newRequest(seed.method, target, seed.headers, []byte(seed.body)))
		if (err == nil) != seed.isAccepted {
			f.Errorf("parsing the seed %+v returned error %v, expected accepted to be %t", seed, err, seed.isAccepted)
		}
		f.Add(seed.method, seed.target, seed.headers, []byte(seed.body))
	}

	f.Fuzz(func(t *testing.T, method, target, headers string, body []byte) {
		parsed, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		call, err := readRoundTripRequest(t, router, newRequest(method, parsed, headers, body))
		if err != nil {
			return
		}
		written, err := call.BuildRequest(call.Arguments)
		if err != nil {
			return
		}
		// Policy denies arguments that fail decoding or schema validation, so their request is never sent.
		expected, err := strictjson.Decode(call.Arguments)
		if err != nil || schemas[call.Tool].Validate(expected) != nil {
			return
		}
		reread, err := readRoundTripRequest(t, router, &written)
		if err != nil {
			t.Fatalf("the built request %+v is denied: %v", written, err)
		}
		testutil.AssertEqual(t, "tool", call.Tool, reread.Tool)
		testutil.AssertEqual(t, "arguments", expected, testutil.Must(strictjson.Decode(reread.Arguments))(t))
	})
}

func newRequest(method string, target *url.URL, headers string, body []byte) *httpcall.Request {
	contentType, lines, _ := strings.Cut(headers, "\n")
	request := &httpcall.Request{
		Method: method, Path: target.EscapedPath(), Query: target.RawQuery, Header: http.Header{},
		ContentType: contentType, Body: body,
	}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(line, ":")
		request.Header.Add(name, strings.Trim(value, " \t\n"))
	}
	return request
}

func readRoundTripRequest(t testing.TB, router *httpcall.Router, sent *httpcall.Request) (*httpcall.Call, error) {
	request := &http.Request{
		Method: sent.Method, URL: &url.URL{RawQuery: sent.Query},
		Header: http.Header{"Content-Type": {sent.ContentType}, "Cookie": {sent.Cookies}},
		Body:   io.NopCloser(bytes.NewReader(sent.Body)), ContentLength: int64(len(sent.Body)),
	}
	maps.Copy(request.Header, sent.Header)
	if sent.Stream != nil {
		request.Body, request.ContentLength = io.NopCloser(sent.Stream), sent.StreamLength
	}
	call, err := router.ParseHead(request, sent.Path)
	if err != nil {
		return nil, err
	}
	t.Cleanup(call.Close)
	return call, call.ReadBody(httptest.NewRecorder(), request, &httpcall.FileStore{MaxBytes: 1 << 20})
}

// compileRoundTripSchemas returns the input schemas of tools by tool name.
func compileRoundTripSchemas(f *testing.F, tools []v1alpha1.Tool) map[string]*jsonschema.Schema {
	f.Helper()
	compiler, schemas := jsonschema.NewCompiler(), map[string]*jsonschema.Schema{}
	for _, tool := range tools {
		location, document := "urn:tool:"+tool.Name, testutil.Must(strictjson.Decode(tool.InputSchema.Raw))(f)
		testutil.RequireNoError(f, compiler.AddResource(location, document))
		schemas[tool.Name] = testutil.Must(compiler.Compile(location))(f)
	}
	return schemas
}
