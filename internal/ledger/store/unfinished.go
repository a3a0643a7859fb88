package store

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	// writerJob is the prefix of the claim by which a local process shows that it is running. The
	// process's start time and replica follow it.
	writerJob = "writer/"
	// writerClaimTTL exceeds two renewal intervals of Maintain.
	writerClaimTTL = 2*ledgerapi.HeartbeatInterval + 30*time.Second
)

// getOldestWriterStart returns when the oldest running local process began, or math.MaxInt64.
func (t *txn) getOldestWriterStart() int64 {
	oldest := int64(math.MaxInt64)
	var job string
	for range t.queryRows(`SELECT job FROM claims WHERE job LIKE $1 AND expires > $2`,
		queryArgs{writerJob + "%", t.now.UnixMicro()}, &job) {
		startText, _, _ := strings.Cut(strings.TrimPrefix(job, writerJob), "/")
		if started, err := strconv.ParseInt(startText, 10, 64); err == nil {
			oldest = min(oldest, started)
		}
	}
	return oldest
}

// callSource is where a call was decided. pod is empty if the record does not name one.
type callSource struct{ agent, pod string }

// sidecarStatus summarizes the spools of a callSource.
type sidecarStatus struct {
	spoolCount int64
	// oldestStart is when the oldest running sidecar began, or math.MaxInt64.
	oldestStart int64
}

func (t *txn) getSidecarStatus(c *chain, source callSource) (status sidecarStatus) {
	t.queryRow(`SELECT COUNT(*), COALESCE(MIN(CASE WHEN closed = 0 AND seen >= $4 THEN started END), $5) FROM spools
		WHERE chain = $1 AND agent = $2 AND (pod = $3 OR $3 = '')`,
		queryArgs{
			c.id, source.agent, toIndexable(source.pod), t.now.Add(-heartbeatTimeout).UnixMicro(),
			int64(math.MaxInt64),
		},
		&status.spoolCount, &status.oldestStart)
	return status
}

// openCall is an allowed call that has no result record.
type openCall struct {
	callSource
	id              string
	seq, at, stored int64
}

// listOpenCalls returns the open calls among the records after afterSeq, up to lastSeq.
func (t *txn) listOpenCalls(c *chain, afterSeq, lastSeq int64) (calls []openCall) {
	var r recordRow
	for range t.queryRows(`SELECT id, call_id, agent, at, stored, body FROM records d
		WHERE id > $1 AND id <= $2 AND kind = 0 AND decision IN ('allow', 'model') AND NOT EXISTS (
			SELECT 1 FROM records r
			WHERE r.call_id = d.call_id AND r.agent = d.agent AND r.kind = 1 AND r.chain = d.chain)
		ORDER BY id`,
		queryArgs{c.recordID(afterSeq), c.recordID(lastSeq)}, &r.id, &r.call, &r.agent, &r.at, &r.stored, &r.body) {
		source := callSource{agent: getSpoolAgent(r.agent, r.call), pod: parseRecord(r.body, t.now).Pod}
		calls = append(calls, openCall{callSource: source, id: r.call, seq: r.seq(), at: r.at, stored: r.stored})
	}
	return calls
}

// checkResults counts each open call after afterSeq as pending if the process that allowed it may
// still be running, and reports it otherwise.
func (v *verification) checkResults(t *txn, head *chain, afterSeq int64) {
	statuses := map[callSource]sidecarStatus{}
	oldestWriterStart := t.getOldestWriterStart()
	for _, call := range t.listOpenCalls(head, afterSeq, v.seq) {
		status, cached := statuses[call.callSource]
		if !cached {
			status = t.getSidecarStatus(head, call.callSource)
			statuses[call.callSource] = status
		}
		// A decision can arrive before its sidecar's first heartbeat.
		newSidecar := call.pod != "" && status.spoolCount == 0 &&
			t.now.Sub(time.UnixMicro(call.stored)) < heartbeatTimeout
		runningWriter := call.pod == "" && oldestWriterStart <= call.stored
		if status.oldestStart <= call.at || newSidecar || runningWriter {
			v.PendingCalls++
			continue
		}
		v.unfinished = append(v.unfinished, call)
		if len(v.unfinished) > maxFindings {
			v.lastOmitted = v.unfinished[0]
			v.unfinished = v.unfinished[1:]
			v.omittedCount++
		}
	}
}

// listUnfinished returns a finding for each of the latest unfinished calls, and one for all the earlier ones.
func (v *verification) listUnfinished() (findings []Finding) {
	newFinding := func(call openCall, message string) Finding {
		return Finding{Fault: Unfinished, Record: call.seq, Time: time.UnixMicro(call.stored).UTC(), Message: message}
	}
	if v.omittedCount > 0 {
		message := fmt.Sprintf("%d allowed calls up to record %d have no result", v.omittedCount, v.lastOmitted.seq)
		findings = append(findings, newFinding(v.lastOmitted, message))
	}
	for _, call := range v.unfinished {
		message := fmt.Sprintf("call %s of %s was allowed at %s and has no result; it may have taken effect",
			call.id, strings.TrimSuffix(call.agent, gatewaySuffix), time.UnixMicro(call.at).UTC().Format(time.RFC3339))
		findings = append(findings, newFinding(call, message))
	}
	return findings
}

// countRunningSidecars sets RunningSidecars and OldestReport.
func (v *verification) countRunningSidecars(t *txn, head *chain) {
	var oldestSeen int64
	t.queryRow(`SELECT COUNT(*), COALESCE(MIN(seen), 0) FROM spools WHERE chain = $1 AND closed = 0 AND seen >= $2`,
		queryArgs{head.id, t.now.Add(-heartbeatTimeout).UnixMicro()}, &v.RunningSidecars, &oldestSeen)
	if v.RunningSidecars > 0 {
		v.OldestReport = time.UnixMicro(oldestSeen).UTC()
	}
}
