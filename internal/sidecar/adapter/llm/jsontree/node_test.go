package jsontree

import (
	"bytes"
	"testing"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestEditsPreserveUneditedBytes(t *testing.T) {
	for depth := range 5 {
		root, err := ParseObject([]byte(`{"a": [ 1.0 , {"b":"\u00e9"} ], "c\u0064": {"e": [1, 2], "f": 1e2}}`), depth)
		testutil.RequireNoError(t, err)
		root.GetObject("cd").GetArray("e").AppendItems(New(3))
		if actual, expected := string(root.Bytes()),
			`{"a":[ 1.0 , {"b":"\u00e9"} ],"cd":{"e":[1,2,3],"f":1e2}}`; actual != expected {
			t.Errorf("depth %d: got %s, expected %s", depth, actual, expected)
		}
	}
}

func TestAddCountsSumsIntegers(t *testing.T) {
	usage := New(strictjson.Raw(`{"in":1,"details":{"cached":2},"tier":"a","iterations":[2],"late":null}`))
	usage.AddCounts(New(strictjson.Raw(`{"in":10,"details":{"cached":20},"tier":"b","iterations":[1],"late":5}`)))
	if actual, expected := string(usage.Bytes()),
		`{"in":11,"details":{"cached":22},"tier":"a","iterations":[1,2],"late":5}`; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

// FuzzTree checks that the tree accepts what strictjson does, and encodes an equal value.
func FuzzTree(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,{"b":null}],"c\n":"\u00e9"}`, `{"a":1,"a":2}`, `{"a":[}`, ` {} x`, `[]`, ``,
	} {
		f.Add([]byte(seed), uint8(2))
	}
	f.Fuzz(func(t *testing.T, data []byte, depth uint8) {
		root, err := ParseObject(data, int(depth%8))
		if _, strict := strictjson.ParseObject(data); (err == nil) != (strict == nil) {
			t.Fatalf("jsontree returned %v and strictjson %v, expected both to accept or both to reject", err, strict)
		}
		expected, undecodable := strictjson.Decode(data)
		if err != nil || undecodable != nil {
			return
		}
		var markAllEdited func(*Node)
		markAllEdited = func(n *Node) {
			if n.HasKind('{') || n.HasKind('[') {
				for _, child := range n.getChildren(n.kind) {
					markAllEdited(child)
				}
				n.markEdited()
			}
		}
		markAllEdited(root)
		actual, err := strictjson.Decode(root.Bytes())
		if err != nil || !bytes.Equal(strictjson.Encode(actual), strictjson.Encode(expected)) {
			t.Fatalf("%s became %s: %v, expected %s", data, root.Bytes(), err, strictjson.Encode(expected))
		}
	})
}
