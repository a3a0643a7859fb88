package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
)

// The load generator and the upstream implement minimal HTTP by hand, so that the proxy is the bottleneck.

// readMessage returns the first line and the body of a request or a response.
func readMessage(reader *bufio.Reader, body []byte) (string, []byte, error) {
	startLine, err := reader.ReadString('\n')
	length := 0
	chunked := false
	for line := []byte(startLine); err == nil && len(line) > 2; line, err = reader.ReadSlice('\n') {
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(value)))
		}
		chunked = chunked || bytes.HasPrefix(line, []byte("Transfer-Encoding: chunked"))
	}
	if err != nil {
		return "", nil, err
	}
	if chunked {
		buffer := bytes.NewBuffer(body[:0])
		if _, err = buffer.ReadFrom(httputil.NewChunkedReader(reader)); err == nil {
			_, err = reader.Discard(2)
		}
		return startLine, buffer.Bytes(), err
	}
	body = slices.Grow(body[:0], length)[:length]
	_, err = io.ReadFull(reader, body)
	return startLine, body, err
}

func buildHTTPMessage(header, body string) []byte {
	const format = "%s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	return fmt.Appendf(nil, format, header, len(body), body)
}

func buildToolResult(size int) string {
	text := strings.Repeat("Lead 4711 asked about the annual plan. ", size/39+1)[:size-75]
	return `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"` + text + `"}]}}`
}

// buildJSONResponse and buildSSEResponse return the two forms of a response, each of about size bytes.
func buildJSONResponse(size int) []byte {
	return buildHTTPMessage("HTTP/1.1 200 OK", buildToolResult(size))
}

func buildSSEResponse(size int) []byte {
	event := "event: message\r\ndata: " + buildToolResult(size) + "\r\n\r\n"
	return fmt.Appendf(nil, "%s%x\r\n%s\r\n0\r\n\r\n", streamHeader, len(event), event)
}

const streamHeader = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"

// startUpstream responds to every POST with result, and to every GET with an SSE stream that stays open.
func startUpstream(t testing.TB, result []byte) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { listener.Close() })
	serveConnection := func(conn net.Conn) {
		defer conn.Close()
		reader := bufio.NewReader(conn)
		var body []byte
		for {
			startLine, nextBody, err := readMessage(reader, body)
			if err != nil {
				return
			}
			body = nextBody
			if strings.HasPrefix(startLine, "GET") {
				_, _ = io.WriteString(conn, streamHeader+"6\r\n: hi\n\n\r\n")
			} else {
				_, _ = conn.Write(result)
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveConnection(conn)
		}
	}()
	return listener.Addr().String()
}

// buildToolCallRequest returns an HTTP request whose body is a tools/call of about 120 bytes.
func buildToolCallRequest(address string, toolIndex, userIndex int) []byte {
	const headerFormat = "POST /servers/crm HTTP/1.1\r\n" +
		"Host: %s\r\n" +
		"Accept: application/json, text/event-stream\r\n" +
		"Mcp-Protocol-Version: 2025-11-25\r\n" +
		`Remit-User: {"sub":"user-%d","role":"staff","site_id":"site-7"}` + "\r\n" +
		"Remit-Session: chat-%[2]d"
	const bodyFormat = `{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"name":"tool_%d","arguments":{"days":30,"query":"annual plan"}}}`
	return buildHTTPMessage(fmt.Sprintf(headerFormat, address, userIndex), fmt.Sprintf(bodyFormat, toolIndex))
}

// runLoad sends requests on connectionCount connections for duration, and returns the sorted latencies. Every
// response must be the upstream's result, so that a denial is never counted as throughput.
func runLoad(
	t testing.TB, address string, connectionCount int, duration time.Duration, nextRequest func() []byte,
) []time.Duration {
	latencies := make([][]time.Duration, connectionCount)
	var group sync.WaitGroup
	for i := range latencies {
		conn, err := net.Dial("tcp", address)
		testutil.RequireNoError(t, err)
		group.Go(func() {
			defer conn.Close()
			reader := bufio.NewReader(conn)
			deadline := time.Now().Add(duration)
			var body []byte
			for start := time.Now(); start.Before(deadline); start = time.Now() {
				_, _ = conn.Write(nextRequest())
				var err error
				_, body, err = readMessage(reader, body)
				if err != nil || !bytes.Contains(body[:min(len(body), 200)], []byte("Lead 4711")) {
					t.Errorf("got %.300s (%v), expected the upstream's result", body, err)
					return
				}
				latencies[i] = append(latencies[i], time.Since(start))
			}
		})
	}
	group.Wait()
	if t.Failed() {
		t.FailNow()
	}
	allLatencies := slices.Concat(latencies...)
	slices.Sort(allLatencies)
	return allLatencies
}

// openStreams keeps streamCount GET streams open until the test ends.
func openStreams(t testing.TB, address string, streamCount int) {
	for i := range streamCount {
		conn, err := net.Dial("tcp", address)
		testutil.RequireNoError(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "GET /servers/crm HTTP/1.1\r\nHost: %s\r\n"+
			"Accept: text/event-stream\r\nMcp-Session-Id: s%d\r\n"+
			`Remit-User: {"sub":"user-%[2]d","role":"staff"}`+"\r\n\r\n", address, i)
		if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "200") {
			t.Fatalf("got the status line %q (%v), expected 200", status, err)
		}
	}
}
