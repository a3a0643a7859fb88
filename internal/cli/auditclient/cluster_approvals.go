package auditclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const decisionTimeout = 30 * time.Second

func (c *clusterClient) ListApprovals(ctx context.Context, namespace string) (approvals []Approval, err error) {
	var list v1alpha1.ToolApprovalList
	if err := c.api.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	for _, object := range list.Items {
		if time.Until(object.Spec.Call.Expires.Time) <= 0 {
			continue
		}
		state := cmp.Or(store.HoldState(object.Spec.Decision), store.Pending)
		ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Reason == string(store.Spent) {
			state = store.Spent
		}
		approvals = append(approvals, Approval{Namespace: object.Namespace, ID: object.Name, UID: string(object.UID),
			Call: object.Spec.Call, State: state, DecidedBy: object.Spec.DecidedBy, Reason: object.Spec.Reason,
			Created: object.CreationTimestamp.Time})
	}
	slices.SortStableFunc(approvals, func(a, b Approval) int { return a.Created.Compare(b.Created) })
	return approvals, nil
}

// ResolveApproval patches the ToolApproval as the user, so the admission webhook authorizes it exactly as it does for
// kubectl.
func (c *clusterClient) ResolveApproval(ctx context.Context, approval Approval, approve bool, reason string) error {
	if err := ledgerapi.CheckReason(reason); err != nil {
		return fmt.Errorf("%w: %w", store.ErrMalformed, err)
	}
	var object v1alpha1.ToolApproval
	getObject := func(ctx context.Context) error {
		err := c.api.Get(ctx, client.ObjectKey{Namespace: approval.Namespace, Name: approval.ID}, &object)
		if apierrors.IsNotFound(err) || err == nil && string(object.UID) != approval.UID {
			return store.ErrNotPending
		}
		return err
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := getObject(ctx); err != nil || object.Spec.Decision != "" {
			return cmp.Or(err, store.ErrNotPending)
		}
		patch := client.MergeFromWithOptions(object.DeepCopy(), client.MergeFromWithOptimisticLock{})
		object.Spec.Reason = reason
		object.Spec.Decision = v1alpha1.DecisionDenied
		if approve {
			object.Spec.Decision = v1alpha1.DecisionApproved
		}
		return c.api.Patch(ctx, &object, patch)
	})
	if err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, decisionTimeout, true,
		func(ctx context.Context) (bool, error) {
			err := getObject(ctx)
			return err == nil && meta.IsStatusConditionTrue(object.Status.Conditions, v1alpha1.ConditionReady), err
		})
	if err != nil && !errors.Is(err, store.ErrNotPending) {
		return fmt.Errorf("the decision is saved in the ToolApproval, but the ledger has not stored it yet: %w", err)
	}
	return err
}
