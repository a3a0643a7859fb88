package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// Fault is the category of a Finding.
type Fault string

// The faults.
const (
	Edited    Fault = "edited"
	Removed   Fault = "removed"
	Reordered Fault = "reordered"
	Added     Fault = "added"
	Truncated Fault = "truncated"
	// Forged is a checkpoint that the ledger's key did not sign.
	Forged Fault = "forged"
	// Unsent is a sidecar that is known to have had records that never arrived.
	Unsent Fault = "unsent"
	// Vanished is a sidecar that stopped sending heartbeats without closing its spool.
	Vanished Fault = "vanished"
	// Unfinished is an allowed call that has no result, and whose process is no longer running.
	Unfinished Fault = "unfinished"
	// Unwitnessed is a range of records that no saved checkpoint covers, so their removal would be undetectable.
	Unwitnessed Fault = "unwitnessed"
)

const (
	// heartbeatTimeout is the time without a shipment after which a sidecar is reported as Vanished.
	heartbeatTimeout = 5 * ledgerapi.HeartbeatInterval
	maxFindings      = 100
	// maxCheckpointDelay is the maximum age of a record that no saved checkpoint covers.
	maxCheckpointDelay = 5 * time.Minute
	// maxHashMismatches bounds the search that distinguishes a moved record from an edited one.
	maxHashMismatches = 16
	// maxVerifyBytes is the number of record bytes that one transaction checks.
	maxVerifyBytes = 8 << 20
)

// MaxVerifications is how many of the MaxScans transactions Verify may have at once.
const MaxVerifications = 2

// Finding is one fault.
type Finding struct {
	Fault Fault `json:"fault"`
	// Record is the sequence number of the first affected record in the namespace's chain.
	Record  int64  `json:"record,omitzero"`
	Message string `json:"message"`
	// Time is when a sidecar last reported or lost records, or when an unfinished call was allowed.
	Time time.Time `json:"time,omitzero"`
}

// Report is the verification of one tenant.
type Report struct {
	Namespace    string `json:"namespace"`
	NamespaceUID string `json:"namespaceUID,omitzero"`
	// Records were checked, and Pruned had been removed by retention.
	Records  int64     `json:"records"`
	Pruned   int64     `json:"pruned"`
	Findings []Finding `json:"findings"`
	// PendingCalls counts the allowed calls whose results a running process may still record.
	PendingCalls int64 `json:"pendingCalls"`
	// RunningSidecars may hold records that have not arrived. OldestReport is the oldest of their last reports.
	RunningSidecars int64     `json:"runningSidecars"`
	OldestReport    time.Time `json:"oldestReport,omitzero"`
}

func (r *Report) addFinding(fault Fault, record int64, format string, values ...any) {
	if len(r.Findings) < maxFindings {
		r.Findings = append(r.Findings, Finding{Fault: fault, Record: record, Message: fmt.Sprintf(format, values...)})
	}
}

// Verify checks the trail of every tenant that has had a namespace's name, or with "" of all.
func (l *AuditLog) Verify(ctx context.Context, namespace string) ([]Report, error) {
	return l.VerifyTenant(ctx, Tenant{Namespace: namespace})
}

