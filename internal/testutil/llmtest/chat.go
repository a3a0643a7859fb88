package llmtest

import (
	"cmp"
	"errors"
	"fmt"
)

func (m *Model) parseChatRequest(request *Request) (func(Reply) *encodedReply, error) {
	body := request.Body
	for _, name := range []string{"messages", "tools", "functions"} {
		if (body[name] != nil || name == "messages") && len(asObjects(body[name])) == 0 {
			return nil, fmt.Errorf("%s must not be empty", name)
		}
	}
	if body["parallel_tool_calls"] != nil && body["tools"] == nil {
		return nil, errors.New("parallel_tool_calls is only allowed when tools are specified")
	}
	definitions := asObjects(body["functions"])
	for _, tool := range asObjects(body["tools"]) {
		definitions = append(definitions, asObject(tool[cmp.Or(asString(tool["type"]), "function")]))
	}
	for _, definition := range definitions {
		name := asString(definition["name"])
		if err := request.addTool(name, definition["parameters"], definition["strict"] == true); err != nil {
			return nil, err
		}
	}
	chosenTool := asString(asObject(asObject(body["tool_choice"])["function"])["name"])
	if err := request.checkToolChoice(chosenTool); err != nil {
		return nil, err
	}
	if err := request.checkAllowedTools(asObject(body["tool_choice"])["allowed_tools"]); err != nil {
		return nil, err
	}
	calls := newCallTracker(request)
	for i, message := range asObjects(body["messages"]) {
		if err := checkChatMessage(calls, message); err != nil {
			return nil, fmt.Errorf("messages[%d]: %w", i, err)
		}
	}
	return func(reply Reply) *encodedReply { return m.encodeChatReply(request, reply) }, calls.checkNoPendingCalls()
}

func checkChatMessage(calls *callTracker, message Object) error {
	switch role := asString(message["role"]); role {
	case "tool":
		return calls.addResult(asString(message["tool_call_id"]), message["content"], false)
	case "function":
		return calls.addResult(asString(message["name"]), message["content"], false)
	case "system", "developer", "user", "assistant":
		err := calls.addText(role, message["content"])
		entries := asObjects(message["tool_calls"])
		legacy := asObject(message["function_call"])
		isEmpty := legacy == nil && message["content"] == nil && message["refusal"] == nil
		if len(entries) == 0 && (message["tool_calls"] != nil || isEmpty) {
			return errors.New("a message needs content, or tool_calls that are not empty")
		}
		for _, entry := range entries {
			definition := asObject(entry[cmp.Or(asString(entry["type"]), "function")])
			err = errors.Join(err, calls.addCall(asString(entry["id"]), asString(definition["name"])))
		}
		if legacy != nil {
			err = errors.Join(err, calls.addCall(asString(legacy["name"]), asString(legacy["name"])))
		}
		return err
	default:
		return fmt.Errorf("invalid role %q", role)
	}
}

// encodeChatReply repeats reply in each of the request's n choices. It uses the legacy function_call
// field if the request has functions.
func (m *Model) encodeChatReply(request *Request, reply Reply) *encodedReply {
	encoded := new(encodedReply)
	envelope := Object{
		"id":      m.newID("chatcmpl"),
		"object":  "chat.completion.chunk",
		"created": 1,
		"model":   request.Body["model"],
	}
	count, _ := request.Body["n"].(float64)
	var choices []Object
	for index := range max(int(count), 1) {
		newChunk := func(delta Object, reason any) Object {
			return withMember(envelope, "choices", []Object{{"index": index, "delta": delta, "finish_reason": reason}})
		}
		message := Object{"role": "assistant", "content": nil, "refusal": nil}
		encoded.addEvent(newChunk(Object{"role": "assistant", "content": nil}, nil))
		addText := func(text string) {
			if text != "" {
				message["content"] = asString(message["content"]) + text
				encoded.addText(text, func(fragment string) Object {
					return newChunk(Object{"content": fragment}, nil)
				})
			}
		}
		addText(reply.Text)
		reason := m.addChatCalls(request, reply, message, func(delta Object) {
			encoded.addEvent(newChunk(delta, nil))
		})
		addText(reply.After)
		if reply.Truncated {
			reason = "length"
		}
		encoded.disconnectAt = len(encoded.events)
		encoded.addEvent(newChunk(Object{}, reason))
		choices = append(choices, Object{"index": index, "message": message, "finish_reason": reason, "logprobs": nil})
	}
	usage := Object{
		"prompt_tokens":     InputTokens,
		"completion_tokens": OutputTokens,
		"total_tokens":      InputTokens + OutputTokens,
	}
	if asObject(request.Body["stream_options"])["include_usage"] == true {
		encoded.addEvent(withMember(withMember(envelope, "choices", []Object{}), "usage", usage))
	}
	encoded.body = withMember(envelope, "object", "chat.completion")
	encoded.body["choices"] = choices
	encoded.body["usage"] = usage
	return encoded
}

func (m *Model) addChatCalls(request *Request, reply Reply, message Object, send func(delta Object)) (reason string) {
	if request.Body["functions"] != nil && len(reply.Calls) > 0 {
		call := reply.Calls[0]
		message["function_call"] = Object{"name": call.Name, "arguments": call.Arguments}
		send(Object{"function_call": Object{"name": call.Name, "arguments": ""}})
		for _, fragment := range splitFragments(call.Arguments) {
			send(Object{"function_call": Object{"arguments": fragment}})
		}
		return "function_call"
	}
	var entries []Object
	sendDelta := func(entry Object) { send(Object{"tool_calls": []Object{withMember(entry, "index", len(entries))}}) }
	for _, entry := range reply.Extra {
		sendDelta(entry)
		entries = append(entries, entry)
	}
	for _, call := range reply.Calls {
		entry := Object{
			"id":       m.newID("call"),
			"type":     "function",
			"function": Object{"name": call.Name, "arguments": ""},
		}
		sendDelta(entry)
		for _, fragment := range splitFragments(call.Arguments) {
			sendDelta(Object{"function": Object{"arguments": fragment}})
		}
		entries = append(entries,
			withMember(entry, "function", Object{"name": call.Name, "arguments": call.Arguments}))
	}
	if entries == nil {
		return "stop"
	}
	message["tool_calls"] = entries
	return "tool_calls"
}
