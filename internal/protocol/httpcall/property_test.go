package httpcall_test

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

// serialization is one way to declare the parameter my_site, whose argument a rule restricts.
type serialization struct {
	location, fields string
	// delimiter is the text at which a server splits an array or an object.
	delimiter string
}

var serializations = []serialization{
	{"path", "", ","},
	{"path", "explode: true", ","},
	{"path", "style: label", ","},
	{"path", "style: label, explode: true", "."},
	{"path", "style: matrix", ","},
	{"path", "style: matrix, explode: true", ";"},
	{"query", "", ","},
	{"query", "style: form", ""},
	{"query", "style: form, explode: false", ","},
	{"query", "style: spaceDelimited", " "},
	{"query", "style: pipeDelimited", "|"},
	{"query", "style: tabDelimited", "\t"},
	{"query", "style: deepObject", ""},
	{"query", "contentType: application/json", ""},
	{"header", "", ","},
	{"header", "explode: true", ","},
	{"cookie", "", ""},
	{"cookie", "explode: false", ","},
	{"cookie", "style: cookie", ""},
	{"body", "", ","},
	{"body", "style: form", ""},
	{"body", "style: pipeDelimited", "|"},
	{"body", "style: deepObject", ""},
}

// valueType has the schema of an argument, a rule's schema that forbids the value bad, and a value to bind.
type valueType struct{ name, schema, denyList, bound string }

var valueTypes = []valueType{
	{"string", "{type: string}", "{not: {const: bad}}", "'ok'"},
	{"array", "{type: array, items: {type: string}}", "{items: {not: {const: bad}}}", "['ok']"},
	{
		"object", "{type: object, properties: {zone: {type: string}}, additionalProperties: {type: string}}",
		"{propertyNames: {not: {const: bad}}, additionalProperties: {not: {const: bad}}}", "{'zone': 'ok'}",
	},
}

type propertyFixture struct {
	serialization
	valueType
	argument string
	isBound  bool
	policy   *policy.Policy
	router   *httpcall.Router
	store    *httpcall.FileStore
}

// newPropertyFixture compiles a tool whose schema admits any other argument, so that it denies no encoding itself.
func newPropertyFixture(t *testing.T, s serialization, v valueType, argument string, isBound bool) *propertyFixture {
	t.Helper()
	path, constraint := "/items", "{optional: true, schema: "+v.denyList+"}"
	if s.location == "path" {
		path = "/items/{my_site}"
	}
	if isBound {
		constraint = fmt.Sprintf("{bind: %q}", v.bound)
	}
	var objects policy.Objects
	testutil.RequireNoError(t, yaml.UnmarshalStrict(fmt.Appendf(nil, `
servers:
- metadata: {name: api}
  spec:
    protocol: HTTP
    url: http://127.0.0.1
    tools:
    - name: t
      inputSchema: {type: object, additionalProperties: true, properties: {%[1]s: %[2]s}}
      http:
        method: POST
        path: %[3]q
        query: [other]
        contentTypes: [application/json, application/x-www-form-urlencoded, multipart/form-data]
        parameters: [{name: my_site, argument: %[1]s, in: %[4]s, %[5]s}]
permissions:
- metadata: {name: p}
  spec: {server: api, rules: [{tools: [t], actions: [write], confirm: None, arguments: {%[1]s: %[6]s}}]}
roles: [{metadata: {name: r}, spec: {serviceAccounts: [agent], permissions: [p]}}]
`, argument, v.schema, path, s.location, s.fields, constraint), &objects))
	for _, problem := range policy.CheckPermission(&objects.Permissions[0], objects) {
		t.Fatalf("%+v %s: %+v, expected no problems", s, v.name, problem)
	}
	compiled := policy.Compile(policy.Agent{ServiceAccount: "agent"}, objects)
	return &propertyFixture{
		serialization: s, valueType: v, argument: argument, isBound: isBound, policy: compiled,
		router: httpcall.NewRouter(compiled.Server("api")), store: &httpcall.FileStore{MaxBytes: 1 << 20},
	}
}

// buildUpstreamRequest returns the request that the sidecar would send, or nil if it is denied.
func (f *propertyFixture) buildUpstreamRequest(request *http.Request) *httpcall.Request {
	call, err := f.router.ParseHead(request, request.URL.EscapedPath())
	if err != nil || call.ReadBody(httptest.NewRecorder(), request, f.store) != nil {
		return nil
	}
	return f.buildRequestIfAllowed(call)
}

