package httpapi_test

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const (
	uploadTools = `tools: [
  {name: attach, http: {method: POST, path: /files, contentTypes: [multipart/form-data, application/json],
      parameters: [{name: file, in: body, file: true}, {name: extras, in: body, file: true}]},
    inputSchema: {properties: {file: {type: object}, extras: {type: array}, purpose: {type: string},
      link: {type: object, properties: {create: {type: boolean}}}}}},
  {name: put, inputSchema: {properties: {$body: {type: object}, name: {type: string}}},
    http: {method: PUT, path: /assets, query: [name], contentTypes: ["*/*"],
      parameters: [{name: $body, in: body, file: true}]}}]`
	multipartType = "multipart/form-data; boundary=B"
	pngContent    = "\x89PNG\r\n\x1a\n\x00\xff"
)

// formatMultipart joins parts, each of which starts with the parameters of its Content-Disposition.
func formatMultipart(parts ...string) string {
	var body string
	for _, part := range parts {
		body += "--B\r\nContent-Disposition: form-data; " + part + "\r\n"
	}
	return body + "--B--\r\n"
}

func formatFilePart(field, name, contentType, content string) string {
	return fmt.Sprintf("name=%q; filename=%q\r\nContent-Type: %s\r\n\r\n%s", field, name, contentType, content)
}

// describeUpload responds with the parts of a multipart body, or with any other body.
func describeUpload(w http.ResponseWriter, r *http.Request) {
	var text string
	if parts, err := r.MultipartReader(); err != nil {
		body, _ := io.ReadAll(r.Body)
		text = fmt.Sprintf("%s %s %s", r.RequestURI, r.Header.Get("Content-Type"), body)
	} else {
		for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
			content, _ := io.ReadAll(part)
			text += fmt.Sprintf("[%s|%s|%s|%s]", part.FormName(), part.FileName(),
				part.Header.Get("Content-Type"), content)
		}
	}
	fmt.Fprint(w, text)
}

