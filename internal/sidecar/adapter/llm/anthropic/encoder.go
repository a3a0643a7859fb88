package anthropic

import (
	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// encoder implements provider.Encoder.
type encoder struct{}

func (encoder) AppendResponseEvent(pending []byte, event *jsontree.Node, _ provider.Output) []byte {
	return provider.AppendTypedEvent(pending, event)
}

func (encoder) AppendPartEvent(pending []byte, event *jsontree.Node, index int) []byte {
	event.Set("index", index)
	return provider.AppendTypedEvent(pending, event)
}

func (encoder) AppendLastPart(pending []byte, output provider.Output) []byte {
	index := len(output.Parts) - 1
	p := output.Parts[index]
	empty := p.Value.WithMembers("text", "")
	delta := jsontree.NewObject("type", "text_delta", "text", p.Value.Get("text"))
	if p.Role == provider.RoleCall {
		empty = p.Value.WithMembers("input", jsontree.NewObject())
		delta = jsontree.NewObject("type", "input_json_delta", "partial_json", string(p.Value.Get("input").Bytes()))
	}
	for _, event := range jsontree.List(
		jsontree.NewObject("type", "content_block_start", "index", index, "content_block", empty),
		jsontree.NewObject("type", "content_block_delta", "index", index, "delta", delta),
		jsontree.NewObject("type", "content_block_stop", "index", index),
	) {
		pending = provider.AppendTypedEvent(pending, event)
	}
	return pending
}

func (encoder) AppendError(pending []byte, body *jsontree.Node) []byte {
	return provider.AppendTypedEvent(pending, body)
}

func (encoder) AppendEnd(pending []byte, output provider.Output) []byte {
	event := output.Latest.Body
	correctStopReason(event.GetObject("delta"), output)
	if output.IsRetried() {
		event.Set("usage", output.Latest.Usage)
	}
	output.AddNotices(event)
	pending = provider.AppendTypedEvent(pending, event)
	return sse.Append(pending, sse.Event{Type: "message_stop", Data: []byte(`{"type":"message_stop"}`)})
}

func (encoder) EncodeBody(output provider.Output) []byte {
	body := output.Latest.Body
	correctStopReason(body, output)
	body.Set("content", output.ListValues())
	output.AddNotices(body)
	return body.Bytes()
}

func (encoder) NewNotice(text string, _ bool) *jsontree.Node {
	return jsontree.NewObject("type", "text", "text", text)
}

// correctStopReason sets the stop reason in stopInfo to end_turn if output has lost its calls.
func correctStopReason(stopInfo *jsontree.Node, output provider.Output) {
	denied := output.Denied && !output.Latest.Interrupted
	if denied || output.CountCalls(0) == 0 && stopInfo.GetString("stop_reason") == "tool_use" {
		stopInfo.Set("stop_reason", "end_turn")
		stopInfo.Set("stop_sequence", nil)
		stopInfo.Remove("stop_details")
	}
}
