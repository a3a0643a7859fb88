package llmtest

import (
	"fmt"
	"maps"
	"slices"
)

// callTracker checks what all three APIs require: every call has one result, and every result has a call.
type callTracker struct {
	request *Request
	// pendingCalls maps the ID of each call that has no result yet to its tool name.
	pendingCalls map[string]string
}

func newCallTracker(request *Request) *callTracker {
	return &callTracker{request: request, pendingCalls: map[string]string{}}
}

func (p *callTracker) addCall(id, tool string) error {
	if _, ok := p.pendingCalls[id]; ok || id == "" || tool == "" {
		return fmt.Errorf("the tool call %q needs a name and a unique id", id)
	}
	p.pendingCalls[id] = tool
	p.request.Results = nil
	return nil
}

func (p *callTracker) addResult(id string, content any, isError bool) error {
	tool, ok := p.pendingCalls[id]
	if !ok {
		return fmt.Errorf("no tool call found for the result %q", id)
	}
	delete(p.pendingCalls, id)
	result := Result{Tool: tool, Text: joinContentText(content), IsError: isError}
	p.request.History = append(p.request.History, result)
	p.request.Results = append(p.request.Results, result)
	return nil
}

// addText records a text message. All earlier calls must already have a result.
func (p *callTracker) addText(role string, content any) error {
	p.request.Results = nil
	if role == "user" {
		p.request.Prompt = joinContentText(content)
	}
	return p.checkNoPendingCalls()
}

func (p *callTracker) checkNoPendingCalls() error {
	if len(p.pendingCalls) > 0 {
		return fmt.Errorf("no result follows the tool calls %v", slices.Sorted(maps.Keys(p.pendingCalls)))
	}
	return nil
}

// addTool records a tool definition, and checks OpenAI's requirements for a strict schema.
func (r *Request) addTool(name string, schema any, strict bool) error {
	if name == "" || slices.Contains(r.Tools, name) {
		return fmt.Errorf("the tool name %q is empty or not unique", name)
	}
	r.Tools = append(r.Tools, name)
	r.Schemas[name] = asObject(schema)
	required, _ := asObject(schema)["required"].([]any)
	for property := range asObject(asObject(schema)["properties"]) {
		if strict && !slices.Contains(required, any(property)) {
			return fmt.Errorf("the strict schema of %s must require %s", name, property)
		}
	}
	return nil
}

// checkToolChoice validates tool_choice. name is the tool that it selects, or "".
func (r *Request) checkToolChoice(name string) error {
	choice := r.Body["tool_choice"]
	if choice != nil && choice != "none" && len(r.Tools) == 0 || name != "" && !slices.Contains(r.Tools, name) {
		return fmt.Errorf("tool_choice %s needs a tool that is not offered", mustMarshal(choice))
	}
	return nil
}
