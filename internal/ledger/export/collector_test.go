//go:build integration

package export

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestOpenTelemetryCollectorAcceptsExport(t *testing.T) {
	program := filepath.Join(t.TempDir(), "collector")
	if out, err := exec.Command("go", "build", "-C", "testdata/collector", "-buildvcs=false", "-o", program,
		".").CombinedOutput(); err != nil {
		t.Fatalf("building the Collector's receiver: %v\n%s", err, out)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	address := listener.Addr().String()
	store := openStore(t)
	testutil.RequireNoError(t, listener.Close())
	receiver, err := NewOTLP("http://"+address, "")
	testutil.RequireNoError(t, err)
	startWorker(t, func(ctx context.Context) { NewExporter(store.Outbox, nil).Export(ctx, "otlp", receiver) })

	// Each round's records are written while no receiver is running.
	for _, numbers := range [][2]int{{1, 1500}, {1501, 1505}} {
		recordCalls(t, store, numbers[0], numbers[1]-1)
		malformed := newDecision(numbers[1])
		malformed.Trace = "00-abcd-ef-01"
		malformed.Tool = "\xff"
		testutil.RequireNoError(t, store.ForAgent(bot).Record(malformed))

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		collector := exec.CommandContext(ctx, program, address)
		collector.Stderr = os.Stderr
		printed, err := collector.StdoutPipe()
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, collector.Start())
		for n, lines := numbers[0], json.NewDecoder(printed); n <= numbers[1]; n++ {
			var actual struct {
				Resource, Attributes map[string]any
				Body, Event, Trace   string
				Time                 time.Time
			}
			testutil.RequireNoError(t, lines.Decode(&actual))
			body, err := audit.Parse([]byte(actual.Body))
			if expected := newDecision(n); err != nil || body.Call != expected.Call ||
				string(body.Arguments) != string(expected.Arguments) || !actual.Time.Equal(expected.Time) ||
				actual.Event != "toolremit.decision" || actual.Resource["k8s.namespace.name"] != "sales" ||
				actual.Attributes["toolremit.seq"] != float64(n) ||
				actual.Attributes["toolremit.agent"] != "sales/bot" ||
				n < numbers[1] && actual.Trace != expected.Trace[3:35] {
				t.Errorf("record %d arrived as %+v, expected the attributes and body of %+v", n, actual, expected)
			}
		}
		waitForDelivery(t, store, "otlp")
		cancel()
		_ = collector.Wait()
	}
}
