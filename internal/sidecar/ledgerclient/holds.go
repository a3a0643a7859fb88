package ledgerclient

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// ListHolds implements ledgerapi.Ledger.
func (c *Client) ListHolds(ctx context.Context, scope ledgerapi.Scope) (holds []ledgerapi.Hold, err error) {
	err = c.conn.postJSON(ctx, ledgerapi.PathHolds, ledgerapi.SessionRequest{Scope: scope}, &holds)
	return holds, err
}

// ResolveHold implements ledgerapi.Ledger.
func (c *Client) ResolveHold(
	ctx context.Context, scope ledgerapi.Scope, id string, approve bool, reason string,
) error {
	var found bool
	err := c.conn.postJSON(ctx, ledgerapi.PathResolveHold, ledgerapi.SessionRequest{
		Scope: scope, Hold: id, Approve: approve, Reason: reason, Attempt: rand.Text(),
	}, &found)
	if err == nil && !found {
		return ledgerapi.ErrNoHold
	}
	return err
}

// GetHold implements ledgerapi.Ledger.
func (c *Client) GetHold(ctx context.Context, scope ledgerapi.Scope, id string) (ledgerapi.Hold, error) {
	c.flushRefunds(ctx)
	var hold *ledgerapi.Hold
	err := c.conn.postJSON(ctx, ledgerapi.PathGetHold, ledgerapi.SessionRequest{Scope: scope, Hold: id}, &hold)
	switch {
	case err != nil:
		return ledgerapi.Hold{}, err
	case hold == nil:
		return ledgerapi.Hold{}, ledgerapi.ErrNoHold
	}
	return *hold, nil
}

// WatchHolds implements ledgerapi.Ledger. It makes one attempt, since its caller repeats it.
func (c *Client) WatchHolds(ctx context.Context, request ledgerapi.WatchRequest) (ended []string, err error) {
	body, err := json.Marshal(request, ledgerapi.JSONOptions)
	if err != nil {
		return nil, err
	}
	err = c.conn.post(ctx, ledgerapi.PathWatchHolds, 2*ledgerapi.WatchTimeout, &ended, body)
	return ended, err
}
