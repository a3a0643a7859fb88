package httpapi

import (
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

func writeResponse(
	w http.ResponseWriter, r *http.Request, call *enforcer.Call, response *http.Response, rewriter linkRewriter,
) {
	outcome := audit.OutcomeOK
	if response.StatusCode >= http.StatusBadRequest {
		outcome = audit.OutcomeError
	}
	if call.IsFiltered() {
		header, body, denial := filterResponse(r, call, response, outcome, rewriter)
		if denial != nil {
			denial.WriteProblem(w)
			return
		}
		maps.Copy(w.Header(), header)
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.WriteHeader(response.StatusCode)
		_, _ = w.Write(body)
		return
	}

	copyResponseHeader(w.Header(), response, rewriter)
	w.WriteHeader(response.StatusCode)
	var out io.Writer = w
	if response.ContentLength < 0 {
		out = flushWriter{ResponseWriter: w}
		_, _ = out.Write(nil)
	}
	if call.StreamResult(out, response.Body, outcome) != nil {
		// The status is already sent, so only aborting the connection can signal that the body is truncated.
		panic(http.ErrAbortHandler)
	}
}

// flushWriter flushes after each write.
type flushWriter struct{ http.ResponseWriter }

func (f flushWriter) Write(p []byte) (int, error) {
	n, err := f.ResponseWriter.Write(p)
	if err == nil {
		err = http.NewResponseController(f.ResponseWriter).Flush()
	}
	return n, err
}

func copyResponseHeader(header http.Header, response *http.Response, rewriter linkRewriter) {
	header["Content-Type"] = nil // Disables content sniffing in net/http.
	for name, values := range response.Header {
		switch name {
		case "Connection", "Keep-Alive", "Proxy-Authenticate", "Trailer", "Transfer-Encoding", "Upgrade", "Alt-Svc",
			"Refresh":
		case "Set-Cookie": // A session cookie grants the same access as the credential.
		case "Location":
			// A client that followed a redirect to another origin or path would send its user's token there.
			target, isInside := rewriter.resolveReference(values[0])
			if isInside {
				target = rewriter.formatSidecarURL(target)
			} else if response.StatusCode/100 == 3 {
				name = "Remit-Location"
			}
			header[name] = []string{target}
		case "Link":
			for _, value := range values {
				header.Add(name, rewriter.rewriteLinks(value))
			}
		default:
			if !strings.HasPrefix(name, "Access-Control-") && !strings.HasPrefix(name, "Remit-") {
				header[name] = values
			}
		}
	}
}
