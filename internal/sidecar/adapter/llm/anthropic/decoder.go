package anthropic

import (
	"errors"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

var hostedResultBlocks = []string{
	"web_search_tool_result", "web_fetch_tool_result", "advisor_tool_result", "code_execution_tool_result",
	"bash_code_execution_tool_result", "text_editor_code_execution_tool_result", "tool_search_tool_result",
	"mcp_tool_result",
}

// stopReasons are those with which calls are released.
var stopReasons = []string{"tool_use", "end_turn"}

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

func (d *decoder) readBlock(block *jsontree.Node) (*provider.Part, error) {
	p := &provider.Part{Value: block}
	switch kind := block.GetString("type"); kind {
	case "text":
		p.Role = provider.RoleText
	case "thinking", "redacted_thinking":
		p.Role = provider.RoleThinking
	case "container_upload", "compaction", "fallback", "mcp_tool_listing":
	case "tool_use":
		if err := provider.CheckCaller(block); err != nil {
			return nil, err
		}
		provider.EnsureID(block, "id")
		p.Role = provider.RoleCall
		p.Tool = provider.QualifyToolName(block.GetString("toolset_name"), block.GetString("name"))
		p.SetArguments = func(arguments strictjson.Raw) { block.Set("input", arguments) }
	case "server_tool_use":
		p.Role = provider.RoleHosted
		p.Tool = block.GetString("name")
		if strings.HasSuffix(p.Tool, "_code_execution") {
			p.Tool = "code_execution"
		}
		if p.Tool == "" {
			return nil, errors.New("a server tool has no name")
		}
	case "mcp_tool_use":
		p.Role = provider.RoleHosted
		p.Tool = d.Names.FormatConnectorTool(block.GetString("server_name"), block.GetString("name"))
	default:
		if !slices.Contains(hostedResultBlocks, kind) {
			return nil, provider.NewUnknownTypeError("a content block", kind)
		}
		p.Role = provider.RoleHosted
		p.ID = block.GetString("tool_use_id")
		p.ResultOf = strings.TrimSuffix(kind, "_tool_result")
		p.Result = block.FindMember("content")
		p.Failed = block.GetBool("is_error") || strings.HasSuffix(p.Result.Get("type").Text(), "_error")
		return p, nil
	}
	p.ID = block.GetString("id")
	p.Arguments = block.Get("input").Bytes()
	return p, nil
}

func (d *decoder) readBody(body *jsontree.Node) error {
	content := body.GetArray("content")
	if content == nil {
		return provider.NewBodyError(body, "the body is not a message: content is missing")
	}
	d.response.ID = body.GetString("id")
	d.response.Usage = body.GetObject("usage")
	for _, block := range content.Items() {
		p, err := d.readBlock(block)
		if err == nil {
			err = d.response.AddCompletePart(p)
		}
		if err != nil {
			return err
		}
	}
	body.GetArray("incomplete_content").FilterChildren(func(block *jsontree.Node) bool {
		return block.GetString("type") != "incomplete_tool_use"
	})
	d.readStopReason(body)
	return nil
}

func (d *decoder) readStopReason(stopInfo *jsontree.Node) {
	d.response.StopReason = stopInfo.GetString("stop_reason")
	if !slices.Contains(stopReasons, d.response.StopReason) {
		d.response.MarkInterrupted(d.response.StopReason)
	}
}

func (d *decoder) readEvent(event *jsontree.Node) error {
	switch event.GetString("type") {
	case "message_start":
		return d.readMessageStart(event)
	case "content_block_start":
		index, ok := event.Get("index").Integer()
		block := event.GetObject("content_block")
		if !ok || block == nil || d.response.Usage == nil {
			return errors.New("a content block begins out of order")
		}
		// Deltas are applied to a copy, so that the event stays unchanged.
		p, err := d.readBlock(jsontree.New(block))
		if err != nil {
			return err
		}
		if p.Value.Err() != nil {
			return p.Value.Err()
		}
		return d.response.OpenPart(index, p, event)
	case "content_block_delta":
		return d.readDelta(event)
	case "content_block_stop":
		return d.readBlockStop(event)
	case "message_delta":
		if !provider.IsInterruption(d.response.Body.GetObject("delta").GetString("stop_reason"), stopReasons) {
			d.response.Body = event
		}
		for _, count := range event.GetObject("usage").Members() {
			if !count.HasKind('n') {
				d.response.Usage.Set(count.Name(), count)
			}
		}
	case "message_stop":
		if d.response.Body.GetObject("delta") == nil || d.response.Usage == nil {
			return errors.New("message_stop precedes message_start or the stop reason")
		}
		for _, p := range d.response.Parts {
			p.Truncated = !p.Closed
		}
		d.readStopReason(d.response.Body.GetObject("delta"))
		d.response.Ended = true
	case "ping":
		d.response.AddResponseEvent(event)
	case "error":
		return provider.NewEventError(event)
	}
	return nil
}

func (d *decoder) readMessageStart(event *jsontree.Node) error {
	message := event.GetObject("message")
	if message == nil || d.response.Usage != nil || len(message.GetArray("content").Items()) > 0 {
		return errors.New("message_start is repeated, or has content")
	}
	d.response.ID = message.GetString("id")
	d.response.Usage = jsontree.NewObject()
	d.response.Usage.AddCounts(message.GetObject("usage"))
	if !d.IsRetry {
		d.response.AddResponseEvent(event)
	}
	return nil
}

func (d *decoder) readDelta(event *jsontree.Node) error {
	p, err := d.response.FindOpenPart(event, "index")
	if err != nil {
		return err
	}
	switch delta := event.GetObject("delta"); delta.GetString("type") {
	case "text_delta":
		d.response.AppendDelta(p, "text", delta.GetString("text"))
	case "thinking_delta":
		d.response.AppendDelta(p, "thinking", delta.GetString("thinking"))
	case "input_json_delta":
		if p.Tool == "" {
			return errors.New("a block that is not a tool call has an input_json_delta")
		}
		d.response.AppendDelta(p, "input", delta.GetString("partial_json"))
	case "citations_delta":
		if p.Value.GetArray("citations") == nil {
			p.Value.Set("citations", jsontree.List())
		}
		p.Value.GetArray("citations").AppendItems(delta.Get("citation"))
		d.response.RetainedBytes += delta.Size()
	case "signature_delta", "compaction_delta":
		for _, field := range []string{"signature", "content", "encrypted_content"} {
			if value := delta.Get(field); value != nil {
				p.Value.Set(field, value)
				d.response.RetainedBytes += value.Size()
			}
		}
	default:
		return provider.NewUnknownTypeError("a delta", delta.GetString("type"))
	}
	d.response.AddEvent(p, event)
	return nil
}

func (d *decoder) readBlockStop(event *jsontree.Node) error {
	p, err := d.response.FindOpenPart(event, "index")
	if err != nil {
		return err
	}
	if event.GetBool("incomplete") {
		d.response.RetractPart(p, event)
		return nil
	}
	for _, field := range []string{"text", "thinking"} {
		if text := p.GetAccumulatedField(field); text != "" {
			p.Value.Set(field, p.Value.GetString(field)+text)
		}
	}
	if input := p.GetAccumulatedField("input"); input != "" {
		p.Arguments = strictjson.Raw(input)
		p.Value.Set("input", p.GetValidArguments())
	}
	p.Deltas = nil
	if err := d.response.ClosePart(p); err != nil {
		return err
	}
	d.response.AddEvent(p, event)
	return nil
}
