package httpcall

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/policy/schema"
)

const maxBracketDepth = 32

// bracketTree holds the pairs of a deepObject parameter, such as lines[0][sku]=pen, by their keys. The empty key,
// as in tags[]=a, appends to an array.
type bracketTree struct {
	texts    []string
	children map[string]*bracketTree
}

var errMixedBrackets = errors.New("is written in two forms, which servers merge in different ways")

func (v *valueParser) parseBrackets(name string, node schema.Node, pairs []pair) (any, error) {
	root := new(bracketTree)
	for _, item := range pairs {
		tree := root
		for rest := item.name[len(name):]; rest != ""; {
			key, after, isClosed := strings.Cut(rest[1:], "]")
			if rest[0] != '[' || !isClosed || strings.Contains(key, "[") {
				return nil, errors.New("has unpaired brackets")
			}
			if tree.children[key] == nil {
				if err := v.addValueCount(1); err != nil {
					return nil, err
				}
				if tree.children == nil {
					tree.children = map[string]*bracketTree{}
				}
				tree.children[key] = new(bracketTree)
			}
			tree, rest = tree.children[key], after
		}
		tree.texts = append(tree.texts, item.value)
	}
	return v.convertTree(root, node)
}

func (v *valueParser) convertTree(tree *bracketTree, node schema.Node) (any, error) {
	appended := tree.children[""]
	switch {
	case tree.children == nil && len(tree.texts) == 1 && node.HasType("string"):
		return parseScalar(tree.texts[0], node.ListTypes()), nil
	case tree.children == nil:
		return v.parseList(node, tree.texts, ",")
	case tree.texts != nil || appended != nil && len(tree.children) > 1:
		return nil, errMixedBrackets
	case appended != nil && appended.children == nil:
		return parseItems(node, appended.texts), nil
	case appended != nil && appended.countPairs() > 1:
		// PHP starts an item for each pair of lines[][sku]=pen&lines[][count]=2, and Rack merges them.
		return nil, errors.New("has several fields after [], which servers group in different ways; number the items")
	case appended != nil:
		item, err := v.convertTree(appended, node.GetItems())
		return []any{item}, err
	case tree.hasOnlyNumericKeys() && (node.HasType("array") || !node.HasType("object")):
		return v.convertIndexedItems(tree, node.GetItems())
	}
	object := make(map[string]any, len(tree.children))
	for key, child := range tree.children {
		var err error
		if object[key], err = v.convertTree(child, node.GetProperty(key)); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func (v *valueParser) convertIndexedItems(tree *bracketTree, itemNode schema.Node) (any, error) {
	items := make([]any, len(tree.children))
	for i := range items {
		child := tree.children[strconv.Itoa(i)]
		if child == nil {
			return nil, fmt.Errorf("has no item %d; number the items from 0, without gaps", i)
		}
		var err error
		if items[i], err = v.convertTree(child, itemNode); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (t *bracketTree) countPairs() int {
	count := len(t.texts)
	for _, child := range t.children {
		count += child.countPairs()
	}
	return count
}

func (t *bracketTree) hasOnlyNumericKeys() bool {
	for key := range t.children {
		if strings.Trim(key, "0123456789") != "" {
			return false
		}
	}
	return true
}

// appendBrackets appends the pairs of value under name. It numbers only the items that are not scalars, since
// every server reads tags[]=a as an array.
func appendBrackets(pairs []pair, name string, value any, node schema.Node) (_ []pair, err error) {
	previousCount := len(pairs)
	switch value := value.(type) {
	case nil:
		return pairs, nil
	case []any:
		isNumbered := slices.ContainsFunc(value, isContainer)
		itemNode := node.GetItems()
		for i, item := range value {
			key := ""
			if isNumbered {
				key = strconv.Itoa(i)
			}
			if item == nil {
				return nil, errors.New("has an item that is null")
			}
			if pairs, err = appendBrackets(pairs, name+"["+key+"]", item, itemNode); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if key == "" || strings.ContainsAny(key, "[]") {
				return nil, fmt.Errorf("has the key %.64q, which is empty or has a bracket", key)
			}
			if pairs, err = appendBrackets(pairs, name+"["+key+"]", value[key], node.GetProperty(key)); err != nil {
				return nil, err
			}
		}
	default:
		text, err := formatScalar(value, node)
		return append(pairs, pair{name: name, value: text}), err
	}
	if len(pairs) == previousCount {
		return nil, errors.New("has an empty array or object, which brackets cannot express")
	}
	return pairs, nil
}
