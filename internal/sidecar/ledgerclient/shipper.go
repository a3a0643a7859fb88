package ledgerclient

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/backoff"
)

const (
	// batchDelay is how long records accumulate before a shipment, so that the ledger commits them together.
	batchDelay       = 50 * time.Millisecond
	maxShipmentBytes = 1 << 20
	shipTimeout      = 30 * time.Second
	maxRetryDelay    = 2 * time.Second
)

// shipper sends the spool's frames to the ledger.
type shipper struct {
	client *Client
	log    *slog.Logger
	// firstOwnFrame numbers the first frame of this process.
	firstOwnFrame int64
	signal        chan struct{}
	lastError     atomic.Pointer[error]
	// acknowledged numbers the first frame that the ledger has not acknowledged.
	acknowledged atomic.Int64
	// readLock is held while the spool is read, and closed is set under it.
	readLock chan struct{}
	closed   bool
}

func newShipper(client *Client, log *slog.Logger) *shipper {
	s := &shipper{client: client, log: log, signal: make(chan struct{}, 1), readLock: make(chan struct{}, 1)}
	s.firstOwnFrame, _ = client.spool.Size()
	return s
}

func (s *shipper) signalShipment() {
	select {
	case s.signal <- struct{}{}:
	default:
	}
}

// getLastError returns why the last shipment failed, or nil.
func (s *shipper) getLastError() error {
	if err := s.lastError.Load(); err != nil {
		return *err
	}
	return nil
}

// Run sends the spool to the ledger until ctx ends. It reports immediately and then each minute, even with nothing
// to send, so that the ledger detects a sidecar that stops without closing its spool.
func (c *Client) Run(ctx context.Context) {
	s := c.shipper
	retries := backoff.Backoff{Initial: batchDelay, Maximum: maxRetryDelay}
	var lastReport time.Time
	for ctx.Err() == nil {
		nextLeaseExpiry := c.releaseLeases(false)
		if c.Backlog() > 0 || s.getLastError() != nil || time.Since(lastReport) >= ledgerapi.HeartbeatInterval {
			err := s.sendBatch(ctx, false)
			if ctx.Err() != nil {
				return
			}
			s.setLastError(err)
			if err != nil {
				_ = retries.Wait(ctx)
				continue
			}
			lastReport = time.Now()
			retries.Reset()
		}
		if backlog := c.Backlog(); backlog >= maxShipmentBytes/2 {
			continue
		} else if backlog == 0 {
			select {
			case <-ctx.Done():
			case <-s.signal:
			case <-time.After(min(nextLeaseExpiry, ledgerapi.HeartbeatInterval-time.Since(lastReport))):
			}
		}
		_ = backoff.Sleep(ctx, batchDelay)
	}
}

// setLastError stores the result of the last shipment, and logs only changes between success and failure.
func (s *shipper) setLastError(err error) {
	if err == nil && s.lastError.Swap(nil) != nil {
		s.log.Info("audit records reach the ledger again")
	} else if err != nil && s.lastError.Swap(&err) == nil {
		s.log.Warn("audit records wait in the spool", "error", err)
	}
}

// sendBatch sends one batch. If last is true and the batch empties the sealed spool, it closes and removes the
// spool.
func (s *shipper) sendBatch(ctx context.Context, last bool) error {
	select {
	case s.readLock <- struct{}{}:
		defer func() { <-s.readLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.closed {
		return nil
	}
	c := s.client
	batch, err := c.spool.Read(make([]byte, min(c.Backlog()+1024, maxShipmentBytes)))
	if err != nil {
		return fmt.Errorf("reading the audit spool: %w", err)
	}
	written, _ := c.spool.Size()
	end := batch.First + batch.Count
	shipment := ledgerapi.Shipment{
		SpoolSource: c.source, First: batch.First, Written: written, Current: end >= s.firstOwnFrame,
		Closed: last && end == written,
	}
	header, err := json.Marshal(shipment)
	if err != nil {
		return err
	}
	if err := c.conn.post(ctx, ledgerapi.PathShip, shipTimeout, nil, append(header, '\n'), batch.Data); err != nil {
		return err
	}
	s.acknowledged.Store(end)
	if err := c.spool.Acknowledge(batch); err != nil || !shipment.Closed {
		return err
	}
	s.closed = true
	return c.spool.Remove()
}

func (s *shipper) isClosed() bool {
	s.readLock <- struct{}{}
	defer func() { <-s.readLock }()
	return s.closed
}

// Close rejects new records, and sends the spooled ones until ctx ends. Unsent records remain in the spool.
func (c *Client) Close(ctx context.Context) error {
	c.releaseLeases(true)
	c.spool.Seal()
	if !c.conn.isTransportShared {
		defer c.conn.transport.CloseIdleConnections()
	}
	for {
		err := c.shipper.sendBatch(ctx, true)
		if err == nil && c.shipper.isClosed() {
			return nil
		}
		_, isPermanent := errors.AsType[permanentError](err)
		if isPermanent || err != nil && backoff.Sleep(ctx, 4*batchDelay) != nil {
			return fmt.Errorf("%d bytes of audit records are unsent: %w", c.Backlog(), err)
		}
	}
}
