package memory

import (
	"bytes"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Cost estimates the memory that processing a JSON message takes.
type Cost struct {
	// Copies counts the copies of its bytes that are live at once, the original included.
	Copies int
	// ValueBytes is the cost of each JSON value, and ObjectBytes the additional cost of each object.
	ValueBytes, ObjectBytes int
	// SeparatorBytes is the cost of each comma and line feed, escaped or not, also inside strings.
	SeparatorBytes int
}

var (
	// ArgumentsCost is for a message that is decoded into maps, validated, encoded again and recorded.
	ArgumentsCost = Cost{Copies: 4, ValueBytes: 112, ObjectBytes: 336}
	// RelayCost is for a message whose top level is split, and that is encoded again.
	RelayCost = Cost{Copies: 3, ValueBytes: 64}
	// ListCost is for a message whose items are split, and encoded again.
	ListCost = Cost{Copies: 4, ValueBytes: 128}
	// FilterCost is for a message that is redacted or inspected. Redaction also reads the data inside
	// strings, and keeps every value that it selects.
	FilterCost = Cost{Copies: 8, ValueBytes: 32, SeparatorBytes: 64}
	// TreeCost is for a message that is parsed into a tree of slices, and encoded again.
	TreeCost = Cost{Copies: 2, ValueBytes: 128}
)

// Estimate returns the cost of data in bytes.
func (c Cost) Estimate(data []byte) int { return c.Copies*len(data) + c.estimateValues(data) }

// estimateValues counts at most strictjson.MaxValues values, since no parser decodes more.
func (c Cost) estimateValues(data []byte) int {
	valueCount, objectCount := 1, 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			i = findStringEnd(data, i+1)
		case '{':
			objectCount++
			valueCount++
		case '[', ',':
			valueCount++
		}
	}
	size := c.ValueBytes*min(valueCount, strictjson.MaxValues) + c.ObjectBytes*min(objectCount, strictjson.MaxValues)
	if c.SeparatorBytes > 0 {
		for _, separator := range [...]string{",", "\n", `\n`} {
			size += c.SeparatorBytes * bytes.Count(data, []byte(separator))
		}
	}
	return size
}

// findStringEnd returns the index of the first unescaped quote at or after start, or len(data).
func findStringEnd(data []byte, start int) int {
	for {
		offset := bytes.IndexByte(data[start:], '"')
		if offset < 0 {
			return len(data)
		}
		end := start + offset
		backslashCount := 0
		for end-backslashCount > start && data[end-backslashCount-1] == '\\' {
			backslashCount++
		}
		if backslashCount%2 == 0 {
			return end
		}
		start = end + 1
	}
}