// VerifyTenant is Verify for a single tenant, if tenant.UID is set.
func (l *AuditLog) VerifyTenant(ctx context.Context, tenant Tenant) (reports []Report, err error) {
	// The saved checkpoints are loaded first, so that they are never newer than the database.
	checkpoints, checkpointErr := l.witness.loadCheckpoints(ctx)
	if _, unusable := errors.AsType[unusableCheckpointsError](checkpointErr); checkpointErr != nil && !unusable {
		return nil, checkpointErr
	}
	checkpointLoadTime := l.db.now()
	// A slot is held for one transaction, so that namespaces alternate however long their trails are.
	scan := func(read func(*txn) error) error {
		release, err := l.verifications.Acquire(ctx, tenant.Namespace, 1)
		if err != nil {
			return err
		}
		defer release()
		return l.db.runScan(ctx, read)
	}
	var chains []*chain
	if err := scan(func(t *txn) error { chains = t.listChains(tenant); return nil }); err != nil {
		return nil, err
	}
	for _, c := range chains {
		v := verification{Namespace: c.Namespace, NamespaceUID: c.UID, Pruned: c.base, seq: c.base, hash: c.baseHash}
		v.checkpointStore = l.witness.store
		v.checkpointErr = checkpointErr
		v.checkpointLoadTime = checkpointLoadTime
		for done := false; !done; {
			if err := scan(func(t *txn) error {
				head := t.getChain(c.id)
				done = v.checkRecords(t, head)
				if done {
					v.checkHead(t, head, checkpoints)
				}
				return nil
			}); err != nil {
				return nil, err
			}
		}
		// A namespace with no records, state or findings is omitted.
		if v.Records > 0 || len(v.Findings) > 0 || c.stateBytes > 0 || tenant.Namespace != "" {
			reports = append(reports, v.Report)
		}
		delete(checkpoints, c.checkpointKey())
	}
	for _, key := range slices.Sorted(maps.Keys(checkpoints)) {
		namespace, _, _ := strings.Cut(key, "/")
		if missing := checkpoints[key]; matchesFilter(tenant.Namespace, namespace) &&
			matchesFilter(tenant.UID, missing.UID) {
			report := Report{Namespace: namespace, NamespaceUID: missing.UID}
			report.addFinding(Truncated, 1, "the whole trail is gone; it had reached record %d", missing.Seq)
			reports = append(reports, report)
		}
	}
	return reports, nil
}

// verification is the state of verifying one chain. It uses many transactions, since a long one would keep
// SQLite's log growing, and PostgreSQL from reusing space.
type verification struct {
	Report
	// seq and hash are those of the last record checked.
	seq        int64
	hash       []byte
	mismatches []hashMismatch
	// checkpointErr is the error from loading the saved checkpoints at checkpointLoadTime.
	checkpointErr      error
	checkpointLoadTime time.Time
	checkpointStore    CheckpointStore
	// unfinished has the latest unfinished calls. omittedCount counts the earlier ones, up to lastOmitted.
	unfinished   []openCall
	omittedCount int
	lastOmitted  openCall
}

// hashMismatch is a record whose hash does not match its columns and the previous record's hash.
type hashMismatch struct {
	recordRow
	previous []byte
}

// checkRecords verifies about maxVerifyBytes of records, and reports whether it reached the end of the chain.
func (v *verification) checkRecords(t *txn, head *chain) bool {
	if head.base > v.seq {
		// Retention pruned records beyond the last verified one.
		v.Pruned += head.base - v.seq
		v.seq = head.base
		v.hash = head.baseHash
		if !t.db.signer.hasValidSignature(head) {
			v.addFinding(Forged, head.base, "records were removed while they were being verified")
		}
	}
	defer v.checkResults(t, head, v.seq)
	var size int64
	for r := range t.iterateRows(head, v.seq) {
		if r.seq() > head.seq {
			v.addFinding(Added, r.seq(), "record %d lies beyond the checkpoint", r.seq())
			break
		}
		v.Records++
		switch {
		case r.seq() != v.seq+1:
			v.addFinding(Removed, v.seq+1, "%s missing", formatRecordRange(v.seq+1, r.seq()-1))
		case bytes.Equal(r.computeHash(v.hash), r.hash):
		case len(v.mismatches) < maxHashMismatches:
			v.mismatches = append(v.mismatches, hashMismatch{recordRow: *r, previous: v.hash})
		default:
			v.addFinding(Edited, r.seq(), "record %d (call %s) was changed or moved", r.seq(), r.call)
		}
		v.seq = r.seq()
		v.hash = r.hash
		size += r.size()
		if size > maxVerifyBytes {
			return false
		}
	}
	return true
}

