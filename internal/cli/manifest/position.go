package manifest

import (
	"fmt"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/policy"
)

const mergeTag = "!!merge"

// Position is a line of a file.
type Position struct {
	File string
	Line int
}

// String returns FILE:LINE.
func (p Position) String() string { return p.File + ":" + strconv.Itoa(p.Line) }

// LocatedProblem is a problem with its file position.
type LocatedProblem struct {
	policy.Problem
	Position
	// Object is KIND/NAME, if the problem is within an object.
	Object string
}

// Describe formats the problem without its position.
func (l LocatedProblem) Describe() string {
	text := l.Message
	for _, prefix := range []string{l.Field, l.Object} {
		if prefix != "" {
			text = prefix + ": " + text
		}
	}
	return text
}

// String returns FILE:LINE: KIND/NAME: FIELD: MESSAGE.
func (l LocatedProblem) String() string { return l.Position.String() + ": " + l.Describe() }

// Errors are the problems that keep files from loading.
type Errors []LocatedProblem

func (e Errors) Error() string {
	lines := make([]string, len(e))
	for i, problem := range e {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

func newPositionError(position Position, field, message string) Errors {
	return Errors{{Position: position, Field: field, Message: message}}
}

// objectSource is where an object was read.
type objectSource struct {
	document *document
	// path leads to the object within a List.
	path string
	// object is KIND/NAME.
	object string
}

// locator finds the lines of fields. Syntax trees are large, so a Set keeps only text, and a
// locator caches the tree of the most recently used document.
type locator struct {
	document *document
	root     *yamlv3.Node
}

func (l *locator) findPosition(source objectSource, field string) Position {
	if source.document == nil {
		return Position{}
	}
	if l.document != source.document {
		l.document = source.document
		l.root = new(yamlv3.Node)
		// Some JSON is not valid YAML. Its fields get the position of the start of the document.
		_ = yamlv3.Unmarshal(source.document.text, l.root)
	}
	if len(l.root.Content) == 0 {
		return source.document.toFilePosition(1)
	}
	node := l.root.Content[0]
	path := source.path + "." + field
	line := node.Line
	for {
		key, value, rest := resolvePathSegment(node, path)
		if key == nil {
			return source.document.toFilePosition(line)
		}
		line = key.Line
		node = value
		path = rest
	}
}

func (l *locator) locateProblems(source objectSource, problems []policy.Problem) []LocatedProblem {
	located := make([]LocatedProblem, len(problems))
	for i, problem := range problems {
		position := l.findPosition(source, problem.Field)
		located[i] = LocatedProblem{Problem: problem, Position: position, Object: source.object}
	}
	return located
}

// resolvePathSegment resolves the first segment of path in node. Keys such as files[*].path look like
// paths themselves, so it takes the longest key that is a prefix, and does not parse path.
func resolvePathSegment(node *yamlv3.Node, path string) (key, value *yamlv3.Node, rest string) {
	switch node.Kind {
	case yamlv3.AliasNode:
		return resolvePathSegment(node.Alias, path)
	case yamlv3.SequenceNode:
		var index int
		if _, err := fmt.Sscanf(path, "[%d]", &index); err == nil && index >= 0 && index < len(node.Content) {
			_, rest, _ = strings.Cut(path, "]")
			return node.Content[index], node.Content[index], rest
		}
	case yamlv3.MappingNode:
		for i := 0; i < len(node.Content); i += 2 {
			after, ok := cutKey(path, node.Content[i].Value)
			if ok && (key == nil || len(after) < len(rest)) {
				key = node.Content[i]
				value = node.Content[i+1]
				rest = after
			}
		}
		for i := 0; i < len(node.Content) && key == nil; i += 2 {
			if node.Content[i].Tag == mergeTag {
				key, value, rest = resolvePathSegment(node.Content[i+1], path)
			}
		}
	}
	return key, value, rest
}

func cutKey(path, key string) (rest string, ok bool) {
	for _, notation := range []string{"." + key, "[" + key + "]", "[" + strconv.Quote(key) + "]"} {
		rest, ok = strings.CutPrefix(path, notation)
		if ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return rest, true
		}
	}
	return "", false
}
