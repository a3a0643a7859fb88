package openaichat

import (
	"cmp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// encoder implements provider.Encoder.
type encoder struct{}

func (encoder) AppendResponseEvent(pending []byte, chunk *jsontree.Node, output provider.Output) []byte {
	// All chunks must share the id of the first.
	if output.IsRetried() && output.First.Start.GetString("id") != "" {
		chunk.Set("id", output.First.Start.Get("id"))
	}
	return sse.Append(pending, sse.Event{Data: chunk.Bytes()})
}

// AppendPartEvent adds nothing: text is in the response's events, and a call's events are synthesized.
func (encoder) AppendPartEvent(pending []byte, _ *jsontree.Node, _ int) []byte { return pending }

// newChunk returns a copy of template, or of the first chunk if that is nil, with other choices and no usage.
func newChunk(output provider.Output, template *jsontree.Node, choices ...*jsontree.Node) *jsontree.Node {
	chunk := cmp.Or(template, output.First.Start).WithMembers("choices", choices)
	chunk.Remove("usage", "obfuscation")
	return chunk
}

func (e encoder) AppendLastPart(pending []byte, output provider.Output) []byte {
	p := output.Parts[len(output.Parts)-1]
	delta := p.Value
	if p.Role == provider.RoleCall && isLegacyCall(p) {
		delta = jsontree.NewObject("function_call", p.Value)
	} else if p.Role == provider.RoleCall {
		call := p.Value.WithMembers("index", output.CountCalls(p.Choice)-1)
		delta = jsontree.NewObject("tool_calls", jsontree.List(call))
	}
	entry := jsontree.NewObject("index", p.Choice, "delta", delta, "finish_reason", nil)
	return e.AppendResponseEvent(pending, newChunk(output, nil, entry), output)
}

func (encoder) AppendError(pending []byte, body *jsontree.Node) []byte {
	return sse.Append(pending, sse.Event{Data: body.Bytes()})
}

func (e encoder) AppendEnd(pending []byte, output provider.Output) []byte {
	var chunks []*jsontree.Node
	for _, choice := range output.Latest.Choices {
		reason := getStopReason(choice, output)
		if reason == "" && output.CountCalls(choice.Message.Choice) > 0 {
			reason = "tool_calls"
		}
		if choice.Finished || reason == "" {
			continue
		}
		entry := jsontree.NewObject("index", choice.Message.Choice)
		if reason == choice.StopReason {
			entry = choice.Entry
		}
		entry = entry.WithMembers("delta", jsontree.NewObject(), "finish_reason", reason)
		entry.Remove("logprobs")
		chunks = append(chunks, newChunk(output, choice.FinalEvent, entry))
	}
	if latest := output.Latest; latest.Body != nil {
		chunks = append(chunks, newChunk(output, latest.Body).WithMembers("usage", latest.Usage))
	}
	if output.Notices != nil && len(chunks) > 0 {
		output.AddNotices(chunks[len(chunks)-1])
	}
	for _, chunk := range chunks {
		pending = e.AppendResponseEvent(pending, chunk, output)
	}
	return sse.Append(pending, sse.Event{Data: []byte("[DONE]")})
}

// EncodeBody edits the latest response, in which released calls are already filled in.
func (encoder) EncodeBody(output provider.Output) []byte {
	for _, choice := range output.Latest.Choices {
		if reason := getStopReason(choice, output); reason != choice.StopReason {
			choice.Entry.Set("finish_reason", reason)
		}
		if output.Denied {
			choice.Message.Value.Remove("tool_calls", "function_call")
		}
		if output.Denied || output.IsRetried() {
			joinText(choice.Message, output.Parts, "content")
			joinText(choice.Message, output.Parts, "refusal")
		}
	}
	output.AddNotices(output.Latest.Body)
	return output.Latest.Body.Bytes()
}

// joinText sets field of message to the concatenation of that field in the parts of the same choice.
func joinText(message *provider.Part, parts []*provider.Part, field string) {
	var text strings.Builder
	var items []*jsontree.Node
	isList := false
	for _, p := range parts {
		value := p.Value.Get(field)
		switch {
		case p.Role == provider.RoleCall || p.Choice != message.Choice || isEmpty(value):
		case value.HasKind('['):
			isList = true
			items = append(items, value.Items()...)
		default:
			text.WriteString(value.Text())
			items = append(items, jsontree.NewObject("type", "text", "text", value))
		}
	}
	if isList {
		message.Value.Set(field, items)
	} else if text.Len() > 0 {
		message.Value.Set(field, text.String())
	}
}

func (encoder) NewNotice(text string, asRefusal bool) *jsontree.Node {
	if asRefusal {
		return jsontree.NewObject("refusal", text)
	}
	return jsontree.NewObject("content", text)
}

func getStopReason(choice *provider.Choice, output provider.Output) string {
	if output.CountCalls(choice.Message.Choice) > 0 {
		return choice.StopReason
	}
	if choice.StopReason == "" && hasCalls(output.Latest, choice) {
		return "stop"
	}
	return getStopReasonWithoutCalls(choice)
}

// getStopReasonWithoutCalls returns the finish_reason of a choice in which the agent gets no call.
func getStopReasonWithoutCalls(choice *provider.Choice) string {
	if slices.Contains(callStopReasons, choice.StopReason) {
		return "stop"
	}
	return choice.StopReason
}
