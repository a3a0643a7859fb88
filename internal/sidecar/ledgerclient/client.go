// Package ledgerclient is the sidecar's client for the ledger. The decision records of concurrent calls share a
// request, other records go through a spool on disk, and reads far from their limits are counted under leases.
package ledgerclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/backoff"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient/spool"
)

const (
	defaultSpoolLimit   = 64 << 20
	defaultRetryTimeout = 10 * time.Second
	// backpressureTimeout is how long a record waits for space in a full spool that is draining.
	backpressureTimeout = 2 * time.Second
)

// Config configures a Client.
type Config struct {
	URL, TokenFile string
	TLS            *tls.Config
	// Transport, if set, is shared with other clients, and replaces TLS. Header is added to every request.
	Transport *http.Transport
	Header    http.Header
	// SpoolDir is a directory that no other running process uses as its spool.
	SpoolDir string
	// SpoolLimit bounds the bytes that wait for the ledger. It defaults to 64 MiB.
	SpoolLimit int64
	// RetryTimeout is how long a call retries a ledger that does not respond. It defaults to 10 seconds.
	RetryTimeout time.Duration
	// SpoolDuringOutage lets a read run once its decision record is in the spool, without waiting for the ledger.
	SpoolDuringOutage bool
	Log               *slog.Logger
}

// Client implements ledgerapi.Ledger.
type Client struct {
	source  ledgerapi.SpoolSource
	conn    *connection
	spool   *spool.Spool
	shipper *shipper
	leases  leaseCache
	batcher recordBatcher

	spoolDuringOutage bool
	// refundEnd is a frame number past every refund in the spool.
	refundEnd atomic.Int64
}

var _ ledgerapi.Ledger = (*Client)(nil)

// New opens the spool. No spooled record is sent until Run is called.
func New(config Config) (*Client, error) {
	if config.URL == "" || config.SpoolDir == "" {
		return nil, errors.New("the ledger client requires Config.URL and Config.SpoolDir")
	}
	queue, err := spool.Open(config.SpoolDir, cmp.Or(config.SpoolLimit, defaultSpoolLimit))
	if err != nil {
		return nil, fmt.Errorf("opening the audit spool: %w", err)
	}
	c := &Client{
		source: ledgerapi.SpoolSource{Spool: queue.ID(), Run: fmt.Sprintf("%019d", time.Now().UnixNano())},
		conn:   newConnection(config), spool: queue, leases: leaseCache{current: map[leaseKey]*lease{}},
	}
	c.batcher.conn = c.conn
	c.spoolDuringOutage = config.SpoolDuringOutage
	c.shipper = newShipper(c, cmp.Or(config.Log, slog.Default()))
	return c, nil
}

var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Record implements ledgerapi.Ledger.
func (c *Client) Record(record *audit.Record) error {
	buffer := frameBuffers.Get().(*[]byte)
	frame := ledgerapi.AppendFrame((*buffer)[:0], ledgerapi.FrameRecord, record.Append)
	err := c.spoolRecords(frame, 1, record.Type == audit.TypeResult)
	releaseBuffer(buffer, frame)
	return err
}

// spoolRecords appends count record frames to the spool. If the disk write fails, it sends them directly.
func (c *Client) spoolRecords(frames []byte, count int, useReserve bool) error {
	err := c.appendFrames(frames, count, useReserve)
	for waited := time.Duration(0); waited < backpressureTimeout; waited += batchDelay {
		if !errors.Is(err, spool.ErrFull) || c.shipper.getLastError() != nil {
			break
		}
		time.Sleep(batchDelay)
		err = c.appendFrames(frames, count, useReserve)
	}
	if _, diskFailed := errors.AsType[*fs.PathError](err); !diskFailed || c.conn.isDown() {
		return err
	}
	if c.spoolDuringOutage && c.Backlog() > 0 {
		return err // A result must not reach the ledger before its decision.
	}
	// After a failure the transport may still read the body, while the caller reuses frames.
	body := slices.Clone(frames)
	sendErr := c.conn.post(context.Background(), ledgerapi.PathRecords, backpressureTimeout, nil, body)
	if sendErr != nil {
		return fmt.Errorf("%w, and %w", err, sendErr)
	}
	return nil
}

func releaseBuffer(buffer *[]byte, used []byte) {
	if cap(used) <= 128<<10 {
		*buffer = used
	}
	frameBuffers.Put(buffer)
}

// checkRecords returns why frames of records are not accepted, whatever their route to the ledger.
func (c *Client) checkRecords(frames []byte, useReserve bool) error {
	for rest := frames; len(rest) > 0; {
		size := ledgerapi.ParseFrameSize(rest)
		if size > ledgerapi.MaxRecordBytes {
			return fmt.Errorf("an audit record of %d bytes exceeds the limit of %d", size, ledgerapi.MaxRecordBytes)
		}
		rest = rest[size:]
	}
	// The quota may still be exhausted when the pod ends, and the spool is deleted with the pod.
	if cause := c.shipper.getLastError(); !useReserve && errors.Is(cause, errQuota) {
		return cause
	}
	return nil
}

