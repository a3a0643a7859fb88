package console

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"io"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/textutil"
)

// Arguments that exceed either limit are displayed in full as JSON, since their form would render slowly or be too
// narrow to read.
const (
	maxFormElements = 5000
	maxFormDepth    = 8
)

// argument is a JSON value. Unlike a decoded one, it keeps the digits of numbers.
type argument struct {
	// name is empty for an element of an array.
	name string
	kind jsontext.Kind
	// text is the content of a string, or else the value's first token.
	text     string
	children []argument
}

// parseArguments returns false unless data is a JSON object that parses unambiguously.
func parseArguments(data []byte) (argument, bool) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data))
	root, err := readArgument(decoder)
	if err != nil || root.kind != '{' {
		return argument{}, false
	}
	_, err = decoder.ReadToken()
	return root, errors.Is(err, io.EOF)
}

func readArgument(decoder *jsontext.Decoder) (argument, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return argument{}, err
	}
	value := argument{kind: token.Kind(), text: token.String()}
	if !value.isContainer() {
		return value, nil
	}
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		var key argument
		if value.kind == '{' {
			if key, err = readArgument(decoder); err != nil {
				return value, err
			}
		}
		child, err := readArgument(decoder)
		if err != nil {
			return value, err
		}
		child.name = key.text
		value.children = append(value.children, child)
	}
	_, err = decoder.ReadToken()
	return value, err
}

func (a *argument) isContainer() bool { return a.kind == '{' || a.kind == '[' }

// appendText appends the names and values within a to dst, one on each line.
func (a *argument) appendText(dst []byte) []byte {
	dst = append(append(dst, a.name...), '\n')
	dst = append(append(dst, a.text...), '\n')
	for i := range a.children {
		dst = a.children[i].appendText(dst)
	}
	return dst
}

// formField is an argument as the page displays it.
type formField struct {
	Name markedText `json:"name"`
	// Kind is string, literal, object or array. A literal is a number, true, false, null, or an empty value as JSON.
	Kind     string      `json:"kind"`
	Text     markedText  `json:"text,omitzero"`
	Children []formField `json:"children,omitzero"`
}

// formBuilder counts the page elements that a form needs.
type formBuilder struct {
	elementCount int
	isTooLarge   bool
}

// buildForm returns nil if data is not an object, is empty, or is too large for a form.
func buildForm(data []byte) []formField {
	root, isObject := parseArguments(data)
	var builder formBuilder
	if form := builder.buildField(root, 0); isObject && !builder.isTooLarge {
		return form.Children
	}
	return nil
}

func (b *formBuilder) buildField(value argument, depth int) formField {
	result := formField{Name: markText(value.name, textutil.EscapeLine), Kind: "literal"}
	switch {
	case len(value.children) > 0:
		result.Kind = "array"
		if value.kind == '{' {
			result.Kind = "object"
			slices.SortStableFunc(value.children, func(a, b argument) int {
				return cmp.Compare(rankArgument(a), rankArgument(b))
			})
		}
	case value.kind == '"' && value.text != "":
		result.Kind = "string"
		result.Text = markText(value.text, textutil.EscapeBlock)
	default:
		result.Text = markedText{formatLiteral(value)}
	}
	b.elementCount += len(result.Name) + len(result.Text)
	b.isTooLarge = b.isTooLarge || b.elementCount > maxFormElements || depth > maxFormDepth
	for i := 0; i < len(value.children) && !b.isTooLarge; i++ {
		result.Children = append(result.Children, b.buildField(value.children[i], depth+1))
	}
	return result
}

// formatLiteral returns the text of a value that has no children, or its JSON if it is empty.
func formatLiteral(value argument) string {
	switch value.kind {
	case '{':
		return "{}"
	case '[':
		return "[]"
	}
	return cmp.Or(value.text, `""`)
}

// argumentRank orders arguments by their relevance to a call's effect, in descending order.
type argumentRank int

const (
	rankRecipient argumentRank = iota
	rankTarget
	rankTitle
	rankShortValue
	rankLongValue
)

const maxShortValueBytes = 80

// rankArgument ranks an argument by its name and by the form of its value. A container has the lowest rank of its
// children.
func rankArgument(value argument) argumentRank {
	rank := rankName(value.name)
	for _, child := range value.children {
		rank = min(rank, max(rankTarget, rankArgument(child)))
	}
	isEmpty := len(value.children) == 0 && (value.isContainer() || value.kind == 'n' || value.text == "")
	switch {
	case isEmpty:
		return rankShortValue
	case value.isContainer():
		return rank
	case isAddress(value.text) && !slices.Contains([]string{"from", "sender"}, strings.ToLower(value.name)):
		return min(rank, rankTarget)
	case len(value.text) <= maxShortValueBytes && !strings.Contains(value.text, "\n"):
		return min(rank, rankShortValue)
	}
	return rank
}

func rankName(name string) argumentRank {
	switch name = strings.ToLower(name); {
	case name == "to" || strings.HasPrefix(name, "to_") || strings.Contains(name, "recipient"):
		return rankRecipient
	case slices.Contains([]string{"cc", "bcc", "channel", "destination", "path", "url", "id"}, name):
		return rankTarget
	case name == "subject" || name == "title":
		return rankTitle
	}
	return rankLongValue
}

// isAddress reports whether text has the form of an email address, a URL or an absolute path.
func isAddress(text string) bool {
	if strings.HasSuffix(text, ">") && len(text) <= maxShortValueBytes {
		text = text[strings.LastIndexByte(text, '<')+1:]
	}
	return !strings.ContainsAny(text, " \n") &&
		(strings.Contains(text, "@") || strings.Contains(text, "://") || strings.HasPrefix(text, "/"))
}
