package feedclient

import (
	"bufio"
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// fixture is a Client with a mock manager and a mock clock, which can send newer fields and advance time.
type fixture struct {
	*Client
	t         *testing.T
	streams   chan net.Conn
	snapshots chan *feedapi.Snapshot
	elapsed   atomic.Int64
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, streams: make(chan net.Conn, 8), snapshots: make(chan *feedapi.Snapshot, 8)}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		f.streams <- conn
	}))
	t.Cleanup(server.Close)
	token := filepath.Join(t.TempDir(), "token")
	err := os.WriteFile(token, []byte("token\n"), 0o600)
	if err == nil {
		ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
		f.Client, err = New(Config{
			URL: server.URL, TokenFile: token, CA: string(ca), Log: slog.New(slog.DiscardHandler),
		})
	}
	testutil.RequireNoError(t, err)
	startTime := time.Now()
	f.now = func() time.Time { return startTime.Add(time.Duration(f.elapsed.Load())) }
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = f.Run(ctx, func(snapshot *feedapi.Snapshot) { f.snapshots <- snapshot }) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return f
}

// sendSnapshot sends messages and then a snapshot of the objects among them, and returns the snapshot that the
// client applies.
func (f *fixture) sendSnapshot(conn net.Conn, version string, messages ...feedapi.ManagerMessage) *feedapi.Snapshot {
	f.t.Helper()
	snapshot := &feedapi.EncodedSnapshot{Version: version, Credentials: map[string]feedapi.Credential{}}
	for _, line := range messages {
		if line.Object != nil {
			snapshot.Objects = append(snapshot.Objects, line.Object.Digest)
			snapshot.Credentials[line.Object.Name] = feedapi.Credential{Value: "value"}
		}
	}
	for _, line := range append(messages, feedapi.ManagerMessage{Snapshot: snapshot}) {
		if _, err := conn.Write(feedapi.EncodeLine(line)); err != nil {
			f.t.Fatal(err)
		}
	}
	return <-f.snapshots
}

func newObjectMessage(kind, name, spec string) feedapi.ManagerMessage {
	return feedapi.ManagerMessage{Object: &feedapi.Object{
		Digest: kind + name, Kind: kind, Name: name, Spec: json.RawMessage(spec),
	}}
}

func TestUnconfirmedPolicyIsValidAfterFiveMinutesAndStaleAfterFifteen(t *testing.T) {
	f := newFixture(t)
	if f.CheckFreshness() == nil {
		t.Error("CheckFreshness returned nil before the first snapshot, expected an error")
	}
	conn := <-f.streams
	f.sendSnapshot(conn, "1")
	// The oldest heartbeat that a manager sends is one interval, and one comparison, old.
	heartbeat := feedapi.ManagerMessage{Heartbeat: &feedapi.Heartbeat{Age: time.Minute, Interval: time.Hour}}
	f.sendSnapshot(conn, "1", heartbeat)
	f.elapsed.Store(int64(5 * time.Minute))
	if err := f.CheckFreshness(); err != nil {
		t.Errorf("after 5 minutes: got %v, expected no error", err)
	}
	f.elapsed.Store(int64(15 * time.Minute))
	f.sendSnapshot(conn, "2")
	if err := f.CheckFreshness(); err == nil || !strings.Contains(err.Error(), "16 minutes") {
		t.Errorf("after 15 minutes, and a snapshot that nothing confirms: %v, "+
			"expected an error that mentions 16 minutes", err)
	}
	f.sendSnapshot(conn, "2", heartbeat)
	if err := f.CheckFreshness(); err != nil {
		t.Errorf("after a new heartbeat: got %v, expected no error", err)
	}
}

