// Package yamlnode writes YAML that kubectl reads back with the same value, and in which nothing
// is hidden from a reviewer.
package yamlnode

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// FromJSON converts valid JSON, and keeps the order of its keys and the text of its number literals.
func FromJSON(raw strictjson.Raw) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: string(raw)}
	switch raw.Kind() {
	case '"':
		text, _ := strictjson.Unquote(raw)
		return NewString(text)
	case '[':
		node = &yaml.Node{Kind: yaml.SequenceNode}
		items, _ := strictjson.ParseArray(raw)
		for _, item := range items {
			node.Content = append(node.Content, FromJSON(item))
		}
	case '{':
		node = &yaml.Node{Kind: yaml.MappingNode}
		members, _ := strictjson.ParseObject(raw)
		for _, member := range members {
			node.Content = append(node.Content, NewString(member.Name), FromJSON(member.Value))
		}
	}
	return node
}

var (
	// plainScalar matches text that begins with a letter and has nothing that an unquoted scalar could lose.
	plainScalar = regexp.MustCompile(`^[\pL$_/][\pL\pM\pN\pP\pS \n]*$`)
	// yaml11Boolean matches a string in this package's YAML 1.2 that is a boolean in kubectl's YAML 1.1.
	yaml11Boolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)
)

// NewString returns a scalar that every version of YAML reads as that text.
func NewString(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if !plainScalar.MatchString(text) || yaml11Boolean.MatchString(text) || strings.HasSuffix(text, "\n\n") ||
		textutil.EscapeBlock(text) != text {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

var nonASCII = regexp.MustCompile(`[^\x00-\x7f]`)

// EscapeInvisible escapes the invisible characters in text, which must be YAML encoded from nodes of
// NewString. Those characters are then all inside double-quoted scalars.
func EscapeInvisible(text []byte) []byte {
	return nonASCII.ReplaceAllFunc(text, func(char []byte) []byte {
		if textutil.EscapeBlock(string(char)) == string(char) {
			return char
		}
		return fmt.Appendf(nil, `\U%08X`, bytes.Runes(char)[0])
	})
}

// Encode writes lists at their key's own indentation, as kubectl does, unless indentLists is set.
func Encode(node *yaml.Node, indentLists bool) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if !indentLists {
		encoder.CompactSeqIndent()
	}
	if err := encoder.Encode(node); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// Marshal encodes a node that this package created as a whole document.
func Marshal(node *yaml.Node) ([]byte, error) {
	text, err := Encode(node, false)
	return EscapeInvisible(text), err
}
