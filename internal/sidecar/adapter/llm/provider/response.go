package provider

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// maxParts bounds the blocks, items, calls and choices of one response.
const maxParts = 1024

var errTooManyParts = fmt.Errorf("the response has more than %d blocks, items or calls", maxParts)

// WebSearch is the catalog name of a provider's own search.
const WebSearch = "web_search"

// StepKind identifies a Step.
type StepKind int

const (
	// PartAdded begins Step.Part.
	PartAdded StepKind = iota
	// PartEvent is Step.Event, which belongs to Step.Part.
	PartEvent
	// PartClosed means that the value of Step.Part is complete.
	PartClosed
	// PartRetracted means that Step.Event has removed Step.Part from the response.
	PartRetracted
	// ResponseEvent is Step.Event, which belongs to no part.
	ResponseEvent
	// CallInferred means that the provider has run Step.Tool, whether or not a part reports it.
	CallInferred
)

// Step is one change of a response, in terms that no API defines.
type Step struct {
	Kind  StepKind
	Part  *Part
	Event *jsontree.Node
	Tool  string
}

// Response is one response from the provider. A Decoder builds it with the methods, which queue the steps.
type Response struct {
	ID string
	// Start is the event that identifies a stream. Body is the non-streamed body, or the event that has the stop
	// reason or the usage.
	Start, Body *jsontree.Node
	Usage       *jsontree.Node
	Parts       []*Part
	// Choices are the alternatives, for an API that has them.
	Choices []*Choice
	// RetainedBytes is the size of the parts.
	RetainedBytes int
	// DeltaBytes is the size of the text that AppendDelta has added.
	DeltaBytes int
	// ProgressCount grows with each event that carries content, as opposed to a keepalive.
	ProgressCount int
	// Ended is set after the last event, and Failed if the provider reported that generation failed.
	Ended, Failed bool
	// Interrupted is set if StopReason is not one with which calls are released.
	Interrupted bool
	StopReason  string

	// partsByIndex has the streamed parts by the provider's index.
	partsByIndex map[int]*Part
	steps        []Step
}

// Choice is one alternative of a response.
type Choice struct {
	// Message has the text. It is added to the response's parts once there is any.
	Message    *Part
	StopReason string
	// Entry is the object that has StopReason, with the provider's details.
	Entry *jsontree.Node
	// FinalEvent is the event that had Entry.
	FinalEvent *jsontree.Node
	// Finished is set once StopReason has been passed on in an event.
	Finished bool
}

// IsInterruption reports whether stopReason is set and is not in allowed, the reasons with which calls are
// released. After any other, known or not, the calls may be truncated, or the provider may have rejected them.
func IsInterruption(stopReason string, allowed []string) bool {
	return stopReason != "" && !slices.Contains(allowed, stopReason)
}

// MarkInterrupted records that no call of the response may be released because of stopReason.
func (r *Response) MarkInterrupted(stopReason string) {
	r.Interrupted = true
	r.StopReason = stopReason
}

// ListCalls returns the calls for the agent to run.
func (r *Response) ListCalls() []*Part {
	var calls []*Part
	for _, p := range r.Parts {
		if p.Role == RoleCall {
			calls = append(calls, p)
		}
	}
	return calls
}

// CheckCallIDs requires a unique id for each call, so that each result is attributed to the right tool.
func (r *Response) CheckCallIDs() error {
	calls := r.ListCalls()
	for i, call := range calls {
		hasSameID := func(p *Part) bool { return p.ID == call.ID && p.Choice == call.Choice }
		if call.ID == "" || slices.ContainsFunc(calls[:i], hasSameID) {
			return errors.New("a tool call has an empty or duplicate id")
		}
	}
	return nil
}

// ListCountedTools returns the provider-run tools whose use the response's usage counts.
func (r *Response) ListCountedTools() (tools []string) {
	counts := r.Usage.Get("server_tool_use")
	if counts == nil {
		return nil
	}
	for _, tool := range []string{WebSearch, "web_fetch"} {
		if count, _ := counts.Get(tool + "_requests").Integer(); count > 0 {
			tools = append(tools, tool)
		}
	}
	return tools
}

