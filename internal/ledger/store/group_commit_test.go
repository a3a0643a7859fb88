package store

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestConcurrentSidecarsShareOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each transaction reads the clock once, and stores that time with its records.
		var tickCount atomic.Int64
		store := testutil.Must(Open(t.Context(), Config{Dir: t.TempDir(), Now: func() time.Time {
			return startTime.Add(time.Duration(tickCount.Add(1)) * time.Second)
		}}))(t)
		defer store.Close()
		release := testutil.Must(store.AuditLog.db.writes.Acquire(t.Context(), botAgent.Namespace, 1))(t)
		var sidecars sync.WaitGroup
		for i := range 20 {
			sidecars.Go(func() {
				agent := store.ForAgent(botAgent).WithPod(strconv.Itoa(i))
				if _, err := store.AuditLog.ReceiveRecords(agent, encodeFrames(newDecision(startTime))); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		release()
		sidecars.Wait()
		var recordCount, commitCount int
		const query = `SELECT COUNT(*), COUNT(DISTINCT stored) FROM records`
		testutil.RequireNoError(t, store.AuditLog.db.pool.QueryRow(query).Scan(&recordCount, &commitCount))
		if recordCount != 20 || commitCount != 1 {
			t.Errorf("got %d records in %d commits, expected 20 in 1", recordCount, commitCount)
		}
	})
}
