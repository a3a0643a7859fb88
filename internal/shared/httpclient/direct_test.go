package httpclient

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
)

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// startScriptedServer writes responses in order on each connection, one per request, and then closes it.
func startScriptedServer(
	t *testing.T, responses ...string,
) (url string, connections *atomic.Int32, serverClosed chan struct{}) {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	connections = new(atomic.Int32)
	serverClosed = make(chan struct{}, 8)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connections.Add(1)
			go func() {
				in := bufio.NewReader(conn)
				for _, response := range responses {
					if _, err := http.ReadRequest(in); err == nil {
						_, _ = io.WriteString(conn, response)
					}
				}
				conn.Close()
				serverClosed <- struct{}{}
			}()
		}
	}()
	return "http://" + listener.Addr().String(), connections, serverClosed
}

func sendPost(ctx context.Context, address string) (*http.Response, error) {
	target, _ := url.Parse(address)
	return Send(ctx, &Request{Method: http.MethodPost, URL: target, Header: http.Header{}, Timeout: time.Minute})
}

func fetchBody(ctx context.Context, url string) string {
	response, err := sendPost(ctx, url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return string(body)
}

func TestConnectionIsReusedOnlyAfterExactlyOneResponse(t *testing.T) {
	for name, c := range map[string]struct {
		first       string
		connections int32
	}{
		"complete":         {okResponse, 1},
		"after 103":        {"HTTP/1.1 103 Early Hints\r\n\r\n" + okResponse, 1},
		"chunked":          {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", 1},
		"connection close": {strings.Replace(okResponse, "OK\r\n", "OK\r\nConnection: close\r\n", 1), 2},
		"extra response":   {okResponse + "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nno", 2},
	} {
		url, connections, _ := startScriptedServer(t, c.first, okResponse)
		if actual := fetchBody(t.Context(), url) + fetchBody(t.Context(), url); actual != "okok" ||
			connections.Load() != c.connections {
			t.Errorf("%s: got %q over %d connections, expected okok over %d",
				name, actual, connections.Load(), c.connections)
		}
	}
}

func TestIdleConnectionThatTheServerClosedIsNotUsed(t *testing.T) {
	url, _, serverClosed := startScriptedServer(t, okResponse)
	for range 3 {
		if actual := fetchBody(t.Context(), url); actual != "ok" {
			t.Fatalf("body = %q, expected ok", actual)
		}
		<-serverClosed
	}
}

func TestPartialResponsePreventsConnectionReuse(t *testing.T) {
	url, connections, _ := startScriptedServer(t, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n", "half")
	for _, cancelled := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		response := testutil.Must(sendPost(ctx, url))(t)
		if cancelled {
			cancel()
			if _, err := io.ReadAll(response.Body); err == nil {
				t.Error("reading the body succeeded after cancellation, expected an error")
			}
		}
		response.Body.Close()
	}
	testutil.AssertEqual(t, "number of connections", 2, connections.Load())
}

func TestHeadersAreBounded(t *testing.T) {
	for _, oversized := range []string{
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", maxHeaderBytes),
		strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", maxHeaderBytes/16),
	} {
		if url, _, _ := startScriptedServer(t, oversized); !strings.Contains(fetchBody(t.Context(), url),
			"too large") {
			t.Errorf("the response %.30q was not rejected for its size, expected a 'too large' error", oversized)
		}
	}
}