func (f *propertyFixture) buildRequestIfAllowed(call *httpcall.Call) *httpcall.Request {
	arguments, err := strictjson.DecodeObject(call.Arguments)
	if err != nil {
		return nil
	}
	decision := f.policy.Decide(new(policy.Caller), policy.Call{Server: "api", Name: "t", Arguments: arguments})
	if !decision.Allowed {
		return nil
	}
	sent, err := call.BuildRequest(strictjson.Encode(decision.Arguments))
	if err != nil {
		return nil
	}
	return &sent
}

func pickItem[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func generateName(random *rand.Rand) string {
	if random.IntN(2) == 0 {
		return "my_site"
	}
	return pickItem(random, "my_site", "my_site", "MY_SITE", "my.site", "my site", " my_site", "my[site", "my_ſite",
		"[my_site]", "my%5Fsite", "site", "zone", "ZONE", "other") +
		pickItem(random, "", "", "", "[]", "[0]", "[1]", "[zone]", "[ZONE]", "[zone][]", "[][zone]",
			".zone", "[", "]", "\x00")
}

func generateText(random *rand.Rand) string {
	text := pickItem(random, "", "", "", "", "zone=", "zone,", "zone|", "zone ", "zone\t", "my_site=")
	for count := 1 + random.IntN(5)/3; count > 0; count-- {
		text += pickItem(random, "ok", "ok", "bad", "b%61d", `"bad"`, `["ok"]`, `["bad"]`, `{"zone":"ok"}`, `"ok"`)
		if count > 1 {
			text += pickItem(random, ",", ", ", " ", "|", "\t", ".", ";", "%2C", "&my_site=", ";my_site=", "\r\n")
		}
	}
	return text
}

func generateValue(random *rand.Rand) any {
	text := generateText(random)
	return pickItem[any](random, text, "ok", []any{text}, []any{"ok", text}, map[string]any{"zone": text},
		map[string]any{generateName(random): text}, map[string]any{text: "ok"})
}

// generateRequest encodes my_site up to three times, most often in its own location.
func (f *propertyFixture) generateRequest(random *rand.Rand) *http.Request {
	escape := pickItem(random, url.QueryEscape, url.PathEscape, strings.NewReplacer(" ", "+", "#", "%23").Replace)
	request := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/items"}, Header: http.Header{}}
	if f.location == "path" {
		prefix := pickItem(random, "", ".", ";", ";my_site=", ";my_site=zone,")
		request.URL.Path += "/" + prefix + pickItem(random, generateText(random), "ok", "zone,ok", "zone=ok")
	}
	var query, form []string
	var body bytes.Buffer
	parts, fields := multipart.NewWriter(&body), map[string]any{}
	for range random.IntN(4) {
		name, text := generateName(random), generateText(random)
		switch pickItem(random, f.location, f.location, f.location, "query", "body", "header", "cookie") {
		case "query":
			query = append(query, escape(name)+"="+escape(text))
		case "header":
			request.Header.Add(name, strings.TrimSpace(text))
		case "cookie":
			request.Header.Add("Cookie", name+"="+escape(text))
		case "body":
			form = append(form, escape(name)+"="+escape(text))
			fields[name] = generateValue(random)
			_ = parts.WriteField(name, text)
		}
	}
	_ = parts.Close()
	contentType := pickItem(random, "application/json", "application/x-www-form-urlencoded",
		parts.FormDataContentType())
	data := body.Bytes()
	if contentType == "application/json" {
		data = strictjson.Encode(fields)
	} else if !strings.HasPrefix(contentType, "multipart/") {
		data = []byte(strings.Join(form, "&"))
	}
	request.URL.RawQuery = strings.Join(query, "&")
	request.Header.Set("Content-Type", contentType)
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
	return request
}

// lenientName matches each name that PHP, Rails, qs or a case-insensitive framework reads as part of my_site.
var lenientName = regexp.MustCompile(`(?i)^[ \[]*my[_. \[]site($|[\[\].\x00])`)

// listServerVisibleValues returns, by location, every value that some server would find for my_site in sent. It shares
// no code with the package.
func (f *propertyFixture) listServerVisibleValues(t *testing.T, sent *httpcall.Request) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	isExplodedObject := f.name == "object" && f.delimiter == "" && !strings.Contains(f.fields, "deep") &&
		!strings.Contains(f.fields, "json")
	addText := func(location, name, text string) {
		var document any
		switch {
		case !lenientName.MatchString(name) && (!isExplodedObject || location != f.location || name != "zone"):
		case strings.Contains(f.fields, "json") && json.Unmarshal([]byte(text), &document) == nil:
			found[location] = append(found[location], listStrings(document)...)
		case f.name == "string" || f.delimiter == "" || strings.Contains(name, "["):
			found[location] = append(found[location], text)
		default:
			for item := range strings.SplitSeq(text, f.delimiter) {
				if location == "header" {
					item = strings.Trim(item, " \t")
				}
				if _, value, isPair := strings.Cut(item, "="); isPair && strings.Contains(f.fields, "explode: true") &&
					(f.name == "object" || f.delimiter == ";") {
					item = value
				}
				found[location] = append(found[location], item)
			}
		}
	}
	addValues := func(location string, values url.Values) {
		for name, texts := range values {
			for _, text := range texts {
				addText(location, name, text)
			}
		}
	}
	if segment, exists := strings.CutPrefix(sent.Path, "/items/"); exists {
		text := testutil.Must(url.PathUnescape(segment))(t)
		switch {
		case strings.Contains(f.fields, "label"), f.delimiter == ";" && f.name != "string":
			text = text[1:]
		case strings.Contains(f.fields, "matrix"):
			text = strings.TrimPrefix(text, ";my_site=")
		}
		addText("path", "my_site", text)
	}
	addValues("query", testutil.Must(url.ParseQuery(sent.Query))(t))
	addValues("header", url.Values(sent.Header))
	for _, cookie := range (&http.Request{Header: http.Header{"Cookie": {sent.Cookies}}}).Cookies() {
		if !strings.Contains(f.fields, "style: cookie") {
			cookie.Value = testutil.Must(url.QueryUnescape(cookie.Value))(t)
		}
		addText("cookie", cookie.Name, cookie.Value)
	}
	switch mediaType, parameters, _ := mime.ParseMediaType(sent.ContentType); mediaType {
	case "application/json":
		var fields map[string]any
		testutil.RequireNoError(t, json.Unmarshal(sent.Body, &fields))
		for name, value := range fields {
			if strings.EqualFold(name, "my_site") {
				found["body"] = append(found["body"], listStrings(value)...)
			}
		}
	case "multipart/form-data":
		reader := multipart.NewReader(bytes.NewReader(sent.Body), parameters["boundary"])
		addValues("body", testutil.Must(reader.ReadForm(1<<20))(t).Value)
	default:
		addValues("body", testutil.Must(url.ParseQuery(string(sent.Body)))(t))
	}
	return found
}

