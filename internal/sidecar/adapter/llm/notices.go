package llm

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

func (o *output) addDenials(calls []provider.DeniedCall) {
	o.diverged = true
	for _, call := range calls {
		o.Notices = append(o.Notices, call.Details)
	}
}

// replaceBufferedParts emits a notice instead of the buffered parts.
func (o *output) replaceBufferedParts(calls []provider.DeniedCall, willRetry bool) {
	o.addDenials(calls)
	for _, p := range o.Latest.Parts {
		// A provider-run call is kept, because its result may be in the next response.
		if o.isBuffered(p) && willRetry && (p.Role == provider.RoleHosted || p.Role == provider.RoleOther) {
			o.emitPart(p)
		}
	}
	if !o.structured || !willRetry {
		o.emitNotices(calls, willRetry)
	}
}

// replaceCallsInOrder emits the buffered parts, with notices instead of calls. The parts keep their order, because
// OpenAI pairs each reasoning item with the item after it.
func (o *output) replaceCallsInOrder(calls []provider.DeniedCall) {
	o.addDenials(calls)
	consecutiveCount := 0
	for _, p := range o.Latest.Parts {
		switch {
		case p.Role == provider.RoleCall:
			consecutiveCount++
		case o.isBuffered(p) && p.Closed && p.Role != provider.RoleThinking:
			o.emitNotices(calls[:consecutiveCount], true)
			calls = calls[consecutiveCount:]
			consecutiveCount = 0
			o.emitPart(p)
		}
	}
	o.emitNotices(calls, false)
}

// emitNotices adds the denials to the agent's history, which will lack the hidden turns. A later request then needs
// no state from this sidecar.
func (o *output) emitNotices(calls []provider.DeniedCall, moreFollows bool) {
	for calls = slices.Clone(calls); len(calls) > 0; {
		choice := calls[0].Choice
		var lines []string
		calls = slices.DeleteFunc(calls, func(call provider.DeniedCall) bool {
			if call.Choice == choice {
				lines = append(lines, call.NoticeText)
			}
			return call.Choice == choice
		})
		text := strings.Join(lines, "\n")
		if !o.structured && o.endsInText(choice) {
			text = "\n\n" + text
		}
		if moreFollows {
			text += "\n\n"
		}
		notice := &provider.Part{Value: o.encoder.NewNotice(text, o.structured), Choice: choice, Closed: true}
		notice.Role = provider.RoleNotice
		o.emitPart(notice)
	}
}

// endsInText reports whether a notice needs a separator from the model's text, to which clients concatenate it.
func (o *output) endsInText(choice int) bool {
	for _, p := range slices.Backward(o.Parts) {
		if p.Choice == choice && (p.Role == provider.RoleText || p.Role == provider.RoleNotice) {
			return p.Role == provider.RoleText
		}
	}
	return false
}
