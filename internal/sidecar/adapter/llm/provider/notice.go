package provider

import (
	"fmt"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// DeniedCall is a call that was not released.
type DeniedCall struct {
	*Part
	// ErrorText is the result for the model, and NoticeText is the same for use outside a result.
	ErrorText, NoticeText string
	// Details is the entry of Output.Notices.
	Details *jsontree.Node
}

// NewDeniedCall describes denied, which is nil for a delegated call that is withheld with the others.
//
// A notice is [Toolremit did not run "TOOL". TEXT {"remit":{FIELDS}}]. Its end cannot occur earlier, so an
// application can find it in text that a framework has concatenated.
func NewDeniedCall(call *Part, denied *denial.Denial) DeniedCall {
	text := "This call was not run, because another call in the same turn was denied. It may be repeated."
	instruction := ""
	fields := jsontree.NewObject()
	if denied != nil {
		text = fmt.Sprintf("%s: %s", denied.Reason, denied.Message)
		fields.Set("reason", string(denied.Reason))
	}
	if denied != nil && denied.Confirmation != "" {
		fields.Set("confirmation", denied.Confirmation)
		if denied.Confirm != "" {
			fields.Set("confirm", string(denied.Confirm))
		}
		if !strings.Contains(text, denied.Confirmation) {
			text += " The confirmation id is " + denied.Confirmation + "."
		}
		if denied.Reason == policy.ConfirmationRequired {
			instruction = fmt.Sprintf(" Once it is confirmed, call it again with exactly these arguments: %s",
				call.GetValidArguments())
		}
	}
	tool := TruncateName(call.Tool)
	// The escape sequence leaves JSON arguments equal.
	body := strings.ReplaceAll(fmt.Sprintf("%q. %s%s", tool, text, instruction), `{"remit"`, `{"\u0072emit"`)
	return DeniedCall{
		Part:       call,
		ErrorText:  text,
		NoticeText: fmt.Sprintf(`[Toolremit did not run %s {"remit":%s}]`, body, fields.Bytes()),
		Details:    fields.WithMembers("tool", tool, "message", text),
	}
}
