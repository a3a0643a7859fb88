package store

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

const (
	// insertChunk is how many records one statement inserts.
	insertChunk = 8
	// maxIterationChunk is the maximum number of rows that one statement of iterateRows reads.
	maxIterationChunk = 1024
)

// recordRow is a stored record.
type recordRow struct {
	id, chain, kind, at, stored                        int64
	call, agent, user, session, server, tool, decision string
	hash, body                                         []byte
	// ifAdmitted is not a column. It is inserted instead of this denial if the call is already recorded as allowed.
	ifAdmitted *recordRow
}

// decisionModel replaces audit.Allow in the column decision of a plain model call, so that CountCalls can leave
// those out while it reads only an index.
const decisionModel = "model"

const rowColumns = `id, chain, kind, at, stored, call_id, agent, end_user, session, server, tool, decision, hash, body`

func (r *recordRow) columns() []any {
	return []any{
		&r.id, &r.chain, &r.kind, &r.at, &r.stored, &r.call, &r.agent, &r.user, &r.session, &r.server, &r.tool,
		&r.decision, &r.hash, &r.body,
	}
}

func (r *recordRow) seq() int64 { return r.id & (1<<seqBits - 1) }

func (r *recordRow) size() int64 { return int64(len(r.body)) + rowOverhead }

// computeHash hashes every column with the previous record's hash, since a changed column would hide the record
// from queries.
func (r *recordRow) computeHash(previous []byte) []byte {
	data := append(make([]byte, 0, 256), previous...)
	for _, number := range [...]int64{r.id, r.chain, r.kind, r.at, r.stored} {
		data = binary.BigEndian.AppendUint64(data, uint64(number))
	}
	for _, text := range [...]string{r.call, r.agent, r.user, r.session, r.server, r.tool, r.decision} {
		data = appendPart(data, text)
	}
	hash := sha256.New()
	hash.Write(data)
	hash.Write(r.body)
	return hash.Sum(nil)
}

// newRow returns a record's row, which is in no chain yet.
func newRow(agent string, record audit.Record) recordRow {
	r := recordRow{kind: 1, at: record.Time.UnixMicro(), call: toIndexable(record.Call), agent: agent}
	if record.Type == audit.TypeDecision {
		record.Agent = agent
		r.kind = 0
		r.user = toIndexable(record.User)
		r.session = toIndexable(record.Session)
		r.server = toIndexable(record.Server)
		r.tool = toIndexable(record.Tool)
		r.decision = toIndexable(record.Decision)
		if record.IsPlainModelCall() {
			r.decision = decisionModel
		}
	}
	r.body = record.Append(make([]byte, 0, 512+len(record.Arguments)+len(record.Result)))
	if record.Decision == audit.Deny && record.Reason == string(policy.Unavailable) {
		// If the ledger admitted the call but the response was lost, the trail must show that the call did not run.
		r.ifAdmitted = new(newRow(agent, audit.Record{Type: audit.TypeResult, Time: record.Time, Call: record.Call,
			Outcome: audit.OutcomeCancelled, NotSent: true, Reason: record.Reason, Message: record.Message}))
	}
	return r
}

// recordList accumulates the rows of one request, which escaping can make several times its size.
type recordList struct {
	rows  []recordRow
	bytes int
}

func (l *recordList) add(r recordRow) error {
	if len(r.body) > ledgerapi.MaxRecordBytes {
		return fmt.Errorf("%w: a record may take %d bytes", ErrMalformed, ledgerapi.MaxRecordBytes)
	}
	l.bytes += len(r.body)
	if l.bytes > ledgerapi.MaxRequestBytes {
		return fmt.Errorf("%w: the records of a request may take %d bytes", ErrMalformed, ledgerapi.MaxRequestBytes)
	}
	l.rows = append(l.rows, r)
	return nil
}

// newRows returns the rows of agent's records.
func newRows(agent *Agent, records iter.Seq[audit.Record]) ([]recordRow, error) {
	var list recordList
	for record := range records {
		if record.Call == "" {
			return nil, fmt.Errorf("%w: a record has no call ID", ErrMalformed)
		}
		if err := list.add(agent.newRow(record)); err != nil {
			return nil, err
		}
	}
	return list.rows, nil
}

