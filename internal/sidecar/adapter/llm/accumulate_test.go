package llm_test

import (
	"maps"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/llmtest"
)

// accumulateStream builds the complete response from a stream, and fails on any event that is out of order.
func accumulateStream(t *testing.T, api llmtest.API, stream string) any {
	t.Helper()
	var events []object
	for block := range strings.SplitSeq(strings.TrimSpace(stream), "\n\n") {
		head, data, ok := strings.Cut(block, "data: ")
		if !ok || data == "[DONE]" {
			continue
		}
		event := decodeJSON(t, data).(object)
		if name := strings.TrimSpace(strings.TrimPrefix(head, "event: ")); name != getString(event, "type") ||
			event["error"] != nil {
			t.Fatalf("event = %s, expected a name equal to its type, and no error", block)
		}
		if event["type"] != "ping" {
			events = append(events, event)
		}
	}
	require := func(ok bool, message string) {
		t.Helper()
		if !ok {
			t.Fatalf("%s:\n%s", message, stream)
		}
	}
	require(len(events) > 1, "too few events")
	switch api {
	case llmtest.Messages:
		return accumulateMessage(t, events, require)
	case llmtest.Chat:
		require(strings.HasSuffix(stream, "data: [DONE]\n\n") && strings.Count(stream, "[DONE]") == 1,
			"[DONE] must come once, last")
		return accumulateChat(events, require)
	}
	return accumulateResponse(events, require)
}

func accumulateMessage(t *testing.T, events []object, require func(bool, string)) any {
	end := len(events) - 2
	require(events[0]["type"] == "message_start" && events[end]["type"] == "message_delta" &&
		events[end+1]["type"] == "message_stop", "bad start or end")
	message := events[0]["message"].(object)
	content := []any{}
	var open object
	for _, event := range events[1:end] {
		require(getValue(event, "index") == float64(len(content)) &&
			(open == nil) == (event["type"] == "content_block_start"), "blocks overlap or have a gap")
		switch event["type"] {
		case "content_block_start":
			open = event["content_block"].(object)
		case "content_block_delta":
			for _, field := range []string{"text", "thinking", "signature", "partial_json"} {
				if fragment := getString(event, "delta", field); fragment != "" {
					open[field] = getString(open, field) + fragment
				}
			}
		default:
			if input := getString(open, "partial_json"); input != "" {
				open["input"] = decodeJSON(t, input)
				delete(open, "partial_json")
			}
			if event["incomplete"] != true {
				content = append(content, open)
			}
			open = nil
		}
	}
	require(open == nil, "a block is left open")
	maps.Copy(message, events[end]["delta"].(object))
	maps.Copy(message["usage"].(object), events[end]["usage"].(object))
	message["content"] = content
	return message
}

// mergeDelta merges a delta as OpenAI's Python SDK does: strings are concatenated, and list entries merged by
// index.
func mergeDelta(into, delta object, require func(bool, string)) {
	for name, value := range delta {
		switch value := value.(type) {
		case string:
			into[name] = getString(into, name) + value
		case object:
			if into[name] == nil {
				into[name] = object{}
			}
			mergeDelta(into[name].(object), value, require)
		case []any:
			for _, entry := range value {
				index := getInt(entry, "index")
				require(index <= len(getList(into, name)), "an index leaves a gap")
				if index == len(getList(into, name)) {
					into[name] = append(getList(into, name), object{})
				}
				mergeDelta(getValue(into, name, index).(object), entry.(object), require)
			}
		}
	}
}

func accumulateChat(events []object, require func(bool, string)) any {
	completion := object{"id": events[0]["id"]}
	for _, chunk := range events {
		require(chunk["id"] == completion["id"] && completion["usage"] == nil,
			"the id changes, or a chunk follows the usage")
		for _, entry := range getList(chunk, "choices") {
			require(getValue(completion, "choices", getInt(entry, "index"), "finish_reason") == nil,
				"a choice goes on after its end")
		}
		mergeDelta(completion, object{"choices": chunk["choices"]}, require)
		completion["usage"] = chunk["usage"]
	}
	for _, choice := range getList(completion, "choices") {
		require(getString(choice, "delta", "role") == "assistant" && getString(choice, "finish_reason") != "",
			"bad role, or no finish_reason")
		choice.(object)["message"] = getValue(choice, "delta")
	}
	return completion
}

func accumulateResponse(events []object, require func(bool, string)) any {
	last := events[len(events)-1]
	require(events[0]["type"] == "response.created" &&
		last["type"] == "response."+getString(last, "response", "status"), "bad start or end")
	require(getString(events[0], "response", "id") == getString(last, "response", "id"), "the id changes")
	output := []any{}
	deltas := ""
	openID := ""
	for i, event := range events {
		require(getValue(event, "sequence_number") == float64(i), "a sequence number is off")
		if event["output_index"] == nil {
			require(i < 2 || i == len(events)-1, "a lifecycle event is repeated")
			continue
		}
		require(getInt(event, "output_index") == len(output), "items overlap or have a gap")
		switch event["type"] {
		case "response.output_item.added":
			deltas = ""
			openID = getString(event, "item", "id")
		case "response.output_item.done":
			item := event["item"]
			require(deltas == "" && getString(item, "type") != "function_call" ||
				deltas == getString(item, "arguments")+getString(item, "input")+getString(item, "content", 0, "text")+
					getString(item, "content", 0, "refusal"), "an item differs from its deltas")
			output = append(output, item)
		default:
			require(event["item_id"] == openID, "an event names another item")
			deltas += getString(event, "delta")
		}
	}
	require(encodeJSON(output) == encodeJSON(getValue(last, "response", "output")),
		"the snapshot differs from the events")
	return last["response"]
}
