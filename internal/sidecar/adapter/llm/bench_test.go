package llm_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/llmtest"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

// buildConversation returns a request of about the given size: rounds of a question, a call, a 2 KiB
// result and an answer. One of its tools is removed, and one has a bound argument.
func buildConversation(m mode, size int) string {
	result := strings.Repeat(`{"title": "Minutes of the weekly meeting", "words": 412, "tags": ["café", "plans"]}`+
		"\n", 24)
	prose := strings.Repeat("Most of the notes are about the plans for next quarter. ", 6)
	var history []any
	for round := 0; round < size/3000; round++ {
		id := fmt.Sprintf("call_%024d", round)
		input := object{"days": 7, "owner": "s1001"}
		history = append(history, object{"role": "user", "content": "What did I write last week?"})
		switch m.api {
		case llmtest.Messages:
			history = append(history,
				object{
					"role": "assistant", "content": []any{
						object{"type": "tool_use", "id": id, "name": "read_notes", "input": input},
					},
				},
				object{
					"role": "user", "content": []any{
						object{"type": "tool_result", "tool_use_id": id, "content": result},
					},
				})
		case llmtest.Chat:
			history = append(history,
				object{
					"role": "assistant", "tool_calls": []any{
						object{
							"type": "function", "id": id, "function": object{
								"name": "read_notes", "arguments": encodeJSON(input),
							},
						},
					},
				},
				object{"role": "tool", "tool_call_id": id, "content": result})
		case llmtest.Responses:
			history = append(history,
				object{"type": "function_call", "call_id": id, "name": "read_notes", "arguments": encodeJSON(input)},
				object{"type": "function_call_output", "call_id": id, "output": result})
		}
		history = append(history, object{"role": "assistant", "content": prose})
	}
	history = append(history, object{"role": "user", "content": "And this week?"})
	return m.buildRequestBody(history, object{
		"tools": []any{
			m.buildToolDefinition("read_notes"), m.buildToolDefinition("whoami"), m.buildToolDefinition("purge_all"),
		},
	})
}

// recordResponse returns a response as the scripted model sends it.
func recordResponse(t testing.TB, m mode, scripted modelResponse, body string) []byte {
	request := newRequest(t, http.MethodPost,
		llmtest.Start(t, llmtest.NewSequenceScript(scripted)).URL+string(m.api), body)
	request.Header.Set("X-Api-Key", llmtest.APIKey)
	request.Header.Set("Authorization", "Bearer "+llmtest.APIKey)
	response, err := http.DefaultTransport.RoundTrip(request)
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	recorded, err := io.ReadAll(response.Body)
	testutil.RequireNoError(t, err)
	return recorded
}

// startReplayServer serves one recorded response, so that the provider's cost is negligible.
func startReplayServer(b *testing.B, recorded []byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = w.Write(recorded)
	}))
	b.Cleanup(server.Close)
	return server.URL
}

// benchmarkOverhead times each API directly and through the sidecar. The client and the provider run in the
// same process, so the sidecar's own cost is the difference.
func benchmarkOverhead(b *testing.B, s policyOptions, stream bool, size int, scripted modelResponse, marker string) {
	for _, api := range apis {
		m := mode{api: api, stream: stream}
		provider := startReplayServer(b, recordResponse(b, m, scripted, buildConversation(m, 0)))
		body := buildConversation(m, size)
		sidecar := sidecartest.Start(b, s.buildManifests(api, provider))
		for _, endpoint := range [][2]string{{"direct", provider}, {"sidecar", sidecar.URL + "/servers/model"}} {
			b.Run(path.Base(string(api))+"/"+endpoint[0], func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				var elapsed time.Duration
				lines := bufio.NewReaderSize(nil, 64<<10)
				for b.Loop() {
					elapsed += measureTimeToMarker(b, newRequest(b, http.MethodPost, endpoint[1]+string(api), body),
						lines, []byte(marker))
				}
				if stream {
					b.ReportMetric(float64(elapsed.Microseconds())/float64(b.N), "µs-to-first-token")
				}
			})
		}
	}
}

// measureTimeToMarker reads a complete response, and returns the time until marker arrived.
func measureTimeToMarker(b *testing.B, request *http.Request, lines *bufio.Reader, marker []byte) time.Duration {
	startTime := time.Now()
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	for lines.Reset(response.Body); ; {
		line, err := lines.ReadSlice('\n')
		if bytes.Contains(line, marker) {
			break
		}
		if err != nil {
			b.Fatalf("status %d, expected %q in the response: %v: %s", response.StatusCode, marker, err, line)
		}
	}
	elapsed := time.Since(startTime)
	_, _ = io.Copy(io.Discard, lines)
	return elapsed
}

var greeting = modelResponse{Text: "Hello there, how may I help?"}

func BenchmarkSmallStream(b *testing.B) {
	benchmarkOverhead(b, policyOptions{}, true, 0, greeting, "Hello")
}

func BenchmarkSmallToolCall(b *testing.B) {
	benchmarkOverhead(b, policyOptions{}, false, 0, newToolCallResponse(ownNotes), "read_notes")
}

func BenchmarkConversation1MiB(b *testing.B) {
	benchmarkOverhead(b, policyOptions{}, true, 1<<20, greeting, "Hello")
}

func BenchmarkConversation10MiB(b *testing.B) {
	benchmarkOverhead(b, policyOptions{}, true, 10<<20, greeting, "Hello")
}

func BenchmarkRedactedConversation1MiB(b *testing.B) {
	redacting := policyOptions{
		rules: `- {tools: [read_notes], actions: [read], arguments: {owner: {bind: user.sub}}, redact: {fields: ` +
			`[words]}}`,
	}
	benchmarkOverhead(b, redacting, true, 1<<20, greeting, "Hello")
}
