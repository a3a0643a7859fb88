package enforcer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	userConfirms     = `{tools: [put], actions: [write], confirm: User}`
	approverConfirms = `{tools: [put], actions: [write]}`
	roleWaits        = `confirmation: {wait: 5m}`
)

// waitFixture is an enforcer with an in-memory ledger, on the fake clock of synctest.
type waitFixture struct {
	*enforcer.Enforcer
	t       *testing.T
	ledger  *store.Store
	version int
	// mutex guards each waitingCalls, which may be read while its calls still wait.
	mutex sync.Mutex
}

func runWaitTest(t *testing.T, rule, roleFields string, test func(*waitFixture)) {
	t.Setenv(memory.Env, fmt.Sprint(256<<20))
	synctest.Test(t, func(t *testing.T) {
		f := &waitFixture{t: t, ledger: testutil.Must(store.Open(t.Context(), store.Config{}))(t)}
		agent := policy.Agent{Namespace: "default", ServiceAccount: "agent"}
		f.Enforcer = enforcer.New(enforcer.Config{Source: &faultyBackend{}, Ledger: f.ledger.ForAgent(agent)})
		f.applyPolicy(rule, roleFields)
		test(f)
		f.Close()
		time.Sleep(time.Second) // The goroutine that watches holds exits after its next delay.
	})
}

func (f *waitFixture) applyPolicy(rule, roleFields string) weak.Pointer[feedapi.Snapshot] {
	spec := manifestSpec{permission: `credential: {none: {}}, rules: [` + rule + `]`, role: roleFields}
	files := []manifest.File{{Name: "policy.yaml", Data: []byte(spec.renderManifests("http://127.0.0.1:1"))}}
	f.version++
	snapshot := &feedapi.Snapshot{
		Version: fmt.Sprint(f.version),
		Agent:   policy.Agent{Namespace: "default", ServiceAccount: "agent"},
		Objects: testutil.Must(manifest.Parse(files, "default"))(f.t).GetObjects("default"),
	}
	f.ApplySnapshot(snapshot)
	synctest.Wait()
	return weak.Make(snapshot)
}

// waitingCalls is a batch of calls that has started.
type waitingCalls struct {
	// outcome has the final arguments of each call, or its denial's reason. It is empty while the batch waits.
	outcome string
	denials []*enforcer.Denial
	// duration is by the fake clock.
	duration time.Duration
}

func (f *waitFixture) startCalls(
	ctx context.Context, header http.Header, options enforcer.WaitOptions, arguments ...string,
) *waitingCalls {
	batch := new(waitingCalls)
	var requests []enforcer.Request
	for _, text := range arguments {
		requests = append(requests, newRequest("put", text))
	}
	go func() {
		start := time.Now()
		calls, denials := f.Confirmations.BeginCallsAndWait(ctx, f.IdentifyCaller(ctx, header), requests, options)
		var outcomes []string
		for _, call := range calls {
			outcomes = append(outcomes, string(call.Arguments))
		}
		for _, denial := range denials {
			outcomes = append(outcomes, string(denial.Reason))
		}
		f.mutex.Lock()
		defer f.mutex.Unlock()
		*batch = waitingCalls{outcome: strings.Join(outcomes, " "), denials: denials, duration: time.Since(start)}
	}()
	synctest.Wait()
	return batch
}

func (f *waitFixture) startCall(arguments ...string) *waitingCalls {
	return f.startCalls(f.t.Context(), nil, enforcer.WaitOptions{}, arguments...)
}

func (f *waitFixture) assertOutcome(batch *waitingCalls, expected string) {
	f.t.Helper()
	synctest.Sleep(time.Second)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	testutil.AssertEqual(f.t, "outcome", expected, batch.outcome)
}

