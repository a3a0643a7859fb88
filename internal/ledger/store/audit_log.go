package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"toolremit.dev/toolremit/internal/ledger/tenantlimit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	// maxFrames exceeds the frame count of any sidecar's shipment. It bounds the memory of parsing, and how
	// long other namespaces wait for the transaction.
	maxFrames = 1 << 16
	// maxUnreadableBytes is the length of the stored prefix of a line that cannot be parsed.
	maxUnreadableBytes = 64 << 10
)

// AuditLog receives, queries and verifies the audit records.
type AuditLog struct {
	db      *database
	witness checkpointWitness
	// verifications bounds the transactions of Verify.
	verifications *tenantlimit.Limiter
}

// ReceiveShipment stores the spool frames in data from the sidecar of a, and skips duplicates. It returns the
// number of new records.
func (l *AuditLog) ReceiveShipment(
	ctx context.Context, a *Agent, shipment ledgerapi.Shipment, data []byte,
) (int, error) {
	if shipment.Spool == "" || shipment.First < 0 || shipment.First > math.MaxInt64-maxFrames {
		return 0, fmt.Errorf("%w: the shipment has no spool ID, or its first frame number is out of range",
			ErrMalformed)
	}
	// Parsing comes before the transaction, which blocks other writers.
	frames, rows, err := parseFrames(a, shipment.First, data, l.db.now())
	if err != nil {
		return 0, err
	}
	release, err := l.db.shipments.Acquire(ctx, a.tenant.Namespace, 1)
	if err != nil {
		return 0, err
	}
	defer release()
	level := syncFull
	if len(frames) == 0 && !shipment.Closed {
		// The next heartbeat supersedes a lost one, and syncing those of many sidecars would saturate the disk.
		level = syncNormal
	}
	err = l.db.runWrite(ctx, a.tenant, level, func(t *txn) error {
		s := t.loadSpool(a.agent.String(), shipment)
		duplicateCount := min(max(s.received-shipment.First, 0), int64(len(frames)))
		for _, frame := range frames[:duplicateCount] {
			if frame.Kind == ledgerapi.FrameRecord {
				rows = rows[1:]
			}
		}
		if err := t.appendRows(rows); err != nil {
			return err
		}
		if shipment.First > s.received {
			s.lostAt = t.now.UnixMicro()
			t.forfeitLeases(s.agent, s.id)
		}
		t.applyLeaseFrames(a.agent, shipment, frames[duplicateCount:])
		a.applyRefundFrames(t, frames[duplicateCount:])
		a.applyChargeFrames(t, frames[duplicateCount:])
		s.received = max(s.received, shipment.First+int64(len(frames)))
		if shipment.Closed {
			s.closed = 1
		}
		t.saveSpool(s, a.pod)
		return nil
	})
	if errors.Is(err, ErrQuota) {
		err = errors.Join(err, l.recordRejectedShipment(ctx, a, shipment))
	}
	if err != nil {
		return 0, err
	}
	return len(rows), nil
}

// ReceiveRecords durably commits frames of records that did not pass through a spool, and returns their count.
func (l *AuditLog) ReceiveRecords(a *Agent, data []byte) (int, error) {
	frames, rows, err := parseFrames(a, 0, data, l.db.now())
	if err != nil {
		return 0, err
	}
	if len(rows) != len(frames) {
		return 0, fmt.Errorf("%w: %d of %d frames are not records", ErrMalformed, len(frames)-len(rows), len(frames))
	}
	if err := l.db.commitRows(a.tenant, syncFull, rows); err != nil {
		return 0, err
	}
	return len(rows), nil
}

// parseFrames returns the frames in data, which are numbered from first, and a row for each that is a record.
func parseFrames(
	a *Agent, first int64, data []byte, now time.Time,
) (frames []ledgerapi.Frame, _ []recordRow, _ error) {
	var records recordList
	for len(data) > 0 {
		frame, size := ledgerapi.ParseFrame(data)
		if size == 0 {
			return nil, nil, fmt.Errorf("%w: frame %d is damaged", ErrMalformed, first+int64(len(frames)))
		}
		if len(frames) == maxFrames {
			return nil, nil, fmt.Errorf("%w: a shipment may have %d frames", ErrMalformed, maxFrames)
		}
		frames = append(frames, frame)
		data = data[size:]
		if frame.Kind != ledgerapi.FrameRecord {
			continue
		}
		r := a.newRow(*parseRecord(frame.Data, now))
		if len(r.body) > ledgerapi.MaxRecordBytes {
			r = a.newRow(*newUnreadableRecord(frame.Data, now))
		}
		if err := records.add(r); err != nil {
			return nil, nil, err
		}
	}
	return frames, records.rows, nil
}

// recordRejectedShipment stores the backlog of a spool whose shipment exceeded the quota, so that Verify can report
// it if it never arrives.
func (l *AuditLog) recordRejectedShipment(ctx context.Context, a *Agent, shipment ledgerapi.Shipment) error {
	return l.db.runWrite(ctx, a.tenant, syncNormal, func(t *txn) error {
		// This row may exceed the quota, but new rows are limited to a quarter of it.
		if s := t.loadSpool(a.agent.String(), shipment); s.exists || t.getHead().stateBytes < t.computeQuota()/4 {
			t.saveSpool(s, a.pod)
			t.ignoreQuota = true
		}
		return nil
	})
}

// spoolRow is the delivery progress of one sidecar's spool.
type spoolRow struct {
	agent, id                         string
	received, written, lostAt, closed int64
	// started is when the sidecar process whose frames are arriving began, by its own clock.
	started int64
	exists  bool
}

func (t *txn) loadSpool(agent string, shipment ledgerapi.Shipment) spoolRow {
	s := spoolRow{agent: agent, id: toIndexable(shipment.Spool)}
	s.exists = t.queryRow(`SELECT received, written, lost, started FROM spools
		WHERE chain = $1 AND agent = $2 AND id = $3`,
		queryArgs{t.getHead().id, agent, s.id}, &s.received, &s.written, &s.lostAt, &s.started)
	s.written = max(s.written, shipment.Written)
	if nanoseconds, err := strconv.ParseInt(shipment.Run, 10, 64); err == nil && shipment.Current {
		s.started = time.Unix(0, nanoseconds).UnixMicro()
	}
	return s
}

func (t *txn) saveSpool(s spoolRow, pod string) {
	t.exec(`INSERT INTO spools (chain, agent, id, pod, received, written, lost, seen, closed, started)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
		ON CONFLICT (chain, agent, id) DO UPDATE SET received = excluded.received, written = excluded.written,
		lost = excluded.lost,
		seen = excluded.seen, closed = excluded.closed, started = excluded.started`,
		t.getHead().id, s.agent, s.id, pod, s.received, s.written, s.lostAt, t.now.UnixMicro(), s.closed, s.started)
	if !s.exists {
		t.addStateRowBytes(nil)
	}
}
