//go:build integration

package sidecar_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"toolremit.dev/toolremit/internal/shared/contentcoding"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/compresstest"
)

// newDecompressionBomb returns 64 MiB of spaces in encoding. Formats that can be concatenated are repeated to 1 GiB.
func newDecompressionBomb(encoding string) []byte {
	if encoding == "gzip" || encoding == "zstd" {
		return bytes.Repeat(compresstest.Encode(encoding, strings.Repeat(" ", 8<<20)), 128)
	}
	return compresstest.Encode(encoding, strings.Repeat(" ", 64<<20))
}

func TestCompressionBombStopsAtTheRatioLimit(t *testing.T) {
	for _, encoding := range compresstest.Encodings {
		response := &http.Response{
			Header: http.Header{"Content-Encoding": {encoding}}, ContentLength: -1,
			Body: io.NopCloser(bytes.NewReader(newDecompressionBomb(encoding))),
		}
		testutil.RequireNoError(t, contentcoding.DecodeResponse(t.Context(), response))
		count, err := io.Copy(io.Discard, response.Body)
		const expected = "the compressed body expands to more than 32 MiB and 200 times its size"
		if err == nil || err.Error() != expected || count > 60<<20 {
			t.Errorf("%s: got %v after %d bytes, expected %q within 60 MiB", encoding, err, count, expected)
		}
	}
}

func TestCompressionBombIsDeniedOnEveryProtocol(t *testing.T) {
	bomb := newDecompressionBomb("zstd")
	var requestCount atomic.Int32
	s := startCompressionSidecar(t, func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "zstd")
		_, _ = w.Write(bomb)
	})
	for _, name := range []string{"HTTP", "MCP", "LLM"} {
		status, _ := postCompressed(s, compressedExchanges[name].path, "zstd", bomb)
		testutil.AssertEqual(t, name+" status", http.StatusRequestEntityTooLarge, status)
	}
	testutil.AssertEqual(t, "upstream requests", 0, requestCount.Load())

	for _, name := range []string{"MCP", "LLM"} {
		exchange := compressedExchanges[name]
		_, body := postCompressed(s, exchange.path, "identity", []byte(exchange.request))
		if !strings.Contains(body, "Unavailable") {
			t.Errorf("%s: got %.300s, expected the reason Unavailable", name, body)
		}
	}
}
