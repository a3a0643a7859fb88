package store

import "context"

// HoldChange is a hold whose ToolApproval does not show its state yet.
type HoldChange struct {
	Namespace, ID string
	State         HoldState
}

// ListUnpublishedHolds lists the holds whose ToolApprovals are missing or out of date.
func (o *Outbox) ListUnpublishedHolds(ctx context.Context) (changes []HoldChange, err error) {
	err = o.db.runRead(ctx, Tenant{}, func(t *txn) error {
		var change HoldChange
		for range t.queryRows(`SELECT namespace, id, state FROM holds
			WHERE kind = 'Approver' AND published <> state AND state <> 'Withdrawn' AND expires > $1`,
			queryArgs{t.now.UnixMicro()}, &change.Namespace, &change.ID, &change.State) {
			changes = append(changes, change)
		}
		return nil
	})
	return changes, err
}

// BindHold binds hold to the ToolApproval with uid, and reports false if hold is already bound to another.
func (o *Outbox) BindHold(ctx context.Context, hold *Hold, uid string) (bound bool, err error) {
	err = o.db.runWrite(ctx, Tenant{Namespace: hold.Agent.Namespace}, syncFull, func(t *txn) error {
		bound = t.exec(`UPDATE holds SET object = $2 WHERE id = $1 AND (object = '' OR object = $2)`, hold.ID, uid) > 0
		return nil
	})
	return bound, err
}

// MarkHoldPublished records that hold's ToolApproval shows hold.State.
func (o *Outbox) MarkHoldPublished(ctx context.Context, hold *Hold) error {
	return o.updateHold(ctx, hold, `published = $2`, string(hold.State))
}

func (o *Outbox) updateHold(ctx context.Context, hold *Hold, assignment string, value any) error {
	return o.db.runWrite(ctx, Tenant{Namespace: hold.Agent.Namespace}, syncFull, func(t *txn) error {
		t.exec(`UPDATE holds SET `+assignment+` WHERE id = $1`, hold.ID, value)
		return nil
	})
}

const unnotifiedCondition = `kind = 'Approver' AND state = 'Pending' AND announced = 0 AND object <> ''
	AND expires > $1`

// CountUnnotifiedHolds counts the pending holds that have a ToolApproval and no notification yet.
func (o *Outbox) CountUnnotifiedHolds(ctx context.Context) (Backlogs, error) {
	return o.queryBacklogs(ctx, `SELECT chain, COUNT(*) FROM holds WHERE `+unnotifiedCondition+` GROUP BY chain`,
		o.db.now().UnixMicro())
}

// NotifyNextHold passes the oldest unnotified hold of chain to deliver, and marks it as notified if deliver
// succeeds.
func (o *Outbox) NotifyNextHold(ctx context.Context, chain int64, deliver func(*Hold) error) error {
	var holds []*Hold
	err := o.db.runRead(ctx, Tenant{}, func(t *txn) error {
		holds = t.selectHolds(`id = (SELECT id FROM holds WHERE `+unnotifiedCondition+
			` AND chain = $2 ORDER BY expires LIMIT 1)`, queryArgs{t.now.UnixMicro(), chain})
		return nil
	})
	if err != nil || len(holds) == 0 {
		return err
	}
	if err := deliver(holds[0]); err != nil {
		return err
	}
	return o.updateHold(ctx, holds[0], `announced = $2`, 1)
}
