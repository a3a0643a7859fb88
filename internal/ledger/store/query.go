package store

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
)

// The limits of one query result.
const (
	MaxPageCalls = 1000
	maxPageBytes = 4 << 20
	MaxBuckets   = 10000
	// fetchChunk is how many calls one statement reads.
	fetchChunk = 16
)

// Filter matches calls by their decision record, in each field that is set.
type Filter struct {
	// Namespace is empty for all.
	Namespace string `json:"namespace,omitzero"`
	// NamespaceUID excludes the other tenants that have had the name. The server sets it from the reader's token.
	NamespaceUID string `json:"-"`
	// Agent is the name of a ServiceAccount.
	Agent   string `json:"agent,omitzero"`
	User    string `json:"user,omitzero"`
	Session string `json:"session,omitzero"`
	Server  string `json:"server,omitzero"`
	// Tool is TOOL or SERVER/TOOL.
	Tool string `json:"tool,omitzero"`
	// Decision is allow, deny or hold.
	Decision string `json:"decision,omitzero"`
	Call     string `json:"call,omitzero"`
	// Since is inclusive, and Until is not.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Query requests a page of calls, newest first unless OldestFirst is set.
type Query struct {
	Filter
	OldestFirst bool `json:"oldestFirst,omitzero"`
	// Limit defaults to MaxPageCalls, which is also its maximum.
	Limit int `json:"limit,omitzero"`
	// After is the previous page's Next.
	After string `json:"after,omitzero"`
}

// QueryRequest has the parameters of any query to a remote ledger.
type QueryRequest struct {
	Query
	Step time.Duration `json:"step,omitzero"`
}

// Call is a call's records. Result is nil if it did not run, or has not ended.
type Call struct {
	Decision *audit.Record `json:"decision"`
	Result   *audit.Record `json:"result,omitzero"`
}

// Page is one page of a query result.
type Page struct {
	Calls []Call `json:"calls"`
	// Next is empty on the last page.
	Next string `json:"next,omitzero"`
	// Position identifies the snapshot of the trail that all pages of a query show. ListChanges resumes at it.
	Position string `json:"position"`
}

// Bucket counts the calls that were decided in one step of time, except allowed requests to a model.
type Bucket struct {
	Start   time.Time `json:"start"`
	Allowed int64     `json:"allowed"`
	Denied  int64     `json:"denied"`
	Held    int64     `json:"held"`
}

// buildCondition is the condition on the decision d. SQLite plans with no statistics, so all but the most
// selective column are written as expressions, which no index serves.
func (f Filter) buildCondition(c *chain, values *queryArgs) string {
	terms := []string{"d.kind = 0"}
	indexed := false
	for _, term := range [][2]string{
		{"call_id", f.Call}, {"session", f.Session}, {"end_user", f.User},
		{"agent", f.Agent}, {"server", f.Server}, {"decision", f.Decision},
	} {
		column := "d." + term[0]
		value := term[1]
		if value == "" {
			continue
		}
		if term[0] == "agent" {
			value = c.Namespace + "/" + value
		}
		if indexed {
			column += " || ''"
		} else if term[0] == "end_user" {
			terms = append(terms, "d.end_user <> ''")
		}
		if term[0] == "decision" && value == audit.Allow {
			terms = append(terms, column+" IN ("+values.add(value)+", "+values.add(decisionModel)+")")
		} else {
			terms = append(terms, buildNameTerm(column, value, values))
		}
		indexed = true
	}
	if f.Tool != "" {
		terms = append(terms, buildToolTerm(f.Tool, values))
	}
	if f.Call != "" {
		terms = append(terms, "d.chain + 0 = "+values.add(c.id))
	} else {
		terms = append(terms, "d.chain = "+values.add(c.id))
	}
	if !f.Since.IsZero() {
		terms = append(terms, "d.at >= "+values.add(f.Since.UnixMicro()))
	}
	if !f.Until.IsZero() {
		terms = append(terms, "d.at < "+values.add(f.Until.UnixMicro()))
	}
	return strings.Join(terms, " AND ")
}

// listSearchedChains returns the chains that a filter covers, except those with no records, which would only
// lengthen positions.
func (t *txn) listSearchedChains(f Filter) []*chain {
	return slices.DeleteFunc(t.listChains(Tenant{Namespace: f.Namespace, UID: f.NamespaceUID}), func(c *chain) bool {
		return c.base == c.seq
	})
}

// sortKey is the timestamp and record ID by which decisions are ordered.
type sortKey struct{ at, id int64 }

// ListCalls returns a page of the calls that match.
func (l *AuditLog) ListCalls(ctx context.Context, query Query) (page Page, err error) {
	if query.Limit <= 0 || query.Limit > MaxPageCalls {
		query.Limit = MaxPageCalls
	}
	err = l.db.runScan(ctx, func(t *txn) error {
		chains := t.listSearchedChains(query.Filter)
		upTo := newPosition(chains)
		after := sortKey{at: math.MaxInt64, id: math.MaxInt64}
		if query.OldestFirst {
			after = sortKey{at: math.MinInt64}
		}
		if query.After != "" {
			numbers, err := parseNumbers(query.After, 2)
			if err != nil {
				return err
			}
			after = sortKey{at: numbers[0], id: numbers[1]}
			upTo = newPositionFromIDs(numbers[2:])
		}
		page.Position = upTo.String()
		keys := t.selectSortKeys(query, chains, after, upTo)
		size := 0
		remaining := keys[:min(len(keys), query.Limit)]
		step := fetchChunk
		for len(remaining) > 0 && size <= maxPageBytes {
			calls, fetchedBytes := t.fetchCalls(remaining[:min(step, len(remaining))], upTo)
			if calls == nil {
				step = 1
			}
			page.Calls = append(page.Calls, calls...)
			size += fetchedBytes
			remaining = remaining[len(calls):]
		}
		if count := len(page.Calls); count < len(keys) {
			page.Next = formatNumbers(keys[count-1].at, keys[count-1].id) + "." + page.Position
		}
		return nil
	})
	return page, err
}

// selectSortKeys returns the keys of up to query.Limit+1 decisions that follow the key after. The extra key shows
// that there is a next page.
func (t *txn) selectSortKeys(query Query, chains []*chain, after sortKey, upTo position) (keys []sortKey) {
	afterOperator := "<"
	beforeOperator := ">"
	order := "DESC"
	sign := -1
	if query.OldestFirst {
		afterOperator = ">"
		beforeOperator = "<"
		order = "ASC"
		sign = 1
	}
	for _, c := range chains {
		var values queryArgs
		where := query.buildCondition(c, &values) + " AND d.id + 0 <= " + values.add(upTo[c.id])
		if query.After != "" {
			at := values.add(after.at)
			where += fmt.Sprintf(" AND d.at %[1]s= %[2]s AND (d.at %[1]s %[2]s OR d.id + 0 %[1]s %[3]s)",
				afterOperator, at, values.add(after.id))
		}
		if len(keys) > query.Limit {
			where += " AND d.at " + beforeOperator + "= " + values.add(keys[query.Limit].at)
		}
		var p sortKey
		for range t.queryRows(fmt.Sprintf(`SELECT d.at, d.id FROM records d
			WHERE %[1]s ORDER BY d.at %[2]s, d.id %[2]s LIMIT %[3]d`, where, order, query.Limit+1), values, &p.at,
			&p.id) {
			keys = append(keys, p)
		}
		slices.SortFunc(keys, func(a, b sortKey) int {
			return sign * cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.id, b.id))
		})
		keys = keys[:min(len(keys), query.Limit+1)]
	}
	return keys
}