func TestUploadIsCheckedBeforeAnyByteIsSent(t *testing.T) {
	var requestCount atomic.Int32
	url := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		describeUpload(w, r)
	})
	s := sidecartest.Start(t, formatManifests(url, uploadTools, `[
  {tools: [attach], actions: [write], confirm: None, arguments: {purpose: {bind: "'logo'"},
    file.name: {paths: ["*.png"]}, file.type: {schema: {const: image/png}}, file.size: {schema: {maximum: 10}}}},
  {tools: [put], actions: [write], confirm: None, arguments: {$body.size: {schema: {maximum: 10}}}}]`))
	logo := formatFilePart("file", "a.png", "IMAGE/png", pngContent)
	const sentLogo = "[file|a.png|image/png|" + pngContent + "]"
	allowedCount := int32(0)
	for _, c := range []struct{ target, contentType, body, sent, denial string }{
		{body: formatMultipart(logo), sent: "[purpose|||logo]" + sentLogo},
		{
			body: formatMultipart(logo, "name=\"link[create]\"\r\n\r\ntrue",
				formatFilePart("extras", "é.txt", "text/plain", "")),
			sent: "[link[create]|||true][purpose|||logo]" + sentLogo + "[extras|é.txt|text/plain|]",
		},
		{
			body: formatMultipart(formatFilePart("link", "blob", "application/json", `{"create": true}`), logo),
			sent: `[link||application/json|{"create":true}][purpose|||logo]` + sentLogo,
		},
		{
			target: "/assets?name=a", contentType: "image/png", body: pngContent,
			sent: "/assets?name=a image/png " + pngContent,
		},
		{target: "/assets", contentType: "text/csv;charset=UTF-16", sent: "/assets text/csv; charset=UTF-16 "},
		{
			target: "/assets", contentType: "application/json", body: "{not json",
			sent: "/assets application/json {not json",
		},

		{body: formatMultipart(logo, "name=purpose\r\n\r\nother"), denial: "ResourceNotAllowed"},
		{body: formatMultipart(formatFilePart("file", "a.png", "image/png", pngContent+"x")), denial: "file.size"},
		{body: formatMultipart(formatFilePart("file", "a.png", "text/html", "")), denial: "file.type"},
		{body: formatMultipart(formatFilePart("file", "../a.png", "image/png", "")), denial: "file.name"},
		{
			body: formatMultipart("name=file; filename=a.png; filename*=UTF-8''a.sh\r\n" +
				"Content-Type: image/png\r\n\r\n"),
			denial: "file.name",
		},
		{body: formatMultipart(formatFilePart("file", `a.sh"; x=".png`, "image/png", "")), denial: "has a quote"},
		{body: formatMultipart(logo, logo), denial: "is repeated"},
		{
			body:   formatMultipart(logo, formatFilePart("purpose", "a", "text/plain", "logo")),
			denial: "declare it as one",
		},
		{
			body:   formatMultipart(logo, "name=purpose\r\nContent-Transfer-Encoding: base64\r\n\r\nlogo"),
			denial: "Transfer",
		},
		{
			body:   formatMultipart(logo, "name=purpose\r\nContent-Type: text/plain; charset=utf-7\r\n\r\nlogo"),
			denial: "UTF-8",
		},
		{body: formatMultipart(logo, "name=_method\r\n\r\nDELETE"), denial: "_method"},
		{body: formatMultipart("name=\"file[size]\"\r\n\r\n1"), denial: "not a parameter"},
		{body: strings.TrimSuffix(formatMultipart(logo), "--B--\r\n"), denial: "cannot be"},
		{
			contentType: "application/json", body: `{"file":{"name":"a.png","type":"image/png","size":1}}`,
			denial: "is a file",
		},
		{target: "/assets", contentType: "image/png", body: pngContent + "x", denial: "$body.size"},
		{
			target: "/assets", contentType: "application/x-www-form-urlencoded", body: "name=b",
			denial: "this tool takes",
		},
	} {
		method := map[bool]string{true: "POST", false: "PUT"}[c.target == ""]
		status, actual := s.Do(method, "/servers/api"+cmp.Or(c.target, "/files"), c.body,
			"Content-Type", cmp.Or(c.contentType, multipartType))
		if c.denial == "" {
			allowedCount++
			testutil.AssertEqual(t, "upstream request", c.sent, actual)
		} else if status < http.StatusBadRequest || !strings.Contains(actual, c.denial) {
			t.Errorf("%q: got %d %s, expected a denial with %s", c.body, status, actual, c.denial)
		}
	}
	testutil.AssertEqual(t, "upstream request count", allowedCount, requestCount.Load())
	testutil.AssertEqual(t, "recorded arguments", fmt.Sprintf(
		`{"file":{"name":"a.png","sha256":"%x","size":10,"type":"image/png"},"purpose":"logo"}`,
		sha256.Sum256([]byte(pngContent)),
	), string(s.Records()[0].Arguments))
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// TestLargeTransfersTakeConstantMemory counts every allocation of the client, the sidecar and the server.
func TestLargeTransfersTakeConstantMemory(t *testing.T) {
	const size, maxAllocatedBytes = 100 << 20, 8 << 20
	url := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		count, _ := io.Copy(io.Discard, r.Body)
		if count == r.ContentLength && count > size {
			_, _ = io.CopyN(w, zeroReader{}, size)
		}
	})
	s := sidecartest.Start(t, formatManifests(url, uploadTools, allowAll))
	body, pipe := io.Pipe()
	parts := multipart.NewWriter(pipe)
	go func() {
		file, _ := parts.CreateFormFile("file", "large.bin")
		_, _ = io.CopyN(file, zeroReader{}, size)
		_ = parts.WriteField("purpose", "backup")
		pipe.CloseWithError(parts.Close())
	}()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	response := testutil.Must(http.Post(s.URL+"/servers/api/files", parts.FormDataContentType(), body))(t)
	defer response.Body.Close()
	testutil.AssertEqual(t, "downloaded bytes", size, testutil.Must(io.Copy(io.Discard, response.Body))(t))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > maxAllocatedBytes {
		t.Errorf("%d bytes were allocated, expected at most %d", allocated, maxAllocatedBytes)
	}
}

// The requests have no body, so the test would time out if the sidecar read one.
func TestOversizedOrUngrantedUploadIsDeniedBeforeBodyIsRead(t *testing.T) {
	s := sidecartest.Start(t, formatManifests(startServer(t, describeUpload), uploadTools,
		`[{tools: [put], actions: [write], confirm: None}]`))
	for target, expected := range map[string]int{
		"PUT /assets": http.StatusRequestEntityTooLarge, "POST /files": http.StatusForbidden,
	} {
		method, path, _ := strings.Cut(target, " ")
		body, pipe := io.Pipe()
		request := testutil.Must(http.NewRequestWithContext(t.Context(), method, s.URL+"/servers/api"+path, body))(t)
		request.ContentLength = 3 << 30
		request.Header.Set("Content-Type", map[string]string{"PUT": "image/png", "POST": multipartType}[method])
		request.Header.Set("Expect", "100-continue")
		response := testutil.Must(http.DefaultClient.Do(request))(t)
		response.Body.Close()
		pipe.Close()
		testutil.AssertEqual(t, "status of "+target, expected, response.StatusCode)
	}
}
