package store

import (
	"context"
	"errors"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// The errors of Approvals.Resolve.
var (
	ErrNotPending   = errors.New("no such call is waiting for an approver")
	ErrSelfApproval = errors.New("an agent cannot answer for its own call")
)

// Approvals is the approvers' view of the Approver holds.
type Approvals struct {
	backend backend
	answers *answerNotifier
}

// Answer is a person's decision on a hold.
type Answer struct {
	Approve bool
	User    string
	// Reason is optional, and must pass ledgerapi.CheckReason.
	Reason string
}

// List lists the unexpired holds of a namespace, or with "" of all, oldest first.
func (a *Approvals) List(ctx context.Context, namespace string) (holds []*Hold, err error) {
	err = a.backend.runStateTxn(ctx, Tenant{Namespace: namespace}, accessRead, func(state stateTxn) error {
		holds = state.listHolds(holdFilter{namespace: namespace, kind: v1alpha1.ConfirmApprover})
		return nil
	})
	return holds, err
}

// Get returns an unexpired hold, or nil.
func (a *Approvals) Get(ctx context.Context, namespace, id string) (hold *Hold, err error) {
	err = a.backend.runStateTxn(ctx, Tenant{Namespace: namespace}, accessRead, func(state stateTxn) error {
		hold = findHold(state, holdFilter{id: id, namespace: namespace, kind: v1alpha1.ConfirmApprover})
		return nil
	})
	return hold, err
}

// Resolve approves or denies the pending hold id.
func (a *Approvals) Resolve(ctx context.Context, namespace, id string, answer Answer) error {
	return a.updateHold(ctx, namespace, id, func(state stateTxn, hold *Hold) error {
		switch {
		case hold.State != Pending:
			return ErrNotPending
		case answer.User == hold.GetAgent().Subject():
			return ErrSelfApproval
		}
		return saveAnswer(state, hold, answer)
	})
}

// Withdraw ends a hold whose ToolApproval was deleted. A repeat of the call creates a new hold.
func (a *Approvals) Withdraw(ctx context.Context, namespace, id string) error {
	err := a.updateHold(ctx, namespace, id, func(state stateTxn, hold *Hold) error {
		hold.State = Withdrawn
		state.saveHold(hold)
		state.incrementAnswerCount(namespace)
		return nil
	})
	if errors.Is(err, ErrNotPending) {
		return nil
	}
	return err
}

// updateHold runs change in a transaction of the hold's tenant, or returns ErrNotPending if there is no such hold.
func (a *Approvals) updateHold(ctx context.Context, namespace, id string, change func(stateTxn, *Hold) error) error {
	found, err := a.Get(ctx, namespace, id)
	if err != nil {
		return err
	}
	if found == nil || namespace == "" {
		return ErrNotPending
	}
	defer a.answers.pollNow()
	tenant := Tenant{Namespace: namespace, UID: found.NamespaceUID}
	return a.backend.runStateTxn(ctx, tenant, accessWriteUnlimited, func(state stateTxn) error {
		hold := findHold(state, holdFilter{id: id})
		if hold == nil {
			return ErrNotPending
		}
		return change(state, hold)
	})
}