func (c *Client) appendFrames(frames []byte, count int, useReserve bool) error {
	if err := c.checkRecords(frames, useReserve); err != nil {
		return err
	}
	err := c.spool.Append(frames, count, useReserve)
	c.shipper.signalShipment()
	if err != nil {
		if cause := c.shipper.getLastError(); cause != nil {
			return fmt.Errorf("%w, and %w", err, cause)
		}
	}
	return err
}

// Admit implements ledgerapi.Ledger.
func (c *Client) Admit(ctx context.Context, calls []ledgerapi.Admission) ([]ledgerapi.AdmissionDecision, error) {
	if !slices.ContainsFunc(calls, ledgerapi.Admission.NeedsState) {
		if err := c.recordCalls(ctx, calls); err != nil {
			return nil, err
		}
		return make([]ledgerapi.AdmissionDecision, len(calls)), nil
	}
	c.flushRefunds(ctx)
	request := ledgerapi.AdmitRequest{SpoolSource: c.source, Calls: calls}
	var response ledgerapi.AdmitResponse
	var err error
	if !slices.ContainsFunc(calls, needsLedger) {
		decisions, leaseRequests := c.countAgainstLeases(ctx, calls)
		if decisions != nil {
			if err := c.recordCalls(ctx, calls); err != nil {
				return nil, err
			}
			return decisions, nil
		}
		for _, leaseRequest := range leaseRequests {
			request.Leases = append(request.Leases, leaseRequest.Lease)
		}
		defer func() { c.applyLeaseGrants(leaseRequests, response, err != nil || response.Replayed) }()
	}
	retries := backoff.Backoff{Initial: 10 * time.Millisecond, Maximum: 250 * time.Millisecond}
	for {
		response = ledgerapi.AdmitResponse{}
		if err = c.conn.postJSON(ctx, ledgerapi.PathAdmit, request, &response); err != nil {
			return nil, err
		}
		if !response.Undecided {
			break
		}
		c.releaseLeases(true)
		if err = retries.Wait(ctx); err != nil {
			return nil, err
		}
	}
	if len(response.Decisions) != len(calls) {
		return nil, fmt.Errorf("the ledger returned %d decisions for %d calls", len(response.Decisions), len(calls))
	}
	return response.CompleteDecisions(calls), nil
}

func needsLedger(call ledgerapi.Admission) bool {
	return call.Acknowledge || len(call.Labels) > 0 || call.NeedsConfirmation()
}

// recordCalls stores the decision records of calls that need nothing else from the ledger.
func (c *Client) recordCalls(ctx context.Context, calls []ledgerapi.Admission) error {
	buffer := frameBuffers.Get().(*[]byte)
	frames := (*buffer)[:0]
	spoolable := true
	for _, call := range calls {
		frames = ledgerapi.AppendFrame(frames, ledgerapi.FrameRecord, call.Record.Append)
		spoolable = spoolable && !call.Acknowledge
	}
	defer releaseBuffer(buffer, frames)
	err := c.checkRecords(frames, false)
	switch {
	case err != nil:
	case spoolable && c.spoolDuringOutage:
		err = c.spoolRecords(frames, len(calls), false)
	default:
		err = c.batcher.sendFrames(ctx, frames)
		if err != nil && spoolable && ctx.Err() == nil && !errors.Is(err, errQuota) {
			const fix = "reads wait for the ledger unless the chart value ledger.spoolDuringOutage is true"
			err = fmt.Errorf("%w (%s)", err, fix)
		}
	}
	return err
}

// Labels implements ledgerapi.Ledger.
func (c *Client) Labels(ctx context.Context, scope ledgerapi.Scope) (labels []string, err error) {
	err = c.conn.postJSON(ctx, ledgerapi.PathLabels, ledgerapi.SessionRequest{Scope: scope}, &labels)
	return labels, err
}

// AddLabels implements ledgerapi.Ledger.
func (c *Client) AddLabels(ctx context.Context, scope ledgerapi.Scope, labels []string) error {
	return c.conn.postJSON(ctx, ledgerapi.PathAddLabels, ledgerapi.SessionRequest{Scope: scope, Labels: labels}, nil)
}

// Backlog returns how many bytes of the spool wait for the ledger.
func (c *Client) Backlog() int64 {
	_, waiting := c.spool.Size()
	return waiting
}

// CheckHealth returns why the ledger does not accept this sidecar's records, or nil. It does not block.
func (c *Client) CheckHealth() error { return c.shipper.getLastError() }
