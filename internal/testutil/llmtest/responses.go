package llmtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

func (m *Model) parseResponsesRequest(request *Request) (func(Reply) *encodedReply, error) {
	body := request.Body
	for _, tool := range asObjects(body["tools"]) {
		name := cmp.Or(asString(tool["name"]), asString(tool["server_label"]), asString(tool["type"]))
		if err := request.addTool(name, tool["parameters"], tool["strict"] == true); err != nil {
			return nil, err
		}
	}
	if err := request.checkToolChoice(asString(asObject(body["tool_choice"])["name"])); err != nil {
		return nil, err
	}
	input := asObjects(body["input"])
	if prompt, ok := body["input"].(string); ok {
		input = []Object{{"role": "user", "content": prompt}}
	}
	if err := checkResponsesReferences(request); err != nil {
		return nil, err
	}
	for i, item := range input {
		if item["type"] == "item_reference" {
			if input[i] = m.storedItems[asString(item["id"])]; input[i] == nil {
				return nil, fmt.Errorf("item %q not found", item["id"])
			}
		}
	}
	if err := m.checkItemIDs(input); err != nil {
		return nil, err
	}
	previous := asString(body["previous_response_id"])
	conversation := cmp.Or(asString(body["conversation"]), asString(asObject(body["conversation"])["id"]))
	previousItems, known := m.histories[previous+conversation]
	if previous != "" && (!known || conversation != "") {
		return nil, errors.New("previous_response_id is not found, or comes with a conversation")
	}
	history := slices.Concat(previousItems, input)
	if err := checkItems(request, history); err != nil {
		return nil, err
	}
	return func(reply Reply) *encodedReply {
		encoded, output := m.encodeResponsesReply(request, reply)
		if body["store"] != false {
			historyID := cmp.Or(conversation, asString(encoded.body["id"]))
			m.histories[historyID] = slices.Concat(history, roundTripJSON(output...))
			for i, item := range output {
				m.storedItems[asString(item["id"])] = roundTripJSON(item)[0]
				m.requiredNextItem[asString(item["id"])] = ""
				if item["type"] == "reasoning" && i+1 < len(output) {
					m.requiredNextItem[asString(item["id"])] = asString(output[i+1]["id"])
				}
			}
		}
		return encoded
	}, nil
}

// checkItemIDs checks that each id is known, and that a reasoning item is resent with the item that followed it.
func (m *Model) checkItemIDs(input []Object) error {
	for i, item := range input {
		id := asString(item["id"])
		if id == "" || strings.HasSuffix(asString(item["type"]), "_output") {
			continue
		}
		nextID, known := m.requiredNextItem[id]
		if !known && (item["type"] == "reasoning" || strings.HasPrefix(id, "msg_remit")) {
			return fmt.Errorf("item %q not found", id)
		}
		if nextID != "" && (i+1 == len(input) || input[i+1]["id"] != nextID) {
			return fmt.Errorf("the reasoning item %q was provided without its required following item", id)
		}
		for reasoning, nextID := range m.requiredNextItem {
			if nextID == id && (i == 0 || input[i-1]["id"] != reasoning) {
				return fmt.Errorf("item %q was provided without its required reasoning item", id)
			}
		}
	}
	return nil
}

func checkItems(request *Request, history []Object) error {
	calls := newCallTracker(request)
	seen := map[string]bool{}
	for i, item := range history {
		var err error
		kind := asString(item["type"])
		id := asString(item["id"])
		switch {
		case seen[id] && id != "":
			err = fmt.Errorf("duplicate item found with id %s", id)
		case strings.HasSuffix(kind, "_call_output"):
			err = calls.addResult(cmp.Or(asString(item["call_id"]), id), item["output"], false)
		case strings.HasSuffix(kind, "_call") && item["call_id"] != nil:
			err = calls.addCall(asString(item["call_id"]), cmp.Or(asString(item["name"]), kind))
		case item["role"] == "user" || item["role"] == "assistant" && len(calls.pendingCalls) == 0:
			err = calls.addText(asString(item["role"]), item["content"])
		}
		seen[id] = true
		if err != nil {
			return fmt.Errorf("input[%d]: %w", i, err)
		}
	}
	return calls.checkNoPendingCalls()
}

