package console

import (
	"cmp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/textutil"
)

const (
	maxPreviewFields = 6
	maxPreviewBytes  = 80
	// maxPreviewDepth is the maximum nesting depth of the values in a preview.
	maxPreviewDepth = 8
)

// previewField has the start of the values that have one name.
type previewField struct {
	Name string     `json:"name"`
	Text markedText `json:"text"`
	// OmittedCount is how many more values have the name.
	OmittedCount int `json:"omittedCount,omitzero"`
}

// previewGroup collects the values of a previewField.
type previewGroup struct {
	name, text   string
	rank         argumentRank
	omittedCount int
}

type previewBuilder struct {
	groups []*previewGroup
	byName map[string]*previewGroup
}

// buildPreview summarizes the arguments in data for a list, with recipients and other targets first.
func buildPreview(data []byte) (preview []previewField) {
	root, isObject := parseArguments(data)
	if !isObject {
		return []previewField{{Text: markText(truncatePreview(string(data)), textutil.EscapeLine)}}
	}
	builder := previewBuilder{byName: map[string]*previewGroup{}}
	for _, child := range root.children {
		builder.addArgument(child, child.name, 1)
	}
	slices.SortStableFunc(builder.groups, func(a, b *previewGroup) int { return cmp.Compare(a.rank, b.rank) })
	for _, group := range builder.groups[:min(len(builder.groups), maxPreviewFields)] {
		preview = append(preview, previewField{
			Name:         textutil.EscapeLine(truncatePreview(group.name)),
			Text:         markText(group.text, textutil.EscapeLine),
			OmittedCount: group.omittedCount,
		})
	}
	return preview
}

// addArgument adds the values within value. They take the nearest name, unless an outer one names a target, as
// toRecipients does in toRecipients[0].emailAddress.address.
func (b *previewBuilder) addArgument(value argument, name string, depth int) {
	if depth > maxPreviewDepth {
		value = argument{kind: '"', text: "…"}
	}
	for _, child := range value.children {
		if child.name == "" || rankName(name) <= rankTarget {
			b.addArgument(child, name, depth+1)
		} else {
			b.addArgument(child, child.name, depth+1)
		}
	}
	if value.isContainer() || value.text == "" {
		return
	}
	value.name = name
	text := truncatePreview(value.text)
	switch group := b.byName[name]; {
	case group == nil:
		b.byName[name] = &previewGroup{name: name, text: text, rank: rankArgument(value)}
		b.groups = append(b.groups, b.byName[name])
	case group.omittedCount == 0 && len(group.text)+len(text) <= maxPreviewBytes:
		group.text += ", " + text
	default:
		group.omittedCount++
	}
}

// truncatePreview returns the first maxPreviewBytes of text on one line.
func truncatePreview(text string) string {
	if len(text) > maxPreviewBytes {
		text = strings.ToValidUTF8(text[:maxPreviewBytes], "") + "…"
	}
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n", r) }), " ")
}
