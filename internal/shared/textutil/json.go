package textutil

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
)

// maxIndent keeps the indentation of deep nesting from making a small value very large.
const maxIndent = 16

// FormatJSON indents value without changing its numbers. Invalid or too deeply nested JSON is returned as one
// escaped line.
func FormatJSON(value []byte) string {
	indented := jsontext.Value(bytes.Clone(value))
	if !isWithinIndentLimit(indented) || indented.Indent(jsontext.WithIndent("  ")) != nil {
		return EscapeLine(string(value))
	}
	return EscapeBlock(string(indented))
}

func isWithinIndentLimit(value []byte) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value))
	for decoder.StackDepth() <= maxIndent {
		if _, err := decoder.ReadToken(); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
	return false
}
