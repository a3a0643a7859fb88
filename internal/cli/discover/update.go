package discover

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/cli/yamlnode"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

var (
	documentSeparator = regexp.MustCompile(`(?m)^---([ \t].*)?\r?(\n|\z)`)
	// lineBreak matches everything that the YAML parser counts as a line break.
	lineBreak = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)
)

// UpdateManifest merges the catalog into one ToolServer of a manifest, and returns the new text. An empty name
// or namespace matches any, but exactly one ToolServer must match. Other documents are kept byte for
// byte, and so is the matching one unless a value in it changes.
func (c *Catalog) UpdateManifest(text []byte, name, namespace string) ([]byte, []Change, error) {
	target, err := findServer(text, name, namespace)
	if err != nil {
		return nil, nil, err
	}
	before := convertToJSON(target.server)
	changes, err := c.mergeIntoServer(target.server)
	if err != nil {
		return nil, nil, fmt.Errorf("the ToolServer cannot be updated: %w", err)
	}
	if bytes.Equal(before, convertToJSON(target.server)) {
		return text, changes, nil
	}
	document, err := target.encodeDocument(text[target.start:target.end])
	return slices.Concat(text[:target.start], document, text[target.end:]), changes, err
}

// serverLocation is the location of a ToolServer in a manifest.
type serverLocation struct {
	// start and end are the byte offsets of its document.
	start, end       int
	document, server *yaml.Node
}

func findServer(text []byte, name, namespace string) (serverLocation, error) {
	var matches []serverLocation
	start := 0
	for _, bounds := range append(documentSeparator.FindAllIndex(text, -1), []int{len(text), len(text)}) {
		document, err := parseDocument(text[start:bounds[0]])
		if err != nil {
			line := 1 + bytes.Count(text[:start], []byte("\n"))
			return serverLocation{}, fmt.Errorf("in the document at line %d: %w", line, err)
		}
		for _, object := range listObjects(document) {
			objectName := getMemberText(object, "metadata", "name")
			objectNamespace := getMemberText(object, "metadata", "namespace")
			nameMatches := objectName != "" && (name == "" || name == objectName)
			namespaceMatches := namespace == "" || objectNamespace == "" || namespace == objectNamespace
			if strings.TrimPrefix(getMemberText(object, "kind"), "Cluster") == "ToolServer" &&
				nameMatches && namespaceMatches {
				matches = append(matches, serverLocation{
					start:    start,
					end:      bounds[0],
					document: document,
					server:   object,
				})
			}
		}
		start = bounds[1]
	}
	switch {
	case len(matches) > 1:
		return serverLocation{}, fmt.Errorf("%d ToolServers match; choose one with --name and --namespace",
			len(matches))
	case len(matches) == 1:
		return matches[0], nil
	case name == "":
		return serverLocation{}, errors.New("there is no ToolServer")
	}
	return serverLocation{}, fmt.Errorf("there is no ToolServer named %q", name)
}

func parseDocument(text []byte) (*yaml.Node, error) {
	if strictjson.Raw(text).IsValid() {
		return &yaml.Node{
			Kind: yaml.DocumentNode, Content: []*yaml.Node{yamlnode.FromJSON(bytes.TrimSpace(text))},
		}, nil
	}
	document := new(yaml.Node)
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))))
	if err := decoder.Decode(document); errors.Is(err, io.EOF) {
		return document, nil
	} else if err != nil {
		return nil, err
	}
	// Writing back only the first document would lose the others.
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return nil, errors.New(`more follows the document; put "---" on a line of its own between documents, ` +
			"and end lines with LF or CRLF")
	}
	// Decode rejects duplicate keys, and aliases that are circular or expand too far.
	return document, document.Decode(new(any))
}

// listObjects returns a document's object, and its items if it is a list.
func listObjects(document *yaml.Node) []*yaml.Node {
	if len(document.Content) == 0 {
		return nil
	}
	if items := getMember(document.Content[0], "items"); items != nil {
		return items.Content
	}
	return document.Content
}

// blankLineMarker replaces an empty line while a document is encoded, as nodes do not preserve those.
const blankLineMarker = "#toolremit:blank-line"

var blankLineMarkerPattern = regexp.MustCompile(`(?m)^\n?[ \t]*` + blankLineMarker + `$`)

// encodeDocument encodes the document with the format, list indentation and line endings of old.
func (l serverLocation) encodeDocument(old []byte) (text []byte, err error) {
	if strictjson.Raw(old).IsValid() {
		text, err = encodeJSON(l.document)
	} else {
		preserveLayout(l.document, lineBreak.Split(string(old), -1))
		spec := getMember(l.server, "spec")
		index := findKeyIndex(spec, "tools")
		key := spec.Content[index]
		tools := spec.Content[index+1]
		indentLists := tools.Column > key.Column && tools.Line > key.Line
		text, err = yamlnode.Encode(l.document, indentLists)
		text = blankLineMarkerPattern.ReplaceAll(text, nil)
	}
	if bytes.Contains(old, []byte("\r\n")) {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	return text, err
}

// preserveLayout marks the keys and items that follow an empty line, and undoes what the encoder would
// add to merge keys and folded text.
func preserveLayout(parent *yaml.Node, lines []string) {
	for i, node := range parent.Content {
		if node.Tag == "!!merge" {
			node.Tag = ""
		}
		if node.Style == yaml.FoldedStyle && strings.Contains(node.Value, "\n") {
			node.Style = yaml.LiteralStyle
		}
		entry := i > 0 && parent.Style != yaml.FlowStyle && (parent.Kind == yaml.SequenceNode || i%2 == 0)
		previousLine := node.Line - 2
		if node.HeadComment != "" {
			previousLine -= 1 + strings.Count(node.HeadComment, "\n")
		}
		if entry && previousLine >= 0 && strings.TrimSpace(lines[previousLine]) == "" {
			node.HeadComment = strings.TrimSuffix(blankLineMarker+"\n"+node.HeadComment, "\n")
		}
		preserveLayout(node, lines)
	}
}
