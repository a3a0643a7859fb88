package contentcoding_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"

	"toolremit.dev/toolremit/internal/shared/contentcoding"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/compresstest"
)

const content = `{"items":["one","two","three","one","two","three"]}`

func newResponse(encoding string, body io.Reader) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(body),
		Header: http.Header{"Content-Encoding": {encoding}},
	}
}

func decodeBytes(ctx context.Context, encoding string, encoded []byte) (string, error) {
	response := newResponse(encoding, bytes.NewReader(encoded))
	if err := contentcoding.DecodeResponse(ctx, response); err != nil {
		return "", err
	}
	defer response.Body.Close()
	decoded, err := io.ReadAll(response.Body)
	return string(decoded), err
}

func TestEachContentEncodingAliasIsDecoded(t *testing.T) {
	for header, format := range map[string]string{
		"gzip": "gzip", "X-GZIP": "gzip", "identity, gzip": "gzip", "deflate": "deflate", "Deflate": "raw deflate",
		"br": "br", "zstd": "zstd",
	} {
		response := newResponse(header, iotest.OneByteReader(bytes.NewReader(compresstest.Encode(format, content))))
		response.Header["Content-Length"] = []string{"40"}
		response.Header["Content-Digest"] = []string{"sha-256=:AAAA:"}
		response.Header["Etag"] = []string{`"1"`}
		testutil.RequireNoError(t, contentcoding.DecodeResponse(t.Context(), response))
		testutil.AssertEqual(t, header, content, string(testutil.Must(io.ReadAll(response.Body))(t)))
		testutil.AssertEqual(t, header+" header", http.Header{"Etag": {`"1"`}}, response.Header)
		testutil.AssertEqual(t, header+" without a body", "", testutil.Must(decodeBytes(t.Context(), header, nil))(t))
	}
}

func TestTruncatedOrExtendedBodyIsAnError(t *testing.T) {
	for _, encoding := range compresstest.Encodings {
		encoded := compresstest.Encode(encoding, content)
		bodies := [][]byte{[]byte(content), append(bytes.Clone(encoded), 'x'), append(bytes.Clone(encoded), content...)}
		for length := 1; length < len(encoded); length++ {
			bodies = append(bodies, encoded[:length])
		}
		expected := "the compressed body is not valid for Content-Encoding " + encoding + ": "
		for _, body := range bodies {
			if _, err := decodeBytes(t.Context(), encoding, body); !strings.HasPrefix(fmt.Sprint(err), expected) {
				t.Errorf("%q: got the error %v, expected the prefix %q", body, err, expected)
			}
		}
	}
}

func TestUnsupportedEncodingIsNamed(t *testing.T) {
	for header, expected := range map[string]string{
		"compress":   "the body's Content-Encoding (compress) is none of gzip, deflate, br and zstd",
		"gzip, br":   "the body's Content-Encoding (gzip, br) applies more than one compression",
		`"<script>"`: "the body's Content-Encoding is none of gzip, deflate, br and zstd",
	} {
		_, err := decodeBytes(t.Context(), header, []byte(content))
		testutil.AssertEqual(t, "response error", expected, fmt.Sprint(err))

		request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(content))
		request.Header.Set("Content-Encoding", header)
		contentcoding.DecodeRequest(request)
		_, err = io.ReadAll(request.Body)
		testutil.AssertEqual(t, "request error", expected, fmt.Sprint(err))
	}
	partial := newResponse("gzip", strings.NewReader("part"))
	partial.StatusCode = http.StatusPartialContent
	testutil.AssertEqual(t, "range error",
		"the response is a range of a body with Content-Encoding gzip, which cannot be decoded in part",
		fmt.Sprint(contentcoding.DecodeResponse(t.Context(), partial)))
}

func TestErrorOfTheConnectionIsKept(t *testing.T) {
	errTimeout := errors.New("timeout")
	for _, encoding := range compresstest.Encodings {
		start := bytes.NewReader(compresstest.Encode(encoding, content)[:12])
		response := newResponse(encoding, io.MultiReader(start, iotest.ErrReader(errTimeout)))
		testutil.RequireNoError(t, contentcoding.DecodeResponse(t.Context(), response))
		_, err := io.ReadAll(response.Body)
		testutil.AssertEqual(t, encoding, "timeout", fmt.Sprint(err))
	}
}

func TestEachEventIsDeliveredBeforeTheNextArrives(t *testing.T) {
	events := []string{"data: one\n\n", "data: two\n\n"}
	assertDelivered := func(encoding string, source *bytes.Buffer, writeEvent func(event string)) {
		// An exhausted source fails, so a decoder that reads ahead never returns the second event.
		response := newResponse(encoding, io.MultiReader(source, iotest.ErrReader(errors.New("read ahead"))))
		testutil.RequireNoError(t, contentcoding.DecodeResponse(t.Context(), response))
		for _, event := range events {
			writeEvent(event)
			received := make([]byte, 100)
			count, err := response.Body.Read(received)
			testutil.RequireNoError(t, err)
			testutil.AssertEqual(t, encoding, event, string(received[:count]))
		}
	}
	for _, encoding := range compresstest.Encodings {
		var source bytes.Buffer
		writer := compresstest.NewWriter(encoding, &source)
		assertDelivered(encoding, &source, func(event string) {
			testutil.Must(io.WriteString(writer, event))(t)
			testutil.RequireNoError(t, writer.Flush())
		})
	}
	for _, encoding := range []string{"gzip", "zstd"} {
		var source bytes.Buffer
		assertDelivered(encoding, &source, func(event string) { source.Write(compresstest.Encode(encoding, event)) })
	}
}

func TestSkippableZstdFramesAreBounded(t *testing.T) {
	_, err := decodeBytes(t.Context(), "zstd", bytes.Repeat([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), 1<<18))
	testutil.AssertEqual(t, "error", "the compressed body is more than 200 times the size of its content",
		fmt.Sprint(err))
}

func TestDecoderStaysWithinTheMemoryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _ := memory.NewBudget(24 << 20).NewContext(t.Context()) // Decoders get 5 MiB.
		encoded := compresstest.Encode("br", content)                // Its window is 4 MiB.
		open := newResponse("br", bytes.NewReader(encoded))
		testutil.RequireNoError(t, contentcoding.DecodeResponse(ctx, open))
		testutil.Must(open.Body.Read(make([]byte, 1)))(t)
		_, err := decodeBytes(ctx, "br", encoded)
		testutil.AssertEqual(t, "a second decoder exceeds the budget", true, errors.Is(err, memory.ErrBudgetExceeded))

		testutil.RequireNoError(t, open.Body.Close())
		for range 2 {
			testutil.AssertEqual(t, "content", content, testutil.Must(decodeBytes(ctx, "br", encoded))(t))
		}
		_, err = decodeBytes(ctx, "br", []byte{0x0f}) // WBITS is 24.
		testutil.AssertEqual(t, "error", "the proxy's memory limit is too low for this message "+
			"(decompressing it needs 17 MiB of a budget of 5 MiB)", fmt.Sprint(err))
	})
	// The frame's header declares a window of 1 GiB.
	_, err := decodeBytes(t.Context(), "zstd", []byte("\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00"))
	testutil.AssertEqual(t, "the window is too large", true, errors.Is(err, zstd.ErrWindowSizeExceeded))
}
