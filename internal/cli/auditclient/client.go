// Package auditclient reads the audit trail and resolves held calls. The CLI and the console use the
// same interface for a cluster and for a --state directory.
package auditclient

import (
	"context"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
)

// Client uses the permissions of the user who opened it. An empty namespace means all. It is safe for concurrent use.
type Client interface {
	// ListCalls returns a page of calls with their results.
	ListCalls(ctx context.Context, query store.Query) (store.Page, error)
	// ListChanges returns what has arrived since a page's Position: a Call with no Result for each
	// decision, and one with both records for each result.
	ListChanges(ctx context.Context, filter store.Filter, position string) (store.Page, error)
	// CountCalls returns a bucket for each step from the filter's Since to its Until, or to now.
	CountCalls(ctx context.Context, filter store.Filter, step time.Duration) ([]store.Bucket, error)
	Verify(ctx context.Context, namespace string) ([]store.Report, error)

	// ListApprovals lists the unexpired Approver holds in any state, oldest first.
	ListApprovals(ctx context.Context, namespace string) ([]Approval, error)
	// ResolveApproval approves or denies approval exactly as it was listed, and returns once the ledger has stored the
	// decision. It returns store.ErrNotPending if approval is no longer pending, and store.ErrMalformed for a
	// reason that fails ledgerapi.CheckReason.
	ResolveApproval(ctx context.Context, approval Approval, approve bool, reason string) error

	Close() error
}

// Approval is a call that needs an approver.
type Approval struct {
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	// UID distinguishes a ToolApproval from a later one of the same name.
	UID string `json:"uid,omitzero"`
	// Call is not truncated, and has its invisible characters escaped.
	Call      v1alpha1.HeldCall `json:"call"`
	State     store.HoldState   `json:"state"`
	DecidedBy string            `json:"decidedBy,omitzero"`
	// Reason came with the decision, and is not escaped.
	Reason  string    `json:"reason,omitzero"`
	Created time.Time `json:"created"`
}

const followInterval = 300 * time.Millisecond

// Follow calls onCalls with each batch of changes after position, until ctx ends or onCalls fails. It resumes
// without loss after a ledger outage, and calls onOutage once for each outage.
func Follow(
	ctx context.Context, client Client, filter store.Filter, position string, onCalls func([]store.Call) error,
	onOutage func(error),
) error {
	for isInOutage := false; ; {
		page, err := client.ListChanges(ctx, filter, position)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // cancellation is the normal exit
		case err != nil && !isTransient(err):
			return err
		case err != nil && !isInOutage:
			onOutage(err)
		case len(page.Calls) > 0:
			if err := onCalls(page.Calls); err != nil {
				return err
			}
		}
		isInOutage = err != nil
		if !isInOutage {
			position = page.Position
		}
		if page.Next == "" {
			select {
			case <-ctx.Done():
			case <-time.After(followInterval):
			}
		}
	}
}
