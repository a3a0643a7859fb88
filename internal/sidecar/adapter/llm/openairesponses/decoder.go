package openairesponses

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// decoder implements provider.Decoder.
type decoder struct {
	provider.DecoderOptions
	response provider.Response
}

func (d *decoder) GetResponse() *provider.Response { return &d.response }

func (d *decoder) DecodeBody(body *jsontree.Node) ([]provider.Step, error) {
	d.response.Body = body
	return d.response.TakeSteps(d.readBody(body))
}

func (d *decoder) DecodeEvent(event *jsontree.Node) ([]provider.Step, error) {
	return d.response.TakeSteps(d.readEvent(event))
}

func (d *decoder) DecodeEnd(bool) ([]provider.Step, error) { return nil, provider.ErrStreamTruncated }

// classifyItem sets p.PartInfo from an output item.
func classifyItem(p *provider.Part, names *provider.ToolNames) error {
	item := p.Value
	kind := item.GetString("type")
	status := item.GetString("status")
	p.PartInfo = provider.PartInfo{ID: item.GetString("call_id")}
	setClientCall := func(tool string, arguments ...string) {
		p.Role = provider.RoleCall
		p.Tool = tool
		p.Truncated = status == "incomplete"
		p.ReadArgumentsFromMembers(item, arguments...)
	}
	setHostedCall := func(tool string, arguments ...string) {
		p.Role = provider.RoleHosted
		p.Tool = tool
		p.Failed = status == "failed" || item.Get("error") != nil
		p.ReadArgumentsFromMembers(item, arguments...)
		// A call whose result is a separate item has a call_id. The others contain their result.
		if p.ID == "" {
			p.ID = item.GetString("id")
			p.Result = item
		}
	}
	switch kind {
	case "message":
		p.Role = provider.RoleText
	case "reasoning", "compaction", "reasoning_deadline", "current_time_reminder", "mcp_list_tools",
		"mcp_approval_request", "tool_search_output", "additional_tools", "configuration_update":
	case "function_call":
		setClientCall(names.ResolveClientTool(item.GetString("namespace"), item.GetString("name")))
		p.ReadArgumentsFromString(item)
	case "custom_tool_call":
		setClientCall(names.ResolveClientTool(item.GetString("namespace"), item.GetString("name")), "input")
	case "computer_call":
		setClientCall("computer", "action", "actions")
	case "local_shell_call":
		setClientCall("local_shell", "action")
	case "apply_patch_call":
		setClientCall("apply_patch", "operation")
	case "shell_call":
		if isContainerShell(item) {
			setHostedCall("hosted_shell", "action")
		} else {
			setClientCall("shell", "action")
		}
	case "tool_search_call":
		if item.GetString("execution") == "server" {
			setHostedCall("tool_search", "arguments")
		} else {
			setClientCall("tool_search", "arguments")
		}
	case "web_search_call":
		tool := provider.WebSearch
		if len(names.VendorTools) > 0 {
			// DeepSeek reports its own tools as this type.
			tool = names.VendorTools[0]
		}
		setHostedCall(tool, "action")
	case "file_search_call", "code_interpreter_call", "image_generation_call", "clock_call":
		setHostedCall(strings.TrimSuffix(kind, "_call"), "action", "queries", "code", "revised_prompt")
	case "mcp_call":
		setHostedCall(names.FormatConnectorTool(item.GetString("server_label"), item.GetString("name")))
		p.Arguments = strictjson.Raw(item.GetString("arguments"))
	case "shell_call_output", "clock_call_output":
		p.Role = provider.RoleHosted
		p.Result = item
	default:
		tool := strings.TrimSuffix(kind, "_call")
		if !slices.Contains(names.VendorTools, tool) {
			return provider.NewUnknownTypeError("an item", kind)
		}
		setHostedCall(tool, "action")
	}
	return nil
}

func (d *decoder) addItem(item *jsontree.Node) error {
	p := &provider.Part{Value: item}
	if err := d.classifyOutputItem(p); err != nil {
		return err
	}
	return d.response.AddCompletePart(p)
}

// classifyOutputItem is classifyItem for an item of a response.
func (d *decoder) classifyOutputItem(p *provider.Part) error {
	if err := classifyItem(p, d.Names); err != nil {
		return err
	}
	if p.Role == provider.RoleCall {
		if err := provider.CheckCaller(p.Value); err != nil {
			return err
		}
		p.ID = provider.EnsureID(p.Value, "call_id")
	}
	return p.Value.Err()
}

func (d *decoder) readBody(body *jsontree.Node) error {
	if body.GetArray("output") == nil {
		return provider.NewBodyError(body, "the body is not a response: output is missing")
	}
	return d.readResponse(body)
}

