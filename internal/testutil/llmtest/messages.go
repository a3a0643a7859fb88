package llmtest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

func (m *Model) parseMessagesRequest(request *Request) (func(Reply) *encodedReply, error) {
	if request.Header.Get("Anthropic-Version") == "" || request.Body["max_tokens"] == nil {
		return nil, errors.New("anthropic-version and max_tokens are required")
	}
	history := asObjects(request.Body["messages"])
	thread := asObject(request.Body["thread"])
	previous := asString(thread["previous_message_id"])
	if thread["type"] == "continue" {
		// Each response can be continued once, and the thread supplies the system prompt and tools.
		previousItems, ok := m.histories[previous]
		if !ok || request.Body["system"] != nil || request.Body["tools"] != nil {
			return nil, errors.New(
				"previous_message_id is unknown or already continued, or system or tools is repeated")
		}
		maps.Copy(request.Body, previousItems[0])
		history = slices.Concat(previousItems[1:], history)
	}
	if err := checkMessagesTools(request); err != nil {
		return nil, err
	}
	if err := checkMessagesReferences(request); err != nil {
		return nil, err
	}
	if len(history) == 0 {
		return nil, errors.New("at least one message is required")
	}
	calls := newCallTracker(request)
	for i := range history {
		if err := checkMessage(request, calls, history, i); err != nil {
			return nil, fmt.Errorf("messages.%d: %w", i, err)
		}
	}
	return func(reply Reply) *encodedReply {
		encoded := m.encodeMessagesReply(request, reply, computeSignature(request, history))
		if thread != nil {
			delete(m.histories, previous)
			threadSettings := []Object{{"system": request.Body["system"], "tools": request.Body["tools"]}}
			assistantMessage := roundTripJSON(Object{"role": "assistant", "content": encoded.body["content"]})
			m.histories[asString(encoded.body["id"])] = slices.Concat(threadSettings, history, assistantMessage)
		}
		return encoded
	}, calls.checkNoPendingCalls()
}

func checkMessagesTools(request *Request) error {
	tools := asObjects(request.Body["tools"])
	for _, tool := range tools {
		server := asString(tool["mcp_server_name"])
		hasServerName := func(definition Object) bool { return definition["name"] == server }
		if server != "" && !slices.ContainsFunc(asObjects(request.Body["mcp_servers"]), hasServerName) {
			return fmt.Errorf("mcp_servers has no %q", server)
		}
		name := cmp.Or(asString(tool["name"]), server, asString(tool["type"]))
		if err := request.addTool(name, tool["input_schema"], false); err != nil {
			return err
		}
	}
	for _, server := range asObjects(request.Body["mcp_servers"]) {
		if server["tool_configuration"] != nil && slices.Contains(request.Tools, asString(server["name"])) {
			return errors.New("tool_configuration cannot be combined with mcp_toolset")
		}
	}
	if len(tools) > 0 && !slices.ContainsFunc(tools, func(tool Object) bool { return tool["defer_loading"] != true }) {
		return errors.New("at least one tool must not be deferred")
	}
	return request.checkToolChoice(asString(asObject(request.Body["tool_choice"])["name"]))
}

// computeSignature binds a thinking block to the system prompt, the tools and every earlier message.
func computeSignature(request *Request, previousItems []Object) string {
	return fmt.Sprintf("%x",
		sha256.Sum256(mustMarshal([]any{request.Body["system"], request.Body["tools"], previousItems})))
}

