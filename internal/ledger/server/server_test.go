package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ledgerstore "toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// newHandler returns a server whose tokens are the names of namespaces.
func newHandler(t *testing.T) http.Handler {
	store, err := ledgerstore.Open(t.Context(), ledgerstore.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return New(Config{Store: store,
		AuthenticateSidecar: func(r *http.Request) (sidecar Sidecar, _ error) {
			sidecar.Agent.Namespace = r.Header.Get(ledgerapi.HeaderToken)
			return sidecar, nil
		},
		AuthenticateReader: func(_ context.Context, token string) (ledgerstore.Tenant, error) {
			return ledgerstore.Tenant{Namespace: token}, nil
		},
	})
}

func newPostRequest(path, body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
}

func newGetRequest(path, query string) *http.Request {
	return httptest.NewRequest(http.MethodGet, path+"?"+url.Values{ledgerapi.QueryParameter: {query}}.Encode(), nil)
}

func withNamespace(ctx context.Context, namespace string, r *http.Request) *http.Request {
	r.Header.Set(ledgerapi.HeaderToken, namespace)
	return r.WithContext(ctx)
}

// stalledWriter is a client that never reads its response.
type stalledWriter struct {
	http.ResponseWriter
	writeStarted chan<- struct{}
	unblock      <-chan struct{}
}

func (s stalledWriter) Write(data []byte) (int, error) {
	s.writeStarted <- struct{}{}
	<-s.unblock
	return len(data), nil
}

func TestBusyNamespaceDoesNotBlockOtherRequests(t *testing.T) {
	for name, test := range map[string]struct {
		request        func(namespace string) *http.Request
		namespaceLimit int
	}{
		"sidecars": {
			func(string) *http.Request {
				return newPostRequest(ledgerapi.PathHolds, `{}`)
			}, ledgerapi.MaxRequestBytes / holdsWeight,
		},
		"auditors": {func(namespace string) *http.Request {
			return newGetRequest(ledgerapi.PathChanges, `{"namespace":"`+namespace+`"}`)
		}, maxQueriesPerNamespace},
	} {
		t.Run(name, func(t *testing.T) {
			handler := newHandler(t)
			writeStarted := make(chan struct{}, 20)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			var requestGroup sync.WaitGroup
			defer requestGroup.Wait()
			defer cancel()
			for range cap(writeStarted) {
				requestGroup.Go(func() {
					handler.ServeHTTP(stalledWriter{httptest.NewRecorder(), writeStarted, ctx.Done()},
						withNamespace(ctx, "slow", test.request("slow")))
				})
			}
			for range test.namespaceLimit {
				<-writeStarted
			}
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, withNamespace(ctx, "other", test.request("other")))
			if response.Code != http.StatusOK || len(writeStarted) > 0 {
				t.Errorf("another namespace got %d %s, and the slow one exceeded its limit by %d, expected 200 and 0",
					response.Code, response.Body, len(writeStarted))
			}
		})
	}
}

func newShipmentRequest(count int, kind byte, data string) *http.Request {
	frame := ledgerapi.AppendFrame(nil, kind, func(b []byte) []byte { return append(b, data...) })
	return newPostRequest(ledgerapi.PathShip, `{"spool":"s"}`+"\n"+string(bytes.Repeat(frame, count)))
}

func newRecordJSON(members string) string { return `{"type":"decision","call":"c",` + members + `}` }

func newAdmitRequest(members string) *http.Request {
	return newPostRequest(ledgerapi.PathAdmit, `{"calls":[{`+members+`}]}`)
}

func newRequestWithLength(length int64) *http.Request {
	r := newPostRequest(ledgerapi.PathShip, "")
	r.ContentLength = length
	return r
}

