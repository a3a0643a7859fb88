package sidecar

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	mcpprotocol "toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/mcp"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/sidecar/gatewayclient"
)

// maxBufferedBodyBytes is the largest body of an HTTP or LLM request that is buffered. Larger ones are streamed.
const maxBufferedBodyBytes = 1 << 20

// relayServerRequest passes a request for a cluster server to the gateway, which decides and records it. If the request
// is not sent, it returns a caller with which the server's adapter formats and records the denial.
func (s *Sidecar) relayServerRequest(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, server *policy.Server,
) (denied *enforcer.Caller) {
	var body []byte
	isMCP := server.Spec.Protocol == v1alpha1.ProtocolMCP
	if isMCP || r.ContentLength >= 0 && r.ContentLength <= maxBufferedBodyBytes {
		var cause *enforcer.Denial
		if body, cause = bufferBody(r, mcpprotocol.MaxRequestBytes); cause != nil {
			s.Enforcer.Authorizer.RecordDenial(caller, enforcer.Request{Server: server.Name}, cause).WriteProblem(w)
			return nil
		}
	}
	if isMCP {
		if header := mcp.ReadIdentityHeader(r.Header, body); header != nil {
			caller = s.Enforcer.IdentifyCaller(r.Context(), header)
		}
	}
	cause := s.relayRequest(w, r, caller, body)
	switch {
	case cause == nil:
		return nil
	case body == nil:
		// The body may have been consumed, so no adapter can parse it.
		s.Enforcer.Authorizer.RecordDenial(caller, enforcer.Request{Server: server.Name}, cause).WriteProblem(w)
		return nil
	}
	return caller.WithDenial(cause)
}

// bufferBody returns the body of r, which is not nil, and lets r.Body be read again.
func bufferBody(r *http.Request, limit int) ([]byte, *enforcer.Denial) {
	body, cause := enforcer.ReadBodyWithCost(r, limit, memory.RelayCost)
	if body == nil {
		body = []byte{}
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return body, cause
}

// relayRequest writes the gateway's response to r. It returns a denial, and writes nothing, if r was not sent.
func (s *Sidecar) relayRequest(
	w http.ResponseWriter, r *http.Request, caller *enforcer.Caller, body []byte,
) *enforcer.Denial {
	if cause := caller.GetRelayDenial(); cause != nil {
		return cause
	}
	// A block can name a user whom only the sidecar knows.
	ctx, stop := caller.WatchBlock(r.Context())
	defer stop()
	response, err := s.config.Gateway.Send(ctx, r, body, caller.EncodeSidecarUsers())
	switch {
	case errors.Is(err, gatewayclient.ErrNotSent):
		return denial.Newf(policy.Unavailable, "The request was not run, because %v. Try again later.", err)
	case err != nil:
		denial.Newf(policy.Unavailable, "The gateway gave no response: %v. The call may or may not have taken effect.",
			err).WithStatus(http.StatusBadGateway).WriteProblem(w)
		return nil
	}
	defer response.Body.Close()
	if copyResponse(w, response) != nil {
		panic(http.ErrAbortHandler) // The agent must not treat a truncated response as complete.
	}
	return nil
}

var relayBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// copyResponse flushes each part of a response of unknown length as it arrives.
func copyResponse(w http.ResponseWriter, response *http.Response) error {
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	destination := io.Writer(struct{ io.Writer }{w})
	if response.ContentLength < 0 {
		destination = flushingWriter{w}
		_ = http.NewResponseController(w).Flush() // If it fails, so does the next write.
	}
	buffer := relayBuffers.Get().(*[16 << 10]byte)
	defer relayBuffers.Put(buffer)
	_, err := io.CopyBuffer(destination, response.Body, buffer[:])
	return err
}

type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	_ = http.NewResponseController(f.w).Flush() // If it fails, so does the next write.
	return n, err
}
