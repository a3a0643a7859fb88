package discover

import (
	"encoding/json"
	"encoding/json/jsontext"
	"slices"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/cli/yamlnode"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// Manifests are built and edited as trees of YAML nodes, which keep comments, the order of keys and
// the text of number literals.

// convertToNode converts value to a YAML node by way of its JSON encoding.
func convertToNode(value any) *yaml.Node {
	raw, err := json.Marshal(value)
	if err != nil {
		panic(err) // value is always an API type with validated schemas.
	}
	return yamlnode.FromJSON(raw)
}

// convertToJSON converts node to JSON, following aliases.
func convertToJSON(node *yaml.Node) strictjson.Raw {
	switch node.Kind {
	case yaml.AliasNode:
		return convertToJSON(node.Alias)
	case yaml.DocumentNode:
		return convertToJSON(node.Content[0])
	case yaml.SequenceNode:
		items := make([]strictjson.Raw, len(node.Content))
		for i, item := range node.Content {
			items[i] = convertToJSON(item)
		}
		return strictjson.EncodeArray(items)
	case yaml.MappingNode:
		var members strictjson.Object
		for pair := range slices.Chunk(node.Content, 2) {
			members = append(members, strictjson.Member{Name: pair[0].Value, Value: convertToJSON(pair[1])})
		}
		return members.Encode()
	}
	if literal := strictjson.Raw(node.Value); node.ShortTag() != "!!str" && literal.IsValid() {
		return literal
	}
	return strictjson.Quote(node.Value)
}

func encodeJSON(node *yaml.Node) ([]byte, error) {
	text := convertToJSON(node)
	err := text.Indent(jsontext.WithIndent("  "))
	return []byte(textutil.EscapeBlock(string(text)) + "\n"), err
}

// findKeyIndex returns the index of key in mapping.Content, or -1. It ignores merged keys.
func findKeyIndex(mapping *yaml.Node, key string) int {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// getMember returns the value at the path of keys below node, or nil if a key is missing.
func getMember(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		index := findKeyIndex(node, key)
		if index < 0 {
			return nil
		}
		node = node.Content[index+1]
	}
	return node
}

// getMemberText returns the value of the scalar that getMember finds, or "".
func getMemberText(node *yaml.Node, keys ...string) string {
	node = getMember(node, keys...)
	if node == nil {
		return ""
	}
	if node.Alias != nil {
		return node.Alias.Value
	}
	return node.Value
}

// setMember replaces or adds the member key, or removes it if value is nil. Its line comment is kept.
func setMember(mapping *yaml.Node, key string, value *yaml.Node) {
	switch index := findKeyIndex(mapping, key); {
	case index < 0 && value != nil:
		mapping.Content = append(mapping.Content, yamlnode.NewString(key), value)
	case index < 0:
	case value == nil:
		mapping.Content = slices.Delete(mapping.Content, index, index+2)
	default:
		value.LineComment = mapping.Content[index+1].LineComment
		mapping.Content[index+1] = value
	}
}

// containsNode reports whether matches is true for node or for one of its descendants.
func containsNode(node *yaml.Node, matches func(*yaml.Node) bool) bool {
	if node == nil {
		return false
	}
	return matches(node) || slices.ContainsFunc(node.Content, func(child *yaml.Node) bool {
		return containsNode(child, matches)
	})
}

// hasCommentOrAnchor reports whether node contains a comment, an anchor or an alias. Discovery writes
// none of these, so they indicate a manual edit.
func hasCommentOrAnchor(node *yaml.Node) bool {
	return containsNode(node, func(n *yaml.Node) bool {
		return n.Anchor != "" || n.Alias != nil || n.HeadComment+n.LineComment+n.FootComment != ""
	})
}
