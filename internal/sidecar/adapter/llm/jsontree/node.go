// Package jsontree edits a strictly parsed JSON document in place.
package jsontree

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Node is a JSON value that can be edited in place. An unedited value keeps its bytes, and is scanned only once.
// Every method treats a nil node as an absent value.
type Node struct {
	raw      []byte // nil once the node or a descendant has been edited
	name     []byte // the key, if the node is a member of an object
	children []*Node
	parent   *Node
	doc      *document
	kind     jsontext.Kind
	parsed   bool // children is populated
}

// document is the state that the nodes of one JSON text share.
type document struct {
	// err is the first error of any accessor. No value from the document may be trusted until err is checked.
	err         error
	nodeCount   int
	nodeSlab    []Node
	pointerSlab []*Node
	// stack has the children so far of the nodes that are being scanned.
	stack []*Node
}

// maxValues bounds the parsed values of one document, each of which costs a node.
const maxValues = 250_000

// ErrTooManyValues is the error for a document that has more than maxValues values.
var ErrTooManyValues = fmt.Errorf("the JSON document has more than %d parts", maxValues)

// ParseObject validates all of data, and builds nodes for its first depth levels. Deeper levels are parsed on use.
func ParseObject(data []byte, depth int) (*Node, error) {
	root := &Node{raw: data, doc: new(document)}
	if err := root.scanToDepth(depth); err != nil {
		return nil, err
	}
	if root.kind != '{' {
		return nil, errors.New("expected a JSON object")
	}
	return root, nil
}

// scanner builds the nodes of data.
type scanner struct {
	*strictjson.Scanner
	data []byte
}

func (n *Node) scanToDepth(depth int) error {
	s := scanner{Scanner: strictjson.NewScanner(n.raw), data: n.raw}
	defer s.Release()
	n.doc.stack = n.doc.stack[:0]
	if err := s.readNode(n, depth); err != nil {
		return err
	}
	return s.CheckEndOfInput()
}

func (s *scanner) readNode(n *Node, depth int) (err error) {
	n.kind = s.PeekKind()
	if depth == 0 || n.kind != '{' && n.kind != '[' {
		n.raw, err = s.ReadRawValue()
		return err
	}
	if _, err := s.ReadToken(); err != nil {
		return err
	}
	start := s.InputOffset() - 1
	first := len(n.doc.stack)
	for next := s.PeekKind(); next != '}' && next != ']'; next = s.PeekKind() {
		n.doc.nodeCount++
		if n.doc.nodeCount > maxValues {
			return ErrTooManyValues
		}
		child := &allocateFromSlab(&n.doc.nodeSlab, 1, n.doc.nodeCount)[0]
		child.parent = n
		child.doc = n.doc
		if n.kind == '{' {
			if child.name, err = s.readName(); err != nil {
				return err
			}
		}
		if err := s.readNode(child, depth-1); err != nil {
			return err
		}
		n.doc.stack = append(n.doc.stack, child)
	}
	if _, err := s.ReadToken(); err != nil {
		return err
	}
	n.raw = s.data[start:s.InputOffset()]
	n.parsed = true
	n.children = allocateFromSlab(&n.doc.pointerSlab, len(n.doc.stack)-first, n.doc.nodeCount)
	copy(n.children, n.doc.stack[first:])
	n.doc.stack = n.doc.stack[:first]
	return nil
}

func (s *scanner) readName() ([]byte, error) {
	quoted, err := s.ReadRawValue()
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], nil
	}
	return jsontext.AppendUnquote(nil, quoted)
}

// allocateFromSlab returns count elements of slab. The size of a new slab grows with usedCount.
func allocateFromSlab[T any](slab *[]T, count, usedCount int) []T {
	if len(*slab) < count {
		*slab = make([]T, max(count, min(max(usedCount, 8), 256)))
	}
	taken := (*slab)[:count:count]
	*slab = (*slab)[count:]
	return taken
}

