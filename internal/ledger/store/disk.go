package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	pageSize = 4096
	walFile  = databaseFile + "-wal"
	// walSizeLimit is the size to which SQLite truncates its write-ahead log.
	walSizeLimit = 16 << 20
	// diskReserve is kept for SQLite's log, unless that is more than a quarter of the disk.
	diskReserve = 128 << 20
)

// limitDatabaseSize caps a SQLite database below the size of its disk. A delete also needs space in the write-ahead
// log, so retention could not free space on a full disk.
func (d *database) limitDatabaseSize(ctx context.Context) error {
	if d.dir == "" {
		return nil
	}
	free, total, err := getDiskSpace(d.dir)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	} else if err != nil {
		return err
	}
	availableBytes := free - min(diskReserve, total/4) + d.getFileSize(databaseFile) + d.getFileSize(walFile)
	d.quota.capacity.Store(max(min(availableBytes, cmp.Or(d.quota.maxCapacity, availableBytes)), 1))
	// SQLite raises a limit below the database's size to that size.
	return wrapDatabaseError(d.execPragma(ctx,
		fmt.Sprint(`max_page_count = `, min(max(availableBytes/pageSize, 1), 1<<32-2))))
}

func (d *database) getFileSize(name string) int64 {
	info, err := os.Stat(filepath.Join(d.dir, name))
	if err != nil {
		return 0
	}
	return info.Size()
}

// acquireScanSlot blocks until a scan may start. SQLite resets its write-ahead log only while it has no readers, so
// continuously overlapping scans would fill the disk. If the log is large, this waits for all scans to end and runs
// a WAL checkpoint.
func (d *database) acquireScanSlot(ctx context.Context) (release func(), err error) {
	if d.writer != nil && d.getFileSize(walFile) > max(d.quota.capacity.Load()/50, 2*walSizeLimit) {
		if err := d.scans.Acquire(ctx, MaxScans); err != nil {
			return nil, err
		}
		// The stricter checkpoint modes would block all writes while a backup reads.
		err = d.execPragma(ctx, `wal_checkpoint(PASSIVE)`)
		d.scans.Release(MaxScans)
	}
	if err == nil {
		err = d.scans.Acquire(ctx, 1)
	}
	return func() { d.scans.Release(1) }, err
}
