package llm_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const allEndpoints = "endpoints: [Audio, Background, Conversations, FileContent, Files, Images, Moderations]"

// endpointClient sends requests through a sidecar to a handler.
type endpointClient struct{ *sidecartest.Sidecar }

func startEndpoint(t *testing.T, api llmtest.API, s policyOptions, handler http.HandlerFunc) endpointClient {
	upstream := httptest.NewServer(handler)
	t.Cleanup(upstream.Close)
	return endpointClient{sidecartest.Start(t, s.buildManifests(api, upstream.URL))}
}

// send sends the request whose method and path are in line.
func (c endpointClient) send(line, body string, headers ...string) (int, string) {
	method, path, _ := strings.Cut(line, " ")
	return c.Do(method, "/servers/model"+path, body, append(headers, "Remit-User", userHeader)...)
}

func echoRequestLine(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"line":%q}`, r.Method+" "+r.URL.RequestURI())
}

func TestEndpointsPassOnlyIfNamed(t *testing.T) {
	files := []string{"POST /v1/files", "GET /v1/files?after=f", "GET /v1/files/f", "DELETE /v1/files/f"}
	for api, linesByEndpoint := range map[llmtest.API]map[string][]string{
		llmtest.Messages: {"Files": files, "FileContent": {"GET /v1/files/f/content"}},
		llmtest.Chat: {
			"Files":       append(files, "POST /v1/uploads", "POST /v1/uploads/u/parts", "POST /v1/uploads/u/cancel"),
			"FileContent": {"GET /v1/files/f/content", "GET /v1/containers/c/files/f/content"},
			"Moderations": {"POST /v1/moderations"},
			"Images":      {"POST /v1/images/generations", "POST /v1/images/edits"},
			"Audio":       {"POST /v1/audio/speech", "POST /v1/audio/transcriptions"},
			"Background":  {"GET /v1/responses/r", "POST /v1/responses/r/cancel"},
			"Conversations": {
				"GET /v1/conversations/c", "POST /v1/conversations/c/items", "GET /v1/conversations/c/items?order=asc",
				"DELETE /v1/conversations/c/items/i",
			},
			"": {"POST /v1/responses/compact", "GET /v1/models?after=m&limit=2", "GET /v1/models/org%2Fm"},
		},
	} {
		for granted := range linesByEndpoint {
			client := startEndpoint(t, api, policyOptions{permission: "endpoints: [" + granted + "]"}, echoRequestLine)
			for endpoint, lines := range linesByEndpoint {
				for _, line := range lines {
					status, body := client.send(line, "{}")
					if endpoint == granted || endpoint == "" {
						testutil.AssertEqual(t, line, line, getString(decodeJSON(t, body), "line"))
						continue
					}
					testutil.AssertEqual(t, line+" with "+granted, http.StatusForbidden, status)
					assertContains(t, line, body, endpoint, "spec.endpoints")
				}
			}
		}
	}
}

func TestQueryCannotOverrideTheBody(t *testing.T) {
	client := startEndpoint(t, llmtest.Chat, policyOptions{urlPath: "/v1?api-version=preview"}, echoRequestLine)
	status, body := client.send("POST /embeddings?model=big", "{}")
	testutil.AssertEqual(t, "status", http.StatusForbidden, status)
	assertContains(t, "error", body, `\"model\"`)
	_, body = client.send("POST /embeddings?api-version=v1&api-key=placeholder", "{}")
	testutil.AssertEqual(t, "body", `{"line":"POST /v1/embeddings?api-version=preview"}`, body)
}

func TestAzureDeploymentIsCheckedAsAModel(t *testing.T) {
	client := startEndpoint(t, llmtest.Chat, policyOptions{permission: `models: ["small-*"]`}, echoRequestLine)
	for request, expected := range map[string]int{
		`small-1 {}`: http.StatusOK, `small-1 {"model":"small-2"}`: http.StatusOK,
		`big {"model":"small-1"}`: http.StatusForbidden, `small-1 {"model":"big"}`: http.StatusForbidden,
	} {
		deployment, body, _ := strings.Cut(request, " ")
		status, _ := client.send("POST /openai/deployments/"+deployment+"/embeddings?api-version=2024-10-21", body)
		testutil.AssertEqual(t, request, expected, status)
	}
}

func TestFileUploadIsStreamed(t *testing.T) {
	const contentType = "multipart/form-data; boundary=b"
	const size = 33 << 20
	started := make(chan struct{})
	client := startEndpoint(t, llmtest.Chat, policyOptions{permission: allEndpoints},
		func(w http.ResponseWriter, r *http.Request) {
			first, _ := io.CopyN(io.Discard, r.Body, 1)
			close(started)
			rest, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, r.Header.Get("Content-Type"), " ", first+rest)
		})
	reader, writer := io.Pipe()
	go func() {
		chunk := make([]byte, 1<<20)
		for range size / len(chunk) {
			_, _ = writer.Write(chunk)
			// The provider must receive the first chunk before the second is sent.
			<-started
		}
		writer.Close()
	}()
	request := newRequest(t, http.MethodPost, client.URL+"/servers/model/v1/files", "")
	request.Body = reader
	request.Header.Set("Content-Type", contentType)
	_, body := (&agent{t: t}).doRequest(request)
	testutil.AssertEqual(t, "received", fmt.Sprint(contentType, " ", size), body)
}

