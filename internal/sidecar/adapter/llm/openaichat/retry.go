package openaichat

import (
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

func (api) ReadThread(*jsontree.Node) provider.Thread { return provider.Thread{} }

func (api) GetMessages(body *jsontree.Node) *jsontree.Node { return body.GetArray("messages") }

func (api) BuildErrorResults(calls []provider.DeniedCall) []*jsontree.Node {
	errorResults := make([]*jsontree.Node, len(calls))
	for i, call := range calls {
		if isLegacyCall(call.Part) {
			errorResults[i] = jsontree.NewObject("role", "function", "name", call.Tool, "content", call.ErrorText)
		} else {
			errorResults[i] = jsontree.NewObject("role", "tool", "tool_call_id", call.ID, "content", call.ErrorText)
		}
	}
	return errorResults
}

func (a api) PrepareRetry(body *jsontree.Node, response *provider.Response, errorResults []*jsontree.Node) bool {
	// Each of several choices would need a conversation of its own.
	if len(response.Choices) > 1 {
		return false
	}
	message := response.Choices[0].Message.Value.WithMembers("role", "assistant")
	message.Remove("annotations", "audio", "tool_calls", "function_call")
	var toolCalls []*jsontree.Node
	for _, call := range response.ListCalls() {
		if call.Value.GetString("type") != "custom" {
			call.SetArguments(call.GetValidArguments())
		}
		if isLegacyCall(call) {
			message.Set("function_call", call.Value)
		} else {
			toolCalls = append(toolCalls, call.Value)
		}
	}
	if toolCalls != nil {
		message.Set("tool_calls", toolCalls)
	}
	messages := a.GetMessages(body)
	messages.AppendItems(message)
	messages.AppendItems(errorResults...)
	return true
}
