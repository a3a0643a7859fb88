// Package controller has three reconcilers: StatusReconciler writes the status of policy objects,
// KubeCredentialReconciler manages the ServiceAccounts and RBAC objects of kubernetes credentials, and
// NetworkPolicyReconciler manages the NetworkPolicies that replace the egress lock. Enforcement never
// waits for status: the feed reads the same cache independently.
//
// A request names a namespace and not an object, because a namespace's objects all depend on each other. The step for
// each kind is in that kind's _controller.go file. Check results are cached, so the cost of a reconciliation depends
// mostly on what has changed.
package controller

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"toolremit.dev/toolremit/internal/manager/egresspolicy"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// AllNamespaces is the request name that reconciles the cluster-scoped objects, and enqueues every namespace.
const AllNamespaces = ""

// Dependencies are the components that the reconcilers share.
type Dependencies struct {
	PolicyCache *policycache.PolicyCache
	Builder     *snapshot.Builder
	// Accounts is nil while kubernetes credentials are off.
	Accounts *kubecredential.Accounts
	// EgressPolicies builds the NetworkPolicies that replace the egress lock.
	EgressPolicies *egresspolicy.Builder
	Events         events.EventRecorder
	// IsLeader gates reconciliation. Every replica watches, so that a new leader has a warm cache.
	IsLeader func() bool
}

type requestQueue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// namespaceQueue is a controller's work queue, whose request names are namespaces.
type namespaceQueue struct {
	// queue is nil until the controller has started.
	queue atomic.Pointer[requestQueue]
}

// newControllerBuilder returns the builder of a controller that reads from q, and begins with AllNamespaces.
func (q *namespaceQueue) newControllerBuilder(mgr ctrl.Manager) *builder.Builder {
	onStart := source.Func(func(_ context.Context, queue requestQueue) error {
		q.queue.Store(&queue)
		q.enqueue(AllNamespaces, 0)
		return nil
	})
	// The default rate limiter backs off for up to 17 minutes, which is too long for a revocation.
	rateLimiter := workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](
		50*time.Millisecond, 15*time.Second,
	)
	return ctrl.NewControllerManagedBy(mgr).
		WatchesRawSource(onStart).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: rateLimiter})
}

func (q *namespaceQueue) enqueue(namespace string, delay time.Duration) {
	if queue := q.queue.Load(); queue != nil {
		(*queue).AddAfter(ctrl.Request{Name: namespace}, delay)
	}
}

func (q *namespaceQueue) enqueueEachNamespace(ctx context.Context, cache *policycache.PolicyCache) error {
	namespaces, err := cache.ListNamespaces(ctx)
	for _, namespace := range namespaces {
		q.enqueue(namespace, 0)
	}
	return err
}