func checkMessage(request *Request, calls *callTracker, history []Object, i int) error {
	role := asString(history[i]["role"])
	blocks := asObjects(history[i]["content"])
	if content, ok := history[i]["content"].(string); ok {
		blocks = []Object{{"type": "text", "text": content}}
	}
	if len(blocks) == 0 {
		return errors.New("content must not be empty")
	}
	if role == "assistant" {
		if err := calls.addText(role, nil); err != nil {
			return err
		}
	}
	for _, block := range blocks {
		var err error
		switch block["type"] {
		case "text":
			if strings.TrimSpace(asString(block["text"])) == "" {
				err = errors.New("text blocks must not be blank")
			} else if role == "user" {
				err = calls.addText(role, block["text"])
			}
		case "thinking":
			if block["signature"] != computeSignature(request, history[:i]) {
				err = errors.New("the thinking block is bound to a different conversation")
			}
		case "tool_use":
			err = calls.addCall(asString(block["id"]), asString(block["name"]))
			if asObject(block["input"]) == nil {
				err = errors.New("tool_use.input must be an object")
			}
		case "tool_result":
			err = calls.addResult(asString(block["tool_use_id"]), block["content"], block["is_error"] == true)
			for _, reference := range asObjects(block["content"]) {
				if name := asString(reference["tool_name"]); name != "" && !slices.Contains(request.Tools, name) {
					err = fmt.Errorf("the tool reference %q is not found in tools", name)
				}
			}
		}
		if err != nil {
			return err
		}
	}
	if role == "user" {
		return calls.checkNoPendingCalls()
	}
	return nil
}

func (m *Model) encodeMessagesReply(request *Request, reply Reply, signature string) *encodedReply {
	encoded := new(encodedReply)
	content := []Object{}
	message := Object{
		"id":            m.newID("msg"),
		"type":          "message",
		"role":          "assistant",
		"model":         request.Body["model"],
		"content":       content,
		"stop_reason":   nil,
		"stop_sequence": nil,
		"usage":         Object{"input_tokens": InputTokens, "output_tokens": 1},
	}
	encoded.addEvent(Object{"type": "message_start", "message": message})
	encoded.addEvent(Object{"type": "ping"})
	newDelta := func(kind, field, fragment string) Object {
		return Object{
			"type":  "content_block_delta",
			"index": len(content),
			"delta": Object{"type": kind, field: fragment},
		}
	}
	addItem := func(initial, complete Object, deltas func()) {
		encoded.addEvent(Object{"type": "content_block_start", "index": len(content), "content_block": initial})
		deltas()
		encoded.addEvent(Object{"type": "content_block_stop", "index": len(content)})
		content = append(content, complete)
	}
	addText := func(text string) {
		if text != "" {
			addItem(Object{"type": "text", "text": ""}, Object{"type": "text", "text": text}, func() {
				encoded.addText(text, func(fragment string) Object { return newDelta("text_delta", "text", fragment) })
			})
		}
	}
	if reply.Thinking != "" {
		initial := Object{"type": "thinking", "thinking": "", "signature": ""}
		complete := Object{"type": "thinking", "thinking": reply.Thinking, "signature": signature}
		addItem(initial, complete, func() {
			encoded.addEvent(newDelta("thinking_delta", "thinking", reply.Thinking))
			encoded.addEvent(newDelta("signature_delta", "signature", signature))
		})
	}
	addText(reply.Text)
	for _, block := range reply.Extra {
		addItem(block, block, func() {})
	}
	stop := "end_turn"
	for _, call := range reply.Calls {
		initial := Object{
			"type":   "tool_use",
			"id":     m.newID("toolu"),
			"name":   call.Name,
			"input":  Object{},
			"caller": Object{"type": "direct"},
		}
		complete := initial
		if json.Valid([]byte(call.Arguments)) {
			complete = withMember(initial, "input", json.RawMessage(call.Arguments))
		}
		addItem(initial, complete, func() {
			for _, fragment := range splitFragments(call.Arguments) {
				encoded.addEvent(newDelta("input_json_delta", "partial_json", fragment))
			}
		})
		stop = "tool_use"
	}
	addText(reply.After)
	if reply.Truncated {
		stop = "max_tokens"
	}
	encoded.disconnectAt = len(encoded.events)
	encoded.addEvent(Object{
		"type":  "message_delta",
		"delta": Object{"stop_reason": stop, "stop_sequence": nil},
		"usage": Object{"output_tokens": OutputTokens},
	})
	encoded.addEvent(Object{"type": "message_stop"})
	encoded.body = withMember(withMember(message, "content", content), "stop_reason", stop)
	encoded.body["usage"] = Object{"input_tokens": InputTokens, "output_tokens": OutputTokens}
	return encoded
}
