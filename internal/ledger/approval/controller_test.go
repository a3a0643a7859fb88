package approval

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// fixture is one held call. Its API server has no webhooks, so only the controller can reject a forged approval.
type fixture struct {
	*testing.T
	*Reconciler
	agent        policy.Agent
	namespaceUID string
	name         client.ObjectKey
	elapsed      atomic.Int64
	why          v1alpha1.HoldExplanation
}

func newFixture(t *testing.T, cluster *testenv.Cluster) *fixture {
	s := &fixture{T: t, agent: policy.Agent{Namespace: cluster.CreateNamespace(t), ServiceAccount: "bot"}}
	store, err := store.Open(t.Context(), store.Config{Dir: t.TempDir(), Now: func() time.Time {
		return time.Now().Add(time.Duration(s.elapsed.Load()))
	}})
	testutil.RequireNoError(s.T, err)
	t.Cleanup(func() { _ = store.Close() })
	s.Reconciler = &Reconciler{Store: store, Client: cluster.Client}
	var namespace corev1.Namespace
	testutil.RequireNoError(s.T, s.Client.Get(t.Context(), client.ObjectKey{Name: s.agent.Namespace}, &namespace))
	s.namespaceUID = string(namespace.UID)
	s.name = client.ObjectKey{Namespace: s.agent.Namespace, Name: s.admitCall(policy.ConfirmationRequired)}
	return s
}

func (s *fixture) admitCall(expected policy.Reason) string {
	s.Helper()
	verdicts, err := s.Store.ForClusterAgent(s.namespaceUID, s.agent).Admit(s.Context(),
		[]ledgerapi.Admission{{Confirm: v1alpha1.ConfirmApprover, Why: s.why, Description: s.why.Message,
			Record: &audit.Record{
				Type: audit.TypeDecision, Call: rand.Text(), Server: "crm", Tool: "refund", Action: "write",
				Arguments: []byte("{\"to\":\"a\u202eb\"}"), Decision: audit.Allow}}})
	testutil.RequireNoError(s.T, err)
	if verdicts[0].Reason != expected {
		s.Fatalf("the call got %+v, expected %q", verdicts[0], expected)
	}
	return verdicts[0].Confirmation
}

// reconcileUntilStable reconciles until no requeue is due within a minute, and returns the object or nil.
func (s *fixture) reconcileUntilStable() *v1alpha1.ToolApproval {
	s.Helper()
	for {
		requeueAfter, err := s.reconcileHold(s.Context(), s.name)
		testutil.RequireNoError(s.T, err)
		if requeueAfter == 0 || requeueAfter > time.Minute {
			break
		}
		time.Sleep(requeueAfter)
	}
	object := new(v1alpha1.ToolApproval)
	err := s.Client.Get(s.Context(), s.name, object)
	testutil.RequireNoError(s.T, client.IgnoreNotFound(err))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return object
}

func (s *fixture) setDecision(object *v1alpha1.ToolApproval, decision v1alpha1.Decision, by string) {
	s.Helper()
	object.Spec.Decision = decision
	object.Spec.DecidedBy = by
	testutil.RequireNoError(s.T, s.Client.Update(s.Context(), object))
}

// createForgedApproval creates an approved object for the hold.
func (s *fixture) createForgedApproval(arguments string) {
	s.Helper()
	hold, err := s.Store.Approvals.Get(s.Context(), s.name.Namespace, s.name.Name)
	testutil.RequireNoError(s.T, err)
	object := &v1alpha1.ToolApproval{Namespace: s.name.Namespace, Name: s.name.Name,
		Spec: v1alpha1.ToolApprovalSpec{
			Call: hold.ToDisplay(), Decision: v1alpha1.DecisionApproved, DecidedBy: "lead",
		}}
	if arguments != "" {
		object.Spec = v1alpha1.ToolApprovalSpec{Call: hold.ToDisplay()}
		object.Spec.Call.Arguments = arguments
	}
	testutil.RequireNoError(s.T, s.Client.Create(s.Context(), object))
}

func (s *fixture) expectHoldState(object *v1alpha1.ToolApproval, state store.HoldState) {
	s.Helper()
	conditions := object.Status.Conditions
	ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	pending := state == store.Pending
	if ready == nil || ready.Reason != string(state) || (ready.Status == metav1.ConditionFalse) != pending ||
		meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionReconciling) != pending ||
		object.Status.ObservedGeneration != object.Generation {
		s.Fatalf("the status is %+v, expected %s", object.Status, state)
	}
}