func (v *verification) checkHead(t *txn, head *chain, checkpoints map[string]savedCheckpoint) {
	for _, s := range v.mismatches {
		if origin := s.findOrigin(v.mismatches); origin == nil {
			v.addFinding(Edited, s.seq(), "record %d (call %s) was changed", s.seq(), s.call)
		} else if origin.id != s.id {
			v.addFinding(Reordered, s.seq(), "record %d (call %s) was moved from position %d", s.seq(), s.call,
				origin.seq())
		}
	}
	if v.seq < head.seq {
		v.addFinding(Truncated, v.seq+1, "%s missing from the end", formatRecordRange(v.seq+1, head.seq))
	} else if !bytes.Equal(v.hash, head.hash) {
		v.addFinding(Edited, v.seq, "the records do not lead to the checkpoint's hash")
	}
	var checkpointReport Report
	if !t.db.signer.hasValidSignature(head) {
		checkpointReport.addFinding(Forged, head.seq, "the checkpoint was not signed by this ledger's key")
	}
	if head.tamperedSeq > head.base {
		checkpointReport.addFinding(Forged, head.tamperedSeq,
			"before it added record %d, the ledger found that its checkpoint or an old record had been changed",
			head.tamperedSeq)
	}
	if saved, ok := checkpoints[head.checkpointKey()]; ok && !t.containsCheckpoint(head, saved) {
		checkpointReport.addFinding(Truncated, saved.Seq,
			"the trail no longer has record %d as it was witnessed: the database was cut, rewritten or restored",
			saved.Seq)
	}
	v.checkCheckpointCoverage(t, head, checkpoints[head.checkpointKey()])
	v.countRunningSidecars(t, head)
	v.Findings = slices.Concat(checkpointReport.Findings, v.Findings, t.listSpoolFindings(head), v.listUnfinished())
}

// checkCheckpointCoverage reports the records older than maxCheckpointDelay that no saved checkpoint covers.
func (v *verification) checkCheckpointCoverage(t *txn, head *chain, saved savedCheckpoint) {
	firstSeq := max(saved.Seq, head.base) + 1
	if firstSeq > head.seq {
		return
	}
	if v.checkpointErr != nil {
		v.addFinding(Unwitnessed, firstSeq, "a cut or restored database cannot be detected, because %v",
			v.checkpointErr)
		return
	}
	var stored int64
	found := t.queryRow(`SELECT stored FROM records WHERE id = $1`, queryArgs{head.recordID(firstSeq)}, &stored)
	if found && v.checkpointLoadTime.Sub(time.UnixMicro(stored)) > maxCheckpointDelay {
		v.addFinding(Unwitnessed, firstSeq, "%s not covered by a checkpoint in %s",
			formatRecordRange(firstSeq, head.seq), v.checkpointStore)
	}
}

// findOrigin returns the mismatch at whose position s was originally written, or nil if s was edited. The result is
// s itself if only its predecessor moved.
func (s hashMismatch) findOrigin(mismatches []hashMismatch) *hashMismatch {
	for i, candidate := range mismatches {
		s.id = candidate.id
		for _, before := range mismatches {
			if bytes.Equal(s.computeHash(before.previous), s.hash) || bytes.Equal(s.computeHash(before.hash), s.hash) {
				return &mismatches[i]
			}
		}
	}
	return nil
}

func formatRecordRange(first, last int64) string {
	if first == last {
		return fmt.Sprintf("record %d is", first)
	}
	return fmt.Sprintf("records %d to %d are", first, last)
}

func (t *txn) listSpoolFindings(c *chain) (findings []Finding) {
	var agent, pod string
	var unsent, lost, seen int64
	for range t.queryRows(`SELECT agent, pod, written - received, lost, seen FROM spools
		WHERE chain = $1 AND (lost > 0 OR closed = 0 AND seen < $2) ORDER BY seen DESC LIMIT $3`,
		queryArgs{c.id, t.now.Add(-heartbeatTimeout).UnixMicro(), maxFindings}, &agent, &pod, &unsent, &lost, &seen) {
		finding := Finding{Fault: Unsent, Time: time.UnixMicro(seen).UTC()}
		description := "vanished with records unsent"
		switch {
		case lost > 0:
			finding.Time = time.UnixMicro(lost).UTC()
			description = "has a gap in its records: its spool was damaged, its node restarted, or the ledger " +
				"was restored"
		case unsent <= 0:
			finding.Fault = Vanished
			description = "vanished without closing its spool, and any later records are unsent"
		}
		finding.Message = fmt.Sprintf("the sidecar of %s in pod %s %s (%s)", agent, pod, description,
			finding.Time.Format(time.RFC3339))
		findings = append(findings, finding)
	}
	return findings
}
