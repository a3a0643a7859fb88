package enforcer_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/testutil"
)

func summarizeRecords(records []*audit.Record) (summaries []string) {
	for _, record := range records {
		summaries = append(summaries, strings.TrimSpace(record.Decision+record.Outcome+" "+record.Reason))
	}
	return summaries
}

func TestEveryCallIsRecordedBeforeItRuns(t *testing.T) {
	var r fixture
	r = startFixture(t, manifestSpec{
		permission: readAll,
		role:       `user: {trustHeader: true}, limits: [{calls: 1, per: Session}]`,
	},
		func(w http.ResponseWriter, _ *http.Request) {
			if len(r.Records()) != 1 {
				t.Error("the call ran before it was recorded, expected 1 record before the upstream request")
			}
			_, _ = io.WriteString(w, `{"n":1}`)
		})
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	identityHeaders := []string{"Remit-User", `{"sub":"user-1"}`, "Remit-Session", "chat-1", "Traceparent", trace}
	r.requireAllowed("get", `{"id": "7"}`, identityHeaders...)
	r.requireDenied(policy.RateLimited, "get", `{}`, identityHeaders...)
	r.requireDenied(policy.ActionNotAllowed, "put", `{}`, identityHeaders...)
	r.requireDenied(policy.InvalidArguments, "get", `{"id":"1","id":"2"}`, identityHeaders...)
	r.requireDenied(policy.ToolNotAllowed, "purge", `[`, identityHeaders...)
	r.requireDenied(policy.Unauthenticated, "get", `{}`, "Remit-User", `{`)

	records := r.Records()
	expected := []string{
		"allow", "ok", "deny RateLimited", "deny ActionNotAllowed", "deny InvalidArguments", "deny ToolNotAllowed",
		"deny Unauthenticated",
	}
	if actual := summarizeRecords(records); !slices.Equal(actual, expected) {
		t.Fatalf("got records %q, expected %q", actual, expected)
	}
	d := records[0]
	result := records[1]
	actual := strings.Join([]string{
		d.Agent, d.User, d.Session, d.Server, d.Tool, d.Action, string(d.Arguments), d.Rule, d.Trace,
	}, " ")
	if actual != `default/agent user-1 chat-1 crm get read {"id":"7"} support/leads/0 `+trace || d.Policy == "" {
		t.Errorf("got the decision record %s, expected the call's fields and a policy version", actual)
	}
	if result.Call != d.Call || string(result.Result) != `{"n":1}` ||
		result.ResultDigest != strictjson.ComputeDigest([]byte(`{"n":1}`)) {
		t.Errorf("got the result record %+v, expected the call's ID, result and digest", result)
	}
}

func TestLargeResultIsTruncatedOnlyInRecord(t *testing.T) {
	large := `"` + strings.Repeat("é", 1<<20) + `"`
	r := startFixture(t, manifestSpec{permission: readAll}, newTextHandler(large))
	if r.requireAllowed("get", `{}`) != large {
		t.Error("the returned result differs from the upstream body, expected it unchanged")
	}
	call, _ := r.beginCall(newRequest("get", `{}`))
	var relayed strings.Builder
	if err := call.StreamResult(&relayed, strings.NewReader(large), audit.OutcomeOK); err != nil ||
		relayed.String() != large {
		t.Errorf("StreamResult relayed %d bytes and returned %v, expected the %d bytes unchanged",
			relayed.Len(), err, len(large))
	}
	for _, record := range []*audit.Record{r.Records()[1], r.Records()[3]} {
		if len(record.Result) > audit.MaxResultBytes+16 || record.ResultSize != int64(len(large)) ||
			record.ResultDigest != strictjson.ComputeDigest([]byte(large)) {
			t.Errorf("kept %d bytes of %d, with the digest %s, "+
				"expected at most %d of %d, with the digest of the complete result",
				len(record.Result), record.ResultSize, record.ResultDigest, audit.MaxResultBytes+16, len(large))
		}
	}
}

func TestTruncatedArgumentsAreRecordedWithDigest(t *testing.T) {
	r := startFixture(t, manifestSpec{permission: readAll}, newTextHandler(""))
	large := `{"id":"` + strings.Repeat("x", audit.MaxArgumentsBytes) + `"}`
	r.requireAllowed("get", large)
	r.requireDenied(policy.ActionNotAllowed, "put", large)
	for _, record := range []*audit.Record{r.Records()[0], r.Records()[2]} {
		if record.Arguments.Kind() != '"' || record.ArgumentsDigest != strictjson.ComputeDigest([]byte(large)) {
			t.Errorf("kept %.20s with the digest %q, expected a string with the digest of the complete arguments",
				record.Arguments, record.ArgumentsDigest)
		}
	}
}

