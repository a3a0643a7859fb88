package llm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode"

	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

const (
	// responseParseDepth is the nesting depth of a tool's name in the response of any API.
	responseParseDepth = 6
	// flushThresholdBytes is the size of pending output above which it is flushed although more events are ready.
	flushThresholdBytes = 32 << 10
	// streamDrainTimeout is how long a stream may stay open after its last event.
	streamDrainTimeout = 20 * time.Millisecond
)

var errNoProgress = fmt.Errorf("the stream carried no content: %w", httpclient.ErrTimeout)

// responseReader feeds one response of the provider to its decoder, and applies the steps.
type responseReader struct {
	client  *client
	decoder provider.Decoder
	hosted  *hostedRecorder
	output  *output
}

func (r *responseReader) readBody(ctx context.Context, response *http.Response) error {
	data, err := r.client.readBody(ctx, response)
	if err != nil {
		return err
	}
	body, err := jsontree.ParseObject(data, responseParseDepth)
	if err != nil {
		return err
	}
	steps, err := r.decoder.DecodeBody(body)
	return cmp.Or(r.applySteps(ctx, steps), err, body.Err())
}

// readStream reads body with a timeout that only content resets. The transport's timeout is reset by any byte, so
// keepalives alone would hold the stream open without limit. cancel aborts the request.
func (r *responseReader) readStream(
	ctx context.Context, response *http.Response, cancel context.CancelCauseFunc,
) error {
	body := io.Reader(response.Body)
	timeout := r.client.upstream.Timeout()
	timer := time.AfterFunc(timeout, func() { cancel(errNoProgress) })
	var err error
	if strings.HasPrefix(response.Header.Get("Content-Type"), "application/json") {
		body, err = r.openMislabeledStream(ctx, response)
	}
	if err == nil {
		err = r.readEvents(ctx, body, func() { timer.Reset(timeout) })
	}
	if timedOut := !timer.Stop(); err != nil && timedOut {
		return r.client.convertUpstreamError(errNoProgress)
	}
	if err == nil {
		// The connection can be reused only if the stream is read to EOF.
		r.output.flush()
		defer time.AfterFunc(streamDrainTimeout, func() { cancel(nil) }).Stop()
		_, _ = io.Copy(io.Discard, body)
	}
	return err
}

// openMislabeledStream returns the stream in a response whose Content-Type is JSON, or the error that the response
// is instead.
func (r *responseReader) openMislabeledStream(ctx context.Context, response *http.Response) (io.Reader, error) {
	stream := bufio.NewReader(response.Body)
	// OpenRouter sends white space to keep a connection open.
	for first, err := stream.Peek(1); err == nil && unicode.IsSpace(rune(first[0])); first, err = stream.Peek(1) {
		_, _ = stream.Discard(1)
	}
	if first, _ := stream.Peek(1); string(first) != "{" {
		return stream, nil
	}
	data, err := r.client.readBody(ctx, &http.Response{Body: io.NopCloser(stream), ContentLength: -1})
	if err != nil {
		return nil, err
	}
	body, err := jsontree.ParseObject(data, 1)
	if err != nil {
		return nil, err
	}
	return nil, provider.NewBodyError(body, "the request asked for a stream, and the response is not one")
}

// readEvents reads events until the response ends, and calls onProgress after each one that carries content.
func (r *responseReader) readEvents(ctx context.Context, body io.Reader, onProgress func()) error {
	events := r.output.stream.format.NewReader(ctx, body)
	for response := r.decoder.GetResponse(); !response.Ended; {
		if !events.IsReady() || len(r.output.stream.pending) > flushThresholdBytes {
			r.output.flush()
		}
		data, err := events.Next()
		switch hasEndMarker := errors.Is(err, provider.ErrEndMarker); {
		case hasEndMarker || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			steps, err := r.decoder.DecodeEnd(hasEndMarker)
			return cmp.Or(r.applySteps(ctx, steps), err)
		case err != nil:
			return r.client.convertUpstreamError(err)
		case data != nil:
			progressCount := response.ProgressCount
			if err := r.handleEvent(ctx, data); err != nil {
				return err
			}
			if response.ProgressCount > progressCount {
				onProgress()
			}
		}
	}
	return nil
}

func (r *responseReader) handleEvent(ctx context.Context, data []byte) error {
	event, err := jsontree.ParseObject(data, 2)
	if err != nil {
		return err
	}
	stream := &r.output.stream
	queued := len(stream.pending)
	steps, err := r.decoder.DecodeEvent(event)
	err = cmp.Or(r.applySteps(ctx, steps), err)
	if event.Err() != nil {
		// A client might parse the event differently, so discard the output that was derived from it.
		stream.pending = stream.pending[:queued]
		return event.Err()
	}
	if err != nil {
		return err
	}
	if r.output.getRetainedBytes() > provider.MaxBodyBytes ||
		stream.paused && len(stream.pending) > provider.MaxBodyBytes {
		return errTooLarge
	}
	return r.chargeRetained(ctx, 0)
}

func (r *responseReader) applySteps(ctx context.Context, steps []provider.Step) error {
	for _, step := range steps {
		if err := r.hosted.applyStep(ctx, step); err != nil {
			return err
		}
		r.output.applyStep(step)
	}
	return nil
}

// checkResponse records and checks what is known only once the response is complete.
func (r *responseReader) checkResponse(ctx context.Context) error {
	response := r.decoder.GetResponse()
	for _, tool := range response.ListCountedTools() {
		if err := r.hosted.recordInferredCall(ctx, tool); err != nil {
			return err
		}
	}
	if response.Failed {
		r.hosted.recordUnfinishedCalls(ctx)
	}
	if err := response.CheckCallIDs(); err != nil {
		return err
	}
	// The enforcer keeps each call's decoded arguments until all are checked, and applyArguments decodes one again.
	var sum, largest int
	for _, call := range response.ListCalls() {
		size := memory.ArgumentsCost.Estimate(call.Arguments)
		sum += size
		largest = max(largest, size)
	}
	return r.chargeRetained(ctx, sum+largest)
}

// chargeRetained charges the memory budget for the response's parts, their encoding, the events that are
// not yet sent, and extraBytes.
func (r *responseReader) chargeRetained(ctx context.Context, extraBytes int) error {
	size := 3*r.output.getRetainedBytes() + cap(r.output.stream.pending) + extraBytes
	if err := memory.FromContext(ctx).Set(ctx, memory.Retained, size); err != nil {
		return r.client.convertUpstreamError(err)
	}
	return nil
}
