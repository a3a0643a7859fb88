package ledgerclient

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"toolremit.dev/toolremit/internal/testutil"
)

func newTestBatcher(t *testing.T, url string, retryTimeout time.Duration) *recordBatcher {
	tokenFile := filepath.Join(t.TempDir(), "token")
	testutil.RequireNoError(t, os.WriteFile(tokenFile, nil, 0o600))
	return &recordBatcher{conn: newConnection(Config{URL: url, TokenFile: tokenFile, RetryTimeout: retryTimeout})}
}

func TestBatcherMarksAHungLedgerDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batcher := newTestBatcher(t, "http://127.0.0.1", 0)
		batcher.conn.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, server) }()
			return client, nil
		}
		// The durations are those of the fake clock.
		for _, expected := range []time.Duration{defaultRetryTimeout, probeTimeout, probeTimeout} {
			startedAt := time.Now()
			err := batcher.sendFrames(t.Context(), []byte("a"))
			testutil.AssertEqual(t, "timed out", true, errors.Is(err, context.DeadlineExceeded))
			testutil.AssertEqual(t, "isDown", true, batcher.conn.isDown())
			testutil.AssertEqual(t, "duration of send", expected, time.Since(startedAt))
		}
	})
}

func TestRecordsThatArriveDuringARequestShareTheNextOne(t *testing.T) {
	bodies := make(chan string, 10)
	respond := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		<-respond
	}))
	defer server.Close()
	batcher := newTestBatcher(t, server.URL, 0)

	batches := []*recordBatch{batcher.enqueue([]byte("a"))}
	actual := []string{<-bodies}
	for _, frame := range []string{"b", "c", "d"} {
		batches = append(batches, batcher.enqueue([]byte(frame)))
	}
	close(respond)
	for _, batch := range batches {
		<-batch.done
		if batch.err != nil {
			t.Fatal(batch.err)
		}
	}
	close(bodies)
	for body := range bodies {
		actual = append(actual, body)
	}
	if diff := cmp.Diff([]string{"a", "bcd"}, actual); diff != "" {
		t.Errorf("request bodies (-expected +actual):\n%s", diff)
	}
}