func TestBatchAdmissionIsAtomic(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission: readAll,
		role:       `limits: [{calls: 1, per: Session}]`,
	}, newTextHandler(""))
	for _, second := range []string{"put", "get"} {
		if calls, denials := r.Enforcer.Authorizer.BeginCalls(t.Context(), r.identifyCaller(),
			[]enforcer.Request{newRequest("get", ""), newRequest(second, "")}); calls != nil || denials[0] == nil {
			t.Fatalf("with %s, the batch ran, expected a denial", second)
		}
	}
	if actual := summarizeRecords(r.Records()); len(actual) != 4 || slices.Contains(actual, "allow") {
		t.Errorf("recorded %q, expected 4 records and no allow", actual)
	}
	r.requireAllowed("get", "") // The denied batches consumed no quota.
}

func TestRepeatedRoundIsCountedOnlyIfArgumentsDiffer(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission: readAll,
		role:       `limits: [{calls: 1, per: Session}]`,
	}, newTextHandler(""))
	call, _ := r.beginCall(newRequest("get", `{"id":"1"}`))
	for _, round := range []struct {
		arguments string
		allowed   bool
	}{{`{"id":"1"}`, true}, {`{"id":"2"}`, false}} {
		call.StorePending("state")
		repeated := newRequest("get", round.arguments)
		if repeated.PreviousRound = r.resumeCall("state"); repeated.PreviousRound == nil ||
			r.resumeCall("state") != nil {
			t.Fatal("a pending call must be resumed exactly once")
		}
		if _, denial := r.beginCall(repeated); (denial == nil) != round.allowed {
			t.Errorf("%s: %+v, expected allowed to be %t", round.arguments, denial, round.allowed)
		}
	}
}

func TestEvictedPendingCallIsRecordedAsCancelled(t *testing.T) {
	const capacity = 4096
	r := startFixture(t, manifestSpec{permission: readAll}, newTextHandler(""))
	storePending := func(key string) string {
		call, denial := r.beginCall(newRequest("get", ""))
		if denial != nil {
			t.Fatalf("denied: %+v, expected no denial", denial)
		}
		call.StorePending(key)
		return call.ID
	}
	listCancelledCalls := func() (calls []string) {
		for _, record := range r.Records() {
			if record.Outcome == audit.OutcomeCancelled && strings.Contains(record.Message, "No result was reported") {
				calls = append(calls, record.Call)
			}
		}
		return calls
	}
	replaced := storePending("same")
	oldest := storePending("same")
	for i := range capacity {
		storePending(strconv.Itoa(i))
	}
	if actual := listCancelledCalls(); !slices.Equal(actual, []string{replaced, oldest}) {
		t.Fatalf("cancelled %v, expected %s and %s", actual, replaced, oldest)
	}
	_, _ = r.resumeCall("7").Finish(t.Context(), enforcer.Result{Outcome: audit.OutcomeOK})
	r.Enforcer.Pending.CancelAll()
	if actual := len(listCancelledCalls()); actual != 2+capacity-1 || len(r.Records()) != 2*(2+capacity) {
		t.Errorf("cancelled %d calls, in a trail of %d records, expected %d and %d",
			actual, len(r.Records()), 2+capacity-1, 2*(2+capacity))
	}
}

func TestShutdownCancelsPendingCalls(t *testing.T) {
	// Cleanups run in reverse: the sidecar stops, then its trail is read, and then that is removed.
	t.TempDir()
	var r fixture
	t.Cleanup(func() {
		testutil.AssertEqual(t, "records", []string{"allow", "cancelled Unavailable"}, summarizeRecords(r.Records()))
	})
	r = startFixture(t, manifestSpec{permission: readAll}, newTextHandler(""))
	call, _ := r.beginCall(newRequest("get", ""))
	call.StorePendingByID()
}

