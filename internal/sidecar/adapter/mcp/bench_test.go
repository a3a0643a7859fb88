package mcp_test

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
)

// BenchmarkCall runs the client, the sidecar and the server in one process. test/bench compares the
// sidecar by itself with a bare proxy.
func BenchmarkCall(b *testing.B) {
	for _, size := range []int{1 << 10, 1 << 20, 10 << 20} {
		response := `{"jsonrpc":"2.0","id":1,"result":` + buildTextResult(size) + `}`
		for contentType, httpResponse := range map[string][]byte{
			"application/json":  []byte(response),
			"text/event-stream": []byte("event: message\ndata: " + response + "\n\n"),
		} {
			b.Run(fmt.Sprintf("%s/%dKiB", contentType, size>>10), func(b *testing.B) {
				g := &fixture{t: b}
				g.startSidecar(manifestOptions{}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					w.Header().Set("Content-Type", contentType)
					_, _ = w.Write(httpResponse)
				}))
				body := buildToolCall(1, "read_file", `{"path":"/docs/a"}`)
				b.SetBytes(int64(size))
				for b.Loop() {
					clientResponse, err := http.Post(g.URL+endpoint, "application/json", strings.NewReader(body))
					if err != nil {
						b.Fatal(err)
					}
					if n, _ := io.Copy(io.Discard, clientResponse.Body); n < int64(size) {
						b.Fatalf("the response has only %d bytes, expected at least %d", n, size)
					}
					clientResponse.Body.Close()
				}
			})
		}
	}
}

// BenchmarkOpenStreams reports the memory of an idle stream, its client and its server included.
func BenchmarkOpenStreams(b *testing.B) {
	const streams = 1000
	getMemoryInUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse + stats.StackInuse)
	}
	g := startFixture(b, manifestOptions{}, func(r receivedRequest) {
		r.sendEvents(progressNotification)
		r.waitForDisconnect()
	})
	for b.Loop() {
		before := getMemoryInUse()
		open := make([]*eventStream, streams)
		for i := range open {
			open[i] = g.openStream(http.MethodGet, "", sessionHeader...)
		}
		b.ReportMetric((getMemoryInUse()-before)/streams, "B/stream")
		for _, s := range open {
			s.Body.Close()
		}
	}
}