// answerAsUser answers the pending User hold with arguments.
func (f *waitFixture) answerAsUser(arguments string, approve bool, reason string) {
	f.t.Helper()
	ctx := f.t.Context()
	holds, _ := f.Confirmations.ListHolds(ctx, f.IdentifyCaller(ctx, nil))
	for _, hold := range holds {
		if string(hold.Arguments) == arguments {
			denial := f.Confirmations.ResolveHold(ctx, f.IdentifyCaller(ctx, nil), hold.ID, approve, reason)
			testutil.AssertEqual(f.t, "the answer was stored", true, denial == nil)
			return
		}
	}
	f.t.Fatalf("no hold has the arguments %s: %+v", arguments, holds)
}

func (f *waitFixture) getApproverHoldID() string {
	f.t.Helper()
	holds := testutil.Must(f.ledger.Approvals.List(f.t.Context(), "default"))(f.t)
	if len(holds) != 1 || holds[0].State != ledgerapi.Pending {
		f.t.Fatalf("got the holds %+v, expected one that is pending", holds)
	}
	return holds[0].ID
}

func (f *waitFixture) answerAsApprover(answer store.Answer) {
	f.t.Helper()
	answer.User = "lead"
	testutil.RequireNoError(f.t, f.ledger.Approvals.Resolve(f.t.Context(), "default", f.getApproverHoldID(), answer))
}

func TestApprovalRunsOneOfTheWaitingCalls(t *testing.T) {
	runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) {
		first, second := f.startCall(`{"id":"1"}`), f.startCall(`{"id": "1"}`)
		f.assertOutcome(first, "")
		f.answerAsUser(`{"id":"1"}`, true, "")
		synctest.Sleep(time.Second)
		if first.denials != nil {
			first, second = second, first
		}
		f.assertOutcome(first, `{"id":"1"}`)
		f.assertOutcome(second, "ConfirmationDenied")
		testutil.AssertEqual(f.t, "message", "This call has already run once under this approval. Do not repeat it.",
			second.denials[0].Message)
	})
}

func TestWaitingCallGetsTheApproversReason(t *testing.T) {
	runWaitTest(t, approverConfirms, roleWaits, func(f *waitFixture) {
		call := f.startCall(`{}`)
		f.answerAsApprover(store.Answer{Reason: "Not before the audit."})
		f.assertOutcome(call, "ConfirmationDenied")
		testutil.AssertEqual(f.t, "message",
			"This call was denied by an approver. Do not repeat it. The reason given: Not before the audit.",
			call.denials[0].Message)
	})
}

func TestWaitEndsWithoutAnAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		roleFields, header, outcome string
		duration                    time.Duration
		keepAliveCount              int
	}{
		"nobody asks to wait":   {outcome: "ConfirmationRequired"},
		"the role's wait":       {"confirmation: {wait: 25s}", "", "ConfirmationRequired", 25 * time.Second, 3},
		"the header":            {"", "1.5", "ConfirmationRequired", 1500 * time.Millisecond, 1},
		"the header overrides":  {roleWaits, "2", "ConfirmationRequired", 2 * time.Second, 1},
		"the header disables":   {roleWaits, "0", "ConfirmationRequired", 0, 0},
		"a header with a unit":  {roleWaits, "5m", "InvalidArguments", 0, 0},
		"a negative header":     {"", "-1", "InvalidArguments", 0, 0},
		"a header of no number": {"", "NaN", "InvalidArguments", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runWaitTest(t, userConfirms, c.roleFields, func(f *waitFixture) {
				header := http.Header{}
				if c.header != "" {
					header.Set("Remit-Wait", c.header)
				}
				keepAliveCount := 0
				options := enforcer.WaitOptions{KeepAlive: func() error { keepAliveCount++; return nil }}
				call := f.startCalls(f.t.Context(), header, options, `{}`)
				synctest.Sleep(time.Minute)
				f.assertOutcome(call, c.outcome)
				testutil.AssertEqual(f.t, "duration", c.duration, call.duration)
				testutil.AssertEqual(f.t, "keep-alives", c.keepAliveCount, keepAliveCount)
			})
		})
	}
}