func TestRecordHasKindOfNonToolCall(t *testing.T) {
	r := startFixture(t, manifestSpec{permission: `mcp: {prompts: [draft]}, ` + readAll}, newTextHandler(""))
	large := `{"topic":"` + strings.Repeat("x", audit.MaxDeniedArgumentsBytes) + `"}`
	for _, kind := range []policy.Kind{policy.KindTool, policy.KindResource, policy.KindPrompt, policy.KindModel} {
		_, _ = r.beginCall(enforcer.Request{
			Kind:      kind,
			Server:    "crm",
			Name:      "draft",
			Arguments: []byte(large),
		})
	}
	var actual []string
	for _, record := range r.Records() {
		actual = append(actual,
			fmt.Sprintf("%s %s %s %t", record.Kind, record.Tool, record.Decision, record.ArgumentsDigest != ""))
	}
	expected := []string{
		" draft deny true", "resource resources/read deny false", "prompt prompts/get allow true",
		"model draft deny true",
	}
	testutil.AssertEqual(t, "records", expected, actual)
}

func TestInvalidTraceparentIsDropped(t *testing.T) {
	r := startFixture(t, manifestSpec{permission: readAll}, newTextHandler(""))
	for _, trace := range []string{
		"ff-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
		"00-00000000000000000000000000000000-b7ad6b7169203331-01",
		"00-0af7651916cd43dd8448eb211c80319c-0000000000000000-01",
	} {
		if r.requireAllowed("get", "", "Traceparent", trace); strings.Contains(r.readTrail(), trace) {
			t.Errorf("recorded %s, expected that traceparent to be omitted", trace)
		}
	}
}

func TestResultsAreRedactedInResponseAndRecords(t *testing.T) {
	r := startFixture(t, manifestSpec{
		permission: `rules: [{tools: [get], actions: [read], redact: {fields: [ssn], patterns: ["card-[0-9]+"]}}]`,
	},
		newTextHandler(`{"name":"kept","ssn":"078-05-1120","note":"card-4111111111111111"}`))
	for _, output := range []string{r.requireAllowed("get", ""), r.readTrail()} {
		if !strings.Contains(output, "kept") || strings.Contains(output, "078-05") ||
			strings.Contains(output, "4111111111111111") {
			t.Errorf("got %s, expected it to contain \"kept\" and no SSN or card number", output)
		}
	}
}

func TestClassifierWithholdsOrLabelsResultsAndFailsClosed(t *testing.T) {
	var response atomic.Value
	classifier := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requestBody, _ := io.ReadAll(r.Body); !strings.Contains(string(requestBody),
			`"tool":"get","result":{"id":`) {
			t.Errorf("the classifier received %s, expected it to contain \"tool\":\"get\",\"result\":{\"id\":",
				requestBody)
		}
		_, _ = io.WriteString(w, response.Load().(string))
	}))
	defer classifier.Close()
	r := startFixture(t, manifestSpec{
		server: `inspect: {url: "` + classifier.URL + `"}`,
		permission: `rules: [{tools: [get], actions: [read]}, {tools: [put], actions: [write], confirm: None, ` +
			`when: "!('suspect' in session.labels)"}]`,
	}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })

	response.Store(`{"withhold": true}`)
	r.requireDenied(policy.GuardrailDenied, "get", `{"id":"1"}`)
	for _, invalidResponse := range []string{``, `{}`, `{"Withhold": false}`, `{"withhold": false, "labels": [""]}`} {
		response.Store(invalidResponse)
		r.requireDenied(policy.Unavailable, "get", `{"id":"2"}`)
	}
	response.Store(`{"withhold": false, "labels": ["suspect"]}`)
	r.requireAllowed("get", `{"id":"3"}`)
	r.requireDenied(policy.ResourceNotAllowed, "put", `{}`)
	classifier.Close()
	r.requireDenied(policy.Unavailable, "get", `{"id":"4"}`)
}

// faultyBackend is a source and a ledger that fail on demand.
type faultyBackend struct {
	feedapi.Source
	ledgerapi.Ledger
	staleErr, ledgerErr error
}

func (f *faultyBackend) CheckFreshness() error      { return f.staleErr }
func (f *faultyBackend) Record(*audit.Record) error { return f.ledgerErr }

func (f *faultyBackend) Labels(context.Context, ledgerapi.Scope) ([]string, error) {
	return nil, f.ledgerErr
}

func (f *faultyBackend) Admit(_ context.Context, calls []ledgerapi.Admission) ([]ledgerapi.AdmissionDecision, error) {
	return make([]ledgerapi.AdmissionDecision, len(calls)), f.ledgerErr
}