func listStrings(value any) (texts []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case []any:
		for _, item := range value {
			texts = append(texts, listStrings(item)...)
		}
	case map[string]any:
		for _, item := range value {
			texts = append(texts, listStrings(item)...)
		}
	}
	return texts
}

// assertRuleIsSatisfied reports whether sent has a value for my_site.
func (f *propertyFixture) assertRuleIsSatisfied(t *testing.T, input any, sent *httpcall.Request) bool {
	t.Helper()
	found := f.listServerVisibleValues(t, sent)
	// A server does not merge a header or a cookie with a field of the same name.
	if f.location == "header" || f.location == "cookie" {
		found = map[string][]string{f.location: found[f.location]}
	}
	isViolated := f.isBound && !slices.Contains(found[f.location], "ok")
	for _, texts := range found {
		isViolated = isViolated || slices.ContainsFunc(texts, func(text string) bool {
			return text == "bad" || f.isBound && text != "ok" && text != "zone"
		})
	}
	if isViolated {
		t.Fatalf("%s %q of type %s as %s, bound=%t:\n input %s\n sent %+v %s\n read %q\nexpected the server to "+
			"read only values that the rule allows",
			f.location, f.fields, f.name, f.argument, f.isBound, input, sent, sent.Body, found)
	}
	return len(found[f.location]) > 0
}

// TestNoSpellingBypassesRule checks requests, and arguments that are run by id, against a lenient server's reading.
func TestNoSpellingBypassesRule(t *testing.T) {
	const requestCount = 40
	random := rand.New(rand.NewPCG(14, 2))
	for _, s := range serializations {
		for _, v := range valueTypes {
			deliveredCount := 0
			for _, f := range []*propertyFixture{
				newPropertyFixture(t, s, v, "my_site", false), newPropertyFixture(t, s, v, "site", false),
				newPropertyFixture(t, s, v, pickItem(random, "my_site", "site"), true),
			} {
				for range requestCount {
					request := f.generateRequest(random)
					input := fmt.Sprint(request.URL, request.Header)
					if sent := f.buildUpstreamRequest(request); sent != nil && f.assertRuleIsSatisfied(t, input, sent) {
						deliveredCount++
					}
					arguments := strictjson.Encode(map[string]any{
						pickItem(random, f.argument, f.argument, generateName(random)): generateValue(random),
					})
					if call, err := f.router.NewCall("t", arguments, ""); err != nil {
						continue
					} else if sent := f.buildRequestIfAllowed(call); sent != nil {
						f.assertRuleIsSatisfied(t, arguments, sent)
					}
				}
			}
			if deliveredCount == 0 {
				t.Errorf("%+v of type %s: no request delivered the parameter, so nothing was checked", s, v.name)
			}
		}
	}
}
