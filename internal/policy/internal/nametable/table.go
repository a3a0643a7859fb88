// Package nametable provides a map by name that is compact while it is small.
package nametable

import "iter"

// Table is a map by name that is compact while it has few entries. A Go map takes several hundred bytes however
// little it holds, and a policy has several for each rule. The zero table is empty.
type Table[V any] struct {
	rows []nameTableRow[V]
	// index is nil until there are more than maxUnindexedRows rows.
	index map[string]int
}

type nameTableRow[V any] struct {
	name  string
	value V
}

const maxUnindexedRows = 16

// Find returns nil for a name that the table lacks.
func (t *Table[V]) Find(name string) *V {
	if t.index != nil {
		if i, found := t.index[name]; found {
			return &t.rows[i].value
		}
		return nil
	}
	for i := range t.rows {
		if t.rows[i].name == name {
			return &t.rows[i].value
		}
	}
	return nil
}

// Add returns a pointer to the value for name, which it creates if needed. The pointer is valid until the next Add.
func (t *Table[V]) Add(name string) *V {
	if value := t.Find(name); value != nil {
		return value
	}
	t.rows = append(t.rows, nameTableRow[V]{name: name})
	if len(t.rows) > maxUnindexedRows {
		if t.index == nil {
			t.index = map[string]int{}
		}
		for i := len(t.index); i < len(t.rows); i++ {
			t.index[t.rows[i].name] = i
		}
	}
	return &t.rows[len(t.rows)-1].value
}

// Len returns the number of names.
func (t *Table[V]) Len() int { return len(t.rows) }

// ListNames returns the names in the order of their addition.
func (t *Table[V]) ListNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range t.rows {
			if !yield(t.rows[i].name) {
				return
			}
		}
	}
}
