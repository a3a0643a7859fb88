// Package provider defines what the LLM adapter needs of a model API: its routes, where a request has its models,
// tools and results, and the encoding of responses, streams and errors. An implementation does no I/O, and has no
// access to the enforcer or to the state of a turn.
package provider

import "toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"

// Provider implements one API whose requests contain a conversation.
type Provider interface {
	// ReadThread returns how body uses history that the provider stores.
	ReadThread(body *jsontree.Node) Thread
	// FilterRequest removes from body the tools that may not be offered, and describes the rest.
	FilterRequest(body *jsontree.Node, tools *ToolFilter) (Request, error)
	// GetMessages returns the array of body's new messages.
	GetMessages(body *jsontree.Node) *jsontree.Node

	// BuildErrorResults returns the messages that give the model an error result for each call.
	BuildErrorResults(calls []DeniedCall) []*jsontree.Node
	// PrepareRetry adds response and errorResults to body, and reports whether the API allows a retry.
	PrepareRetry(body *jsontree.Node, response *Response, errorResults []*jsontree.Node) bool

	GetStreamFormat() *StreamFormat
	NewDecoder(options DecoderOptions) Decoder
	NewEncoder(request Request) Encoder
}

// Request describes a filtered request.
type Request struct {
	Streaming bool
	// BufferStream is set if no event may be sent to the agent until the last response has ended.
	BufferStream bool
	// StructuredOutput is set if the agent parses the response's text, so no notice may be added to that text.
	StructuredOutput bool
	// ForcesCall is set if the model must call a tool.
	ForcesCall bool
	// IsBackground is set if the provider keeps generating after the request has ended.
	IsBackground bool
	// AddUsageOption is set if the response reports its usage only when body asks for it.
	AddUsageOption func(body *jsontree.Node, request *Request)
	// HidesUsage is set if the request asks for usage and the agent did not. RemoveUsageOption then undoes that
	// in body and returns true, if it is the cause of rejection.
	HidesUsage        bool
	RemoveUsageOption func(body *jsontree.Node, rejection *Error) bool
	// MayBeReferenced is set if a later request may refer to a part of the response by its id alone.
	MayBeReferenced bool
	Results         []ToolResult
}

// Thread describes how a request uses history that the provider stores.
type Thread struct {
	// Stored is set if the provider stores the response, and StoresTools if it also stores the tool definitions.
	Stored, StoresTools bool
	// PreviousID is the id of the response or conversation that the request continues, or nil.
	PreviousID *jsontree.Node
	// IsConversation is set if PreviousID names a conversation, which grows, and not one response.
	IsConversation bool
	// NotFound is the error that makes a client send the whole conversation. StoresTools requires it.
	NotFound error
}

// DecoderOptions describes the request to a Decoder.
type DecoderOptions struct {
	Names *ToolNames
	// IsRetry is set if the response continues one that the agent has begun to receive.
	IsRetry bool
	// HidesUsage is Request.HidesUsage.
	HidesUsage bool
}

// Decoder reads one response of the provider. Each method returns the steps that its input caused. The steps are
// valid until the next call, and are applied even if there is an error.
type Decoder interface {
	DecodeBody(body *jsontree.Node) ([]Step, error)
	DecodeEvent(event *jsontree.Node) ([]Step, error)
	// DecodeEnd is called if the stream stops before an event has ended the response.
	DecodeEnd(hasEndMarker bool) ([]Step, error)
	// GetResponse returns the response, which later calls add to.
	GetResponse() *Response
}

// Output is the response to the agent so far, which may combine several responses of the provider.
type Output struct {
	Parts         []*Part
	First, Latest *Response
	// Denied is set if the calls of Latest were replaced with notices.
	Denied bool
	// Notices describes each denied call of the turn for the application.
	Notices []*jsontree.Node
}

// AddNotices sets the member "remit" of object, the response or its last event, if a call was denied.
func (o Output) AddNotices(object *jsontree.Node) {
	if o.Notices != nil {
		object.Set("remit", jsontree.NewObject("notices", o.Notices))
	}
}

// IsRetried reports whether the output combines more than one response.
func (o Output) IsRetried() bool { return o.First != o.Latest }

// CountCalls returns the number of calls in one choice that the agent has been given to run.
func (o Output) CountCalls(choice int) (count int) {
	for _, p := range o.Parts {
		if p.Role == RoleCall && p.Choice == choice {
			count++
		}
	}
	return count
}

// ListValues returns the values of the parts.
func (o Output) ListValues() []*jsontree.Node {
	values := make([]*jsontree.Node, len(o.Parts))
	for i, p := range o.Parts {
		values[i] = p.Value
	}
	return values
}

// Encoder writes the one response that the agent receives. The Append methods add events, in the wire format, to
// the pending bytes of a stream.
type Encoder interface {
	// AppendResponseEvent forwards or omits an event that belongs to no part.
	AppendResponseEvent(pending []byte, event *jsontree.Node, output Output) []byte
	// AppendPartEvent forwards an event of the part that has index in the output.
	AppendPartEvent(pending []byte, event *jsontree.Node, index int) []byte
	// AppendLastPart synthesizes all events of the last part of output, which is complete.
	AppendLastPart(pending []byte, output Output) []byte
	// AppendError ends the stream with the provider's error event, or with a result of Service.FormatError.
	AppendError(pending []byte, body *jsontree.Node) []byte
	// AppendEnd ends the stream. With Request.BufferStream, pending is the whole stream.
	AppendEnd(pending []byte, output Output) []byte

	// EncodeBody returns a response that is not streamed.
	EncodeBody(output Output) []byte
	// NewNotice returns the value of a part with text. If asRefusal is true, the part replaces structured output.
	NewNotice(text string, asRefusal bool) *jsontree.Node
}
