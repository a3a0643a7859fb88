package guard

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

// Upstream is a server that is reached over HTTP.
type Upstream struct{ URL *url.URL }

// ServeMCP sends the message as it was checked to exactly the server's URL, so that the server's
// other routes are unreachable.
func (u Upstream) ServeMCP(w http.ResponseWriter, r *http.Request, _ policy.Agent, message *mcp.Message) {
	if message == nil {
		forwardRequest(w, r, u.URL, "", nil, 0)
		return
	}
	body := message.Encode()
	forwardRequest(w, r, u.URL, "application/json", bytes.NewReader(body), int64(len(body)))
}

// strippedHeaders are the token, and the headers that could make a server parse the request differently.
var strippedHeaders = append(
	[]string{"Authorization", "Connection", "Upgrade", "Content-Encoding", "Content-Type"},
	policy.OverrideHeaders...,
)

func forwardRequest(
	w http.ResponseWriter, r *http.Request, target *url.URL, contentType string, body io.Reader, length int64,
) {
	(&httputil.ReverseProxy{
		BufferPool: copyBuffers{},
		Transport:  httpclient.GetTransport(""),
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL = target
			out.Host = ""
			out.Trailer = nil
			out.TransferEncoding = nil
			for _, name := range strippedHeaders {
				out.Header.Del(name)
			}
			out.Body, out.ContentLength = http.NoBody, length
			if length > 0 {
				out.Body = io.NopCloser(body)
			}
			if contentType != "" {
				out.Header.Set("Content-Type", contentType)
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			denial := denial.Newf(policy.Unavailable, "The server behind the guard did not answer: %v.", err)
			denial.WithStatus(http.StatusBadGateway).WriteProblem(w)
		},
	}).ServeHTTP(w, r)
}

// copyBuffer is a quarter of ReverseProxy's own, since each open stream keeps one.
type copyBuffer = [8 << 10]byte

var copyBufferPool = sync.Pool{New: func() any { return new(copyBuffer) }}

// copyBuffers implements httputil.BufferPool.
type copyBuffers struct{}

func (copyBuffers) Get() []byte       { return copyBufferPool.Get().(*copyBuffer)[:] }
func (copyBuffers) Put(buffer []byte) { copyBufferPool.Put((*copyBuffer)(buffer)) }