// A request's total allocations, live or freed, must fit in half of the chart's memory limit.
func TestOversizedInputIsRejectedInBoundedMemory(t *testing.T) {
	const maxBytes = 256 << 20
	values := func(count int) string { return "[" + strings.Repeat("{},", count) + "{}]" }
	text := func(size int, unit string) string { return `"` + strings.Repeat(unit, size) + `"` }
	record := `"record":` + newRecordJSON(`"tool":"t"`)
	for name, test := range map[string]struct {
		request  *http.Request
		code     int
		expected string
	}{
		"a long body":     {newRequestWithLength(ledgerapi.MaxRequestBytes + 1), 400, "at most 16777216 bytes"},
		"an endless body": {newRequestWithLength(-1), 400, "must state its length"},
		"many values": {
			newPostRequest(ledgerapi.PathAdmit, `{"calls":`+values(1<<20)+`}`), 400, "more than 131072 values",
		},
		"deep values": {
			newAdmitRequest(`"record":` + newRecordJSON(`"arguments":`+strings.Repeat("[", 1<<20))), 400, "max depth",
		},
		"many counters": {newAdmitRequest(record + `,"counters":` + values(8192)), 400, "a batch may have 8192"},
		"an unknown confirm": {
			newAdmitRequest(record + `,"confirm":` + text(1<<20, "x")), 400, "not a valid confirm value",
		},
		"a long record": {
			newAdmitRequest(`"record":` + newRecordJSON(`"message":`+text(ledgerapi.MaxRecordBytes, "x"))), 400,
			"a record may take",
		},
		"long labels": {
			newPostRequest(ledgerapi.PathAddLabels, `{"labels":[`+text(65<<10, "x")+`]}`), 400, "labels may take",
		},
		"long labels, by call": {
			newAdmitRequest(record + `,"labels":[` + text(65<<10, "x") + `]`), 400, "labels may take",
		},
		"long held arguments": {
			newAdmitRequest(`"confirm":"User","record":` + newRecordJSON(`"arguments":{"a":`+text(3<<20, "\x7f")+`}`)),
			200, `"cause":"TooLargeToHold"`,
		},
		"many frames": {
			newShipmentRequest(1<<16+1, ledgerapi.FrameRelease, "lease"), 400, "may have 65536 frames",
		},
		"records that grow": {
			newShipmentRequest(100, ledgerapi.FrameRecord, strings.Repeat("\x01", 64<<10)), 400,
			"the records of a request may take",
		},
		"many buckets": {
			newGetRequest(ledgerapi.PathCounts, `{"since":"2020-01-01T00:00:00Z","step":1000000}`), 400,
			"fewer than 10000 buckets",
		},

		"large arguments are one value": {
			newAdmitRequest(`"record":` + newRecordJSON(`"arguments":{"rows":`+values(maxValues)+`}`)), 200, "rulings",
		},
		"shipped labels are not read": {
			newShipmentRequest(4, ledgerapi.FrameRecord,
				newRecordJSON(`"labels":[`+strings.Repeat(`"",`, 1<<20)+`""],"labels":[]`)), 200, "",
		},
		"a long shipped record is cut, not kept": {
			newShipmentRequest(1, ledgerapi.FrameRecord, strings.Repeat("\x01", ledgerapi.MaxRequestBytes-100)),
			200, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			handler := newHandler(t)
			response := httptest.NewRecorder()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			handler.ServeHTTP(response, test.request)
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; response.Code != test.code ||
				!strings.Contains(response.Body.String(), test.expected) || allocated > maxBytes {
				t.Errorf("got %d %.200s, after allocating %d MiB; expected test.code, test.expected, at most 256 MiB",
					response.Code, response.Body, allocated>>20)
			}
		})
	}
}

func TestPageSizeIsLimited(t *testing.T) {
	handler := newHandler(t)
	body := []byte(`{"spool":"s"}` + "\n")
	for n := range ledgerstore.MaxPageCalls + 1 {
		body = ledgerapi.AppendFrame(body, ledgerapi.FrameRecord, func(b []byte) []byte {
			return fmt.Appendf(b, `{"type":"decision","call":"c%d"}`, n)
		})
	}
	handler.ServeHTTP(httptest.NewRecorder(),
		withNamespace(t.Context(), "sales", newPostRequest(ledgerapi.PathShip, string(body))))
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, newGetRequest(ledgerapi.PathCalls, `{"limit":1000000}`))
	if page, err := decodeJSON[ledgerstore.Page](response.Body.Bytes()); err != nil ||
		len(page.Calls) != ledgerstore.MaxPageCalls || page.Next == "" {
		t.Errorf("got %d calls and error %v; expected a full page and a cursor", len(page.Calls), err)
	}
}

// pipeListener is a listener whose connections use the fake clock of a synctest bubble.
type pipeListener chan net.Conn

func (p pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipeListener) Close() error { close(p); return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func TestSlowClientTimesOutButSlowHandlerDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := make(pipeListener)
		mux := http.NewServeMux()
		mux.Handle("/", newHandler(t))
		mux.Handle("/slow",
			(&server{metrics: newMetrics(Config{})}).newJSONHandler("/slow", func(r *limitedRequest) (any, error) {
				time.Sleep(2 * ioTimeout)
				return nil, r.Context().Err()
			}))
		httpServer := &http.Server{ReadHeaderTimeout: time.Hour, Handler: mux}
		go func() { _ = httpServer.Serve(listener) }()
		defer httpServer.Close()
		for _, test := range []struct {
			request  string
			pause    time.Duration
			expected string
		}{
			{"POST " + ledgerapi.PathShip + " HTTP/1.0\r\nContent-Length: 9\r\n\r\n{", 0, "timeout"},
			{"GET " + ledgerapi.PathCalls + "?q={} HTTP/1.0\r\n\r\n", 2 * ioTimeout, "^$"},
			{"GET /slow HTTP/1.0\r\n\r\n", 0, "200 OK"},
		} {
			clientConn, serverConn := net.Pipe()
			listener <- serverConn
			fmt.Fprint(clientConn, test.request)
			time.Sleep(test.pause)
			if output, err := io.ReadAll(clientConn); err != nil || !regexp.MustCompile(test.expected).Match(output) {
				t.Errorf("%q: got %q and error %v, expected a match of test.expected", test.request, output, err)
			}
		}
	})
}
