package httpclient

import (
	"bufio"
	"context"
	"errors"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// maxDirectRequestBytes fits in a socket's send buffer, so writing a request never blocks.
	maxDirectRequestBytes = 16 << 10
	// contextWatchDelay is how long a response may take before the connection starts to watch for cancellation.
	contextWatchDelay = 20 * time.Millisecond
)

var (
	requestBuffers = sync.Pool{New: func() any { return new([maxDirectRequestBytes]byte) }}
	headRequest    = &http.Request{Method: http.MethodHead}
)

// sendDirect sends the common request, which is small and goes to a plain-HTTP server in the cluster, on the
// caller's goroutine. http.Transport's switches between three goroutines cost more than all policy checks,
// and their stacks use more memory than the rest of an open stream. For any other request, sent is false.
func (b *responseBody) sendDirect(request *Request) (response *http.Response, sent bool, err error) {
	if !canPeek || request.URL.Scheme != "http" || request.BodyStream != nil ||
		len(request.Body) > maxDirectRequestBytes {
		return nil, false, nil
	}
	if proxy, err := SelectProxy(&http.Request{URL: request.URL}); proxy != nil || err != nil {
		return nil, false, nil //nolint:nilerr // The transport reports it.
	}
	buffer := requestBuffers.Get().(*[maxDirectRequestBytes]byte)
	encoded, isValid := request.appendHTTP1(buffer[:0])
	sent = isValid && len(encoded) <= maxDirectRequestBytes
	if sent {
		if err = b.acquireConnection(request); err == nil {
			_, err = b.connection.Write(encoded)
		}
	}
	requestBuffers.Put(buffer)
	if !sent || err != nil {
		return nil, sent, err
	}
	response, err = b.connection.readResponse(request.Method)
	return response, true, err
}

// appendHTTP1 appends the request to dst in HTTP/1.1. isValid is false if a part must be escaped or rejected.
// http.Request.Write takes as long as evaluating the policy does.
func (request *Request) appendHTTP1(dst []byte) (_ []byte, isValid bool) {
	host := request.URL.Host
	target := request.URL.RequestURI()
	isValid = httpguts.ValidHeaderFieldName(request.Method) && httpguts.ValidHostHeader(host) &&
		!strings.Contains(host, "%") &&
		!strings.ContainsFunc(target, func(c rune) bool { return c <= ' ' || c > '~' })
	dst = appendStrings(dst, request.Method, " ", target, " HTTP/1.1\r\n")
	appendField := func(name, value string) {
		isValid = isValid && httpguts.ValidHeaderFieldName(name) && isOneLine(value)
		dst = appendStrings(dst, name, ": ", value, "\r\n")
	}
	appendField("Host", host)
	for name, values := range request.Header {
		for _, value := range values {
			appendField(name, value)
		}
	}
	if len(request.Body) > 0 || request.Method[0] == 'P' { // POST, PUT and PATCH send a length of 0 too.
		dst = append(dst, "Content-Length: "...)
		dst = strconv.AppendInt(dst, int64(len(request.Body)), 10)
		dst = append(dst, "\r\n"...)
	}
	return append(append(dst, "\r\n"...), request.Body...), isValid
}

func appendStrings(dst []byte, parts ...string) []byte {
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst
}

// isOneLine reports whether value has no byte that could end a header. httpguts.ValidHeaderFieldValue checks
// byte by byte, which is slow for a token.
func isOneLine(value string) bool {
	return strings.IndexByte(value, '\r') < 0 && strings.IndexByte(value, '\n') < 0 && strings.IndexByte(value, 0) < 0
}

// directConnection carries one direct call at a time.
type directConnection struct {
	*net.TCPConn
	reader *bufio.Reader
	// remainingHeaderBytes limits the size of a response's headers.
	remainingHeaderBytes int64
	// pool is nil for a connection that must not be reused.
	pool      *connectionPool
	idleTimer *time.Timer

	body *responseBody
	// stopWatching is nil until watchContext is called.
	stopWatching func() bool
}

func (b *responseBody) acquireConnection(request *Request) error {
	var idle *connectionPool
	if !request.Stream {
		idle = getPool(request.URL.Host)
		b.connection = idle.takeConnection()
	}
	if b.connection == nil {
		address := net.JoinHostPort(request.URL.Hostname(), getPort(request.URL))
		conn, err := dialer.DialContext(b.getContext(), "tcp", address)
		if err != nil {
			return err
		}
		b.connection = &directConnection{TCPConn: conn.(*net.TCPConn), pool: idle}
		b.connection.reader = bufio.NewReaderSize(b.connection, getBufferSize(request.Stream))
	}
	b.connected.Store(true)
	b.connection.body = b
	if b.ctx != nil {
		return b.connection.watchContext()
	}
	return b.connection.SetReadDeadline(b.startTime.Add(min(contextWatchDelay, b.timeout)))
}

// watchContext closes the connection when the response's context ends. That takes a dozen allocations, which
// a response that completes within contextWatchDelay avoids.
func (c *directConnection) watchContext() error {
	c.stopWatching = context.AfterFunc(c.body.getContext(), func() { _ = c.Close() })
	return c.SetReadDeadline(time.Time{})
}

var (
	errLargeHeaders  = errors.New("the response's headers are too large")
	errInvalidStatus = errors.New("the response's status code is below 100")
)

func (c *directConnection) Read(p []byte) (int, error) {
	if c.remainingHeaderBytes <= 0 {
		return 0, errLargeHeaders
	}
	n, err := c.TCPConn.Read(p)
	if err != nil && c.stopWatching == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		if err = c.watchContext(); err == nil {
			n, err = c.TCPConn.Read(p)
		}
	}
	c.remainingHeaderBytes -= int64(n)
	return n, err
}

func (c *directConnection) readResponse(method string) (*http.Response, error) {
	var request *http.Request
	if method == http.MethodHead {
		request = headRequest
	}
	for c.remainingHeaderBytes = maxHeaderBytes; ; {
		response, err := http.ReadResponse(c.reader, request)
		switch {
		case err != nil && c.remainingHeaderBytes <= 0:
			return nil, errLargeHeaders
		case err != nil:
			return nil, err
		case response.StatusCode < http.StatusContinue:
			return nil, errInvalidStatus
		case response.StatusCode == http.StatusSwitchingProtocols,
			response.StatusCode >= http.StatusOK && response.Close:
			c.pool = nil
		case response.StatusCode < http.StatusOK:
			continue // An informational response precedes the final one.
		}
		c.remainingHeaderBytes = math.MaxInt64
		return response, nil
	}
}

// release ends a call. The connection returns to its pool only if the response was fully read.
func (c *directConnection) release(fullyRead bool) {
	open := c.stopWatching == nil || c.stopWatching()
	c.body, c.stopWatching = nil, nil
	if open && fullyRead && c.pool != nil && c.reader.Buffered() == 0 {
		c.pool.putConnection(c)
	} else {
		_ = c.Close()
	}
}
