package export

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	promtest "github.com/prometheus/client_golang/prometheus/testutil"
	logsv1 "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/protobuf/proto"

	ledgerstore "toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
)

// exportAndCountRejected runs an export until its backlog is empty, and returns its count of rejected records.
func exportAndCountRejected(t *testing.T, store *ledgerstore.Store, receiver Receiver) float64 {
	exporter := NewExporter(store.Outbox, nil)
	stop := startWorker(t, func(ctx context.Context) { exporter.Export(ctx, "test", receiver) })
	waitForDelivery(t, store, "test")
	stop()
	return promtest.ToFloat64(exporter.rejected.WithLabelValues("test"))
}

// decodeLines returns the audit records in a request of either kind of export.
func decodeLines(t *testing.T, contentType string, body []byte) (lines [][]byte) {
	if contentType == "application/x-ndjson" {
		return bytes.Split(bytes.TrimSpace(body), []byte("\n"))
	}
	var logs logsv1.LogsData
	if err := proto.Unmarshal(body, &logs); err != nil {
		t.Error(err)
	}
	for _, logRecord := range logs.GetResourceLogs()[0].GetScopeLogs()[0].GetLogRecords() {
		lines = append(lines, []byte(logRecord.GetBody().GetStringValue()))
	}
	return lines
}

func TestOversizedBatchIsSplitAndOversizedRecordLosesOnlyItsPayload(t *testing.T) {
	type receivedRecord struct {
		Call, ArgumentsDigest string
		ArgumentBytes         int
	}
	const maxRequestBytes, oversizedIndex = 200 << 10, 17
	for name, test := range map[string]struct {
		newReceiver func(address, headers string) (Receiver, error)
		statusCode  int
	}{
		"OTLP with 413":       {NewOTLP, http.StatusRequestEntityTooLarge},
		"OTLP with 400":       {NewOTLP, http.StatusBadRequest},
		"JSON lines with 413": {NewJSONLines, http.StatusRequestEntityTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := openStore(t)
			var expected, actual []receivedRecord
			for index := range 30 {
				call := newDecision(index)
				call.Arguments = fmt.Appendf(nil, `{"text":%q}`, strings.Repeat("x", 40<<10))
				expected = append(expected, receivedRecord{Call: call.Call, ArgumentBytes: len(call.Arguments)})
				if index == oversizedIndex {
					call.Arguments = fmt.Appendf(nil, `{"text":%q}`, strings.Repeat("x", 2*maxRequestBytes))
					expected[index] = receivedRecord{
						Call: call.Call, ArgumentsDigest: fmt.Sprintf("sha256:%x", sha256.Sum256(call.Arguments)),
					}
				}
				testutil.RequireNoError(t, store.ForAgent(bot).Record(call))
			}

			var mutex sync.Mutex
			acceptableCount := 0
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				mutex.Lock()
				defer mutex.Unlock()
				if len(body) > maxRequestBytes {
					w.WriteHeader(test.statusCode)
					return
				}
				// A rate limit in the middle of a batch must not make the export repeat the batch's start.
				acceptableCount++
				if acceptableCount == 3 {
					w.WriteHeader(http.StatusTooManyRequests)
					return
				}
				for _, line := range decodeLines(t, r.Header.Get("Content-Type"), body) {
					parsed, _ := audit.Parse(line)
					actual = append(actual, receivedRecord{parsed.Call, parsed.ArgumentsDigest, len(parsed.Arguments)})
				}
			}))
			defer server.Close()
			receiver, err := test.newReceiver(server.URL, "")
			testutil.RequireNoError(t, err)

			if rejectedCount := exportAndCountRejected(t, store, receiver); rejectedCount != 1 {
				t.Errorf("counted %v rejected records, expected 1", rejectedCount)
			}
			mutex.Lock()
			defer mutex.Unlock()
			if diff := cmp.Diff(expected, actual); diff != "" {
				t.Errorf("received records (-expected +actual):\n%s", diff)
			}
		})
	}
}

func TestRecordsRejectedInAPartialSuccessAreCounted(t *testing.T) {
	for response, expected := range map[string]float64{
		"":                          0,
		"\x0a\x02\x08\x03":          3, // rejected_log_records: 3
		"\x0a\x05\x12\x01!\x08\x02": 2, // error_message first
		"\x0a\x03\x12\x01!":         0, // a warning alone
	} {
		store := openStore(t)
		recordCalls(t, store, 1, 5)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, response)
		}))
		receiver, err := NewOTLP(server.URL, "")
		testutil.RequireNoError(t, err)
		if actual := exportAndCountRejected(t, store, receiver); actual != expected {
			t.Errorf("for the response %q, counted %v rejected records, expected %v", response, actual, expected)
		}
		server.Close()
	}
}

func TestReceiverThatRejectsEveryRequestSkipsNoRecord(t *testing.T) {
	store := openStore(t)
	recordCalls(t, store, 1, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer server.Close()
	receiver, err := NewOTLP(server.URL, "")
	testutil.RequireNoError(t, err)
	sender := batchSender{receiver: receiver}
	err = store.Outbox.ExportNextBatch(t.Context(), "test", 1, func(entries []ledgerstore.ExportEntry) (int, error) {
		return sender.sendBatch(t.Context(), entries)
	})
	if err == nil {
		t.Error("the export succeeded, expected an error")
	}
	backlogs, err := store.Outbox.CountUnexportedRecords(t.Context(), "test")
	testutil.RequireNoError(t, err)
	if diff := cmp.Diff(ledgerstore.Backlogs{1: 8}, backlogs); diff != "" {
		t.Errorf("backlogs (-expected +actual):\n%s", diff)
	}
}
