package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// repeatUntilQuotaError repeats a step until it returns ErrQuota, and returns the number of successes.
func (r *fixture) repeatUntilQuotaError(step func(n int) error) int {
	r.t.Helper()
	for n := range 1000 {
		err := step(n)
		if errors.Is(err, ErrQuota) {
			return n
		}
		testutil.RequireNoError(r.t, err)
	}
	r.t.Fatal("1000 steps succeeded, expected ErrQuota")
	return 0
}

func TestQuotaStopsOnlyItsNamespace(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.db.quota.namespaceBytes = 20_000
		stored := r.repeatUntilQuotaError(func(int) error { return r.ForAgent(botAgent).Record(newDecision(r.now())) })
		_, err := r.ForAgent(botAgent).Admit(t.Context(), []ledgerapi.Admission{r.newLimitedCall(newHourlyCounter(1))})
		for _, err := range []error{err, r.shipRecords(botAgent, newDecision(r.now()))} {
			if !errors.Is(err, ErrQuota) {
				t.Errorf("above the quota got %v, expected %v", err, ErrQuota)
			}
		}
		testutil.RequireNoError(t, r.shipRecords(otherAgent, newDecision(r.now())))
		if actual := len(r.listCalls(Filter{Namespace: botAgent.Namespace})); actual != stored || stored < 30 {
			t.Errorf("%d calls are kept, of %d; expected all and at least 30", actual, stored)
		}
		r.advanceClock(heartbeatTimeout + time.Second)
		r.expectFaults("unsent@0")

		r.db.quota.dropOldest = true
		r.admitAndCheck("", r.newLimitedCall(newHourlyCounter(1)))
		if head := r.getFirstChain(); head.base == 0 || head.usedBytes() > r.db.quota.namespaceBytes {
			t.Errorf("after dropping, the chain is %+v; expected it pruned below the quota", head)
		}
		r.expectFaults("unsent@0")
	})
}

func TestQuotaIncludesStateRows(t *testing.T) {
	for name, step := range map[string]func(r *fixture, key string) error{
		"labels": func(r *fixture, key string) error {
			return r.ForAgent(botAgent).AddLabels(t.Context(), ledgerapi.Scope{Session: key},
				[]string{strings.Repeat("x", 5000)})
		},
		"counters": func(r *fixture, key string) error {
			call := r.newLimitedCall()
			for n := range 10 {
				call.Counters = append(call.Counters, policy.Counter{
					Key: fmt.Sprint(key, "-", n), Calls: 1, Window: time.Hour,
				})
			}
			_, err := r.ForAgent(botAgent).Admit(t.Context(), []ledgerapi.Admission{call})
			return err
		},
		"holds": func(r *fixture, key string) error {
			_, err := r.ForAgent(botAgent).Admit(t.Context(), []ledgerapi.Admission{
				r.newCallToConfirm(byUser, `{"`+key+`":"`+strings.Repeat("x", 2500)+`"}`),
			})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachDatabase(t, func(t *testing.T, r *fixture) {
				r.db.quota.namespaceBytes = 20_000
				if count := r.repeatUntilQuotaError(func(n int) error { return step(r, fmt.Sprint(n)) }); count < 2 ||
					count > 3 {
					t.Errorf("%d steps of about 6,000 bytes fit in the quota; expected 2 or 3", count)
				}
			})
		})
	}
	t.Run("spools", func(t *testing.T) {
		forEachDatabase(t, func(t *testing.T, r *fixture) {
			r.db.quota.namespaceBytes = 10 * rowOverhead
			r.repeatUntilQuotaError(func(int) error { return r.shipRecords(botAgent) })
			_ = r.shipRecords(botAgent)
			if r.getFirstChain().usedBytes() != r.db.quota.namespaceBytes {
				t.Errorf("the chain is %+v, expected usedBytes %v", r.getFirstChain(), r.db.quota.namespaceBytes)
			}
		})
	})
}