func TestFormIsCheckedAndEncodedAgain(t *testing.T) {
	client := startEndpoint(t, llmtest.Chat, policyOptions{permission: allEndpoints + "\n  models: [whisper-1]"},
		func(w http.ResponseWriter, r *http.Request) {
			if file, header, err := r.FormFile("file"); err == nil {
				data, _ := io.ReadAll(file)
				fmt.Fprint(w, r.Form, " ", header.Filename, " ", header.Header.Get("Content-Type"), " ", string(data))
			}
		})
	const file = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n" +
		"Content-Type: audio/wav\r\n\r\nRIFF\r\n"
	for fields, expected := range map[string]string{
		"model=whisper-1 include[]=a": "map[include[]:[a] model:[whisper-1]] a.wav audio/wav RIFF",
		"model=big":                   "spec.endpoints and grants the model",
		"model=whisper-1 model=big":   "must be one field",
		"model=whisper-1 models[]=b":  "must be one field",
		"model=whisper-1 Model=big":   "only in case",
		"model=whisper-1 plugins=web": "spec.allowedFields",
	} {
		form := file
		for field := range strings.FieldsSeq(fields) {
			name, value, _ := strings.Cut(field, "=")
			form += fmt.Sprintf("--b\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", name, value)
		}
		_, body := client.send("POST /audio/transcriptions", form+"--b--\r\n",
			"Content-Type", "multipart/form-data; boundary=b")
		assertContains(t, fields, body, expected)
	}
}

const (
	answeredCall   = `{"type":"function_call","id":"fc_1","call_id":"a","name":"whoami","arguments":"{}"}`
	answer         = `{"type":"function_call_output","id":"fco_1","call_id":"a","output":"s1001"}`
	unansweredCall = `{"type":"function_call","id":"fc_2","call_id":"b","name":"purge_all","arguments":"{}"}`
)

func TestStoredCallWithoutAResultIsNeverDelivered(t *testing.T) {
	client := startEndpoint(t, llmtest.Responses, policyOptions{permission: allEndpoints},
		func(w http.ResponseWriter, r *http.Request) {
			switch after := r.URL.Query().Get("after"); {
			case !strings.HasSuffix(r.URL.Path, "/items"):
				fmt.Fprintf(w, `{"output":[%s,%s,%s]}`, answeredCall, unansweredCall, answer)
			case after == "":
				fmt.Fprintf(w, `{"data":[%s,%s]}`, answeredCall, unansweredCall)
			default:
				fmt.Fprintf(w, `{"data":[%s]}`, answer)
			}
		})
	for _, line := range []string{"GET /conversations/c/items", "GET /responses/r", "POST /responses/compact"} {
		_, body := client.send(line, "{}")
		items := slices.Concat(getList(decodeJSON(t, body), "data"), getList(decodeJSON(t, body), "output"))
		assertEqualJSON(t, line, getValue(items, 0), answeredCall)
		testutil.AssertEqual(t, line, "message", getString(items, 1, "type"))
		assertContains(t, line, getString(items, 1, "content", 0, "text"), `[Toolremit did not run "purge_all"`)
	}
	for line, body := range map[string]string{
		"GET /responses/r?stream=true": "",
		"POST /conversations/c/items":  `{"items":[{"type":"item_reference","id":"fc_2"}]}`,
	} {
		status, _ := client.send(line, body)
		testutil.AssertEqual(t, line, http.StatusForbidden, status)
	}
}

func TestItemsAreFilteredBeforeTheyAreStoredOrCompacted(t *testing.T) {
	s := policyOptions{
		permission: allEndpoints, rules: "- {tools: [whoami], actions: [read], redact: {patterns: [s1001]}}",
	}
	client := startEndpoint(t, llmtest.Responses, s, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	})
	const tools = `{"type":"additional_tools","tools":[{"type":"function","name":"purge_all"}]}`
	for path, field := range map[string]string{
		"/conversations": "items", "/conversations/c/items": "items", "/responses/compact": "input",
	} {
		_, body := client.send("POST "+path, fmt.Sprintf(`{%q:[%s,%s,%s]}`, field, tools, answeredCall, answer))
		assertEqualJSON(t, path, getValue(decodeJSON(t, body), field),
			"["+answeredCall+","+strings.Replace(answer, "s1001", "[REDACTED]", 1)+"]")
	}
}

func TestBackgroundResponseNeedsItsEndpointAndNoToolOfTheAgent(t *testing.T) {
	s := policyOptions{
		permission: allEndpoints, tools: "- {name: web_search, action: read}",
		rules: "- {tools: [web_search], actions: [read]}",
	}
	const queued = `{"id":"r","status":"queued","output":[]}`
	f := mode{api: llmtest.Responses}.startFixture(t, s, newRawResponse(http.StatusOK, queued))
	f.setMembers(`"background":true,"tools":[{"type":"web_search"}]`)
	_, body := f.sendPromptRaw("Go.")
	testutil.AssertEqual(t, "response", queued, body)
	f.assertAuditTrail("web_search allow", "web_search ok")
	f.offerTools("whoami")
	f.assertNextRequestDenied(http.StatusForbidden, "tools that the agent runs")
}
