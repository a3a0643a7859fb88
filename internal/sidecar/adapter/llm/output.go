package llm

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// output builds the response to the agent from the steps of the provider's responses.
type output struct {
	provider.Output
	encoder provider.Encoder
	stream  eventWriter

	streaming, structured bool
	// diverged is set if the model's history has turns that the agent's lacks, or calls with other arguments.
	diverged bool
	// indexes has the index in Parts of each emitted part of the latest response.
	indexes map[*provider.Part]int
	// buffered has the parts from the first call on, each with its events. It is nil before that call.
	buffered      map[*provider.Part][][]byte
	bufferedBytes int
}

func newOutput(w http.ResponseWriter, request *request) *output {
	api := request.route.Provider
	return &output{
		encoder:    api.NewEncoder(request.Request),
		stream:     eventWriter{w: w, format: api.GetStreamFormat(), paused: request.BufferStream},
		streaming:  request.Streaming,
		structured: request.StructuredOutput,
		diverged:   request.diverged,
		indexes:    map[*provider.Part]int{},
	}
}

func (o *output) beginResponse(response *provider.Response) {
	o.First = cmp.Or(o.First, response)
	o.Latest = response
	clear(o.indexes)
	o.buffered = nil
	o.bufferedBytes = 0
}

func (o *output) getRetainedBytes() int { return o.Latest.RetainedBytes + o.bufferedBytes }

// estimateSize returns the memory that the output and the provider's responses keep alive.
func (o *output) estimateSize() int {
	// A part has a few dozen parsed nodes.
	const partBytes = 2 << 10
	size := cap(o.stream.pending) + o.bufferedBytes
	if o.stream.paused {
		// The encoder keeps the first events, each of which can repeat the request's tools as the last does.
		size += 2 * len(o.Latest.Body.Bytes())
	}
	for _, response := range slices.Compact([]*provider.Response{o.First, o.Latest}) {
		size += 2*(response.RetainedBytes+len(response.Body.Bytes())) + partBytes*len(response.Parts)
	}
	return size
}

func (o *output) copyHeader(header http.Header) {
	if !o.stream.started {
		copyResponseHeader(o.stream.w.Header(), header)
	}
}

func (o *output) applyStep(step provider.Step) {
	switch step.Kind {
	case provider.PartAdded:
		o.addPart(step.Part)
	case provider.PartEvent:
		o.routeEvent(step.Part, step.Event)
	case provider.PartRetracted:
		o.routeEvent(step.Part, step.Event)
		o.Parts = slices.DeleteFunc(o.Parts, func(p *provider.Part) bool { return p == step.Part })
	case provider.ResponseEvent:
		o.stream.pending = o.encoder.AppendResponseEvent(o.stream.pending, step.Event, o.Output)
	}
}

// addPart emits, buffers or drops a new part. An agent may run each call as soon as it arrives, so the first call
// and all later parts are buffered.
func (o *output) addPart(p *provider.Part) {
	if p.Role == provider.RoleCall && o.buffered == nil {
		o.buffered = map[*provider.Part][][]byte{}
	}
	switch {
	case p.Role == provider.RoleThinking && o.diverged:
		// The provider would reject it when the agent sends its own history.
	case o.buffered == nil || p.Unordered:
		o.emitPart(p)
	default:
		o.buffered[p] = nil
	}
}

// routeEvent forwards or buffers an event. A call's events are never forwarded: they are synthesized after the
// check.
func (o *output) routeEvent(p *provider.Part, event *jsontree.Node) {
	if index, isEmitted := o.indexes[p]; isEmitted {
		o.stream.pending = o.encoder.AppendPartEvent(o.stream.pending, event, index)
	} else if o.isBuffered(p) && p.Role != provider.RoleCall {
		o.buffered[p] = append(o.buffered[p], event.Bytes())
		o.bufferedBytes += event.Size()
	}
}

func (o *output) isBuffered(p *provider.Part) bool {
	_, found := o.buffered[p]
	return found
}

// emitPart adds a part to the agent's response, with the next index: SDKs confuse parts if the indexes have a gap.
func (o *output) emitPart(p *provider.Part) {
	o.indexes[p] = len(o.Parts)
	o.Parts = append(o.Parts, p)
	events := o.buffered[p]
	delete(o.buffered, p)
	switch {
	case !o.streaming:
	case p.Role == provider.RoleCall || !p.Streamed:
		o.stream.pending = o.encoder.AppendLastPart(o.stream.pending, o.Output)
	default:
		for _, event := range events {
			o.routeEvent(p, jsontree.New(strictjson.Raw(event)))
		}
	}
}

// releaseParts emits every buffered part.
func (o *output) releaseParts() {
	for _, p := range o.Latest.Parts {
		if o.isBuffered(p) {
			o.emitPart(p)
		}
	}
}

func (o *output) flush() {
	if o.streaming {
		o.stream.flush()
	}
}

// finishResponse sends the end of the stream, or the whole response.
func (o *output) finishResponse() {
	if o.streaming {
		o.stream.pending = o.encoder.AppendEnd(o.stream.pending, o.Output)
		o.stream.paused = false
		o.stream.flush()
		return
	}
	data := o.encoder.EncodeBody(o.Output)
	o.stream.w.Header().Set("Content-Type", "application/json")
	o.stream.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = o.stream.w.Write(data)
}

// sendError sends err as the stream's last event. It returns false if err can still be the HTTP response.
func (o *output) sendError(service *provider.Service, err *provider.Error) bool {
	event := err.Event
	if event == nil && !o.stream.started {
		return false
	}
	if event == nil {
		event = service.FormatError(err)
	}
	if o.stream.paused {
		o.stream.pending = nil
		o.stream.paused = false
	}
	o.stream.pending = o.encoder.AppendError(o.stream.pending, event)
	o.stream.flush()
	return true
}
