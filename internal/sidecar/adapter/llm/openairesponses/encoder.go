package openairesponses

import (
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// encoder implements provider.Encoder.
type encoder struct {
	// nextSequenceNumber is the sequence_number of the next event.
	nextSequenceNumber int
	// isBuffered is set if startEvents, the first events, are added only when the last response's id is known.
	isBuffered  bool
	startEvents []*jsontree.Node

	mayBeReferenced bool
}

func (e *encoder) appendNumberedEvent(pending []byte, event *jsontree.Node) []byte {
	event.Set("sequence_number", e.nextSequenceNumber)
	e.nextSequenceNumber++
	return provider.AppendTypedEvent(pending, event)
}

func (e *encoder) AppendResponseEvent(pending []byte, event *jsontree.Node, output provider.Output) []byte {
	if response := event.GetObject("response"); len(response.GetArray("output").Items()) > 0 {
		response.Set("output", output.ListValues())
	}
	if !e.isBuffered && !output.IsRetried() {
		return e.appendNumberedEvent(pending, event)
	}
	// At most response.created, response.queued and response.in_progress precede the first item.
	if e.isBuffered && e.nextSequenceNumber == len(e.startEvents) && len(e.startEvents) < 3 && !output.IsRetried() {
		e.startEvents = append(e.startEvents, event)
		e.nextSequenceNumber++
	}
	return pending
}

func (e *encoder) AppendPartEvent(pending []byte, event *jsontree.Node, index int) []byte {
	event.Set("output_index", index)
	return e.appendNumberedEvent(pending, event)
}

func (e *encoder) AppendLastPart(pending []byte, output provider.Output) []byte {
	index := len(output.Parts) - 1
	item := output.Parts[index].Value
	send := func(kind string, pairs ...any) {
		event := jsontree.NewObject(append([]any{"type", "response." + kind}, pairs...)...)
		pending = e.AppendPartEvent(pending, event, index)
	}
	// sendText sends a string field as one delta.
	sendText := func(kind, field string, container *jsontree.Node, pairs ...any) {
		pairs = append(pairs, "item_id", item.Get("id"))
		send(kind+".delta", append([]any{"delta", container.Get(field)}, pairs...)...)
		send(kind+".done", append([]any{field, container.Get(field)}, pairs...)...)
	}
	switch item.GetString("type") {
	case "function_call":
		send("output_item.added", "item", item.WithMembers("arguments", "", "status", "in_progress"))
		sendText("function_call_arguments", "arguments", item, "name", item.Get("name"))
	case "custom_tool_call":
		send("output_item.added", "item", item.WithMembers("input", ""))
		sendText("custom_tool_call_input", "input", item)
	case "message":
		send("output_item.added", "item", item.WithMembers("content", jsontree.List(), "status", "in_progress"))
		for i, content := range item.GetArray("content").Items() {
			kind := "output_text"
			field := "text"
			if content.GetString("type") == "refusal" {
				kind = "refusal"
				field = "refusal"
			}
			send("content_part.added", "item_id", item.Get("id"), "content_index", i,
				"part", content.WithMembers(field, ""))
			sendText(kind, field, content, "content_index", i, "logprobs", jsontree.List())
			send("content_part.done", "item_id", item.Get("id"), "content_index", i, "part", content)
		}
	default:
		send("output_item.added", "item", item)
	}
	send("output_item.done", "item", item)
	return pending
}

// AppendError sends the details twice: the API documents them at the top level, and the SDKs raise on a member
// "error".
func (e *encoder) AppendError(pending []byte, body *jsontree.Node) []byte {
	if detail := body.Get("error"); body.Get("type") == nil {
		body = jsontree.NewObject("type", "error", "code", detail.Get("code"), "message", detail.Get("message"),
			"param", nil, "error", detail)
	}
	return e.appendNumberedEvent(pending, body)
}

func (e *encoder) AppendEnd(pending []byte, output provider.Output) []byte {
	event := output.Latest.Body
	response := event.GetObject("response")
	setOutput(response, output)
	if e.startEvents != nil {
		var start []byte
		for i, startEvent := range e.startEvents {
			startEvent.GetObject("response").Set("id", output.Latest.ID)
			startEvent.Set("sequence_number", i)
			start = provider.AppendTypedEvent(start, startEvent)
		}
		pending = append(start, pending...)
	} else if output.IsRetried() {
		// SDKs reject a stream whose id changes.
		response.Set("id", output.First.ID)
	}
	if output.Denied && !output.Latest.Interrupted {
		event.Set("type", "response.completed")
	}
	return e.appendNumberedEvent(pending, event)
}

func (e *encoder) EncodeBody(output provider.Output) []byte {
	setOutput(output.Latest.Body, output)
	return output.Latest.Body.Bytes()
}

// setOutput replaces the items of response with those that the agent has received.
func setOutput(response *jsontree.Node, output provider.Output) {
	response.Set("output", output.ListValues())
	output.AddNotices(response)
	if output.IsRetried() || output.Denied {
		response.Remove("output_text")
	}
	if output.Denied && !output.Latest.Interrupted {
		response.Set("status", "completed")
		response.Set("incomplete_details", nil)
	}
}

func (e *encoder) NewNotice(text string, asRefusal bool) *jsontree.Node {
	return newNotice(text, asRefusal, e.mayBeReferenced)
}
