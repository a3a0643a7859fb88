//go:build integration

package llm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

// splitEvents returns the JSON events of a stream, or a JSON body as the only event.
func splitEvents(t *testing.T, response string) (events []any) {
	if strings.HasPrefix(strings.TrimSpace(response), "{") {
		return []any{decodeJSON(t, response)}
	}
	for line := range strings.Lines(response) {
		if data, ok := strings.CutPrefix(line, "data:"); ok && strings.TrimSpace(data) != "[DONE]" {
			events = append(events, decodeJSON(t, data))
		}
	}
	return events
}

// mergeEvents returns all that a client can read from a response, independently of how a call is split into events.
func mergeEvents(t *testing.T, api llmtest.API, response string) any {
	events := splitEvents(t, response)
	switch {
	case strings.HasPrefix(strings.TrimSpace(response), "{"):
		return events
	case api == llmtest.Messages:
		return mergeMessagesEvents(t, events)
	case api == llmtest.Responses:
		return mergeResponsesEvents(events)
	}
	return mergeChatChunks(events)
}

// mergeMessagesEvents joins the arguments of each call, and keeps every other event but pings.
func mergeMessagesEvents(t *testing.T, events []any) (merged []any) {
	var call object
	arguments := ""
	for _, event := range events {
		switch kind := getString(event, "type"); {
		case kind == "ping":
		case call != nil && kind == "content_block_delta":
			arguments += getString(event, "delta", "partial_json")
		default:
			if call != nil && arguments != "" {
				call["input"] = decodeJSON(t, arguments)
			}
			call, arguments = nil, ""
			if getString(event, "content_block", "type") == "tool_use" {
				call = getValue(event, "content_block").(object)
			}
			merged = append(merged, event)
		}
	}
	return merged
}

// mergeResponsesEvents groups the events by item. Of a call it keeps the completed item and the joined deltas.
func mergeResponsesEvents(events []any) any {
	byItem := map[any][]any{}
	deltas := map[any]string{}
	for _, event := range events {
		delete(event.(object), "sequence_number")
		index := getValue(event, "output_index")
		switch kind := getString(event, "type"); {
		case kind == "keepalive":
		case strings.Contains(kind, "function_call_arguments") || strings.Contains(kind, "custom_tool_call_input"):
			deltas[index] += getString(event, "delta")
		case kind == "response.output_item.added" && getString(event, "item", "call_id") != "":
			byItem[index] = append(byItem[index], getString(event, "item", "call_id"))
		default:
			byItem[index] = append(byItem[index], event)
		}
	}
	return []any{byItem, deltas}
}

// mergeChatChunks accumulates chunks into one completion.
func mergeChatChunks(chunks []any) any {
	completion := object{}
	for _, chunk := range chunks {
		// These two differ from chunk to chunk, and carry no content.
		delete(chunk.(object), "obfuscation")
		delete(chunk.(object), "created")
		mergeChunk(completion, chunk.(object), false)
	}
	return completion
}

func mergeChunk(target, chunk object, isDelta bool) {
	getChild := func(name string) object {
		if _, ok := target[name].(object); !ok {
			target[name] = object{}
		}
		return target[name].(object)
	}
	for name, value := range chunk {
		text, isText := value.(string)
		switch members, isObject := value.(object); {
		case value == nil || value == "" || name == "index":
		case name == "choices" || name == "tool_calls":
			for _, entry := range getList(value) {
				mergeChunk(getChild(fmt.Sprint(name, getInt(entry, "index"))), entry.(object), isDelta)
			}
		case isObject:
			mergeChunk(getChild(name), members, isDelta || name == "delta")
		case isDelta && isText && !slices.Contains([]string{"role", "id", "type", "name"}, name):
			target[name] = getString(target, name) + text
		case isDelta && getList(value) != nil:
			target[name] = append(getList(target, name), getList(value)...)
		default:
			target[name] = value
		}
	}
}
