package store

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// The estimated sizes of what a ledger in memory holds.
const (
	// memoryEntryBytes is a slot of one of its maps, at their mean load factor.
	memoryEntryBytes = 72
	// memoryUseBytes is a memoryUse, in a slice with spare capacity.
	memoryUseBytes = 24
	// memoryHoldBytes is a hold without its text.
	memoryHoldBytes = 1 << 10
)

// memoryState is the state of a ledger with no database. It needs no rollback, because admission
// changes nothing until nothing can fail.
type memoryState struct {
	clock func() time.Time
	// maxBytes is 0 for no limit.
	maxBytes int

	mu             sync.Mutex
	now, lastSweep time.Time
	counters       map[memoryKey]memoryCounter
	// uses has, for each counter with a window, its increments in order of expiry.
	uses         map[memoryKey][]memoryUse
	sessions     map[memoryKey]memorySession
	holdList     []Hold
	answerCounts map[string]int64
	// usedBytes estimates the size of all that, and sweptBytes is its value after the last sweep.
	usedBytes, sweptBytes int
}

// memoryKey is a result of computeDigest, held inline so that an entry needs no allocation of its own.
type memoryKey [24]byte

func newMemoryKey(id string) memoryKey { return memoryKey([]byte(id)) }

type memoryCounter struct {
	spent   int
	expires int64
}

type memoryUse struct {
	cost int
	// expires is in Unix microseconds.
	expires int64
}

type memorySession struct {
	// labels are joined by labelSeparator. Sessions with the same labels share one string.
	labels  unique.Handle[string]
	expires int64
}

// labelSeparator is not valid UTF-8, so no label contains it.
const labelSeparator = "\xff"

func newMemoryState(clock func() time.Time, maxBytes int) *memoryState {
	return &memoryState{
		clock:        clock,
		maxBytes:     maxBytes,
		answerCounts: map[string]int64{},
		counters:     map[memoryKey]memoryCounter{},
		uses:         map[memoryKey][]memoryUse{},
		sessions:     map[memoryKey]memorySession{},
	}
}

// runStateTxn denies accessWrite if the state exceeds maxBytes. Evicting entries instead would reset the limits and
// labels of the evicted sessions.
func (m *memoryState) runStateTxn(_ context.Context, _ Tenant, mode accessMode, work func(stateTxn) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now = m.clock()
	isFull := func() bool { return mode == accessWrite && m.maxBytes > 0 && m.usedBytes > m.maxBytes }
	// Waiting for the state to double keeps the total cost of sweeps linear under an accelerated clock, such as
	// that of a replay.
	if m.now.Sub(m.lastSweep) > time.Minute && (m.usedBytes > 2*m.sweptBytes || isFull()) {
		m.removeExpired()
	}
	if isFull() {
		return fmt.Errorf("counters, holds and session labels exceed the %d MiB that a ledger keeps in memory; "+
			"use --state DIR to keep them on disk", m.maxBytes>>20)
	}
	return work(m)
}

// removeExpired also recomputes usedBytes, which otherwise only grows.
func (m *memoryState) removeExpired() {
	maps.DeleteFunc(m.counters, func(_ memoryKey, c memoryCounter) bool { return m.isExpired(c.expires) })
	maps.DeleteFunc(m.sessions, func(_ memoryKey, s memorySession) bool { return m.isExpired(s.expires) })
	maps.DeleteFunc(m.uses, func(key memoryKey, _ []memoryUse) bool { return m.counters[key].spent == 0 })
	m.holdList = slices.DeleteFunc(m.holdList, func(h Hold) bool { return m.isExpired(h.Expires.UnixMicro()) })

	m.usedBytes = (len(m.counters) + len(m.uses) + len(m.sessions)) * memoryEntryBytes
	for _, uses := range m.uses {
		m.usedBytes += len(uses) * memoryUseBytes
	}
	for _, session := range m.sessions {
		m.usedBytes += len(session.labels.Value())
	}
	for _, hold := range m.holdList {
		m.usedBytes += memoryHoldBytes + hold.measureTextBytes()
	}
	m.lastSweep = m.now
	m.sweptBytes = m.usedBytes
}

func (m *memoryState) currentTime() time.Time { return m.now }

func (m *memoryState) isExpired(unixMicro int64) bool { return unixMicro <= m.now.UnixMicro() }

func (m *memoryState) getCounterUsage(counter string) counterUsage {
	key := newMemoryKey(counter)
	c := m.counters[key]
	if m.isExpired(c.expires) {
		delete(m.counters, key)
		delete(m.uses, key)
		return counterUsage{}
	}
	for uses := m.uses[key]; len(uses) > 0 && m.isExpired(uses[0].expires); uses = uses[1:] {
		c.spent -= uses[0].cost
		m.counters[key] = c
		m.uses[key] = uses[1:]
	}
	return counterUsage{spent: c.spent}
}

func (m *memoryState) findExpiryTime(counter string, cost int) time.Time {
	for _, use := range m.uses[newMemoryKey(counter)] {
		if cost -= use.cost; cost <= 0 {
			return time.UnixMicro(use.expires)
		}
	}
	return time.Time{}
}