// fetchCalls returns the calls with keys, and their total size. If there are several keys and the size exceeds
// maxPageBytes, it returns nil.
func (t *txn) fetchCalls(keys []sortKey, upTo position) (calls []Call, size int) {
	var values queryArgs
	var placeholders []string
	for _, p := range keys {
		placeholders = append(placeholders, values.add(p.id))
	}
	calls = make([]Call, len(keys))
	var id, resultID int64
	var decision, result []byte
	for range t.queryRows(`SELECT d.id, COALESCE(r.id, 0), d.body, r.body FROM records d
		LEFT JOIN records r ON r.call_id = d.call_id AND r.agent = d.agent AND r.kind = 1 AND r.chain = d.chain
		WHERE d.id IN (`+strings.Join(placeholders, ", ")+`)`,
		values, &id, &resultID, &decision, &result) {
		if resultID > upTo[id>>seqBits] {
			result = nil
		}
		size += len(decision) + len(result)
		if size > maxPageBytes && len(keys) > 1 {
			return nil, 0
		}
		calls[slices.IndexFunc(keys, func(p sortKey) bool { return p.id == id })] = t.parseCall(decision, result)
	}
	return calls, size
}

func (t *txn) parseCall(decision, result []byte) Call {
	call := Call{Decision: parseRecord(decision, t.now)}
	if result != nil {
		call.Result = parseRecord(result, t.now)
	}
	return call
}

