package mcp_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestToolWithLooseSchemaIsListedAndCallable(t *testing.T) {
	for loose, repaired := range map[string]string{
		`{"type":"object","properties":{"count":{}},"required":null}`: `{"type":"object","properties":{"count":{}}}`,
		`{"type":"object","properties":[]}`:                           `{"type":"object","properties":{}}`,
		`{"type":"object","properties":{"count":{"minimum":0,"exclusiveMinimum":true}}}`: `{"type":"object",` +
			`"properties":{"count":{"exclusiveMinimum":0}}}`,
	} {
		definition := `{"name":"list_notes","inputSchema":` + loose + `,"outputSchema":` + loose + `}`
		g := startFixture(t, manifestOptions{
			tools: fmt.Sprintf("{name: list_notes, action: read, digest: %q, inputSchema: %s}",
				computeDigest(definition), loose),
			rules: fewerTools.rules,
		}, func(r receivedRequest) {
			if r.method() == "tools/list" {
				r.respond(buildToolList(definition))
			} else {
				respondDone(r)
			}
		})
		g.post(buildRequest(1, "tools/list", "")).
			assertContains(`{"name":"list_notes","inputSchema":` + repaired + `,"outputSchema":` + repaired + `}`)
		g.post(buildToolCall(2, "list_notes", "{}")).assertSucceeded()
	}
}

// writeCompressed writes each chunk as soon as it is yielded, in one gzip stream.
func (r receivedRequest) writeCompressed(contentType string, chunks func(yield func(string) bool)) {
	r.w.Header().Set("Content-Type", contentType)
	r.w.Header().Set("Content-Encoding", "gzip")
	compressor := gzip.NewWriter(r.w)
	defer compressor.Close()
	for chunk := range chunks {
		_, _ = io.WriteString(compressor, chunk)
		_ = compressor.Flush()
		_ = http.NewResponseController(r.w).Flush()
	}
}

func TestCompressedMessagesAreDecodedWithinTheLimit(t *testing.T) {
	s := redactionOptions
	s.server = "maxMessageBytes: 4096,"
	g := startFixture(t, s, func(r receivedRequest) {
		result := privateResult
		if r.Members.GetString("name") == "read_file" {
			result = buildTextResult(1 << 20)
		}
		r.writeCompressed("application/json", slices.Values([]string{r.buildResponse(result)}))
	})
	var request strings.Builder
	compressor := gzip.NewWriter(&request)
	_, _ = io.WriteString(compressor, buildToolCall(1, "list_notes", "{}"))
	testutil.RequireNoError(t, compressor.Close())
	g.post(request.String(), append(buildUserHeader("ada"), "Content-Encoding", "gzip")...).
		assertContains("s1001").assertOmits(privateSSN)
	testutil.AssertEqual(t, "forwarded body", buildToolCall(1, "list_notes", "{}"), g.getLastRequest().body)
	g.post(buildToolCall(2, "read_file", "{}"), buildUserHeader("ada")...).
		assertDenied("Unavailable").assertContains("limit of 4096 bytes")
}

func TestCompressedStreamIsRelayedEventByEvent(t *testing.T) {
	for method, body := range map[string]string{
		http.MethodGet: "", http.MethodPost: buildToolCall(1, "list_notes", "{}"),
	} {
		received := make(chan struct{})
		g := startFixture(t, manifestOptions{}, func(r receivedRequest) {
			r.writeCompressed("text/event-stream", func(yield func(string) bool) {
				yield("data: " + progressNotification + "\n\n")
				<-received
				yield(`data: {"jsonrpc":"2.0","id":1,"result":` + doneResult + "}\n\n")
			})
		})
		stream := g.openStream(method, body, sessionHeader...)
		stream.readEvent().assertContains(progressNotification)
		close(received)
		stream.readRemaining().assertContains(doneResult)
	}
}
