package enforcer

import (
	"sync"

	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// RedactionScope selects the rules whose redactions apply to a result.
type RedactionScope int

const (
	// CallRedactions are those of the rules that allowed the call.
	CallRedactions RedactionScope = iota
	// ToolRedactions are those of all current rules for the tool. They do not depend on the call, so a result that
	// an agent resends is redacted in the same way each time, and by every pod.
	ToolRedactions
	// ServerRedactions are for a message that may stem from another call of the server. They add the redactions of
	// its earlier calls, under every policy version.
	ServerRedactions
)

// Origin is the tool call that a result stems from. An empty Tool stands for any call of Server.
type Origin struct {
	Server, Tool string
	// redactor is the tool's when the call began. Deleting a permission must not unmask what it allowed.
	redactor *redact.Redactor
}

// redactionHistory accumulates each server's redactions over all policy versions, because a server can replay a
// message long after the permission for its call was deleted.
type redactionHistory struct {
	mu       sync.Mutex
	byServer map[string]pastRedactions
}

type pastRedactions struct {
	combined *redact.Redactor
	// policyChanged identifies the policy version that was added last.
	policyChanged <-chan struct{}
}

func (h *redactionHistory) getRedactor(server string) *redact.Redactor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byServer[server].combined
}

// SaveOrigin returns the origin of the messages of call, and stores the redactions that apply to them from now on.
func (p *ResultPipeline) SaveOrigin(call *Call) Origin {
	origin := Origin{Server: call.request.Server, Tool: call.Tool}
	if !call.IsFiltered() {
		return origin
	}
	c, h := call.caller, &p.history
	view := c.state.policy.NewView(&c.identity.policyCaller, origin.Server)
	origin.redactor = view.GetRedactor(origin.Tool)
	h.mu.Lock()
	defer h.mu.Unlock()
	if past := h.byServer[origin.Server]; past.policyChanged != c.Changed() {
		if h.byServer == nil {
			h.byServer = map[string]pastRedactions{}
		}
		h.byServer[origin.Server] = pastRedactions{past.combined.Merge(view.GetRedactor("")), c.Changed()}
	}
	return origin
}

func (p *ResultPipeline) selectCallRedactor(call *Call, scope RedactionScope) (*redact.Redactor, *Denial) {
	origin := Origin{Server: call.request.Server}
	switch scope {
	case CallRedactions:
		return call.decision.Redactor, nil
	case ToolRedactions:
		origin.Tool = call.Tool
	case ServerRedactions:
		origin.redactor = call.decision.Redactor
	}
	return p.selectOriginRedactor(call.caller, origin, scope)
}

func (p *ResultPipeline) selectOriginRedactor(
	c *Caller, origin Origin, scope RedactionScope,
) (*redact.Redactor, *Denial) {
	view, denial := c.View(origin.Server)
	if denial != nil {
		return nil, denial
	}
	redactor := origin.redactor.Merge(view.GetRedactor(origin.Tool))
	if scope == ServerRedactions || scope == CallRedactions && origin.Tool == "" {
		redactor = redactor.Merge(p.history.getRedactor(origin.Server))
	}
	return redactor, nil
}

// redactResult returns the redacted Body of result.
func redactResult(result *Result, redactor *redact.Redactor) ([]byte, error) {
	switch {
	case redactor == nil:
		return result.Body, nil
	case result.MapContent != nil:
		return redactContent(result, redactor)
	case result.isJSON():
		return redactor.RedactJSON(result.Body)
	}
	return []byte(redactor.RedactText(string(result.Body))), nil
}

// redactContent redacts each piece of content in an envelope. A value that is masked in one piece is also masked
// where prose repeats it, but not in other fields that equal it.
func redactContent(result *Result, redactor *redact.Redactor) ([]byte, error) {
	var content []strictjson.Raw
	_, err := result.MapContent(result.Body, func(value strictjson.Raw) (strictjson.Raw, error) {
		content = append(content, value)
		return value, nil
	})
	if err != nil {
		return nil, err
	}
	return result.MapContent(result.Body, redactor.WithSelectedValues(strictjson.EncodeArray(content)).RedactJSON)
}

// IsRedacted reports whether any redaction applies to the call's result.
func (call *Call) IsRedacted() bool { return call.decision.Redactor != nil }

// HasRedactableText reports whether the call's redactions would change text, which accompanies its result.
func (call *Call) HasRedactableText(text string) bool {
	return call.decision.Redactor.RedactText(text) != text
}
