package export

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var bot = policy.Agent{Namespace: "sales", ServiceAccount: "bot"}

func openStore(t *testing.T) *store.Store {
	store, err := store.Open(t.Context(), store.Config{Dir: t.TempDir()})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, store.Close()) })
	return store
}

func newDecision(n int) *audit.Record {
	return &audit.Record{Type: audit.TypeDecision, Time: time.Unix(1_800_000_000, 0), Call: fmt.Sprint("call-", n),
		User: "user-1", Server: "crm", Tool: "refund",
		Action: "write", Arguments: []byte(`{"cents":200}`), Decision: audit.Allow,
		Trace: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
}

func recordCalls(t *testing.T, store *store.Store, first, last int) {
	for n := first; n <= last; n++ {
		testutil.RequireNoError(t, store.ForAgent(bot).Record(newDecision(n)))
	}
}

// startWorker runs work until the test ends or stop is called.
func startWorker(t *testing.T, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func waitForDelivery(t *testing.T, store *store.Store, name string) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if backlogs, err := store.Outbox.CountUnexportedRecords(t.Context(), name); err != nil || len(backlogs) > 0 {
			return fmt.Errorf("backlogs %v: %w", backlogs, err)
		}
		return nil
	})
}

type delivery struct {
	header http.Header
	body   []byte
}

// startFlakyReceiver redirects its first request and fails its second, and then accepts every request.
func startFlakyReceiver(t *testing.T) (string, chan delivery) {
	var requests atomic.Int64
	deliveries := make(chan delivery, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch requests.Add(1) {
		case 1:
			http.Redirect(w, r, "/login", http.StatusFound)
		case 2:
			http.Error(w, "later", http.StatusTooManyRequests)
		default:
			deliveries <- delivery{r.Header, body}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, deliveries
}

func expectLines(t *testing.T, data []byte, count int) {
	t.Helper()
	seq := 0
	for line := range bytes.Lines(data) {
		var actual struct{ Ledger struct{ Seq int } }
		parsed, err := audit.Parse(line)
		seq++
		if err != nil || json.Unmarshal(line, &actual) != nil || actual.Ledger.Seq != seq ||
			parsed.Call != fmt.Sprint("call-", seq) || parsed.Agent != bot.String() {
			t.Fatalf("line %d is %s: %v, expected call-%d of %s", seq, line, err, seq, bot.String())
		}
	}
	if seq != count {
		t.Errorf("%d lines, expected %d", seq, count)
	}
}

func TestJSONLinesResumeAfterAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	store := openStore(t)
	url, deliveries := startFlakyReceiver(t)
	receiver, err := NewJSONLines(url, "Authorization=Bearer%20s3cret, X-Team=a%2Cb\n")
	testutil.RequireNoError(t, err)
	for _, numbers := range [][2]int{{1, 1200}, {1201, 1210}} {
		recordCalls(t, store, numbers[0], numbers[1])
		stop := startWorker(t, func(ctx context.Context) {
			NewExporter(store.Outbox, nil).Export(ctx, "jsonl", receiver)
		})
		waitForDelivery(t, store, "jsonl")
		stop()
	}
	var all []byte
	for len(deliveries) > 0 {
		actual := <-deliveries
		all = append(all, actual.body...)
		if actual.header.Get("Authorization") != "Bearer s3cret" || actual.header.Get("X-Team") != "a,b" {
			t.Errorf("headers: %v, expected the bearer token and X-Team: a,b", actual.header)
		}
	}
	expectLines(t, all, 1210)
}

func TestFileExportResumesAfterTruncatedLine(t *testing.T) {
	store := openStore(t)
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(`{"type":"deci`), 0o600))
	receiver, err := NewJSONLines("file://"+path, "")
	testutil.RequireNoError(t, err)
	startWorker(t, func(ctx context.Context) { NewExporter(store.Outbox, nil).Export(ctx, "jsonl", receiver) })
	for n := 1; n <= 2; n++ {
		recordCalls(t, store, n, n)
		waitForDelivery(t, store, "jsonl")
	}
	data, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	expectLines(t, bytes.TrimPrefix(data, []byte("{\"type\":\"deci\n")), 2)
}

// createHold makes a call wait for an approver, as if its ToolApproval had been created.
func createHold(t *testing.T, store *store.Store, agent policy.Agent, call *audit.Record) (id string) {
	decisions, err := store.ForAgent(agent).Admit(t.Context(),
		[]ledgerapi.Admission{{Record: call, Confirm: v1alpha1.ConfirmApprover}})
	testutil.RequireNoError(t, err)
	held, err := store.Approvals.Get(t.Context(), agent.Namespace, decisions[0].Confirmation)
	testutil.RequireNoError(t, err)
	_, err = store.Outbox.BindHold(t.Context(), held, "uid")
	testutil.RequireNoError(t, err)
	return held.ID
}

func TestRejectedNotificationDoesNotBlockOtherNamespaces(t *testing.T) {
	t.Parallel()
	store := openStore(t)
	isNotified := new(atomic.Bool)
	createHold(t, store, policy.Agent{Namespace: "refused", ServiceAccount: "bot"}, newDecision(1))
	createHold(t, store, bot, newDecision(2))
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte("refused")) {
			http.Error(w, "invalid_blocks", http.StatusBadRequest)
		} else {
			isNotified.Store(true)
		}
	}))
	t.Cleanup(receiver.Close)
	webhook, err := NewWebhook(receiver.URL, "key")
	testutil.RequireNoError(t, err)
	startWorker(t, func(ctx context.Context) { NewExporter(store.Outbox, nil).NotifyHolds(ctx, webhook) })
	testenv.WaitUntil(t, func() error {
		if !isNotified.Load() {
			return errors.New("the later hold waits")
		}
		return nil
	})
}