// newSnapshot grants every read and write, on the credential none.
func newSnapshot(t testing.TB) *feedapi.Snapshot {
	text := manifestSpec{
		permission: `credential: {none: {}}, rules: [{tools: ["*"], actions: [read, write], confirm: None}]`,
	}.renderManifests("http://127.0.0.1:1")
	set := testutil.Must(manifest.Parse([]manifest.File{{Name: "policy.yaml", Data: []byte(text)}}, "default"))(t)
	return &feedapi.Snapshot{
		Version: "1",
		Agent:   policy.Agent{Namespace: "default", ServiceAccount: "agent"},
		Objects: set.GetObjects("default"),
	}
}

func TestRemovedCredentialIsMaskedUntilExpiry(t *testing.T) {
	now := time.Now()
	backend := &faultyBackend{}
	g := enforcer.New(enforcer.Config{Source: backend, Ledger: backend, Now: func() time.Time { return now }})
	apply := func(after time.Duration, credentials map[string]feedapi.Credential) string {
		next := newSnapshot(t)
		next.Credentials = credentials
		now = now.Add(after)
		g.ApplySnapshot(next)
		return g.Authorizer.DenyCall(g.IdentifyCaller(t.Context(), nil), newRequest("get", ""), policy.Unavailable,
			"old-secret old-token").Message
	}
	token := func(value string) map[string]feedapi.Credential {
		return map[string]feedapi.Credential{"b": {Value: value, Expires: now.Add(15 * time.Minute)}}
	}
	apply(0, map[string]feedapi.Credential{"a": {Value: "old-secret"}})
	apply(0, token("old-token"))
	apply(time.Minute, token("new-token"))
	testutil.AssertEqual(t, "message before expiry", "********** *********", apply(time.Minute, nil))
	for i := range 4 {
		apply(time.Second, token(strconv.Itoa(i)+strings.Repeat("x", 1<<19-1)))
	}
	if actual := apply(time.Second, nil); !strings.HasPrefix(actual, "**********") {
		t.Errorf("after many renewals: %s, expected the prefix **********", actual)
	}
	testutil.AssertEqual(t, "message after expiry", "old-secret old-token", apply(25*time.Hour, nil))
}

func TestNothingRunsWithoutCurrentPolicyAndARecord(t *testing.T) {
	backend := &faultyBackend{}
	g := enforcer.New(enforcer.Config{Source: backend, Ledger: backend})
	defer g.FlushRecords()
	assertDenialCause := func(cause string) {
		t.Helper()
		for _, tool := range []string{"get", "put"} {
			_, denial := g.Authorizer.BeginCall(t.Context(), g.IdentifyCaller(t.Context(), nil), newRequest(tool, ""))
			if (denial == nil) != (cause == "") ||
				denial != nil && (denial.Reason != policy.Unavailable || !strings.Contains(denial.Message, cause)) {
				t.Errorf("%s: got %+v, expected the cause %q", tool, denial, cause)
			}
		}
	}
	assertDenialCause("not arrived")
	g.ApplySnapshot(newSnapshot(t))
	assertDenialCause("")
	backend.staleErr = errors.New("feed disconnected")
	assertDenialCause("feed disconnected")
	backend.staleErr = nil
	backend.ledgerErr = errors.New("disk full")
	assertDenialCause("disk full")
	backend.ledgerErr = nil
	assertDenialCause("")
}

func BenchmarkAllowedRead(b *testing.B) {
	backend := &faultyBackend{}
	loaded := newSnapshot(b)
	g := enforcer.New(enforcer.Config{Source: backend, Ledger: backend})
	loaded.Credentials = map[string]feedapi.Credential{"other": {Value: "a-secret-to-look-for"}}
	g.ApplySnapshot(loaded)
	header := http.Header{"Remit-Session": {"chat-1"}}
	policyCall := newRequest("get", `{"id":"7"}`)
	result := enforcer.Result{Outcome: audit.OutcomeOK, Body: []byte(`{"n":1}`), Parsed: true}
	b.ReportAllocs()
	for b.Loop() {
		call, denial := g.Authorizer.BeginCall(b.Context(), g.IdentifyCaller(b.Context(), header), policyCall)
		if denial != nil {
			b.Fatalf("denial = %q, expected none", denial.Message)
		}
		_, _ = call.Finish(b.Context(), result)
	}
}