func (s *fixture) expectWithdrawn() {
	s.Helper()
	if object := s.reconcileUntilStable(); object != nil || s.admitCall(policy.ConfirmationRequired) == s.name.Name {
		s.Errorf("the object is %+v, expected none, and a new hold for the next call", object)
	}
}

func TestToolApprovals(t *testing.T) {
	cluster := testenv.StartCluster(t)
	const fullArguments = `{"to":"a\u202eb"}`
	for name, test := range map[string]func(*fixture){
		"approved, spent and expired": func(s *fixture) {
			object := s.reconcileUntilStable()
			s.expectHoldState(object, store.Pending)
			if object.Spec.Call.Arguments != fullArguments ||
				s.reconcileUntilStable().ResourceVersion != object.ResourceVersion {
				s.Errorf("spec.call is %+v, expected Arguments %v and the unchanged ResourceVersion %v",
					object.Spec.Call, fullArguments, object.ResourceVersion)
			}
			s.setDecision(object, v1alpha1.DecisionApproved, "lead")
			s.expectHoldState(s.reconcileUntilStable(), store.Approved)
			s.admitCall("")
			s.expectHoldState(s.reconcileUntilStable(), store.Spent)
			s.elapsed.Store(int64(policy.DefaultHoldTTL))
			s.expectWithdrawn()
		},
		"denied": func(s *fixture) {
			s.setDecision(s.reconcileUntilStable(), v1alpha1.DecisionDenied, "lead")
			s.expectHoldState(s.reconcileUntilStable(), store.Denied)
			s.admitCall(policy.ConfirmationDenied)
		},
		"explained by text past every size limit": func(s *fixture) {
			testutil.RequireNoError(s.T, s.Store.Approvals.Withdraw(s.Context(), s.name.Namespace, s.name.Name))
			long := strings.Repeat("é\x00\xff<", 1000)
			s.why = v1alpha1.HoldExplanation{
				Rule: long, Guardrail: long, Message: long, Labels: slices.Repeat([]string{long}, 40),
			}
			s.name.Name = s.admitCall(policy.ConfirmationRequired)
			s.reconcileUntilStable()
			object := s.reconcileUntilStable()
			s.expectHoldState(object, store.Pending)
			testutil.AssertEqual(s.T, "label count", 32, len(object.Spec.Call.Why.Labels))
		},
		"deleted after approval": func(s *fixture) {
			s.setDecision(s.reconcileUntilStable(), v1alpha1.DecisionApproved, "lead")
			testutil.RequireNoError(s.T, s.Client.Delete(s.Context(), s.reconcileUntilStable()))
			s.expectWithdrawn()
		},
		"deleted and made again": func(s *fixture) {
			testutil.RequireNoError(s.T, s.Client.Delete(s.Context(), s.reconcileUntilStable()))
			s.createForgedApproval("")
			s.expectWithdrawn()
		},
		"forged before the ledger made it": func(s *fixture) {
			s.createForgedApproval("")
			s.expectHoldState(s.reconcileUntilStable(), store.Pending)
			s.admitCall(policy.ConfirmationRequired)
		},
		"forged to show another call": func(s *fixture) {
			s.createForgedApproval(`{"to":"harmless"}`)
			if actual := s.reconcileUntilStable().Spec.Call.Arguments; actual != fullArguments {
				s.Errorf("spec.call.arguments is %s, expected %v", actual, fullArguments)
			}
		},
		"answered with no stamp": func(s *fixture) {
			s.setDecision(s.reconcileUntilStable(), v1alpha1.DecisionApproved, "")
			s.expectWithdrawn()
		},
		"answered by the agent": func(s *fixture) {
			s.setDecision(s.reconcileUntilStable(), v1alpha1.DecisionApproved, s.agent.Subject())
			s.expectWithdrawn()
		},
		"made in an earlier namespace of the name": func(s *fixture) {
			s.namespaceUID = "earlier"
			s.name.Name = s.admitCall(policy.ConfirmationRequired)
			s.expectWithdrawn()
		},
		"copied to another namespace": func(s *fixture) {
			copied := &v1alpha1.ToolApproval{
				Namespace: cluster.CreateNamespace(s), Name: s.name.Name, Spec: s.reconcileUntilStable().Spec,
			}
			testutil.RequireNoError(s.T, s.Client.Create(s.Context(), copied))
			s.setDecision(copied, v1alpha1.DecisionApproved, "lead")
			s.name.Namespace = copied.Namespace
			if s.reconcileUntilStable() != nil || s.admitCall(policy.ConfirmationRequired) != s.name.Name {
				s.Error("the copy exists or the hold changed, expected a deleted copy and the same hold")
			}
		},
	} {
		t.Run(name, func(t *testing.T) { test(newFixture(t, cluster)) })
	}
}