// ListChanges returns the matching records that arrived after a position: a Call with no Result for each
// decision, and one with both records for each result. Next is set if more are available.
func (l *AuditLog) ListChanges(ctx context.Context, filter Filter, from string) (page Page, err error) {
	ids, err := parseNumbers(from, 0)
	if err != nil {
		return page, err
	}
	cursor := newPositionFromIDs(ids)
	err = l.db.runScan(ctx, func(t *txn) error {
		size := 0
		more := false
		for _, c := range t.listSearchedChains(filter) {
			start := max(cursor[c.id], c.recordID(c.base))
			end := min(c.recordID(c.seq), start+MaxPageCalls)
			if end <= start {
				continue
			}
			var values queryArgs
			where := filter.buildCondition(c, &values) + " AND r.id > " + values.add(start) + " AND r.id <= " +
				values.add(end)
			var id, kind int64
			var decision, body []byte
			for range t.queryRows(`SELECT r.id, r.kind, d.body, r.body FROM records r CROSS JOIN records d
				WHERE d.call_id = r.call_id AND d.agent = r.agent AND `+
				where+` ORDER BY r.id`, values, &id, &kind, &decision, &body) {
				if size > maxPageBytes {
					end = id - 1
					break
				}
				if kind == 0 {
					body = nil
				}
				page.Calls = append(page.Calls, t.parseCall(decision, body))
				size += len(decision) + len(body)
			}
			cursor[c.id] = end
			more = more || end < c.recordID(c.seq)
		}
		page.Position = cursor.String()
		if more {
			page.Next = page.Position
		}
		return nil
	})
	return page, err
}

// CountCalls returns a bucket for each step from the filter's Since to its Until, which defaults to now.
func (l *AuditLog) CountCalls(ctx context.Context, filter Filter, step time.Duration) (buckets []Bucket, err error) {
	if filter.Until.IsZero() {
		filter.Until = l.db.now()
	}
	since := filter.Since.UnixMicro()
	span := filter.Until.UnixMicro() - filter.Since.UnixMicro()
	micros := step.Microseconds()
	if filter.Since.IsZero() || micros <= 0 || span <= 0 || span/micros >= MaxBuckets {
		return nil, fmt.Errorf("%w: a count requires since, and a step that gives fewer than %d buckets",
			ErrMalformed,
			MaxBuckets)
	}
	for offset := int64(0); offset < span; offset += micros {
		buckets = append(buckets, Bucket{Start: time.UnixMicro(since + offset).UTC()})
	}
	err = l.db.runScan(ctx, func(t *txn) error {
		for _, c := range t.listSearchedChains(filter) {
			var values queryArgs
			where := filter.buildCondition(c, &values)
			var at int64
			var decision string
			// For GROUP BY, SQLite would sort every row in memory.
			for range t.queryRows(`SELECT d.at, d.decision FROM records d WHERE `+where, values, &at, &decision) {
				switch bucket := &buckets[(at-since)/micros]; decision {
				case audit.Allow:
					bucket.Allowed++
				case decisionModel:
				case audit.Hold:
					bucket.Held++
				default:
					bucket.Denied++
				}
			}
		}
		return nil
	})
	return buckets, err
}
