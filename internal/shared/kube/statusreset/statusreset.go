// Package statusreset detects that no manager is running, and then resets the conditions and the count of enforcing
// pods of every AgentRole. Only a manager updates status, so status would otherwise report its last success
// indefinitely.
//
// Its RBAC permissions are the chart's ClusterRole toolremit-status-reset, which an uninstall keeps.
package statusreset

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
)

const (
	// LeaseName is the Lease that the leading manager renews every 2 seconds.
	LeaseName = "toolremit-manager"
	// HandoverTimeout covers one renewal, or another replica's takeover of a released Lease.
	HandoverTimeout = 6 * time.Second
	// failoverTimeout also covers the expiry of a crashed leader's Lease.
	failoverTimeout = 24 * time.Second
	pollCount       = 12

	pageSize        = 50
	parallelPatches = 8

	unavailableMessage = "No manager is running, so changes to policy do not reach the sidecars, " +
		"which deny every call after 10 minutes"
)

// ErrNoManager means that the Lease was not renewed within the timeout.
var ErrNoManager = errors.New("no manager renews the Lease " + LeaseName)

// WaitForManager returns nil once a manager has renewed the Lease in namespace, and
// ErrNoManager after timeout. It compares successive reads, so clocks may differ.
func WaitForManager(ctx context.Context, api client.Reader, namespace string, timeout time.Duration) error {
	var initial *metav1.MicroTime
	for pollIndex := 0; ; pollIndex++ {
		var lease coordinationv1.Lease
		err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: LeaseName}, &lease)
		switch {
		case client.IgnoreNotFound(err) != nil:
			return err
		case pollIndex == 0:
			initial = lease.Spec.RenewTime
		case ptr.Deref(lease.Spec.HolderIdentity, "") != "" && !lease.Spec.RenewTime.Equal(initial):
			return nil
		case pollIndex == pollCount:
			return ErrNoManager
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(timeout / pollCount):
		}
	}
}

// ResetIfNoManager resets every AgentRole's status unless a manager renews the Lease within timeout.
func ResetIfNoManager(ctx context.Context, api client.Client, namespace string, timeout time.Duration) error {
	if err := WaitForManager(ctx, api, namespace, timeout); !errors.Is(err, ErrNoManager) {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error { return resetRoles(ctx, api) })
}

// Watch resets status whenever the managers have crashed, until ctx ends. The ledger runs it.
func Watch(ctx context.Context, api client.Client, namespace string) {
	for ctx.Err() == nil {
		if err := ResetIfNoManager(ctx, api, namespace, failoverTimeout); err != nil && ctx.Err() == nil {
			slog.Warn("cannot check the manager's Lease or reset the status of AgentRoles", "error", err)
			select {
			case <-ctx.Done():
			case <-time.After(failoverTimeout):
			}
		}
	}
}

func resetRoles(ctx context.Context, api client.Client) error {
	var patches errgroup.Group
	patches.SetLimit(parallelPatches)
	for continueToken := ""; ; {
		var roles v1alpha1.AgentRoleList
		err := api.List(ctx, &roles, client.Limit(pageSize), client.Continue(continueToken))
		for i := range roles.Items {
			patches.Go(func() error { return resetRole(ctx, api, &roles.Items[i]) })
		}
		continueToken = roles.Continue
		if err != nil || continueToken == "" {
			return errors.Join(err, patches.Wait())
		}
	}
}

func resetRole(ctx context.Context, api client.Client, role *v1alpha1.AgentRole) error {
	reset := role.DeepCopy()
	reset.Status.EnforcingPods = 0
	for _, conditionType := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionAvailable} {
		meta.SetStatusCondition(&reset.Status.Conditions, metav1.Condition{
			Type: conditionType, Status: metav1.ConditionUnknown, ObservedGeneration: role.Generation,
			Reason: v1alpha1.ReasonManagerUnavailable, Message: unavailableMessage,
		})
	}
	if equality.Semantic.DeepEqual(reset.Status, role.Status) {
		return nil
	}
	// A manager that restarts concurrently observes this write, and restores the status.
	patch := client.MergeFromWithOptions(role, client.MergeFromWithOptimisticLock{})
	return client.IgnoreNotFound(api.Status().Patch(ctx, reset, patch))
}
