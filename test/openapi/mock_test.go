//go:build integration

package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"toolremit.dev/toolremit/internal/cli/discover"
	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// decodedRequest is what a server reads from a request.
type decodedRequest struct {
	Method string
	// Segments are decoded one by one. The first is the host of the document's server.
	Segments  []string
	Query     url.Values
	MediaType string
	// Body is a JSON value, the fields of a form, or a string.
	Body any

	header http.Header
}

func decodeRequest(method string, target *url.URL, header http.Header, body []byte) (r decodedRequest, err error) {
	r = decodedRequest{Method: method, Query: target.Query(), header: header}
	for segment := range strings.SplitSeq(strings.TrimPrefix(target.EscapedPath(), "/"), "/") {
		decoded, _ := url.PathUnescape(segment)
		r.Segments = append(r.Segments, decoded)
	}
	if len(body) == 0 {
		return r, nil
	}
	var parameters map[string]string
	if r.MediaType, parameters, err = mime.ParseMediaType(header.Get("Content-Type")); err != nil {
		return r, err
	}
	switch r.MediaType {
	case "application/json":
		err = json.Unmarshal(body, &r.Body)
	case "application/x-www-form-urlencoded":
		r.Body, err = url.ParseQuery(string(body))
	case "multipart/form-data":
		r.Body, err = decodeParts(multipart.NewReader(bytes.NewReader(body), parameters["boundary"]))
	default:
		r.Body = string(body)
	}
	return r, err
}

// decodeParts returns a file as its name, its type and its content.
func decodeParts(reader *multipart.Reader) (url.Values, error) {
	for fields := (url.Values{}); ; {
		part, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			return fields, nil
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, err
		}
		if part.FileName() != "" {
			content = fmt.Appendf(nil, "%s %s %s", part.FileName(), part.Header.Get("Content-Type"), content)
		}
		fields.Add(part.FormName(), string(content))
	}
}

// mockAPI mocks every host of an API: it serves https://HOST/PATH at /HOST/PATH.
type mockAPI struct {
	URL string

	mu       sync.Mutex
	requests []decodedRequest
}

func startMockAPI(t *testing.T, respond http.HandlerFunc) *mockAPI {
	mock := new(mockAPI)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, readErr := io.ReadAll(r.Body)
		request, err := decodeRequest(r.Method, r.URL, r.Header, body)
		if err = errors.Join(readErr, err); err != nil {
			http.Error(w, "the mock cannot decode the request: "+err.Error(), http.StatusBadRequest)
			return
		}
		mock.mu.Lock()
		mock.requests = append(mock.requests, request)
		mock.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		respond(w, r)
	}))
	t.Cleanup(server.Close)
	mock.URL = server.URL
	return mock
}

// takeRequests returns the requests since its previous call.
func (m *mockAPI) takeRequests() []decodedRequest {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests := m.requests
	m.requests = nil
	return requests
}

// mapURL returns the mock's URL for that of a real server.
func (m *mockAPI) mapURL(serverURL string) string {
	_, location, _ := strings.Cut(serverURL, "://")
	return m.URL + "/" + strings.TrimSuffix(location, "/")
}

const allowAllRules = `[{tools: ["*"], actions: [read, write, delete], confirm: None}]`

// startSidecar imports d as the ToolServer "api", with every server URL replaced by the mock's.
func startSidecar(
	t *testing.T, d *document, mock *mockAPI, selection openapi.Selection, rules string,
) *sidecartest.Sidecar {
	readFile := func(name string) ([]byte, error) { return fs.ReadFile(d.files, name) }
	catalog := testutil.Must(discover.Import(testutil.Must(readFile(d.rootPath))(t), discover.Options{
		Selection: selection,
		Files:     openapi.Files{DocumentPath: d.rootPath, Read: readFile},
	}))(t)
	catalog.Spec.URL = mock.mapURL(catalog.Spec.URL)
	for _, tool := range catalog.Spec.Tools {
		if tool.HTTP.URL != "" {
			tool.HTTP.URL = mock.mapURL(tool.HTTP.URL)
		}
	}
	return sidecartest.Start(t, string(testutil.Must(catalog.EncodeManifest("api", "", false))(t))+`---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: api}
spec: {server: api, rules: `+rules+`}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: agent}
spec: {serviceAccounts: [agent], permissions: [api]}
`)
}
