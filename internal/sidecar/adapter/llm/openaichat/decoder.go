package openaichat

import (
	"errors"
	"slices"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// The values of finish_reason with which calls are released. The later ones are those of compatible servers.
var (
	callStopReasons = []string{"tool_calls", "function_call", "tool_call", "tool_use"}
	stopReasons     = slices.Concat(callStopReasons, []string{"stop", "end_turn", "eos", "eos_token", "STOP"})
)

// contentPartTypes are the types of part that content may have, if it is a list. None can carry a call.
var contentPartTypes = []string{
	"text", "output_text", "refusal", "thinking", "redacted_thinking", "reasoning", "reference", "tool_reference",
	"image_url", "document_url", "file", "audio", "input_audio",
}

// decoder implements provider.Decoder.
type decoder struct {
	provider.DecoderOptions
	response provider.Response
	// calls has the latest streamed call at each index of each choice.
	calls map[*provider.Choice]map[int]*provider.Part
	// fragments has the members of the first choice's deltas that are lists or objects, which only a retry needs.
	fragments []fragment
}

func (d *decoder) GetResponse() *provider.Response { return &d.response }

func (d *decoder) DecodeBody(body *jsontree.Node) ([]provider.Step, error) {
	d.response.Body = body
	return d.response.TakeSteps(d.readBody(body))
}

func (d *decoder) DecodeEvent(event *jsontree.Node) ([]provider.Step, error) {
	return d.response.TakeSteps(d.readEvent(event))
}

func (d *decoder) DecodeEnd(hasEndMarker bool) ([]provider.Step, error) {
	return d.response.TakeSteps(d.endStream(hasEndMarker))
}

// findOrAddChoice returns the alternative with the index of entry.
func (d *decoder) findOrAddChoice(entry *jsontree.Node) (*provider.Choice, error) {
	index, _ := entry.GetTyped("index", "a number", '0').Integer()
	for _, choice := range d.response.Choices {
		if choice.Message.Choice == index {
			return choice, nil
		}
	}
	return d.response.AddChoice(index)
}

// addText adds a choice's part to the response once message has text.
func (d *decoder) addText(choice *provider.Choice, message *jsontree.Node) error {
	content := message.GetTyped("content", "a string or an array", '"', '[')
	for _, part := range content.Items() {
		if kind := part.GetString("type"); !part.HasKind('"') && !slices.Contains(contentPartTypes, kind) {
			return provider.NewUnknownTypeError("a content part", kind)
		}
	}
	if choice.Message.Role == provider.RoleText || isEmpty(content) && message.GetString("refusal") == "" {
		return nil
	}
	choice.Message.Role = provider.RoleText
	return d.response.AddPart(choice.Message)
}

// readCitations infers a web search if object, a completion, chunk, message or delta, cites its results.
func (d *decoder) readCitations(object *jsontree.Node) {
	isURLCitation := func(annotation *jsontree.Node) bool { return annotation.Get("type").Text() == "url_citation" }
	if len(d.Names.VendorTools) > 0 {
		return // Such a tool is the search, and is already recorded.
	}
	if len(object.Get("citations").Items())+len(object.Get("search_results").Items()) > 0 ||
		slices.ContainsFunc(object.Get("annotations").Items(), isURLCitation) {
		d.response.InferCall(provider.WebSearch)
	}
}

// isEmpty reports whether value is absent or a zero value, as servers send for a member that they do not use.
func isEmpty(value *jsontree.Node) bool {
	isZero := func(value *jsontree.Node) bool { return value.HasKind('n') || string(value.Bytes()) == `""` }
	switch {
	case value.HasKind('['):
		return len(value.Items()) == 0
	case value.HasKind('{'):
		return !slices.ContainsFunc(value.Members(), func(member *jsontree.Node) bool { return !isZero(member) })
	}
	return value == nil || isZero(value)
}

func isLegacyCall(call *provider.Part) bool { return call.Value.Get("id") == nil }

// readCall reads an entry of tool_calls, or a function_call.
func readCall(p *provider.Part, legacy bool) error {
	details := p.Value
	kind := "function"
	if !legacy {
		kind = getToolType(p.Value)
		details = p.Value.GetObject(kind)
		provider.EnsureID(p.Value, "id")
		// Some clients dispatch on the type, and others on which member is present.
		if kind != "function" && kind != "custom" || isEmpty(details) ||
			!isEmpty(p.Value.Get("function")) && !isEmpty(p.Value.Get("custom")) {
			return provider.NewUnknownTypeError("a tool call", kind)
		}
	}
	p.Role = provider.RoleCall
	p.ID = p.Value.GetString("id")
	p.Tool = details.GetString("name")
	if legacy {
		p.Value.Remove("id")
		p.ID = formatLegacyCallID(p.Tool)
	}
	if kind == "custom" {
		p.ReadArgumentsFromMembers(details, "input")
	} else {
		p.ReadArgumentsFromString(details)
	}
	return p.Value.Err()
}

func (d *decoder) readBody(body *jsontree.Node) error {
	entries := body.GetArray("choices").Items()
	if len(entries) == 0 {
		return provider.NewBodyError(body, "the body is not a chat completion: choices is missing or empty")
	}
	d.response.ID = body.GetString("id")
	d.response.Usage = body.GetObject("usage")
	d.readCitations(body)
	for i, entry := range entries {
		choice, err := d.findOrAddChoice(entry)
		if err != nil {
			return err
		}
		choice.Message.Value = entry.GetObject("message")
		if choice.Message.Value == nil || len(d.response.Choices) != i+1 {
			return errors.New("a choice has no message, or a duplicate index")
		}
		d.readCitations(choice.Message.Value)
		entry.Remove("delta")
		choice.Entry = entry
		if err := d.addText(choice, choice.Message.Value); err != nil {
			return err
		}
		values := slices.Clone(choice.Message.Value.GetArray("tool_calls").Items())
		legacy := choice.Message.Value.GetObject("function_call")
		if !isEmpty(legacy) {
			values = append(values, legacy)
		}
		for _, value := range values {
			p := &provider.Part{Value: value, Choice: choice.Message.Choice}
			if err := readCall(p, value == legacy); err != nil {
				return err
			}
			if err := d.response.AddCompletePart(p); err != nil {
				return err
			}
		}
		d.readFinishReason(choice, entry.GetString("finish_reason"))
	}
	return nil
}

// readFinishReason interrupts the response if a choice with calls has a finish_reason that releases none. Without
// a reason, only the arguments can show that each call is complete.
func (d *decoder) readFinishReason(choice *provider.Choice, reason string) {
	choice.StopReason = reason
	for _, call := range d.response.ListCalls() {
		isComplete := len(call.Arguments) == 0 || call.Arguments.IsValid()
		if call.Choice == choice.Message.Choice &&
			(provider.IsInterruption(reason, stopReasons) || reason == "" && !isComplete) {
			d.response.MarkInterrupted(reason)
			return
		}
	}
}

func hasCalls(response *provider.Response, choice *provider.Choice) bool {
	return slices.ContainsFunc(response.Parts, func(p *provider.Part) bool {
		return p.Role == provider.RoleCall && p.Choice == choice.Message.Choice
	})
}
