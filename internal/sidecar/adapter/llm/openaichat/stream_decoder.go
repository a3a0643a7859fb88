package openaichat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

func (d *decoder) readEvent(chunk *jsontree.Node) error {
	if detail := chunk.Get("error"); detail != nil {
		return provider.NewEventError(jsontree.NewObject("error", detail))
	}
	entries := chunk.GetArray("choices")
	if entries == nil && chunk.Get("usage") == nil {
		return errors.New("an event is not a chat completion chunk")
	}
	if d.response.Start.GetString("id") == "" {
		d.response.Start = chunk
	}
	d.readCitations(chunk)
	if usage := chunk.GetObject("usage"); d.HidesUsage && usage == nil {
		chunk.Remove("usage")
	} else if d.HidesUsage && len(entries.Items()) == 0 {
		d.response.Usage = jsontree.New(usage)
		return nil
	}
	var err error
	relay := len(entries.Items()) == 0 && chunk.Get("usage") == nil
	entries.FilterChildren(func(entry *jsontree.Node) bool {
		hasContent, entryErr := d.readChoiceEntry(entry, chunk)
		relay = relay || hasContent
		err = errors.Join(err, entryErr)
		return hasContent
	})
	if usage := chunk.GetObject("usage"); usage != nil {
		// It must come last, and count every response.
		d.response.Usage = jsontree.New(usage)
		if d.calls != nil || d.IsRetry {
			chunk.Set("usage", nil)
			d.response.Body = chunk
		} else {
			relay = true
		}
	}
	if err == nil && relay {
		d.response.AddResponseEvent(chunk)
	}
	return err
}

// readChoiceEntry removes the calls from one choice of a chunk, and reports whether the remainder must be sent.
func (d *decoder) readChoiceEntry(entry, chunk *jsontree.Node) (hasContent bool, err error) {
	choice, err := d.findOrAddChoice(entry)
	if err != nil {
		return false, err
	}
	entry.Remove("message")
	delta := entry.GetObject("delta")
	d.readCitations(delta)
	for _, fragment := range delta.GetArray("tool_calls").Items() {
		// Some compatible APIs give no index.
		index, _ := fragment.GetTyped("index", "a number", '0').Integer()
		if index < 0 {
			return false, errors.New("a tool call has a negative index")
		}
		if isEmpty(fragment.Get("id")) && isEmpty(fragment.Get("function")) && isEmpty(fragment.Get("custom")) &&
			d.calls[choice][index] == nil {
			continue
		}
		if err := d.readFragment(choice, index, fragment); err != nil {
			return false, err
		}
	}
	if fragment := delta.GetObject("function_call"); !isEmpty(fragment) {
		if err := d.readFragment(choice, legacyIndex, fragment); err != nil {
			return false, err
		}
	}
	delta.Remove("tool_calls", "function_call")
	if d.IsRetry {
		// SDKs join the strings of all deltas, this one included.
		delta.Remove("role")
	}
	if err := d.addText(choice, delta); err != nil {
		return false, err
	}
	for _, member := range delta.Members() {
		if text := member.Text(); text != "" {
			d.response.AppendDelta(choice.Message, member.Name(), text)
		} else if choice == d.response.Choices[0] {
			d.saveFragment(member)
		}
		hasContent = hasContent || !member.HasKind('n') && string(member.Bytes()) != `""`
	}
	if hasContent {
		d.response.ProgressCount++
	}
	if reason := entry.GetString("finish_reason"); reason != "" {
		if !provider.IsInterruption(choice.StopReason, stopReasons) {
			choice.StopReason = reason
			choice.Entry = jsontree.New(entry)
			choice.FinalEvent = chunk
		}
		// After a denial, the chunk with the finish_reason is sent last, with the notices.
		choice.Finished = d.calls[choice] == nil && !d.IsRetry
		if choice.Finished {
			entry.Set("finish_reason", getStopReasonWithoutCalls(choice))
		} else {
			entry.Set("finish_reason", nil)
		}
	}
	return hasContent || choice.Finished || d.calls == nil && !d.IsRetry, nil
}

// legacyIndex is where a choice keeps its function_call.
const legacyIndex = -1

