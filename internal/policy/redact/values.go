package redact

import (
	"slices"
	"sort"
	"strings"
	"sync"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	// distinctiveLength is the length from which a value is unlikely to occur in text by coincidence.
	distinctiveLength = 6
	// maxStepsPerByte bounds the search for values in prose, so that its time is linear for any input.
	maxStepsPerByte = 64
)

// valueIndex holds what fields select in the JSON of one result. Most results have no prose that could
// repeat a value, so each part is computed on first use.
type valueIndex struct {
	// getSelected returns the distinct selected strings and numbers, sorted.
	getSelected func() []string
	// getUnselected returns the members that are not selected but equal a selected value. Each also has an
	// entry with an empty key.
	getUnselected func() map[keyedValue]bool
}

// keyedValue is a member of a JSON object, with its key in lower case.
type keyedValue struct{ key, value string }

// WithSelectedValues returns a Redactor that also masks prose that repeats a string or number that the fields select in
// value. It never masks another member of a JSON document for having the same value.
func (r *Redactor) WithSelectedValues(value strictjson.Raw) *Redactor {
	if r == nil || len(r.fields) == 0 {
		return r
	}
	visitScalars := func(visit scalarVisitor) {
		s := redactionPass{Redactor: &Redactor{fields: r.fields, labelStarts: r.labelStarts}, visit: visit}
		s.maskString(string(value))
	}
	index := new(valueIndex)
	index.getSelected = sync.OnceValue(func() (selected []string) {
		visitScalars(func(_, text string, isSelected bool) {
			if isSelected && strings.ContainsFunc(text, isWordRune) {
				selected = append(selected, strings.TrimSpace(text))
			}
		})
		slices.Sort(selected)
		return slices.Compact(selected)
	})
	index.getUnselected = sync.OnceValue(func() map[keyedValue]bool {
		unselected := map[keyedValue]bool{}
		visitScalars(func(key, text string, isSelected bool) {
			if _, found := slices.BinarySearch(index.getSelected(), text); found && !isSelected {
				unselected[keyedValue{key: strings.ToLower(key), value: text}] = true
				unselected[keyedValue{key: "", value: text}] = true
			}
		})
		return unselected
	})
	return r.Merge(&Redactor{values: []*valueIndex{index}})
}

// appendMatches adds the spans in the prose of text that repeat a selected value. hasLabels is set if the
// text names a field itself. ok is false if the search exceeds maxStepsPerByte.
func (index *valueIndex) appendMatches(
	spans []byteRange, text string, prose []byteRange, hasLabels bool,
) (_ []byteRange, ok bool) {
	remainingSteps := maxStepsPerByte * (len(text) + maxContext)
	for _, part := range prose {
		for start := part.start; start < part.end; start++ {
			if isInsideDigitOrLetterRun(text, start) {
				continue
			}
			end := 0
			// candidates are the values that start with text[start:start+length].
			candidates := index.getSelected()
			for length := 0; len(candidates) > 0; length++ {
				if len(candidates[0]) == length {
					if index.isRepetition(text, byteRange{start: start, end: start + length}, hasLabels) {
						end = start + length
					}
					candidates = candidates[1:]
				}
				if start+length == part.end {
					break
				}
				candidates = filterByByte(candidates, length, text[start+length])
				remainingSteps--
			}
			if remainingSteps < 0 {
				return nil, false
			}
			if end > 0 {
				spans = append(spans, byteRange{start: start, end: end})
				start = end - 1
			}
		}
	}
	return spans, true
}

// filterByByte returns the values that have c at index. All are longer than index, and equal before it.
func filterByByte(values []string, index int, c byte) []string {
	values = values[sort.Search(len(values), func(i int) bool { return values[i][index] >= c }):]
	if len(values) == 0 || values[0][index] != c {
		return nil
	}
	return values[:sort.Search(len(values), func(i int) bool { return values[i][index] > c })]
}

// isRepetition reports whether match repeats the selected value that it equals, rather than being unrelated.
func (index *valueIndex) isRepetition(text string, match byteRange, hasLabels bool) bool {
	value := text[match.start:match.end]
	isDistinctive := len(value) >= distinctiveLength
	isInteger := digitBytes.skipRun(value, 0, true) == len(value)
	if isInsideDigitOrLetterRun(text, match.end) ||
		(!isDistinctive || isInteger) && isInsideToken(text, match, isDistinctive) {
		return false
	}
	if hasLabels {
		// The text is a copy of the data, in which the field is already masked by its label.
		return isDistinctive && !index.getUnselected()[keyedValue{key: "", value: value}]
	}
	before := strings.TrimRight(getTextBefore(text, match.start), " \t:=#*|\"'")
	key := before[len(strings.TrimRightFunc(before, isWordRune)):]
	return key == "" || !index.getUnselected()[keyedValue{key: strings.ToLower(key), value: value}]
}

// isInsideDigitOrLetterRun reports whether offset is between two ASCII digits or two ASCII letters.
func isInsideDigitOrLetterRun(text string, offset int) bool {
	if offset == 0 || offset == len(text) {
		return false
	}
	left := text[offset-1]
	right := text[offset]
	return alphanumericBytes[left] && alphanumericBytes[right] && digitBytes[left] == digitBytes[right]
}

// isInsideToken reports whether match is part of a longer token, as 34 is in 34.50, A34 and users/34.
// A distinctive value only counts as such inside a decimal number.
func isInsideToken(text string, match byteRange, isDistinctive bool) bool {
	before := text[:match.start]
	after := text[match.end:]
	if isDistinctive {
		return len(after) > 1 && after[0] == '.' && digitBytes[after[1]]
	}
	if endsWithAny(before, ".,-/_") {
		before = before[:len(before)-1]
	}
	if startsWithAny(after, ".,/_") || len(after) > 1 && after[0] == '-' && digitBytes[after[1]] {
		after = after[1:]
	}
	return endsWithAny(before, alphanumerics) || startsWithAny(after, alphanumerics)
}
