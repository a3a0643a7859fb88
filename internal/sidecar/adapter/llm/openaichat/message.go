package openaichat

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// This file rebuilds the message of a stream, which a retry must send back as the provider would have returned it.

// fragment is a member of a delta that is a list or an object.
type fragment struct {
	name  string
	value strictjson.Raw
}

func (d *decoder) saveFragment(member *jsontree.Node) {
	name := member.Name()
	if !member.HasKind('[') && !member.HasKind('{') || name == "annotations" || name == "audio" {
		return
	}
	d.fragments = append(d.fragments, fragment{name, bytes.Clone(member.Bytes())})
	d.response.RetainedBytes += len(name) + member.Size() + 64
}

// assembleMessage sets the members of message.Value from its deltas.
func (d *decoder) assembleMessage(message *provider.Part) {
	for _, name := range slices.Sorted(maps.Keys(message.Deltas)) {
		// Groq repeats channel in each delta, and rejects it in a request.
		if name != "channel" {
			message.Value.Set(name, message.GetAccumulatedField(name))
		}
	}
	lists := map[string][]*jsontree.Node{}
	for _, saved := range d.fragments {
		if value := jsontree.New(saved.value); value.HasKind('[') {
			lists[saved.name] = append(lists[saved.name], value.Items()...)
		} else {
			message.Value.Set(saved.name, value)
		}
	}
	d.fragments = nil
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		items := lists[name]
		if text := message.GetAccumulatedField(name); text != "" {
			items = append(items, newTextPart(text))
		}
		if items != nil {
			message.Value.Set(name, mergeItems(items))
		}
	}
}

func newTextPart(text string) *jsontree.Node { return jsontree.NewObject("type", "text", "text", text) }

// mergeItems joins each run of items that are pieces of one block of text or reasoning. A signature covers the
// whole block, and arrives with its last piece.
func mergeItems(items []*jsontree.Node) (merged []*jsontree.Node) {
	for len(items) > 0 {
		count := 1
		for count < len(items) && continuesItem(items[count-1], items[count]) {
			count++
		}
		merged = append(merged, joinPieces(items[:count]))
		items = items[count:]
	}
	return merged
}

func continuesItem(previous, next *jsontree.Node) bool {
	kind := next.Get("type").Text()
	hasID := func(item *jsontree.Node) bool { return item.Get("id").Text() != "" }
	return slices.Contains([]string{"reasoning.text", "reasoning.summary", "text", "thinking"}, kind) &&
		previous.Get("type").Text() == kind && isEmpty(previous.Get("signature")) &&
		bytes.Equal(previous.Get("index").Bytes(), next.Get("index").Bytes()) &&
		(!hasID(previous) || !hasID(next) || previous.Get("id").Text() == next.Get("id").Text())
}

func joinPieces(pieces []*jsontree.Node) *jsontree.Node {
	joined := jsontree.New(pieces[0])
	texts := map[string][]string{}
	var thinking []*jsontree.Node
	for _, piece := range pieces {
		for _, member := range piece.Members() {
			switch name := member.Name(); {
			case member.HasKind('"') && (name == "text" || name == "summary" || name == "thinking"):
				texts[name] = append(texts[name], member.Text())
			case name == "thinking":
				thinking = append(thinking, member.Items()...)
			case !isEmpty(member):
				joined.Set(name, member)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		joined.Set(name, strings.Join(texts[name], ""))
	}
	if thinking != nil {
		joined.Set("thinking", thinking)
	}
	return joined
}