// Failf sets the document's error, unless it already has one.
func (n *Node) Failf(format string, args ...any) {
	if n.doc.err == nil {
		n.doc.err = fmt.Errorf(format, args...)
	}
}

// Err returns the first error of any accessor of the node's document.
func (n *Node) Err() error { return n.doc.err }

// Name returns the key of a member of an object.
func (n *Node) Name() string { return string(n.name) }

func (n *Node) getChildren(kind jsontext.Kind) []*Node {
	if n == nil || n.kind != kind {
		return nil
	}
	if !n.parsed {
		if err := n.scanToDepth(1); err != nil {
			n.Failf("%w", err)
		}
	}
	return n.children
}

// Members returns the members of an object, or nil for another kind.
func (n *Node) Members() []*Node { return n.getChildren('{') }

// Items returns the items of an array, or nil for another kind.
func (n *Node) Items() []*Node { return n.getChildren('[') }

// FindMember returns a member, even a null one. A key that differs only in case is a document error, because many
// decoders would read it as the member on which a decision was made.
func (n *Node) FindMember(name string) (found *Node) {
	for _, child := range n.Members() {
		if string(child.name) == name {
			found = child
		} else if len(child.name) >= len(name) && bytes.EqualFold(child.name, []byte(name)) {
			n.Failf("the key %q differs from %q only in case", child.name, name)
		}
	}
	return found
}

// Get returns a member, or nil if it is absent or null.
func (n *Node) Get(name string) *Node {
	if found := n.FindMember(name); found != nil && found.kind != 'n' {
		return found
	}
	return nil
}

// GetTyped is Get, but sets the document's error unless the member has one of kinds, which description names.
func (n *Node) GetTyped(name, description string, kinds ...jsontext.Kind) *Node {
	found := n.Get(name)
	if found != nil && !slices.Contains(kinds, found.kind) {
		n.Failf("%s must be %s", name, description)
		return nil
	}
	return found
}

// GetArray is GetTyped for an array.
func (n *Node) GetArray(name string) *Node { return n.GetTyped(name, "an array", '[') }

// GetObject is GetTyped for an object.
func (n *Node) GetObject(name string) *Node { return n.GetTyped(name, "an object", '{') }

// GetString is GetTyped for a string.
func (n *Node) GetString(name string) string { return n.GetTyped(name, "a string", '"').Text() }

// GetBool is GetTyped for a boolean.
func (n *Node) GetBool(name string) bool {
	return n.GetTyped(name, "true or false", 't', 'f').HasKind('t')
}

// HasKind reports whether the node is present and of kind.
func (n *Node) HasKind(kind jsontext.Kind) bool { return n != nil && n.kind == kind }

// Text returns the value of a string, or "" for another kind.
func (n *Node) Text() string {
	text, _ := strictjson.Unquote(n.Bytes())
	return text
}

// Integer returns the value of an integer, and whether the node is one.
func (n *Node) Integer() (int, bool) {
	value, err := strconv.Atoi(string(n.Bytes()))
	return value, err == nil
}

// Bytes returns the JSON encoding, or nil for an absent value.
func (n *Node) Bytes() []byte {
	switch {
	case n == nil:
		return nil
	case n.raw != nil:
		return n.raw
	}
	return n.appendTo(make([]byte, 0, n.Size()))
}

// Size estimates the length of the JSON encoding.
func (n *Node) Size() int {
	if n.raw != nil {
		return len(n.raw)
	}
	size := 2
	for _, child := range n.children {
		size += len(child.name) + 4 + child.Size()
	}
	return size
}

func (n *Node) appendTo(dst []byte) []byte {
	if n.raw != nil {
		return append(dst, n.raw...)
	}
	dst = append(dst, byte(n.kind))
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if n.kind == '{' {
			dst, _ = jsontext.AppendQuote(dst, child.name)
			dst = append(dst, ':')
		}
		dst = child.appendTo(dst)
	}
	if n.kind == '{' {
		return append(dst, '}')
	}
	return append(dst, ']')
}