func (m *memoryState) incrementCounter(counter string, window time.Duration, cost int, at time.Time) {
	key := newMemoryKey(counter)
	c, exists := m.counters[key]
	c = memoryCounter{spent: c.spent + cost, expires: computeExpiry(at, window).UnixMicro()}
	m.counters[key] = c
	entryCount := 1
	if window > 0 {
		if uses := m.uses[key]; len(uses) > 0 && uses[len(uses)-1].expires == c.expires {
			uses[len(uses)-1].cost += cost
		} else {
			m.uses[key] = append(uses, memoryUse{cost: cost, expires: c.expires})
			m.usedBytes += memoryUseBytes
		}
		entryCount++
	}
	if !exists {
		m.usedBytes += entryCount * memoryEntryBytes
	}
}

func (m *memoryState) decrementCounter(counter string, window time.Duration, cost int, at time.Time) {
	key := newMemoryKey(counter)
	c := m.counters[key]
	if c.spent < cost {
		return
	}
	if window > 0 {
		uses := m.uses[key]
		index, found := slices.BinarySearchFunc(uses, computeExpiry(at, window).UnixMicro(),
			func(use memoryUse, expires int64) int { return cmp.Compare(use.expires, expires) })
		if !found || uses[index].cost < cost {
			return
		}
		uses[index].cost -= cost
	}
	c.spent -= cost
	m.counters[key] = c
}

func (m *memoryState) getLabels(session string) ([]string, time.Time) {
	s, exists := m.sessions[newMemoryKey(session)]
	if !exists || m.isExpired(s.expires) {
		return nil, time.Time{}
	}
	return strings.Split(s.labels.Value(), labelSeparator), time.UnixMicro(s.expires)
}

func (m *memoryState) setLabels(session string, names []string, expires time.Time) {
	key := newMemoryKey(session)
	joined := strings.Join(names, labelSeparator)
	m.usedBytes += memoryEntryBytes + len(joined)
	if previous, exists := m.sessions[key]; exists {
		m.usedBytes -= memoryEntryBytes + len(previous.labels.Value())
	}
	m.sessions[key] = memorySession{labels: unique.Make(joined), expires: expires.UnixMicro()}
}

func (m *memoryState) listHolds(filter holdFilter) (holds []*Hold) {
	for hold := range m.iterateHolds(filter) {
		holds = append(holds, new(*hold))
	}
	return holds
}

func (m *memoryState) iterateHolds(f holdFilter) iter.Seq[*Hold] {
	namespace, serviceAccount, _ := strings.Cut(f.agent, "/")
	namespace = cmp.Or(namespace, f.namespace)
	return func(yield func(*Hold) bool) {
		for i := range m.holdList {
			h := &m.holdList[i]
			matches := matchesFilter(f.callKey, h.callKey) && matchesFilter(f.id, h.ID) &&
				matchesFilter(f.state, h.State) && matchesFilter(f.kind, h.Confirm) &&
				matchesFilter(f.userKey, h.userKey) && matchesFilter(namespace, h.Agent.Namespace) &&
				matchesFilter(serviceAccount, h.Agent.ServiceAccount) && !m.isExpired(h.Expires.UnixMicro()) &&
				(!f.onlyActive || h.State != Spent && h.State != Withdrawn)
			if matches && !yield(h) {
				return
			}
		}
	}
}

func matchesFilter[T ~string](expected, actual T) bool { return expected == "" || expected == actual }

func (m *memoryState) summarizePendingHolds(filter holdFilter) (q pendingHoldSummary) {
	filter.state = Pending
	for hold := range m.iterateHolds(filter) {
		if q.count == 0 || hold.Expires.Before(q.firstExpiry) {
			q.firstExpiry = hold.Expires
		}
		q.count++
		q.bytes += hold.measureTextBytes()
	}
	return q
}

func (m *memoryState) listPendingHoldIDs(agent string, _ []string) map[string]bool {
	ids := map[string]bool{}
	for hold := range m.iterateHolds(holdFilter{agent: agent, state: Pending}) {
		ids[hold.ID] = true
	}
	return ids
}

func (m *memoryState) saveHold(hold *Hold) {
	if i := slices.IndexFunc(m.holdList, func(h Hold) bool { return h.ID == hold.ID }); i >= 0 {
		m.holdList[i] = *hold
	} else {
		m.holdList = append(m.holdList, *hold)
		m.usedBytes += memoryHoldBytes + hold.measureTextBytes()
	}
}

func (m *memoryState) incrementAnswerCount(namespace string) { m.answerCounts[namespace]++ }

func (m *memoryState) listAnswerCounts() map[string]int64 { return maps.Clone(m.answerCounts) }

// A ledger in memory is in the process of its only sidecar, so it needs no leases, and no request to it is repeated.

func (*memoryState) saveLeases(*Agent, ledgerapi.AdmitRequest, map[string]int) bool { return false }

func (*memoryState) loadDecision(_, _ string) ([]byte, time.Time) { return nil, time.Time{} }

func (*memoryState) appendRecords(*Agent, iter.Seq[audit.Record]) error { return nil }

func (*memoryState) commitRecords(*Agent, durability, iter.Seq[audit.Record]) error { return nil }

// It removes expired entries during transactions, and has nothing to release.

func (*memoryState) run(context.Context) {}

func (*memoryState) close() error { return nil }
