package ledgerclient

import (
	"context"
	"encoding/json/v2"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// refundTimeout bounds how long a call waits for refunds to reach the ledger.
const refundTimeout = 2 * time.Second

// Refund implements ledgerapi.Ledger. The refund goes through the spool, whose frame numbers make the
// ledger apply it once, after the lease use that it reverses, even across an outage.
func (c *Client) Refund(ctx context.Context, refund ledgerapi.Refund) error {
	return c.sendAdjustment(ctx, ledgerapi.FrameRefund, refund)
}

// Charge implements ledgerapi.Ledger. Like a refund, it goes through the spool.
func (c *Client) Charge(ctx context.Context, charge ledgerapi.Charge) error {
	return c.sendAdjustment(ctx, ledgerapi.FrameCharge, charge)
}

// sendAdjustment spools a frame of kind that changes counts, and waits until a reachable ledger has it.
func (c *Client) sendAdjustment(ctx context.Context, kind byte, value any) error {
	data, err := json.Marshal(value, ledgerapi.JSONOptions)
	if err != nil {
		return err
	}
	frame := ledgerapi.AppendFrame(nil, kind, func(dst []byte) []byte { return append(dst, data...) })
	if err := c.appendFrames(frame, 1, true); err != nil {
		return err
	}
	end, _ := c.spool.Size()
	for last := c.refundEnd.Load(); last < end && !c.refundEnd.CompareAndSwap(last, end); {
		last = c.refundEnd.Load()
	}
	if !c.conn.isDown() {
		c.flushRefunds(ctx)
	}
	return nil
}

// flushRefunds sends the spool up to its last refund or charge, so that the next call finds its counts and
// approval. After a failure, Run sends the rest.
func (c *Client) flushRefunds(ctx context.Context) {
	end := c.refundEnd.Load()
	if c.shipper.acknowledged.Load() >= end {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, refundTimeout)
	defer cancel()
	for c.shipper.acknowledged.Load() < end {
		if c.shipper.sendBatch(ctx, false) != nil {
			return
		}
	}
}