func TestLargeNamespacesLeaveCapacityForSmallOne(t *testing.T) {
	for name, newConfig := range databases {
		t.Run(name, func(t *testing.T) {
			config := newConfig(t)
			config.Capacity = 20 << 20
			config.Quota = config.Capacity / 5
			r := newStoreFixture(t, config)
			stored := 0
			largeTenant := func(n int) *Agent {
				return r.ForAgent(policy.Agent{Namespace: fmt.Sprint("greedy-", n), ServiceAccount: "bot"})
			}
			for n := range 40 {
				for _, size := range []int{200_000, 10_000} {
					stored += r.repeatUntilQuotaError(func(int) error {
						return largeTenant(n).Record(newLargeDecision(startTime, size))
					})
				}
			}
			r.recordCalls(10)
			testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
			usage := testutil.Must(r.Maintenance.MeasureUsage(t.Context()))(t)
			for _, tenant := range usage.Namespaces {
				stored -= int(tenant.Records)
			}
			if stored != -10 || usage.Size < config.Capacity*8/10 || usage.Size > config.Capacity*9/10 ||
				usage.Quota != config.Capacity/1000 {
				t.Errorf("%d records are lost, and the ledger is %+v; expected 0 and 80 to 90%% of capacity",
					stored+10, usage)
			}
			if err := largeTenant(0).Record(newDecision(startTime)); !strings.Contains(fmt.Sprint(err),
				"the ledger is so full") {
				t.Errorf("a large namespace got %v, expected an error containing 'the ledger is so full'", err)
			}

			// When other namespaces fill the ledger, DropOldest prunes no more than is added.
			r.db.quota.dropOldest = true
			testutil.RequireNoError(t, largeTenant(0).Record(newDecision(startTime)))
			if r.getFirstChain().base != 1 {
				t.Errorf("after dropping, the chain is %+v, expected base 1", r.getFirstChain())
			}
			r.db.quota.dropOldest = false
			r.advanceClock(DefaultRetention)
			testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
			testutil.RequireNoError(t, largeTenant(0).Record(newLargeDecision(startTime, 1<<20)))
		})
	}
}

func TestStateBytesMatchRecomputedValue(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		random := rand.New(rand.NewPCG(5, 6))
		agent := r.ForAgent(botAgent)
		ctx := t.Context()
		source := ledgerapi.SpoolSource{Spool: "spool", Run: "1"}
		shipped := int64(0)
		for step := range 150 {
			scope := ledgerapi.Scope{Session: fmt.Sprint(random.IntN(3))}
			counter := policy.Counter{
				Key: scope.Session, Calls: 200, Window: time.Duration(random.IntN(3)) * time.Minute,
			}
			switch random.IntN(7) {
			case 0, 1:
				testutil.Must(agent.DecideCalls(ctx,
					ledgerapi.AdmitRequest{SpoolSource: source, Calls: []ledgerapi.Admission{r.newLimitedCall(counter)},
						Leases: []ledgerapi.Lease{{ID: fmt.Sprint(step), Counter: counter, Calls: 5}}}))(t)
			case 2:
				lease := fmt.Sprint(step - random.IntN(4))
				data := ledgerapi.AppendRelease(ledgerapi.AppendSpend(nil, lease, time.Second), lease)
				source.Run = fmt.Sprint(1000 + step/40)
				testutil.Must(r.AuditLog.ReceiveShipment(ctx, agent.WithPod("pod"),
					ledgerapi.Shipment{SpoolSource: source, First: shipped, Current: true}, data))(t)
				shipped += 2
			case 3:
				testutil.RequireNoError(t,
					agent.AddLabels(ctx, scope, []string{fmt.Sprint("label-é", random.IntN(5))}))
			case 4:
				testutil.Must(agent.Admit(ctx,
					[]ledgerapi.Admission{r.newCallToConfirm(byUser, fmt.Sprintf(`{"n":%d}`, random.IntN(500)))}))(t)
			case 5:
				r.advanceClock([]time.Duration{time.Second, 40 * time.Second, 40 * time.Second,
					policy.DefaultHoldTTL,
					labelTTL}[random.IntN(5)])
			case 6:
				testutil.RequireNoError(t, r.Maintenance.Maintain(ctx))
			}
			counted := r.getFirstChain().stateBytes
			testutil.RequireNoError(t, r.db.runWrite(ctx, Tenant{}, syncNormal, func(tx *txn) error {
				tx.recomputeStateBytes()
				return nil
			}))
			if expected := r.getFirstChain().stateBytes; counted != expected {
				t.Fatalf("after step %d the state is %d, expected %d", step, counted, expected)
			}
		}
	})
}
