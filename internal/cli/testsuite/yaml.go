package testsuite

import (
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// Aliases can make a small file expand to a very large or infinite one.
const (
	maxExpansion = 1_000_000
	maxDepth     = 200
)

// suiteParser reads values from a YAML syntax tree, and collects errors. The tree preserves each case's
// line number and each number's literal text.
type suiteParser struct {
	file   string
	errors manifest.Errors
	// remainingNodes is how many more nodes may be visited.
	remainingNodes int
	depth          int
}

func (r *suiteParser) getPosition(node *yaml.Node) manifest.Position {
	return manifest.Position{File: r.file, Line: node.Line}
}

func (r *suiteParser) addError(node *yaml.Node, format string, args ...any) {
	if r.remainingNodes >= 0 {
		r.errors = append(r.errors, manifest.LocatedProblem{
			Position: r.getPosition(node), Message: fmt.Sprintf(format, args...),
		})
	}
}

// resolveAlias follows an alias. Once a limit is exceeded, it returns a null node.
func (r *suiteParser) resolveAlias(node *yaml.Node) *yaml.Node {
	if r.remainingNodes == 0 || r.depth > maxDepth {
		r.addError(node, "the suite is nested too deeply, or its aliases expand too far")
		r.remainingNodes = 0
	}
	r.remainingNodes--
	if r.remainingNodes < 0 {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// iterateMembers yields a mapping's keys and values, and then those that it merges in and does not override.
func (r *suiteParser) iterateMembers(node *yaml.Node, subject string) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		r.depth++
		defer func() { r.depth-- }()
		mapping := r.resolveAlias(node)
		if mapping.Kind != yaml.MappingNode {
			r.addError(node, "%s must be a mapping", subject)
			return
		}
		seen := make(map[string]bool, 8)
		var merged []*yaml.Node
		for i := 0; i < len(mapping.Content); i += 2 {
			key := r.resolveAlias(mapping.Content[i])
			value := mapping.Content[i+1]
			switch {
			case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
				merged = append(merged, value.Content...)
			case key.Tag == "!!merge":
				merged = append(merged, value)
			case key.Kind != yaml.ScalarNode:
				r.addError(key, "a key of %s must be text", subject)
			case seen[key.Value]:
				r.addError(key, "%q is given twice", key.Value)
			default:
				seen[key.Value] = true
				if !yield(key, value) {
					return
				}
			}
		}
		for _, base := range merged {
			for key, value := range r.iterateMembers(base, subject) {
				if seen[key.Value] {
					continue
				}
				seen[key.Value] = true
				if !yield(key, value) {
					return
				}
			}
		}
	}
}

func (r *suiteParser) addUnknownFieldError(key *yaml.Node, subject string, knownFields ...[]string) {
	hint := textutil.FormatSuggestion(key.Value, slices.Concat(knownFields...))
	r.addError(key, "%s has no field %q%s", subject, key.Value, hint)
}

func (r *suiteParser) parseList(node *yaml.Node, subject string) []*yaml.Node {
	list := r.resolveAlias(node)
	if list.Kind != yaml.SequenceNode {
		r.addError(node, "%s must be a list", subject)
		return nil
	}
	return list.Content
}

func (r *suiteParser) parseString(node *yaml.Node, subject string) string {
	scalar := r.resolveAlias(node)
	if scalar.Kind != yaml.ScalarNode || scalar.Tag == "!!null" {
		r.addError(node, "%s must be text", subject)
	}
	return scalar.Value
}

// parseStrings reads a list, or one text as a list of one.
func (r *suiteParser) parseStrings(node *yaml.Node, subject string) []string {
	if r.resolveAlias(node).Kind == yaml.ScalarNode {
		return []string{r.parseString(node, subject)}
	}
	values := []string{}
	for _, item := range r.parseList(node, subject) {
		values = append(values, r.parseString(item, subject))
	}
	return values
}

func parseEnum[T ~string](r *suiteParser, node *yaml.Node, subject string, choices ...T) T {
	text := T(r.parseString(node, subject))
	if !slices.Contains(choices, text) {
		names := make([]string, len(choices))
		for i, choice := range choices {
			names[i] = string(choice)
		}
		r.addError(node, "%s %q is not one of %s%s",
			subject, text, strings.Join(names, ", "), textutil.FormatSuggestion(string(text), names))
	}
	return text
}

// parseObject reads a JSON object. Null gives nil.
func (r *suiteParser) parseObject(node *yaml.Node, subject string) map[string]any {
	value := r.parseValue(node)
	object, ok := value.(map[string]any)
	if !ok && value != nil {
		r.addError(node, "%s must be a mapping", subject)
	}
	return object
}

// parseValue reads any JSON value, in the types that strictjson.Decode returns.
func (r *suiteParser) parseValue(node *yaml.Node) any {
	node = r.resolveAlias(node)
	switch node.Kind {
	case yaml.MappingNode:
		object := make(map[string]any, len(node.Content)/2)
		for key, value := range r.iterateMembers(node, "a value") {
			object[key.Value] = r.parseValue(value)
		}
		return object
	case yaml.SequenceNode:
		r.depth++
		defer func() { r.depth-- }()
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			list[i] = r.parseValue(item)
		}
		return list
	default:
		return r.parseScalar(node)
	}
}

// yaml11Boolean matches what is a boolean in YAML 1.1, which Kubernetes uses, and a string in YAML 1.2.
var yaml11Boolean = regexp.MustCompile(`^(yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$`)

func (r *suiteParser) parseScalar(node *yaml.Node) any {
	switch node.Tag {
	case "!!null":
		return nil
	case "!!bool":
		return strings.EqualFold(node.Value, "true")
	case "!!int", "!!float":
		if !json.Valid([]byte(node.Value)) {
			r.addError(node, "%s is no JSON number; write it as one, or quote it", node.Value)
		}
		return json.Number(node.Value)
	}
	// The YAML library tags a number beyond the range of float64 as a string.
	startsLikeNumber := node.Value != "" && strings.ContainsRune("-0123456789", rune(node.Value[0]))
	if node.Style == 0 && startsLikeNumber && json.Valid([]byte(node.Value)) {
		return json.Number(node.Value)
	}
	if node.Style == 0 && len(node.Value) <= len("yes") && yaml11Boolean.MatchString(node.Value) {
		r.addError(node, "%s could be text or a boolean; quote it, or write true or false", node.Value)
	}
	return node.Value
}
