package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// document is one YAML document or JSON value of a file.
type document struct {
	file string
	// line is the line number in file at which text starts.
	line   int
	text   []byte
	isJSON bool
}

// splitDocuments splits file at the same boundaries as kubectl.
func splitDocuments(file File) ([]*document, error) {
	var documents []*document
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(file.Data)))
	for line := 1; ; {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, newPositionError(Position{File: file.Name, Line: line}, "",
				"the document that starts here has an "+err.Error())
		}
		documents = append(documents, splitJSON(file.Name, line, text)...)
		line += countLines(text) + 1
	}
}

// splitJSON returns the JSON objects at the start of text, and then the rest as one YAML document.
func splitJSON(file string, line int, text []byte) []*document {
	var documents []*document
	for utilyaml.IsJSONBuffer(text) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.Decode(new(json.RawMessage)) != nil {
			break
		}
		value := text[:decoder.InputOffset()]
		documents = append(documents, &document{file: file, line: line, text: value, isJSON: true})
		line = line + countLines(value)
		text = text[len(value):]
	}
	if len(bytes.TrimSpace(text)) > 0 {
		documents = append(documents, &document{file: file, line: line, text: text})
	}
	return documents
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// toJSON converts as kubectl does, but fails where kubectl would silently drop a part of the text.
func (d *document) toJSON() ([]byte, error) {
	if d.isJSON {
		var syntax *jsontext.SyntacticError
		if _, err := jsontext.NewDecoder(bytes.NewReader(d.text)).ReadValue(); errors.As(err, &syntax) {
			position := d.toFilePosition(1 + countLines(d.text[:syntax.ByteOffset]))
			return nil, newPositionError(position, "", fmt.Sprintf("%v at %s", syntax.Err, syntax.JSONPointer))
		}
		return d.text, nil
	}
	converted, err := yaml.YAMLToJSON(d.text)
	if err != nil {
		return nil, NewSyntaxError(d.toFilePosition(1), d.text, err)
	}
	decoder := yamlv3.NewDecoder(bytes.NewReader(d.text))
	var root, next yamlv3.Node
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return converted, nil
	} else if err != nil {
		return nil, NewSyntaxError(d.toFilePosition(1), d.text, err)
	}
	if err := decoder.Decode(&next); err == nil {
		return nil, newPositionError(d.toFilePosition(next.Line), "",
			"kubectl would not see the document that starts here; save the file with LF or CRLF line ends")
	} else if !errors.Is(err, io.EOF) {
		return nil, NewSyntaxError(d.toFilePosition(1), d.text, err)
	}
	if key := findDuplicateKey(&root); key != nil {
		message := fmt.Sprintf(
			"%q is given twice, so the first would be lost; if another object starts here, put --- before it",
			key.Value)
		return nil, newPositionError(d.toFilePosition(key.Line), "", message)
	}
	return d.restoreExactNumbers(&root, converted)
}

func findDuplicateKey(node *yamlv3.Node) *yamlv3.Node {
	if node.Kind == yamlv3.MappingNode {
		seen := make(map[string]bool, len(node.Content)/2)
		for i := 0; i < len(node.Content); i += 2 {
			key := node.Content[i]
			if seen[key.Value] && key.Tag != mergeTag {
				return key
			}
			seen[key.Value] = true
		}
	}
	for _, child := range node.Content {
		if key := findDuplicateKey(child); key != nil {
			return key
		}
	}
	return nil
}

// toFilePosition converts a line number in the document to a position in its file.
func (d *document) toFilePosition(line int) Position {
	return Position{File: d.file, Line: d.line + line - 1}
}

var yamlErrorLine = regexp.MustCompile(`^line (\d+): `)

// NewSyntaxError adds a file position to err, a YAML library's error about text, which begins at start.
func NewSyntaxError(start Position, text []byte, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if match := yamlErrorLine.FindStringSubmatch(message); match != nil {
		line, _ := strconv.Atoi(match[1])
		start.Line += line - 1
		message = message[len(match[0]):]
	}
	// These mistakes are hard to see in an editor, and the library's message does not mention them.
	switch {
	case bytes.Contains(text, []byte("\u00a0")):
		message += "; the text has a no-break space (U+00A0), which is no space to YAML"
	case bytes.Contains(text, []byte("\n\t")):
		message += "; indent with spaces, not tabs"
	case bytes.Contains(text, []byte("```")):
		message += "; remove the Markdown fence"
	}
	return newPositionError(start, "", "not valid YAML: "+message)
}
