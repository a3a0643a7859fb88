package openairesponses

import (
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// GetMessages returns the request's input items, after expanding the string shorthand.
func (api) GetMessages(body *jsontree.Node) *jsontree.Node {
	if input := body.Get("input"); input == nil {
		body.Set("input", jsontree.List())
	} else if input.HasKind('"') {
		input.Replace(jsontree.List(jsontree.NewObject("role", "user", "content", input)))
	}
	return body.Get("input")
}

func (api) ReadThread(body *jsontree.Node) provider.Thread {
	thread := provider.Thread{Stored: !body.Get("store").HasKind('f'), PreviousID: body.Get("previous_response_id")}
	if conversation := body.Get("conversation"); conversation != nil {
		thread.Stored = true
		thread.IsConversation = true
		thread.PreviousID = conversation
		if conversation.HasKind('{') {
			thread.PreviousID = conversation.Get("id")
		}
	}
	return thread
}

func newShellError(text string) any {
	outcome := jsontree.NewObject("type", "exit", "exit_code", 1)
	return jsontree.List(jsontree.NewObject("stdout", "", "stderr", text, "outcome", outcome))
}

// newBlankScreenshot returns one white pixel: the result of a computer call must be an image.
func newBlankScreenshot(string) any {
	return jsontree.NewObject("type", "computer_screenshot", "image_url", "data:image/png;base64,"+
		"iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==")
}

func (api) BuildErrorResults(calls []provider.DeniedCall) []*jsontree.Node {
	var outputs, notices []*jsontree.Node
	for _, call := range calls {
		kind := call.Value.GetString("type")
		text := call.ErrorText
		output := jsontree.NewObject("type", kind+"_output", "call_id", call.ID, "output", text)
		switch kind {
		case "local_shell_call":
			output = jsontree.NewObject("type", kind+"_output", "id", call.ID, "output", text)
		case "shell_call":
			output.Set("output", newShellError(text))
		case "apply_patch_call":
			output.Set("status", "failed")
		case "computer_call":
			output.Set("output", newBlankScreenshot(text))
		case "tool_search_call":
			output = jsontree.NewObject("type", "tool_search_output", "call_id", call.ID, "execution", "client",
				"tools", jsontree.List())
		}
		outputs = append(outputs, output)
		if kind == "computer_call" || kind == "tool_search_call" {
			notices = append(notices, jsontree.NewObject("role", "user", "content", call.NoticeText))
		}
	}
	return append(outputs, notices...)
}

// PrepareRetry appends the denied response to the input, so that the last response's history is complete whether or
// not the provider stored the earlier ones. Only a conversation already contains it.
func (a api) PrepareRetry(body *jsontree.Node, response *provider.Response, errorResults []*jsontree.Node) bool {
	thread := a.ReadThread(body)
	if thread.IsConversation {
		body.Set("input", errorResults)
		return true
	}
	input := a.GetMessages(body)
	unpaired := false
	for _, p := range response.Parts {
		item := jsontree.New(p.Value)
		switch kind := item.GetString("type"); {
		case kind == "reasoning" && !thread.Stored && item.Get("encrypted_content") == nil:
			// The provider has not stored this item, and would require it before an item that has an id.
			unpaired = true
			continue
		case kind == "function_call":
			item.Set("arguments", string(p.GetValidArguments()))
		}
		if unpaired && p.Role != provider.RoleHosted {
			item.Remove("id")
		}
		input.AppendItems(item)
	}
	input.AppendItems(errorResults...)
	return true
}