// TakeSteps returns the queued steps, which the next step overwrites, and err.
func (r *Response) TakeSteps(err error) ([]Step, error) {
	steps := r.steps
	r.steps = r.steps[:0]
	return steps, err
}

// AddChoice adds an alternative.
func (r *Response) AddChoice(index int) (*Choice, error) {
	if len(r.Choices) == maxParts {
		return nil, errTooManyParts
	}
	message := &Part{Value: jsontree.NewObject(), Choice: index, Streamed: true, Closed: true, Unordered: true}
	choice := &Choice{Message: message}
	r.Choices = append(r.Choices, choice)
	r.ProgressCount++
	return choice, nil
}

// AddPart begins a part.
func (r *Response) AddPart(p *Part) error {
	if len(r.Parts) == maxParts {
		return errTooManyParts
	}
	r.Parts = append(r.Parts, p)
	r.ProgressCount++
	r.RetainedBytes += p.Value.Size()
	r.steps = append(r.steps, Step{Kind: PartAdded, Part: p})
	return nil
}

// AddCompletePart adds a part that has no events.
func (r *Response) AddCompletePart(p *Part) error {
	if err := r.AddPart(p); err != nil {
		return err
	}
	return r.ClosePart(p)
}

// OpenPart adds a part that event begins, and whose later events have the provider's index.
func (r *Response) OpenPart(index int, p *Part, event *jsontree.Node) error {
	if r.partsByIndex[index] != nil {
		return fmt.Errorf("two parts have the index %d", index)
	}
	if r.partsByIndex == nil {
		r.partsByIndex = map[int]*Part{}
	}
	r.partsByIndex[index] = p
	p.Streamed = true
	if err := r.AddPart(p); err != nil {
		return err
	}
	r.AddEvent(p, event)
	return nil
}

// FindPart returns the streamed part with the provider's index, or nil.
func (r *Response) FindPart(index int) *Part { return r.partsByIndex[index] }

// FindOpenPart returns the unfinished part that the member indexKey of event refers to.
func (r *Response) FindOpenPart(event *jsontree.Node, indexKey string) (*Part, error) {
	index, ok := event.Get(indexKey).Integer()
	if p := r.partsByIndex[index]; ok && p != nil && !p.Closed {
		return p, nil
	}
	return nil, fmt.Errorf("a %q event belongs to no open part", TruncateName(event.GetString("type")))
}

// AppendDelta appends text to one field of a streamed part.
func (r *Response) AppendDelta(p *Part, field, text string) {
	if p.Deltas[field] == nil {
		setEntry(&p.Deltas, field, new(strings.Builder))
		r.RetainedBytes += len(field) + 64
	}
	p.Deltas[field].WriteString(text)
	r.RetainedBytes += len(text)
	r.DeltaBytes += len(text)
	r.ProgressCount += min(len(text), 1)
}

// AddEvent passes on an event of p.
func (r *Response) AddEvent(p *Part, event *jsontree.Node) {
	r.ProgressCount++
	r.steps = append(r.steps, Step{Kind: PartEvent, Part: p, Event: event})
}

// AddResponseEvent passes on an event that belongs to no part.
func (r *Response) AddResponseEvent(event *jsontree.Node) {
	r.steps = append(r.steps, Step{Kind: ResponseEvent, Event: event})
}

// InferCall reports that the provider has run tool.
func (r *Response) InferCall(tool string) {
	r.steps = append(r.steps, Step{Kind: CallInferred, Tool: tool})
}

// ClosePart marks p.Value as complete.
func (r *Response) ClosePart(p *Part) error {
	p.Closed = true
	if err := p.Value.Err(); err != nil {
		return err
	}
	r.steps = append(r.steps, Step{Kind: PartClosed, Part: p})
	return nil
}

// RetractPart removes a part that the provider has retracted. Its index may be reused.
func (r *Response) RetractPart(p *Part, event *jsontree.Node) {
	r.Parts = slices.DeleteFunc(r.Parts, func(other *Part) bool { return other == p })
	maps.DeleteFunc(r.partsByIndex, func(_ int, other *Part) bool { return other == p })
	r.steps = append(r.steps, Step{Kind: PartRetracted, Part: p, Event: event})
}
