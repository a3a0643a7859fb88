package httpapi_test

import (
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

func TestCallerCannotChooseEncodingOfPart(t *testing.T) {
	const tools = `tools: [{name: attach, http: {method: POST, path: /files, contentTypes: [multipart/form-data],
    parameters: [{name: file, in: body, file: true}, {name: owner, in: body, style: deepObject},
      {name: labels, in: body, contentType: application/json}]},
  inputSchema: {properties: {file: {type: object}, title: {type: string}, owner: {type: object},
    tags: {type: array, items: {type: string}}, labels: {type: array, items: {type: string}},
    lines: {type: array, items: {type: object}}, count: {type: integer}}}}]`
	s := sidecartest.Start(t, formatManifests(startServer(t, describeUpload), tools, `[
  {tools: [attach], actions: [write], confirm: None, arguments: {file.name: {paths: ["*.png"], optional: true},
    tags: {schema: {items: {not: {const: admin}}}, optional: true}}}]`))
	formatJSONPart := func(name, text string) string {
		return "name=" + name + "\r\nContent-Type: application/json\r\n\r\n" + text
	}
	const notDocument = "give the parameter that contentType"
	for part, expected := range map[string]string{
		formatJSONPart("labels", `["a,b"]`):                       `[labels||application/json|["a,b"]]`,
		formatJSONPart("lines", `[{"id":1}]`):                     `[lines||application/json|[{"id":1}]]`,
		formatJSONPart("count", `2`):                              `[count||application/json|2]`,
		formatJSONPart("tags", `["a,admin,b"]`):                   notDocument,
		formatJSONPart("title", `"a"`):                            notDocument,
		formatJSONPart("owner", `{"id":"1"}`):                     notDocument,
		formatFilePart("file", "a=?.png", "image/png", ""):        "[file|a=?.png|image/png|]",
		formatFilePart("file", "=?utf-8?q?a.sh?=.png", "a/b", ""): "encoded word",
	} {
		_, actual := s.Do("POST", "/servers/api/files", formatMultipart(part), "Content-Type", multipartType)
		if !strings.Contains(actual, expected) {
			t.Errorf("%q: got %s, expected %s", part, actual, expected)
		}
	}
}

func TestClientHeadersAreAcceptedAndAliasesDenied(t *testing.T) {
	s := sidecartest.Start(t, formatManifests(startServer(t, echoRequest),
		`headers: {X-Api-Version: "2"}, tools: [{name: list, http: {method: GET, path: /items}}]`, allowAll))
	getStatus := func(name, value string) int {
		status, _ := s.Do("GET", "/servers/api/items", "", name, value)
		return status
	}
	for name, value := range map[string]string{
		"Accept-Encoding": "gzip, br", "Connection": "keep-alive", "Keep-Alive": "timeout=5", "Te": "trailers",
		"Sec-Fetch-Mode": "cors", "Kubectl-Command": "kubectl get", "Kubectl-Flags": "-o", "Save-Data": "on",
		"Content-Type": "application/x-www-form-urlencoded", "X-Github-Api-Version": "2022-11-28",
	} {
		testutil.AssertEqual(t, "status with "+name, http.StatusOK, getStatus(name, value))
	}
	// CGI, WSGI and PHP servers read each of these as X-Api-Version.
	for _, name := range []string{"X_Api-Version", "X.Api-Version"} {
		testutil.AssertEqual(t, "status with "+name, http.StatusBadRequest, getStatus(name, "1"))
	}
}
