package openaichat

import (
	"bytes"
	"net/http"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// addUsageOption makes the streaming request in body ask for its usage, which the API otherwise omits.
func addUsageOption(body *jsontree.Node, request *provider.Request) {
	request.AddUsageOption = nil
	if body.GetObject("stream_options").GetBool("include_usage") {
		return
	}
	body.EnsureObject("stream_options").Set("include_usage", true)
	request.HidesUsage = true
	request.RemoveUsageOption = removeUsageOption
}

// removeUsageOption removes include_usage from body if rejection names stream_options, and reports whether it did.
func removeUsageOption(body *jsontree.Node, rejection *provider.Error) bool {
	isInvalid := rejection.Status == http.StatusBadRequest || rejection.Status == http.StatusUnprocessableEntity
	if !isInvalid || !bytes.Contains(rejection.Body, []byte("stream_options")) {
		return false
	}
	options := body.GetObject("stream_options")
	options.Remove("include_usage")
	if len(options.Members()) == 0 {
		body.Remove("stream_options")
	}
	return true
}