func (t *txn) appendRecords(agent *Agent, records iter.Seq[audit.Record]) error {
	rows, err := newRows(agent, records)
	if err != nil {
		return err
	}
	return t.appendRows(rows)
}

// appendRows appends rows to the tenant's chain, and skips duplicates.
func (t *txn) appendRows(rows []recordRow) error {
	if len(rows) == 0 {
		return nil
	}
	var size int64
	for i := range rows {
		size += rows[i].size()
	}
	// Checking the quota first avoids blocking other namespaces with inserts that would be rolled back.
	if err := t.enforceQuota(size); err != nil {
		return err
	}
	for chunk := range slices.Chunk(rows, insertChunk) {
		if len(chunk) == insertChunk && t.insertRows(chunk...) {
			continue
		}
		for _, r := range chunk {
			var storedDecision string
			if !t.insertRows(r) && r.ifAdmitted != nil &&
				t.queryDecision(r.agent, r.call, "decision", &storedDecision) &&
				(storedDecision == audit.Allow || storedDecision == decisionModel) {
				t.insertRows(*r.ifAdmitted)
			}
		}
	}
	return nil
}

var insertStatements = func() (statements [insertChunk + 1]string) {
	var values queryArgs
	var tuples []string
	for count := 1; count <= insertChunk; count++ {
		var placeholders []string
		for range new(recordRow).columns() {
			placeholders = append(placeholders, values.add(nil))
		}
		tuples = append(tuples, "("+strings.Join(placeholders, ", ")+")")
		statements[count] = `INSERT INTO records (` + rowColumns + `) VALUES ` + strings.Join(tuples, ", ") +
			` ON CONFLICT (call_id, agent, kind, chain) DO NOTHING`
	}
	return statements
}()

// insertRows appends all rows to the chain and returns true, or appends none if any is a duplicate.
func (t *txn) insertRows(rows ...recordRow) bool {
	head := t.getHead()
	next := *head
	values := make([]any, 0, 14*len(rows))
	for _, r := range rows {
		next.seq++
		r.id = next.recordID(next.seq)
		r.chain = next.id
		r.stored = t.now.UnixMicro()
		next.hash = r.computeHash(next.hash)
		next.bytes += r.size()
		values = append(values, r.id, r.chain, r.kind, r.at, r.stored, r.call, r.agent, r.user, r.session, r.server,
			r.tool, r.decision, next.hash, r.body)
	}
	if t.exec(insertStatements[len(rows)], values...) < int64(len(rows)) {
		t.exec(`DELETE FROM records WHERE id > $1 AND id <= $2`, head.recordID(head.seq), next.recordID(next.seq))
		return false
	}
	*head = next
	t.needsSignature = true
	return true
}

// queryDecision scans columns of a call's decision record, and reports whether there is one.
func (t *txn) queryDecision(agent, call, columns string, into ...any) bool {
	return t.queryRow(`SELECT `+columns+` FROM records WHERE call_id = $1 AND agent = $2 AND kind = 0 AND chain = $3`,
		queryArgs{call, agent, t.getHead().id}, into...)
}

func (t *txn) loadDecision(agent, call string) (line []byte, storedAt time.Time) {
	var storedMicros int64
	t.queryDecision(agent, toIndexable(call), "body, stored", &line, &storedMicros)
	return line, time.UnixMicro(storedMicros)
}

// iterateRows yields the rows of c whose sequence numbers exceed after, in order. The yielded row is reused. The
// first chunks are small, because PostgreSQL sends a complete result even if the loop ends early.
func (t *txn) iterateRows(c *chain, after int64) iter.Seq[*recordRow] {
	return func(yield func(*recordRow) bool) {
		r := recordRow{id: c.recordID(after)}
		for limit := 4; ; limit = min(2*limit, maxIterationChunk) {
			count := 0
			for range t.queryRows(`SELECT `+rowColumns+` FROM records WHERE id > $1 AND id < $2 ORDER BY id LIMIT $3`,
				queryArgs{r.id, (c.id + 1) << seqBits, limit}, r.columns()...) {
				count++
				if !yield(&r) {
					return
				}
			}
			if count < limit {
				return
			}
		}
	}
}
