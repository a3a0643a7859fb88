package httpclient_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/testutil"
)

// FuzzDirectResponse checks that Send and http.Transport read the same status and body from a raw response
// whenever both succeed, and that Send never reads leftover bytes as the response to the next request.
func FuzzDirectResponse(f *testing.F) {
	// A larger request would use http.Transport, and a larger response might arrive in several TCP segments.
	const maxResponseBytes = 12 << 10
	const statusLine = "HTTP/1.1 200 OK\r\n"
	chunkedHeader := statusLine + "Transfer-Encoding: chunked\r\n\r\n"
	complete, leftover := formatRawResponse("ok"), formatRawResponse("leftover")
	for _, seed := range []string{
		"",
		complete,
		complete + leftover,
		complete + "\r\n",
		// The first response is 4096 bytes and fills the read buffer, so the second stays in the socket.
		formatRawResponse(strings.Repeat("a", 4055)) + leftover,
		chunkedHeader + "2;name=value\r\nok\r\n0\r\nTrailer-Name: value\r\n\r\n" + leftover,
		chunkedHeader + "5\r\nok",
		statusLine + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
		statusLine + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nok",
		statusLine + "Content-Length: 9\r\n\r\nok",
		statusLine + "Connection: close\r\nContent-Length: 2\r\n\r\nok" + leftover,
		"HTTP/1.0 200 OK\n\nbody until EOF",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + complete,
		"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n" + leftover,
		"HTTP/1.1 204 No Content\r\n\r\n" + leftover,
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\n" + leftover,
		"HTTP/1.1 099 Invalid\r\nContent-Length: 0\r\n\r\n" + leftover,
	} {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	address := startRawEchoServer(f)
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}

	f.Fuzz(func(t *testing.T, rawResponse []byte, isHead bool) {
		if len(rawResponse) > maxResponseBytes {
			return
		}
		method := http.MethodPost
		if isHead {
			method = http.MethodHead
		}
		sendEcho := func(method, path string, body []byte) (rawEchoResult, error) {
			return readRawEchoResult(httpclient.Send(t.Context(), &httpclient.Request{
				Method: method, URL: &url.URL{Scheme: "http", Host: address, Path: path},
				Header: http.Header{}, Body: body, Timeout: 5 * time.Second,
				// A stream's connection is not pooled, so no later request races with the server's close.
				Stream: path == "/close",
			}))
		}
		request := testutil.Must(http.NewRequestWithContext(
			t.Context(), method, "http://"+address+"/close", bytes.NewReader(rawResponse)))(t)
		expected, transportErr := readRawEchoResult(transport.RoundTrip(request))
		assertMatchesTransport := func(actual rawEchoResult) {
			t.Helper()
			if transportErr == nil {
				testutil.AssertEqual(t, "status", expected.status, actual.status)
				testutil.AssertEqual(t, "body", expected.body, actual.body)
			}
		}

		actual, err := sendEcho(method, "/close", rawResponse)
		if err != nil {
			return
		}
		assertMatchesTransport(actual)
		if actual.endsAtEOF && !isHead {
			return
		}
		if actual, err = sendEcho(method, "/keep-alive", rawResponse); err == nil {
			assertMatchesTransport(actual)
		}
		nonce := rand.Text()
		next := testutil.Must(sendEcho(http.MethodPost, "/keep-alive", []byte(formatRawResponse(nonce))))(t)
		testutil.AssertEqual(t, "body of the next response", nonce, next.body)
	})
}

func formatRawResponse(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

type rawEchoResult struct {
	status int
	body   string
	// endsAtEOF is true if the response has neither a length nor chunked encoding.
	endsAtEOF bool
}

func readRawEchoResult(response *http.Response, err error) (rawEchoResult, error) {
	if err != nil {
		return rawEchoResult{}, err
	}
	defer response.Body.Close()
	// A 101 response has no body. http.Transport returns the upgraded connection in that field.
	if response.StatusCode == http.StatusSwitchingProtocols {
		return rawEchoResult{status: response.StatusCode}, nil
	}
	body, err := io.ReadAll(response.Body)
	endsAtEOF := response.ContentLength < 0 && len(response.TransferEncoding) == 0
	return rawEchoResult{status: response.StatusCode, body: string(body), endsAtEOF: endsAtEOF}, err
}

// startRawEchoServer returns the address of a loopback server that writes each request's body as the raw
// response. It closes the connection after a request for /close.
func startRawEchoServer(f *testing.F) string {
	f.Helper()
	ctx := f.Context()
	listener := testutil.Must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))(f)
	f.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveRawEcho(ctx, conn)
		}
	}()
	return listener.Addr().String()
}

func serveRawEcho(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	reader := bufio.NewReader(conn)
	for {
		request, err := http.ReadRequest(reader)
		if err != nil {
			return
		}
		rawResponse, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		if _, err := conn.Write(rawResponse); err != nil || request.URL.Path == "/close" {
			return
		}
	}
}