func TestUnknownFieldsAndKindsFailClosedInSidecar(t *testing.T) {
	f := newFixture(t)
	conn := <-f.streams
	fmt.Fprintln(conn, `{"laterMessage": true}`)
	snapshot := f.sendSnapshot(conn, "1",
		newObjectMessage(feedapi.KindServer, "newer", `{"protocol": "Local", "tools": [{"name": "a", "later": 1}]}`),
		newObjectMessage(
			feedapi.KindPermission, "known",
			`{"server": "crm", "rules": [{"tools": ["a"], "actions": ["read"], "arguments": {"id": {"schema": `+
				`{"anyKeyword": 1}}}}]}`,
		),
		newObjectMessage(
			feedapi.KindPermission, "newer",
			`{"server": "crm", "rules": [{"tools": ["a"], "actions": ["read"], "arguments": {"id": {"later": 1}}}]}`,
		),
		newObjectMessage(feedapi.KindRole, "newer", `{"serviceAccounts": ["bot"], "later": 1}`),
		newObjectMessage(feedapi.KindGuardrail, "newer", `{"later": 1}`),
		newObjectMessage("LaterKind", "unknown", `{}`),
	)
	objects := snapshot.Objects
	expected := policy.UnknownFields{
		Servers:     map[string]policy.FieldPaths{"newer": {"tools[0].later"}},
		Permissions: map[string]policy.FieldPaths{"newer": {"rules[0].arguments.id.later"}},
		Roles:       map[string]policy.FieldPaths{"newer": {"later"}},
	}
	testutil.AssertEqual(t, "unknown fields", expected, objects.UnknownFields)
	if len(objects.Guardrails) > 0 || len(objects.Permissions) != 2 ||
		!slices.Equal(objects.UnreadableGuardrails, []string{"newer", "unknown"}) {
		t.Errorf("got %+v, expected no guardrails, 2 permissions, and the unreadable guardrails newer and unknown",
			snapshot)
	}

	// The client reports as enforced only a version that it has fully decoded.
	f.sendSnapshot(conn, "2")
	if line, err := bufio.NewReader(conn).ReadString('\n'); err != nil || line != `{"enforcing":"2"}`+"\n" {
		t.Errorf("got %q, %v, expected an acknowledgement of version 2", line, err)
	}
}

func TestSidecarIgnoresFieldsThatManagerListsAsIgnorable(t *testing.T) {
	f := newFixture(t)
	conn := <-f.streams
	server := newObjectMessage(
		feedapi.KindServer, "newer", `{"protocol": "Local", "tools": [{"name": "a", "title": "A", "later": 1}]}`,
	)
	snapshot := &feedapi.EncodedSnapshot{
		Version: "1", Objects: []string{server.Object.Digest}, IgnorableFields: []string{"ToolServer.tools.title"},
	}
	fmt.Fprintf(
		conn, "%s%s", feedapi.EncodeLine(server), feedapi.EncodeLine(feedapi.ManagerMessage{Snapshot: snapshot}),
	)
	actual := (<-f.snapshots).Objects.UnknownFields.Servers["newer"]
	testutil.AssertEqual(t, "unknown fields", policy.FieldPaths{"tools[0].later"}, actual)
}

func TestMalformedStreamAppliesNoSnapshot(t *testing.T) {
	f := newFixture(t)
	for _, text := range []string{
		"not JSON\n", `{"snapshot": {"version": "1", "objects": ["never sent"]}}` + "\n",
		`{"snapshot": {"version": "1"}}`,
	} {
		conn := <-f.streams
		fmt.Fprint(conn, text)
		conn.Close()
	}
	if snapshot := f.sendSnapshot(<-f.streams, "2"); snapshot.Version != "2" {
		t.Errorf("version %s was applied, expected 2", snapshot.Version)
	}
}

func TestNewReportsInvalidFeedURLAndCA(t *testing.T) {
	for text, config := range map[string]Config{
		"https": {URL: "http://manager.example.com"}, "PEM": {URL: "https://manager.example.com", CA: "text"},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, expected an error about %s", err, text)
		}
	}
}