func (m *Model) encodeResponsesReply(request *Request, reply Reply) (*encodedReply, []Object) {
	encoded := new(encodedReply)
	output := []Object{}
	response := Object{
		"id":                  m.newID("resp"),
		"object":              "response",
		"created_at":          1,
		"model":               request.Body["model"],
		"status":              "in_progress",
		"output":              output,
		"error":               nil,
		"incomplete_details":  nil,
		"parallel_tool_calls": true,
		"tool_choice":         "auto",
		"tools":               []Object{},
		"usage":               nil,
	}
	newEvent := func(kind string, fields Object) Object {
		fields["type"] = "response." + kind
		fields["sequence_number"] = len(encoded.events)
		return fields
	}
	encoded.addEvent(newEvent("created", Object{"response": response}))
	encoded.addEvent(newEvent("in_progress", Object{"response": response}))
	addItem := func(initial, complete Object, deltas func(location Object)) {
		encoded.addEvent(newEvent("output_item.added", Object{"output_index": len(output), "item": initial}))
		deltas(Object{"output_index": len(output), "item_id": complete["id"]})
		encoded.addEvent(newEvent("output_item.done", Object{"output_index": len(output), "item": complete}))
		output = append(output, complete)
	}
	addText := func(text string) {
		if text == "" {
			return
		}
		content := Object{"type": "output_text", "text": text, "annotations": []Object{}}
		initial := Object{
			"id":      m.newID("msg"),
			"type":    "message",
			"role":    "assistant",
			"status":  "in_progress",
			"content": []Object{},
		}
		complete := withMember(initial, "content", []Object{content})
		complete["status"] = "completed"
		addItem(initial, complete, func(location Object) {
			location["content_index"] = 0
			location["logprobs"] = []Object{}
			encoded.addEvent(
				newEvent("content_part.added", withMember(location, "part", withMember(content, "text", ""))),
			)
			encoded.addText(text, func(fragment string) Object {
				return newEvent("output_text.delta", withMember(location, "delta", fragment))
			})
			encoded.addEvent(newEvent("output_text.done", withMember(location, "text", text)))
			encoded.addEvent(newEvent("content_part.done", withMember(location, "part", content)))
		})
	}
	if reply.Thinking != "" {
		item := Object{
			"id":      m.newID("rs"),
			"type":    "reasoning",
			"summary": []Object{{"type": "summary_text", "text": reply.Thinking}},
		}
		addItem(withMember(item, "summary", []Object{}), item, func(Object) {})
	}
	addText(reply.Text)
	for _, item := range reply.Extra {
		addItem(item, item, func(Object) {})
	}
	for _, call := range reply.Calls {
		initial := Object{
			"id":        m.newID("fc"),
			"type":      "function_call",
			"call_id":   m.newID("call"),
			"name":      call.Name,
			"arguments": "",
			"status":    "in_progress",
		}
		complete := withMember(initial, "arguments", call.Arguments)
		complete["status"] = "completed"
		addItem(initial, complete, func(location Object) {
			for _, fragment := range splitFragments(call.Arguments) {
				encoded.addEvent(newEvent("function_call_arguments.delta", withMember(location, "delta", fragment)))
			}
			encoded.addEvent(
				newEvent("function_call_arguments.done", withMember(location, "arguments", call.Arguments)),
			)
		})
	}
	addText(reply.After)
	encoded.body = withMember(withMember(response, "output", output), "status", "completed")
	encoded.body["usage"] = Object{
		"input_tokens":          InputTokens,
		"output_tokens":         OutputTokens,
		"total_tokens":          InputTokens + OutputTokens,
		"input_tokens_details":  Object{"cached_tokens": 0},
		"output_tokens_details": Object{"reasoning_tokens": 0},
	}
	if reply.Truncated {
		encoded.body["status"] = "incomplete"
		encoded.body["incomplete_details"] = Object{"reason": "max_output_tokens"}
	}
	encoded.disconnectAt = len(encoded.events)
	encoded.addEvent(newEvent(asString(encoded.body["status"]), Object{"response": encoded.body}))
	return encoded, output
}
