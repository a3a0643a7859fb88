package store

import (
	"encoding/json/v2"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// maxHoldLookups is the number of IDs past which reading all pending holds of an agent is cheaper than lookups.
const maxHoldLookups = 64

func (t *txn) buildHoldCondition(filter holdFilter) (string, queryArgs) {
	var values queryArgs
	terms := []string{"expires > " + values.add(t.now.UnixMicro())}
	for _, term := range [][2]string{
		{"id", toIndexable(filter.id)}, {"namespace", toIndexable(filter.namespace)}, {"agent", filter.agent},
		{"kind", string(filter.kind)},
		{"call_key", filter.callKey}, {"user_key", filter.userKey}, {"state", string(filter.state)},
	} {
		if term[1] != "" {
			terms = append(terms, term[0]+" = "+values.add(term[1]))
		}
	}
	if filter.agent != "" {
		terms = append(terms, "chain = "+values.add(t.getHead().id))
	}
	if filter.onlyActive {
		terms = append(terms, "state NOT IN ('Spent', 'Withdrawn')")
	}
	return strings.Join(terms, " AND "), values
}

func (t *txn) listHolds(filter holdFilter) []*Hold {
	return t.selectHolds(t.buildHoldCondition(filter))
}

func (t *txn) selectHolds(where string, values queryArgs) (holds []*Hold) {
	var callKey, userKey, object string
	var state HoldState
	var decidedBy, reason, body []byte
	for range t.queryRows(`SELECT call_key, user_key, state, object, decided_by, reason, body FROM holds WHERE `+where+
		` ORDER BY expires, id`, values, &callKey, &userKey, &state, &object, &decidedBy, &reason, &body) {
		hold := &Hold{callKey: callKey, userKey: userKey, Object: object, DecidedBy: string(decidedBy)}
		t.setError(json.Unmarshal(body, hold))
		hold.State = state
		hold.Reason = string(reason)
		if hold.Created.IsZero() {
			// A hold from before schema 3 has a TTL of an hour.
			hold.Created = hold.Expires.Add(-time.Hour)
		}
		holds = append(holds, hold)
	}
	slices.SortStableFunc(holds, func(a, b *Hold) int { return a.Created.Compare(b.Created) })
	return holds
}

func (t *txn) summarizePendingHolds(filter holdFilter) (q pendingHoldSummary) {
	filter.state = Pending
	where, values := t.buildHoldCondition(filter)
	var expires int64
	t.queryRow(`SELECT COUNT(*), COALESCE(SUM(length(body)), 0), COALESCE(MIN(expires), 0) FROM holds WHERE `+where,
		values, &q.count, &q.bytes, &expires)
	q.firstExpiry = time.UnixMicro(expires)
	return q
}

func (t *txn) saveHold(hold *Hold) {
	if t.exec(`UPDATE holds SET state = $2, object = $3, decided_by = $4, reason = $5 WHERE id = $1`,
		hold.ID, string(hold.State), hold.Object, []byte(hold.DecidedBy), []byte(hold.Reason)) > 0 {
		return
	}
	body, err := json.Marshal(hold, ledgerapi.JSONOptions)
	t.setError(err)
	t.exec(`INSERT INTO holds (chain, id, namespace, agent, kind, call_key, user_key, state, expires, object, body)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, '', $10)`, t.getHead().id, hold.ID, hold.Agent.Namespace,
		hold.Agent.String(),
		string(hold.Confirm), hold.callKey, hold.userKey, string(hold.State), hold.Expires.UnixMicro(), body)
	t.addStateRowBytes(body)
}

func (t *txn) listPendingHoldIDs(agent string, candidates []string) map[string]bool {
	where, values := t.buildHoldCondition(holdFilter{agent: agent, state: Pending})
	if len(candidates) <= maxHoldLookups {
		placeholders := make([]string, len(candidates))
		for i, id := range candidates {
			placeholders[i] = values.add(toIndexable(id))
		}
		where += ` AND id IN (` + strings.Join(placeholders, ", ") + `)`
	} else {
		// Naming the kinds lets the index holds_agent select by state.
		where += ` AND kind IN ('User', 'Approver')`
	}
	ids := map[string]bool{}
	var id string
	for range t.queryRows(`SELECT id FROM holds WHERE `+where, values, &id) {
		ids[id] = true
	}
	return ids
}

func (t *txn) incrementAnswerCount(string) {
	t.exec(`UPDATE chains SET answers = answers + 1 WHERE id = $1`, t.getHead().id)
}

func (t *txn) listAnswerCounts() map[string]int64 {
	counts := map[string]int64{}
	var namespace string
	var count int64
	for range t.queryRows(`SELECT namespace, answers FROM chains WHERE answers > 0`, nil, &namespace, &count) {
		counts[namespace] += count
	}
	return counts
}
