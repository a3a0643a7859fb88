package anthropic

import (
	"net/http"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// errThreadNotFound is the provider's own error for requesting the full conversation, which the SDKs then send.
var errThreadNotFound = &provider.Error{
	Status: http.StatusNotFound, Reason: policy.Unavailable, Code: "thread_not_found",
	Message: `The tools of this thread cannot be checked. ` +
		`Send the whole conversation with thread: {"type": "create"}.`,
}

func (api) ReadThread(body *jsontree.Node) provider.Thread {
	thread := body.GetObject("thread")
	return provider.Thread{
		Stored: thread != nil, StoresTools: true, PreviousID: thread.Get("previous_message_id"),
		NotFound: errThreadNotFound,
	}
}

func (api) GetMessages(body *jsontree.Node) *jsontree.Node { return body.GetArray("messages") }

func (api) BuildErrorResults(calls []provider.DeniedCall) []*jsontree.Node {
	var results []*jsontree.Node
	for _, call := range calls {
		result := jsontree.NewObject("type", "tool_result", "tool_use_id", call.ID, "content", call.ErrorText,
			"is_error", true)
		if toolset := call.Value.Get("toolset_name"); toolset != nil {
			result.Set("toolset_name", toolset)
		}
		results = append(results, result)
	}
	return jsontree.List(jsontree.NewObject("role", "user", "content", results))
}

func (a api) PrepareRetry(body *jsontree.Node, response *provider.Response, errorResults []*jsontree.Node) bool {
	if a.ReadThread(body).Stored {
		body.Set("thread", jsontree.NewObject("type", "continue", "previous_message_id", response.ID))
		body.Set("messages", errorResults)
		// The thread stores these fields, and the provider rejects a request that repeats them.
		body.Remove("system", "tools")
		return true
	}
	var content []*jsontree.Node
	for _, p := range response.Parts {
		switch {
		case p.Role == provider.RoleCall:
			content = append(content, p.Value.WithMembers("input", p.GetValidArguments()))
		case p.Role != provider.RoleText || strings.TrimSpace(p.Value.GetString("text")) != "":
			// The API returns blank text blocks, but rejects them in a request.
			content = append(content, p.Value)
		}
	}
	messages := a.GetMessages(body)
	messages.AppendItems(jsontree.NewObject("role", "assistant", "content", content))
	messages.AppendItems(errorResults...)
	return true
}
