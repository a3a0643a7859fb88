package jsontree

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Encode returns the JSON encoding of a value for a node.
func Encode(value any) strictjson.Raw {
	switch value := value.(type) {
	case string:
		// A result is often JSON itself, so the capacity allows for many escapes.
		return strictjson.AppendQuote(make([]byte, 0, len(value)+len(value)/4+2), value)
	case nil, bool:
		return strictjson.Encode(value)
	case int:
		return strconv.AppendInt(nil, int64(value), 10)
	case strictjson.Raw:
		return value
	case *Node:
		if value == nil {
			return Encode(nil)
		}
		return value.Bytes()
	case []string:
		return encodeArray(value)
	case []*Node:
		return encodeArray(value)
	}
	panic(fmt.Sprintf("jsontree: cannot encode a %T", value))
}

func encodeArray[T any](values []T) strictjson.Raw {
	items := make([]strictjson.Raw, len(values))
	for i, value := range values {
		items[i] = Encode(value)
	}
	return strictjson.EncodeArray(items)
}

// New returns a value in a document of its own. Given a node, it returns a copy.
func New(value any) *Node {
	raw := Encode(value)
	return &Node{raw: raw, kind: raw.Kind(), doc: new(document)}
}

// NewObject builds an object from alternating names and values.
func NewObject(pairs ...any) *Node {
	object := make(strictjson.Object, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		object = append(object, strictjson.Member{Name: pair[0].(string), Value: Encode(pair[1])})
	}
	return New(object.Encode())
}

// List returns its arguments as a slice, which Encode writes as an array.
func List(items ...*Node) []*Node { return items }

func (n *Node) newChild(name string, value any) *Node {
	raw := Encode(value)
	return &Node{raw: raw, kind: raw.Kind(), name: []byte(name), parent: n, doc: n.doc}
}

// markEdited discards the original bytes of n and its ancestors, so that they are encoded again.
func (n *Node) markEdited() {
	for ; n != nil; n = n.parent {
		n.raw = nil
	}
}

// Replace gives the node another value.
func (n *Node) Replace(value any) {
	if raw := Encode(value); !bytes.Equal(raw, n.raw) {
		n.raw = raw
		n.kind = raw.Kind()
		n.children = nil
		n.parsed = false
		n.parent.markEdited()
	}
}

// Set replaces a member of an object, or adds it at the end.
func (n *Node) Set(name string, value any) {
	if found := n.FindMember(name); found != nil {
		found.Replace(value)
	} else if n.HasKind('{') {
		n.children = append(n.children, n.newChild(name, value))
		n.markEdited()
	}
}

// WithMembers returns a copy of an object in which some members are set.
func (n *Node) WithMembers(pairs ...any) *Node {
	copied := New(n)
	for pair := range slices.Chunk(pairs, 2) {
		copied.Set(pair[0].(string), pair[1])
	}
	return copied
}

// EnsureObject returns the object member name, and adds it if it is absent.
func (n *Node) EnsureObject(name string) *Node {
	if n.GetObject(name) == nil {
		n.Set(name, NewObject())
	}
	return n.GetObject(name)
}

// Rename changes the key of a member.
func (n *Node) Rename(name string) {
	if name != string(n.name) {
		n.name = []byte(name)
		n.parent.markEdited()
	}
}

// Remove deletes members of an object.
func (n *Node) Remove(names ...string) {
	for _, name := range names {
		if found := n.FindMember(name); found != nil {
			n.FilterChildren(func(child *Node) bool { return child != found })
		}
	}
}

// FilterChildren removes the items or members for which keep returns false, and reports whether any remains.
func (n *Node) FilterChildren(keep func(*Node) bool) bool {
	if !n.HasKind('[') && !n.HasKind('{') {
		return false
	}
	before := len(n.getChildren(n.kind))
	n.children = slices.DeleteFunc(n.children, func(child *Node) bool { return !keep(child) })
	if len(n.children) < before {
		n.markEdited()
	}
	return len(n.children) > 0
}

// InsertItems inserts copies of values into an array, before the item at index.
func (n *Node) InsertItems(index int, values ...*Node) {
	if !n.HasKind('[') {
		return
	}
	for i, value := range values {
		n.children = slices.Insert(n.Items(), index+i, n.newChild("", value))
		n.markEdited()
	}
}

// AppendItems appends copies of values to an array.
func (n *Node) AppendItems(values ...*Node) { n.InsertItems(len(n.Items()), values...) }

// AddCounts adds the integers of the object other to those of n, recursively, and concatenates their arrays.
func (n *Node) AddCounts(other *Node) {
	for _, member := range other.Members() {
		total := n.Get(string(member.name))
		switch {
		case total == nil:
			n.Set(string(member.name), member)
		case total.kind == '{':
			total.AddCounts(member)
		case total.kind == '[':
			total.InsertItems(0, member.Items()...)
		case total.kind == '0':
			if count, isInteger := total.Integer(); isInteger {
				addend, _ := member.Integer()
				total.Replace(count + addend)
			}
		}
	}
}