func (d *decoder) readFragment(choice *provider.Choice, index int, fragment *jsontree.Node) error {
	if choice.Finished {
		return errors.New("a tool call follows the end of its choice")
	}
	p := d.calls[choice][index]
	if p == nil || isStartOfNewCall(p, fragment) {
		if d.calls == nil {
			d.calls = map[*provider.Choice]map[int]*provider.Part{}
		}
		if d.calls[choice] == nil {
			d.calls[choice] = map[int]*provider.Part{}
		}
		p = &provider.Part{Value: jsontree.NewObject(), Choice: choice.Message.Choice}
		p.Role = provider.RoleCall
		d.calls[choice][index] = p
		if err := d.response.AddPart(p); err != nil {
			return err
		}
	}
	return d.mergeFragment(p, p.Value, fragment)
}

// isStartOfNewCall distinguishes the calls of a server that gives them all the same index or none: by their ids or,
// without those, by a name that follows complete arguments.
func isStartOfNewCall(call *provider.Part, fragment *jsontree.Node) bool {
	name := cmp.Or(fragment.Get("function").GetString("name"), fragment.Get("custom").GetString("name"))
	if call.Tool == "" || name == "" {
		return false
	}
	if id := fragment.GetString("id"); id != "" || call.Value.Get("id") != nil {
		return id != "" && id != call.Value.GetString("id")
	}
	startsArguments := strings.HasPrefix(provider.GetArgumentsText(fragment.Get("function")), "{")
	previous := strings.TrimSpace(call.GetAccumulatedField("arguments"))
	return name != call.Tool || startsArguments && strings.HasSuffix(previous, "}")
}

// mergeFragment adds a fragment to a call. Only the arguments are split across fragments.
func (d *decoder) mergeFragment(p *provider.Part, target, fragment *jsontree.Node) error {
	for _, member := range fragment.Members() {
		switch name := member.Name(); {
		case name == "index" || member.HasKind('n'):
		case name == "arguments":
			d.response.AppendDelta(p, "arguments", provider.GetArgumentsText(fragment))
		case name == "input":
			d.response.AppendDelta(p, "arguments", fragment.GetString(name))
		case (name == "function" || name == "custom") && isEmpty(member):
		case target == p.Value && (name == "function" || name == "custom"):
			if err := d.mergeFragment(p, target.EnsureObject(name), fragment.GetObject(name)); err != nil {
				return err
			}
		case string(member.Bytes()) == `""`:
		case target.Get(name) == nil:
			target.Set(name, member)
			if name == "name" {
				p.Tool = member.Text()
			}
			d.response.RetainedBytes += len(name) + member.Size() + 4096
		case (name == "id" || name == "name") && target.GetString(name) != member.Text():
			return fmt.Errorf("a tool call's %s changes", name)
		}
	}
	return nil
}

// endStream assembles the messages and the calls, which have no end marker of their own.
func (d *decoder) endStream(hasEndMarker bool) error {
	for _, choice := range d.response.Choices {
		if choice.StopReason == "" && d.calls[choice] != nil && !hasEndMarker {
			return provider.ErrStreamTruncated
		}
		if d.calls[choice] != nil {
			d.assembleMessage(choice.Message)
		}
		for _, p := range d.response.ListCalls() {
			if p.Choice != choice.Message.Choice {
				continue
			}
			legacy := p == d.calls[choice][legacyIndex]
			p.Value.GetObject("custom").Set("input", p.GetAccumulatedField("arguments"))
			p.Value.GetObject("function").Set("arguments", p.GetAccumulatedField("arguments"))
			if legacy {
				p.Value.Set("arguments", p.GetAccumulatedField("arguments"))
			}
			if !legacy && p.Value.Get("type") == nil {
				// The SDKs' stream accumulators require it.
				p.Value.Set("type", "function")
			}
			if err := readCall(p, legacy); err != nil {
				return err
			}
		}
		d.readFinishReason(choice, choice.StopReason)
	}
	// An audio response has no finish_reason.
	hasEnded := func(choice *provider.Choice) bool { return choice.StopReason != "" || hasEndMarker }
	if !slices.ContainsFunc(d.response.Choices, hasEnded) {
		return provider.ErrStreamTruncated
	}
	return nil
}