func TestWaitEndsWhenTheHoldExpiresOrIsWithdrawn(t *testing.T) {
	runWaitTest(t, approverConfirms, "confirmation: {ttl: 30s}", func(f *waitFixture) {
		header := http.Header{"Remit-Wait": {strings.Repeat("9", 30)}}
		call := f.startCalls(f.t.Context(), header, enforcer.WaitOptions{}, `{}`)
		synctest.Sleep(28 * time.Second)
		f.assertOutcome(call, "")
		synctest.Sleep(5 * time.Second)
		f.assertOutcome(call, "ConfirmationDenied")

		call = f.startCalls(f.t.Context(), header, enforcer.WaitOptions{}, `{}`)
		testutil.RequireNoError(f.t, f.ledger.Approvals.Withdraw(f.t.Context(), "default", f.getApproverHoldID()))
		f.assertOutcome(call, "ConfirmationDenied")
	})
}

func TestInterruptedWaitLeavesTheHoldPending(t *testing.T) {
	runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) {
		ctx, cancel := context.WithCancel(f.t.Context())
		disconnected := f.startCalls(ctx, nil, enforcer.WaitOptions{}, `{}`)
		atShutdown := f.startCall(`{}`)
		failing := enforcer.WaitOptions{KeepAlive: func() error { return errors.New("broken pipe") }}
		f.assertOutcome(f.startCalls(ctx, nil, failing, `{}`), "ConfirmationRequired")
		cancel()
		f.assertOutcome(disconnected, "ConfirmationRequired")
		f.assertOutcome(atShutdown, "")
		f.Close()
		f.assertOutcome(atShutdown, "ConfirmationRequired")
		f.answerAsUser(`{}`, true, "")
		f.assertOutcome(f.startCall(`{}`), `{}`)
	})
}

func TestWaitingCallIsDecidedUnderTheCurrentPolicy(t *testing.T) {
	for name, change := range map[string]func(*waitFixture, *waitingCalls){
		"revoked": func(f *waitFixture, call *waitingCalls) {
			f.applyPolicy(`{tools: [get], actions: [read]}`, roleWaits)
			f.assertOutcome(call, "ToolNotAllowed")
		},
		"suspended": func(f *waitFixture, call *waitingCalls) {
			f.applyPolicy(userConfirms, "suspend: true")
			f.assertOutcome(call, "ToolNotAllowed")
		},
		"raised to an approver": func(f *waitFixture, call *waitingCalls) {
			f.applyPolicy(approverConfirms, roleWaits)
			f.answerAsUser(`{}`, true, "")
			f.assertOutcome(call, "")
			f.answerAsApprover(store.Answer{Approve: true})
			f.assertOutcome(call, `{}`)
		},
		"confirmation dropped": func(f *waitFixture, call *waitingCalls) {
			f.applyPolicy(`{tools: [put], actions: [write], confirm: None}`, "")
			f.assertOutcome(call, "")
			f.answerAsUser(`{}`, false, "")
			f.assertOutcome(call, "ConfirmationDenied")
		},
		"other final arguments": func(f *waitFixture, call *waitingCalls) {
			f.applyPolicy(`{tools: [put], actions: [write], confirm: User, arguments: {id: {bind: "'7'"}}}`, "")
			f.answerAsUser(`{}`, true, "")
			f.assertOutcome(call, "")
			f.answerAsUser(`{"id":"7"}`, true, "")
			f.assertOutcome(call, `{"id":"7"}`)
		},
		"a limit is reached": func(f *waitFixture, call *waitingCalls) {
			f.applyPolicy(userConfirms, roleWaits+", limits: [{calls: 1, window: 1h}]")
			other := f.startCall(`{"id":"2"}`)
			f.answerAsUser(`{"id":"2"}`, true, "")
			f.assertOutcome(other, `{"id":"2"}`)
			f.answerAsUser(`{}`, true, "")
			f.assertOutcome(call, "RateLimited")
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) { change(f, f.startCall(`{}`)) })
		})
	}
}

