// Package approval publishes each Approver hold as a ToolApproval, and stores its decision in the ledger.
//
// The ledger is the source of truth. A hold is bound to the UID of one object, so an object that someone else
// created or recreated resolves nothing and is deleted. Replicas need no leader election, because every step is
// safe under concurrency.
package approval

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
)

// +kubebuilder:rbac:groups=toolremit.dev,resources=toolapprovals,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups=toolremit.dev,resources=toolapprovals/status,verbs=update
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get

const (
	// bindTimeout is how long another replica may take to bind the object that it has just created.
	bindTimeout  = 3 * time.Second
	requeueDelay = 200 * time.Millisecond
)

// Reconciler synchronizes ToolApprovals with holds.
type Reconciler struct {
	Store *store.Store
	// Client must have no cache: an object that is not cached yet would be treated as deleted.
	Client client.Client
}

// SetupWithManager adds the controller to a manager.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	startPolling := func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		go r.pollHolds(ctx, queue.Add)
		return nil
	}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.ToolApproval{}, builder.OnlyMetadata).
		WatchesRawSource(source.Func(startPolling)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4, SkipNameValidation: new(true),
			// The ledger keeps serving while the API server is unavailable.
			CacheSyncTimeout: 24 * time.Hour,
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](
				50*time.Millisecond, 10*time.Second),
		}).
		Complete(r)
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	requeueAfter, err := r.reconcileHold(ctx, request.NamespacedName)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return reconcile.Result{RequeueAfter: requeueDelay}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: requeueAfter}, nil
}

func (r *Reconciler) reconcileHold(ctx context.Context, name types.NamespacedName) (time.Duration, error) {
	// The hold is read first: if it is bound, its object was created before the Get below.
	hold, err := r.Store.Approvals.Get(ctx, name.Namespace, name.Name)
	if err != nil {
		return 0, err
	}
	object := new(v1alpha1.ToolApproval)
	if err = r.Client.Get(ctx, name, object); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	switch missing := err != nil; {
	case hold == nil || hold.State == store.Withdrawn:
		return 0, r.deleteObject(ctx, object)
	case hold.Object != "" &&
		(hold.Object != string(object.UID) || !matchesHold(object, hold) || object.DeletionTimestamp != nil):
		return 0, errors.Join(r.Store.Approvals.Withdraw(ctx, name.Namespace, hold.ID), r.deleteObject(ctx, object))
	case missing:
		// The call must not be shown to a later namespace of the same name.
		var namespace corev1.Namespace
		err := r.Client.Get(ctx, types.NamespacedName{Name: name.Namespace}, &namespace)
		if client.IgnoreNotFound(err) != nil {
			return 0, err
		}
		if string(namespace.UID) != hold.NamespaceUID {
			return 0, r.Store.Approvals.Withdraw(ctx, name.Namespace, hold.ID)
		}
		object = &v1alpha1.ToolApproval{
			Namespace: name.Namespace, Name: name.Name,
			Labels: map[string]string{"app.kubernetes.io/managed-by": "toolremit"},
			Spec:   v1alpha1.ToolApprovalSpec{Call: hold.ToDisplay()},
		}
		if err := r.Client.Create(ctx, object); err != nil {
			return 0, err
		}
	case hold.Object == "" && (object.Spec.Decision != "" || !matchesHold(object, hold)):
		if matchesHold(object, hold) && time.Since(object.CreationTimestamp.Time) < bindTimeout {
			return requeueDelay, nil
		}
		return requeueDelay, r.deleteObject(ctx, object)
	}
	if hold.Object == "" {
		if bound, err := r.Store.Outbox.BindHold(ctx, hold, string(object.UID)); !bound {
			return requeueDelay, err
		}
	}
	// The admission webhook always sets DecidedBy with a decision, and never to the agent.
	if spec := object.Spec; hold.State == store.Pending && spec.Decision != "" {
		if spec.DecidedBy == "" || spec.DecidedBy == hold.GetAgent().Subject() {
			return 0, errors.Join(r.Store.Approvals.Withdraw(ctx, name.Namespace, hold.ID), r.deleteObject(ctx, object))
		}
		err := r.Store.Approvals.Resolve(ctx, name.Namespace, hold.ID, store.Answer{
			Approve: spec.Decision == v1alpha1.DecisionApproved, User: spec.DecidedBy, Reason: spec.Reason,
		})
		if err != nil && !errors.Is(err, store.ErrNotPending) {
			return 0, err
		}
		return time.Nanosecond, nil
	}
	return max(time.Until(hold.Expires), requeueDelay), r.updateStatus(ctx, object, hold)
}

func matchesHold(object *v1alpha1.ToolApproval, hold *store.Hold) bool {
	return equality.Semantic.DeepEqual(object.Spec.Call, hold.ToDisplay())
}

func (r *Reconciler) deleteObject(ctx context.Context, object *v1alpha1.ToolApproval) error {
	if object.UID == "" {
		return nil
	}
	return client.IgnoreNotFound(r.Client.Delete(ctx, object, client.Preconditions{UID: &object.UID}))
}

// updateStatus sets the Ready condition once the ledger has stored the decision, so that kubectl wait returns when
// the call can be repeated.
func (r *Reconciler) updateStatus(ctx context.Context, object *v1alpha1.ToolApproval, hold *store.Hold) error {
	status := &object.Status
	before := object.Status.DeepCopy()
	condition := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue,
		Reason: string(hold.State), ObservedGeneration: object.Generation,
		Message: map[store.HoldState]string{
			store.Pending:  "Waiting for an approver",
			store.Approved: "Approved; runs when the agent repeats the call",
			store.Denied:   "Denied",
			store.Spent:    "Approved, and used by the agent",
		}[hold.State]}
	if hold.State == store.Pending {
		reconciling := condition
		reconciling.Type = v1alpha1.ConditionReconciling
		condition.Status = metav1.ConditionFalse
		meta.SetStatusCondition(&status.Conditions, reconciling)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionReconciling)
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	status.ObservedGeneration = object.Generation
	if !equality.Semantic.DeepEqual(status, before) {
		if err := r.Client.Status().Update(ctx, object); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return r.Store.Outbox.MarkHoldPublished(ctx, hold)
}
