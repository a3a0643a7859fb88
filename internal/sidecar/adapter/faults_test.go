// Package adapter tests that the HTTP, LLM and check adapters handle faulty upstreams and clients alike.
package adapter_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
)

const manifests = `
apiVersion: v1
kind: List
items:
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolServer
  metadata: {name: api}
  spec:
    protocol: HTTP
    url: $URL
    timeout: $TIMEOUT
    tools:
    - {name: plain, action: read, http: {method: POST, path: /plain}}
    - {name: redacted, action: read, http: {method: POST, path: /redacted}}
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolServer
  metadata: {name: model}
  spec: {protocol: OpenAI, url: $URL, timeout: $TIMEOUT, tools: [{name: web_search, action: read}]}
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolPermission
  metadata: {name: api}
  spec:
    server: api
    rules: [{tools: [plain], actions: [read]}, {tools: [redacted], actions: [read], redact: {fields: [phone]}}]
- apiVersion: toolremit.dev/v1alpha1
  kind: ToolPermission
  metadata: {name: model}
  spec: {server: model, rules: [{tools: [web_search], actions: [read]}]}
- apiVersion: toolremit.dev/v1alpha1
  kind: AgentRole
  metadata: {name: role}
  spec: {serviceAccounts: [agent], permissions: [api, model]}
`

func startSidecar(t *testing.T, timeout string, upstream http.HandlerFunc) *sidecartest.Sidecar {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Only then does net/http detect that the sidecar has disconnected.
		upstream(w, r)
	}))
	t.Cleanup(server.Close)
	return sidecartest.Start(t, strings.NewReplacer("$URL", server.URL, "$TIMEOUT", timeout).Replace(manifests))
}

type request struct{ path, body string }

// Each of these is recorded: the model's, because it offers a search.
var (
	plain       = request{path: "/servers/api/plain", body: "{}"}
	redacted    = request{path: "/servers/api/redacted", body: "{}"}
	nonStreamed = request{path: "/servers/model/responses", body: `{"model":"m","tools":[{"type":"web_search"}]}`}
	streamed    = request{
		path: "/servers/model/responses", body: `{"model":"m","tools":[{"type":"web_search"}],"stream":true}`,
	}
)

// send returns everything that the client observes: the status, the body and any error.
func (r request) send(ctx context.Context, s *sidecartest.Sidecar) string {
	outgoing, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+r.path, strings.NewReader(r.body))
	response, err := http.DefaultTransport.RoundTrip(outgoing)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.Status, " ", string(body), " ", err)
}

func waitForRecords(t *testing.T, s *sidecartest.Sidecar, count int) []*audit.Record {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); len(s.Records()) < count; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d records, expected %d", len(s.Records()), count)
		}
	}
	return s.Records()
}

func blockUntilDisconnect(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// newEndlessHandler sends first, and then chunk every interval until the client disconnects.
func newEndlessHandler(first, chunk string, interval time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, err := io.WriteString(w, first)
		for err == nil && r.Context().Err() == nil {
			w.(http.Flusher).Flush()
			time.Sleep(interval)
			_, err = io.WriteString(w, chunk)
		}
	}
}

