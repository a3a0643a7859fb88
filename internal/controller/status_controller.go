package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/feed"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// +kubebuilder:rbac:groups=toolremit.dev,resources=toolservers;toolpermissions;agentroles;toolguardrails;clustertoolservers;clustertoolpermissions,verbs=list;watch
// +kubebuilder:rbac:groups=toolremit.dev,resources=toolservers/status;toolpermissions/status;agentroles/status;toolguardrails/status;clustertoolservers/status;clustertoolpermissions/status,verbs=update
// +kubebuilder:rbac:groups="",resources=namespaces;pods;secrets,verbs=list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

const (
	// specChangeDelay gives the feed priority, and batches the objects of one kubectl apply.
	specChangeDelay = 100 * time.Millisecond
	// podChangeDelay keeps a rollout from causing a write for each pod.
	podChangeDelay        = time.Second
	parallelWrites        = 8
	unreadableConsequence = "grants nothing, and denies the calls that it could restrict"
)

// StatusReconciler writes the status of policy objects.
type StatusReconciler struct {
	Dependencies
	// Client has no cache.
	Client   client.Client
	Sidecars *feed.SidecarStatusAggregator
	// GetLedgerFailure returns why the ledger is unavailable, or nil.
	GetLedgerFailure func() error

	queue       namespaceQueue
	checkCaches checkCacheStore
}

// Reconcile updates the status of the objects in the namespace request.Name.
func (r *StatusReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	if !r.IsLeader() {
		return ctrl.Result{}, nil
	}
	run := &statusReconciliation{
		StatusReconciler:  r,
		checks:            r.checkCaches.takeCache(request.Name),
		permissionResults: map[string]validationResult{},
	}
	defer r.checkCaches.storeCache(request.Name, run.checks)
	run.writes.SetLimit(parallelWrites)
	if request.Name == clusterKinds {
		return ctrl.Result{}, run.reconcileClusterKinds(ctx)
	}
	if request.Name != AllNamespaces {
		return ctrl.Result{}, run.reconcileNamespace(ctx, request.Name)
	}
	r.queue.enqueue(clusterKinds, 0)
	if err := r.queue.enqueueEachNamespace(ctx, r.PolicyCache); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, run.reconcileGuardrails(ctx)
}

// SetupWithManager adds the controller to a manager that has not started.
func (r *StatusReconciler) SetupWithManager(ctx context.Context, mgr ctrl.Manager) error {
	failures := []error{
		r.queue.newControllerBuilder(mgr).Named("status").Complete(r),
		r.PolicyCache.OnPolicyChange(ctx, r.HandleSpecChange),
		r.watchClusterKinds(ctx),
	}
	// The watches of the policy kinds restore a status that another client has changed, and retry after a conflict.
	for _, kind := range []client.Object{
		&corev1.Pod{},
		&v1alpha1.ToolServer{}, &v1alpha1.ToolPermission{}, &v1alpha1.AgentRole{}, &v1alpha1.ToolGuardrail{},
	} {
		failures = append(failures, r.PolicyCache.OnChange(ctx, kind, func(previous, current client.Object) {
			r.queue.enqueue(policycache.GetEventNamespace(previous, current), podChangeDelay)
		}))
	}
	if r.Accounts != nil {
		failures = append(failures, r.Accounts.OnChange(ctx, r.HandleSpecChange))
	}
	return errors.Join(failures...)
}

// Resync enqueues every namespace and the guardrails.
func (r *StatusReconciler) Resync() { r.queue.enqueue(AllNamespaces, 0) }

// HandleSpecChange enqueues namespace after a change of an object on which its policy depends.
func (r *StatusReconciler) HandleSpecChange(namespace string) {
	r.queue.enqueue(namespace, specChangeDelay)
}

// HandleSidecarChange enqueues namespace, which may be AllNamespaces, after the reports of its sidecars have changed.
func (r *StatusReconciler) HandleSidecarChange(namespace string) {
	r.queue.enqueue(namespace, podChangeDelay)
}

// statusReconciliation holds the state of one call of Reconcile.
type statusReconciliation struct {
	*StatusReconciler
	objects policy.Objects
	index   *snapshot.Index
	// feedIndex has the objects as sidecars get them.
	feedIndex *snapshot.Index
	checker   *policy.Checker
	checks    checkCache
	// clusterIndex has the converted cluster objects.
	clusterIndex   *snapshot.Index
	clusterChecker *policy.ClusterChecker
	// permissionResults is keyed by permission name.
	permissionResults map[string]validationResult
	writes            errgroup.Group
}

func (r *statusReconciliation) reconcileGuardrails(ctx context.Context) error {
	guardrails, err := r.PolicyCache.ListGuardrails(ctx)
	if err != nil {
		return err
	}
	for _, guardrail := range guardrails {
		r.reconcileGuardrail(ctx, &guardrail)
	}
	return r.writes.Wait()
}

func (r *statusReconciliation) reconcileNamespace(ctx context.Context, namespace string) error {
	cached, err := r.PolicyCache.GetNamespaceObjects(ctx, namespace)
	if err != nil {
		return err
	}
	if r.feedIndex, err = r.Sidecars.Hub.ReadIndex(ctx, namespace); err != nil {
		return err
	}
	r.objects = cached.Objects
	r.index = snapshot.NewIndex(cached.Objects)
	r.checker = policy.NewChecker(cached.Objects)
	r.loadClusterObjects(cached.Objects)
	r.evaluateNamedClusterPermissions()
	for _, server := range slices.Concat(cached.Servers, cached.Unreadable.Servers) {
		r.reconcileServer(ctx, &server)
	}
	pending := r.findPendingPermissions(ctx)
	for _, permission := range slices.Concat(cached.Permissions, cached.Unreadable.Permissions) {
		r.reconcilePermission(ctx, &permission, pending[permission.Name])
	}
	for _, role := range slices.Concat(cached.Roles, cached.Unreadable.Roles) {
		err = errors.Join(err, r.reconcileRole(ctx, &role))
	}
	return errors.Join(err, r.writes.Wait())
}

// newStatusWriter returns a function that writes the status of object, and then emits Events for what differs from
// previous. emitExtraEvent may be nil.
func (r *statusReconciliation) newStatusWriter(
	ctx context.Context, object client.Object, previous v1alpha1.Status, result validationResult,
	emitExtraEvent func(),
) func() error {
	return func() error {
		// The response is decoded into the object, whose spec is shared with the cache.
		err := r.Client.Status().Update(ctx, object.DeepCopyObject().(client.Object))
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			// The cache is stale, and its next event triggers another reconciliation.
			return nil
		}
		if err != nil {
			return err
		}
		previousReady := meta.FindStatusCondition(previous.Conditions, v1alpha1.ConditionReady)
		message := truncateMessage(result.message)
		isNewReason := previousReady == nil || previousReady.Reason != result.reason
		switch {
		case !result.isReady():
			if isNewReason || previousReady.Message != message {
				r.Events.Eventf(object, nil, corev1.EventTypeWarning, result.reason, "Check", "%s", message)
			}
		case isNewReason, previousReady.Status != metav1.ConditionTrue,
			previousReady.ObservedGeneration != object.GetGeneration():
			r.Events.Eventf(object, nil, corev1.EventTypeNormal, result.reason, "Check", "%s", message)
		}
		if emitExtraEvent != nil {
			emitExtraEvent()
		}
		return nil
	}
}