func TestExportHonorsRetryAfter(t *testing.T) {
	t.Parallel()
	store := openStore(t)
	requestTimes := make(chan time.Time, 100)
	recordCalls(t, store, 1, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requestTimes <- time.Now()
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	t.Cleanup(server.Close)
	receiver, err := NewOTLP(server.URL, "")
	testutil.RequireNoError(t, err)
	startWorker(t, func(ctx context.Context) { NewExporter(store.Outbox, nil).Export(ctx, "otlp", receiver) })
	if first, second := <-requestTimes, <-requestTimes; second.Sub(first) < 2*time.Second {
		t.Errorf("retried after %v, expected at least 2s", second.Sub(first))
	}
	for header, expected := range map[string]time.Duration{
		"soon": 0, "86400": time.Hour, "Fri, 31 Dec 2100 23:59:59 GMT": time.Hour,
	} {
		if actual := parseRetryAfter(header); actual != expected {
			t.Errorf("parseRetryAfter(%q) = %v, expected %v", header, actual, expected)
		}
	}
}

func TestHoldNotificationIsSignedPlainText(t *testing.T) {
	t.Parallel()
	store := openStore(t)
	call := newDecision(1)
	call.User = "<!channel> <https://example.com|*pay*>\n" + strings.Repeat("&", 900)
	call.Arguments = []byte(`{"card":"confidential"}`)
	id := createHold(t, store, bot, call)

	url, deliveries := startFlakyReceiver(t)
	webhook, err := NewWebhook(url+"\n", "whsec_"+base64.StdEncoding.EncodeToString([]byte("key"))+"\n")
	testutil.RequireNoError(t, err)
	startWorker(t, func(ctx context.Context) { NewExporter(store.Outbox, nil).NotifyHolds(ctx, webhook) })
	actual := <-deliveries
	signature := hmac.New(sha256.New, []byte("key"))
	signature.Write([]byte(id + "." + actual.header.Get("Webhook-Timestamp") + "." + string(actual.body)))
	if actual.header.Get("Webhook-Id") != id ||
		actual.header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(signature.Sum(nil)) {
		t.Errorf("headers: %v, expected Webhook-Id %s and a matching Webhook-Signature", actual.header, id)
	}
	var sent struct {
		Text   string
		Blocks []slackBlock
	}
	testutil.RequireNoError(t, json.Unmarshal(actual.body, &sent))
	user := sent.Blocks[0].Fields[4]
	if user.Type != "plain_text" || len(user.Text) > 2000 ||
		!strings.HasPrefix(user.Text, `User: &lt;!channel&gt; &lt;https://example.com|*pay*&gt;\n&amp;`) ||
		sent.Text != "Agent sales/bot has a call that waits for approval: "+id ||
		bytes.Contains(actual.body, []byte("confidential")) {
		t.Errorf("sent %s, expected escaped plain text of at most 2000 bytes, the id %s and no arguments",
			actual.body, id)
	}
	testenv.WaitUntil(t, func() error {
		if backlogs, err := store.Outbox.CountUnnotifiedHolds(t.Context()); len(backlogs) > 0 || err != nil {
			return fmt.Errorf("still to announce: %w", err)
		}
		return nil
	})
}

func TestErrorsQuoteNoSecret(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	receiver, err := NewJSONLines(closed.URL+"/hooks/s3cret", "")
	testutil.RequireNoError(t, err)
	_, schemeErr := NewOTLP("collector:4318/s3cret", "")
	_, headerErr := NewOTLP(closed.URL, "Authorization: s3cret")
	_, emptySecretErr := NewWebhook(closed.URL+"/s3cret", " ")
	_, deliveryErr := receiver.Deliver(t.Context(), nil)
	for i, err := range []error{deliveryErr, schemeErr, headerErr, emptySecretErr} {
		if err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("error %d is %v, expected an error without the secret", i, err)
		}
	}
}

// selectiveReceiver rejects one namespace's records, and records the namespace of each delivery.
type selectiveReceiver struct{ offered []string }

func (c *selectiveReceiver) Deliver(_ context.Context, entries []store.ExportEntry) (int, error) {
	c.offered = append(c.offered, entries[0].Namespace)
	if entries[0].Namespace == "refused" {
		return 0, io.ErrShortWrite
	}
	return 0, nil
}

func TestRejectedRecordsDoNotDelayOtherNamespaces(t *testing.T) {
	store := openStore(t)
	receiver := new(selectiveReceiver)
	testutil.RequireNoError(t,
		store.ForAgent(policy.Agent{Namespace: "refused", ServiceAccount: "bot"}).Record(newDecision(1)))
	for n := range 5 {
		large := newDecision(n)
		large.Message = strings.Repeat("x", 1<<20)
		testutil.RequireNoError(t, store.ForAgent(bot).Record(large))
	}
	stop := startWorker(t, func(ctx context.Context) { NewExporter(store.Outbox, nil).Export(ctx, "choosy", receiver) })
	testenv.WaitUntil(t, func() error {
		backlogs, err := store.Outbox.CountUnexportedRecords(t.Context(), "choosy")
		if err != nil || len(backlogs) > 1 {
			return fmt.Errorf("backlogs %v: %w", backlogs, err)
		}
		return nil
	})
	stop()
	if order := strings.Join(receiver.offered, " "); !strings.Contains(order, "sales sales sales sales") {
		t.Errorf("delivery order %s, expected 4 consecutive deliveries for sales", order)
	}
}
