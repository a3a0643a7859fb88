package console

import (
	"strconv"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// buildUsagePreview summarizes the result of a request to a model, which has no arguments to show.
func buildUsagePreview(result *audit.Record) []previewField {
	preview := []previewField{}
	add := func(name, text string) {
		preview = append(preview, previewField{Name: name, Text: markText(truncatePreview(text), textutil.EscapeLine)})
	}
	if usage := result.Usage; usage != nil {
		prefix := ""
		if usage.Estimated {
			prefix = "about "
		}
		add("input tokens", prefix+strconv.Itoa(usage.InputTokens))
		add("output tokens", prefix+strconv.Itoa(usage.OutputTokens))
	}
	if result.StopReason != "" {
		add("stop reason", result.StopReason)
	}
	return preview
}