func TestAdapterDeniesAWaitingCallWithoutConsumingItsApproval(t *testing.T) {
	runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) {
		options := enforcer.WaitOptions{Rebind: func(*enforcer.Caller) *enforcer.Denial {
			return &enforcer.Denial{Reason: policy.ToolChanged, Message: "The tool has changed."}
		}}
		call := f.startCalls(f.t.Context(), nil, options, `{}`)
		f.answerAsUser(`{}`, true, "")
		f.assertOutcome(call, "ToolChanged")
		f.assertOutcome(f.startCall(`{}`), `{}`)
	})
}

func TestBatchWaitsForAllApprovalsOrOneDenial(t *testing.T) {
	runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) {
		batch := f.startCall(`{"id":"1"}`, `{"id":"2"}`, `{"id":"2"}`)
		for _, arguments := range []string{`{"id":"2"}`, `{"id":"1"}`, `{"id":"2"}`} {
			f.assertOutcome(batch, "")
			f.answerAsUser(arguments, true, "")
		}
		f.assertOutcome(batch, `{"id":"1"} {"id":"2"} {"id":"2"}`)

		batch = f.startCall(`{"id":"3"}`, `{"id":"4"}`)
		f.answerAsUser(`{"id":"4"}`, false, "")
		f.assertOutcome(batch, "ConfirmationRequired ConfirmationDenied")
	})
}

func TestElicitationWaitsWithoutAHeader(t *testing.T) {
	runWaitTest(t, userConfirms, "confirmation: {elicit: true}", func(f *waitFixture) {
		var canElicit []bool
		options := enforcer.WaitOptions{OnHold: func(denial *enforcer.Denial) time.Duration {
			canElicit = append(canElicit, denial.CanElicit)
			return time.Minute
		}}
		call := f.startCalls(f.t.Context(), nil, options, `{}`)
		f.answerAsUser(`{}`, true, "")
		f.assertOutcome(call, `{}`)
		f.applyPolicy(approverConfirms, "confirmation: {elicit: true}")
		f.assertOutcome(f.startCalls(f.t.Context(), nil, options, `{}`), "ConfirmationRequired")
		testutil.AssertEqual(f.t, "prompts", []bool{true}, canElicit)
	})
}

func TestWaitingCallKeepsNoBudgetAndNoOldSnapshot(t *testing.T) {
	runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) {
		budget := memory.NewBudget(192 << 20)
		ctx, reservation := budget.NewContext(f.t.Context())
		testutil.RequireNoError(f.t, reservation.Set(ctx, memory.Request, 1<<20))
		old := f.applyPolicy(userConfirms, roleWaits)
		call := f.startCalls(ctx, nil, enforcer.WaitOptions{}, `{}`)
		f.applyPolicy(userConfirms, roleWaits)
		runtime.GC()
		testutil.AssertEqual(f.t, "the old snapshot was collected", true, old.Value() == nil)
		testutil.AssertEqual(f.t, "budget used while waiting", 0, budget.GetUsedBytes())
		f.answerAsUser(`{}`, true, "")
		f.assertOutcome(call, `{}`)
		testutil.AssertEqual(f.t, "budget used while running", 1<<20, budget.GetUsedBytes())
	})
}

func TestCallOverTheWaitCapacityReturnsImmediately(t *testing.T) {
	runWaitTest(t, userConfirms, roleWaits, func(f *waitFixture) {
		ctx, cancel := context.WithCancel(f.t.Context())
		large := enforcer.WaitOptions{RetainedBytes: 13 << 20}
		f.assertOutcome(f.startCalls(ctx, nil, large, `{}`), "")
		f.assertOutcome(f.startCalls(ctx, nil, large, `{}`), "ConfirmationRequired")
		for range 1278 {
			f.startCall(`{}`)
		}
		f.assertOutcome(f.startCall(`{}`), "")
		f.assertOutcome(f.startCall(`{}`), "ConfirmationRequired")
		cancel()
		synctest.Wait()
		f.assertOutcome(f.startCalls(f.t.Context(), nil, large, `{}`), "")
	})
}