// readResponse reads a finished response. In a stream it repeats the items, and a repeated item is used only if its
// own events did not complete it.
func (d *decoder) readResponse(response *jsontree.Node) error {
	d.response.ID = response.GetString("id")
	d.response.Usage = response.GetObject("usage")
	d.response.Ended = true
	for index, item := range response.GetArray("output").Items() {
		var err error
		if p := d.response.FindPart(index); p == nil {
			err = d.addItem(item)
		} else if !p.Closed {
			err = d.closeItem(p, item)
		} else if kind := item.GetString("type"); kind == p.Value.GetString("type") && isPlainItem(kind) {
			// The provider encrypts reasoning again, and some servers change its id.
			p.Value = item
		}
		if err != nil {
			return err
		}
	}
	for _, p := range d.response.Parts {
		p.Truncated = p.Truncated || !p.Closed
	}
	status := response.GetString("status")
	d.response.StopReason = status
	switch status {
	case "completed", "", "incomplete":
		reason := response.Get("incomplete_details").Get("reason").Text()
		if reason != "" || status == "incomplete" {
			d.response.MarkInterrupted(cmp.Or(reason, status))
		}
	default:
		d.response.Failed = true
		if d.IsRetry {
			message := "The response has the status " + status + "."
			detail := jsontree.NewObject("type", "api_error", "code", "server_error", "message", message)
			return provider.NewEventError(jsontree.NewObject("error", detail))
		}
	}
	return nil
}

// isPlainItem reports whether an item of the type kind is never a call or a result.
func isPlainItem(kind string) bool {
	return kind == "message" || kind == "reasoning" || kind == "compaction"
}

func (d *decoder) closeItem(p *provider.Part, item *jsontree.Node) error {
	before := p.PartInfo
	kind := p.Value.GetString("type")
	if item == nil || item.GetString("type") != kind {
		return errors.New("an item changes its type")
	}
	p.Value = jsontree.New(item)
	d.response.RetainedBytes += item.Size()
	if err := d.classifyOutputItem(p); err != nil {
		return err
	}
	if p.Role == provider.RoleCall && before.Role != provider.RoleCall {
		return errors.New("a call that the provider was to run is handed to the agent")
	}
	if p.Role != before.Role {
		// Its events were not buffered, since it was classified as a call for the agent.
		p.Streamed = false
	}
	return d.response.ClosePart(p)
}

func (d *decoder) readEvent(event *jsontree.Node) error {
	switch kind := event.GetString("type"); kind {
	case "response.created", "response.in_progress", "response.queued":
		d.response.ID = event.GetObject("response").GetString("id")
		d.response.AddResponseEvent(event)
	case "response.completed", "response.incomplete", "response.failed":
		response := event.GetObject("response")
		if response == nil {
			return errors.New("the last event has no response")
		}
		d.response.Body = event
		if kind != "response.completed" {
			response.Set("status", strings.TrimPrefix(kind, "response."))
		}
		return d.readResponse(response)
	case "response.output_item.added":
		index, ok := event.Get("output_index").Integer()
		if !ok || event.GetObject("item") == nil {
			return errors.New("an item has no index")
		}
		p := &provider.Part{Value: jsontree.New(event.GetObject("item"))}
		if err := d.classifyOutputItem(p); err != nil {
			return err
		}
		return d.response.OpenPart(index, p, event)
	case "error":
		return provider.NewEventError(event)
	case "":
		if detail := event.Get("error"); detail != nil {
			return provider.NewEventError(jsontree.NewObject("error", detail))
		}
		return errors.New("an event has no type")
	default:
		if event.Get("output_index") != nil {
			return d.readItemEvent(kind, event)
		}
	}
	return nil
}

func (d *decoder) readItemEvent(kind string, event *jsontree.Node) error {
	p, err := d.response.FindOpenPart(event, "output_index")
	if err != nil {
		return err
	}
	switch family := strings.TrimPrefix(kind, "response."); {
	case family == "output_item.done":
		if err := d.closeItem(p, event.GetObject("item")); err != nil {
			return err
		}
	case p.Role == provider.RoleCall:
		// The done event has the complete call. The deltas are only counted, to bound the call's size.
		d.response.RetainedBytes += len(event.Get("delta").Bytes())
	case !isEventOfItemType(family, p.Value.GetString("type")):
		return fmt.Errorf("a %q event does not match the type of its item", provider.TruncateName(kind))
	}
	d.response.AddEvent(p, event)
	return nil
}

// isEventOfItemType prevents a call's events from being forwarded as those of another item.
func isEventOfItemType(event, item string) bool {
	prefixes := []string{item}
	switch item {
	case "message":
		prefixes = []string{"content_part.", "output_text.", "refusal."}
	case "reasoning":
		prefixes = []string{"content_part.", "reasoning"}
	}
	for _, prefix := range prefixes {
		if strings.HasPrefix(event, prefix) {
			return true
		}
	}
	return false
}
