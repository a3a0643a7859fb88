package store

import (
	"context"
	"iter"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
)

const (
	// maxGroupRows is the size past which a group accepts no more writers, since other namespaces may wait for it.
	maxGroupRows = 4096
	// groupTimeout bounds a group's transaction, which no single writer's context may cancel.
	groupTimeout = 30 * time.Second
)

// recordGroups lets the concurrent writers of a tenant's records share one transaction.
type recordGroups struct {
	mu sync.Mutex
	// open has the groups whose transactions have not begun.
	open map[groupKey]*recordGroup
}

type groupKey struct {
	tenant Tenant
	level  durability
}

type recordGroup struct {
	rows []recordRow
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func (d *database) commitRecords(agent *Agent, level durability, records iter.Seq[audit.Record]) error {
	rows, err := newRows(agent, records)
	if err != nil {
		return err
	}
	return d.commitRows(agent.tenant, level, rows)
}

// commitRows appends rows to a tenant's chain. Rows that arrive while it waits for the tenant's
// previous transaction are committed with them.
func (d *database) commitRows(tenant Tenant, level durability, rows []recordRow) error {
	key := groupKey{tenant: tenant, level: level}
	group, isLeader := d.groups.joinGroup(key, rows)
	if !isLeader {
		<-group.done
		return group.err
	}
	defer close(group.done)
	defer d.groups.closeGroup(key, group)
	ctx, cancel := context.WithTimeout(context.Background(), groupTimeout)
	defer cancel()
	// If the transaction panics, the other writers must not return a nil error.
	group.err = context.Canceled
	group.err = d.runWrite(ctx, tenant, level, func(t *txn) error {
		d.groups.closeGroup(key, group)
		return t.appendRows(group.rows)
	})
	return group.err
}

func (g *recordGroups) joinGroup(key groupKey, rows []recordRow) (group *recordGroup, isLeader bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	group = g.open[key]
	isLeader = group == nil || len(group.rows)+len(rows) > maxGroupRows
	if isLeader {
		if g.open == nil {
			g.open = map[groupKey]*recordGroup{}
		}
		group = &recordGroup{done: make(chan struct{})}
		g.open[key] = group
	}
	group.rows = append(group.rows, rows...)
	return group, isLeader
}

func (g *recordGroups) closeGroup(key groupKey, group *recordGroup) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open[key] == group {
		delete(g.open, key)
	}
}
