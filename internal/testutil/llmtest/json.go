package llmtest

import (
	"encoding/json"
	"maps"
	"strings"
)

func asString(value any) string {
	s, _ := value.(string)
	return s
}

func asObject(value any) Object {
	o, _ := value.(Object)
	return o
}

func asObjects(value any) []Object {
	items, _ := value.([]any)
	list := make([]Object, len(items))
	for i, item := range items {
		list[i] = asObject(item)
	}
	return list
}

// joinContentText joins the text of content, which is a string or a list of blocks.
func joinContentText(content any) string {
	var all strings.Builder
	all.WriteString(asString(content))
	for _, block := range asObjects(content) {
		all.WriteString(asString(block["text"]) + asString(block["stderr"]))
	}
	return all.String()
}

// withMember returns a copy of o in which the member name is set to value.
func withMember(o Object, name string, value any) Object {
	copied := maps.Clone(o)
	copied[name] = value
	return copied
}

func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// roundTripJSON encodes and decodes values, so that they have the same Go types as in a request body.
func roundTripJSON(values ...Object) []Object {
	var decoded []Object
	if err := json.Unmarshal(mustMarshal(values), &decoded); err != nil {
		panic(err)
	}
	return decoded
}