func resetConnection(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "data: {")
	w.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func TestUpstreamFaultIsReportedAndRecorded(t *testing.T) {
	const call = `data: {"type":"response.output_item.added","output_index":0,"item":{"type":"function_call",` +
		`"name":"f"}}` + "\n\n"
	block := strings.Repeat("x", 1<<20)
	arguments := `data: {"type":"response.function_call_arguments.delta","output_index":0,"delta":"` + block +
		"\"}\n\n"
	slowHandler := newEndlessHandler("", " ", 10*time.Millisecond)
	endlessHandler := newEndlessHandler("", block, 0)
	for name, c := range map[string]struct {
		upstream http.HandlerFunc
		timeout  string
		requests []request
		// A response that has started can only be aborted, so the cause is then only in the audit record.
		response, recorded string
	}{
		"hangs": {
			blockUntilDisconnect, "50ms", []request{plain, redacted, nonStreamed, streamed}, "timeout of 50ms",
			"timeout of 50ms",
		},
		"responds slowly": {
			slowHandler, "50ms", []request{redacted, nonStreamed}, "timeout of 50ms", "timeout of 50ms",
		},
		"responds slowly when relayed": {slowHandler, "50ms", []request{plain}, "", "timeout of 50ms"},
		"resets": {
			resetConnection, "1m", []request{plain, redacted, nonStreamed}, "unexpected EOF", "unexpected EOF",
		},
		"resets a stream": {
			resetConnection, "1m", []request{streamed}, "before its reply was whole", "before its reply was whole",
		},
		"never stops": {
			endlessHandler, "5m", []request{redacted, nonStreamed, streamed}, "larger than 32 MiB",
			"larger than 32 MiB",
		},
		"never stops writing a call": {
			newEndlessHandler(call, arguments, 0), "5m", []request{streamed}, "larger than 32 MiB",
			"larger than 32 MiB",
		},
		"sends what cannot be masked": {
			func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, "\xff")
			}, "1m", []request{redacted}, "not UTF-8", "not UTF-8",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := startSidecar(t, c.timeout, c.upstream)
			for _, r := range c.requests {
				actual := r.send(t.Context(), s)
				succeeded := strings.HasPrefix(actual, "200") && strings.HasSuffix(actual, "<nil>")
				if !strings.Contains(actual, c.response) || c.response == "" && succeeded {
					t.Errorf("%v: got %.500s, expected an error with %q", r, actual, c.response)
				}
				records := s.Records()
				if last := records[len(records)-1]; last.Outcome != audit.OutcomeError ||
					!strings.Contains(last.Message, c.recorded) {
					t.Errorf("%v: recorded %+v, expected an error with %q", r, last, c.recorded)
				}
			}
		})
	}
}

func TestClientDisconnectCancelsCall(t *testing.T) {
	for _, r := range []request{plain, redacted, nonStreamed, streamed} {
		ctx, cancel := context.WithCancel(t.Context())
		s := startSidecar(t, "5m", func(w http.ResponseWriter, r *http.Request) {
			cancel()
			blockUntilDisconnect(w, r)
		})
		r.send(ctx, s)
		if result := waitForRecords(t, s, 2)[1]; result.Outcome != audit.OutcomeCancelled {
			t.Errorf("%v: recorded %+v, expected the outcome cancelled", r, result)
		}
	}
}

func TestOversizedOrIncompleteRequestIsDenied(t *testing.T) {
	for _, path := range []string{plain.path, nonStreamed.path, "/v1/check"} {
		s := startSidecar(t, "1m", func(http.ResponseWriter, *http.Request) {
			t.Errorf("%s: a request was forwarded, expected none", path)
		})
		openConnection := func(header string) *net.TCPConn {
			host := strings.TrimPrefix(s.URL, "http://")
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", host)
			testutil.RequireNoError(t, err)
			t.Cleanup(func() { conn.Close() })
			fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n", path, host, header)
			return conn.(*net.TCPConn)
		}
		denialCount := 0
		assertDenied := func(conn net.Conn, status int, cause string) {
			t.Helper()
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			testutil.RequireNoError(t, err)
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); response.StatusCode != status ||
				!strings.Contains(string(body), cause) {
				t.Errorf("%s: got %s %s, expected %d and %q", path, response.Status, body, status, cause)
			}
			denialCount++
			if records := s.Records(); len(records) != denialCount ||
				!strings.Contains(records[denialCount-1].Message, cause) {
				t.Errorf("%s: %d records, expected %d denials, the last with %q", path, len(records), denialCount,
					cause)
			}
		}

		// This client has sent a complete JSON value, but not its Content-Length. It must not block other requests.
		hanging := openConnection("Content-Length: 100")
		fmt.Fprint(hanging, "{}")

		assertDenied(openConnection("Content-Length: 1000000000"), http.StatusRequestEntityTooLarge,
			"larger than 32 MiB")

		endless := openConnection("Transfer-Encoding: chunked")
		go func() {
			chunks := httputil.NewChunkedWriter(endless)
			block := make([]byte, 1<<20)
			for err := error(nil); err == nil; {
				_, err = chunks.Write(block)
			}
		}()
		assertDenied(endless, http.StatusRequestEntityTooLarge, "larger than 32 MiB")

		_ = hanging.CloseWrite()
		assertDenied(hanging, http.StatusBadRequest, "unexpected EOF")
	}
}
