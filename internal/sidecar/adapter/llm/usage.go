package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"net/http"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

const (
	// bytesPerToken is the ratio by which unreported usage is estimated.
	bytesPerToken = 4
	// usageSearchBytes is how much of each end of a relayed response is searched for its usage.
	usageSearchBytes = 8 << 10
)

func estimateTokens(byteCount int) int { return (byteCount + bytesPerToken - 1) / bytesPerToken }

// findRejection returns err if it is an error status of the provider, which is not billed, or nil.
func findRejection(err error) *provider.Error {
	if rejection, ok := errors.AsType[*provider.Error](err); ok && rejection.Header != nil {
		return rejection
	}
	return nil
}

// sendRequest sends the turn's request. If the server rejects the option that asks for usage, which the agent did
// not send, it sends the request again without it.
func (t *turn) sendRequest(ctx context.Context) (*http.Response, error) {
	outgoing := t.client.newRequest(t.request.body.Bytes())
	outgoing.ResetTimeoutOnRead = t.request.Streaming
	response, err := t.client.sendRequest(ctx, outgoing)
	rejection := findRejection(err)
	if rejection == nil || t.request.RemoveUsageOption == nil ||
		!t.request.RemoveUsageOption(t.request.body, rejection) {
		return response, err
	}
	t.request.RemoveUsageOption = nil
	return t.sendRequest(ctx)
}

// buildModelResult describes response, whose reading ended with err. Usage that the provider did not report in full
// is estimated, so that abandoning a response does not avoid a limit.
func (t *turn) buildModelResult(ctx context.Context, response *provider.Response, err error) enforcer.ModelResult {
	result := enforcer.ModelResult{Upstream: t.client.upstream, StopReason: response.GetStopReason()}
	if err != nil {
		result.Err = cmp.Or(ctx.Err(), err)
	}
	if findRejection(err) != nil {
		return result
	}
	usage := provider.ReadUsage(response.Usage)
	isComplete := err == nil || response.Ended || !t.request.Streaming
	if !isComplete || usage.SumTokens() == 0 {
		outputTokens := estimateTokens(response.RetainedBytes)
		if t.request.Streaming {
			outputTokens = max(estimateTokens(response.DeltaBytes), response.ProgressCount)
		}
		usage.InputTokens = cmp.Or(usage.InputTokens, estimateTokens(t.request.body.Size()))
		usage.OutputTokens = max(usage.OutputTokens, outputTokens)
		usage.Estimated = true
	}
	result.Usage = &usage
	return result
}

// runsModel reports whether the provider bills the request. Counting a conversation's tokens is free.
func (r *request) runsModel() bool {
	countsTokens := r.route.Provider != nil && !r.route.Generates && r.route.FilterResponse == nil
	return len(r.models) > 0 && !countsTokens
}

// relayModelRequest is relayRequest for a request that runs a model, such as one for embeddings.
func relayModelRequest(
	w http.ResponseWriter, r *http.Request, access *access, client *client, request *request,
) (err error) {
	modelRequest := enforcer.ModelRequest{Server: access.server.Name, Models: request.models}
	call, denied := access.enforcer.Authorizer.BeginModelCall(r.Context(), access.caller, modelRequest)
	if denied != nil {
		return newDenialError(denied)
	}
	writer := &usageWriter{ResponseWriter: w}
	// relayRequest panics to abort a truncated response, which leaves this value.
	err = http.ErrAbortHandler
	defer func() {
		result := enforcer.ModelResult{Upstream: client.upstream, Usage: writer.findUsage()}
		if err != nil {
			result.Err = cmp.Or(r.Context().Err(), err)
		}
		if result.Usage == nil && findRejection(err) == nil {
			result.Usage = &audit.Usage{InputTokens: estimateTokens(request.body.Size()), Estimated: true}
		}
		call.FinishModelCall(result)
	}()
	return relayRequest(writer, r, client, request)
}

// usageWriter keeps both ends of a response, which may be too large to parse.
type usageWriter struct {
	http.ResponseWriter
	head, tail []byte
}

func (w *usageWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *usageWriter) Write(data []byte) (int, error) {
	w.head = append(w.head, data[:min(len(data), usageSearchBytes-len(w.head))]...)
	w.tail = append(w.tail, data[max(len(data)-usageSearchBytes, 0):]...)
	w.tail = append(w.tail[:0], w.tail[max(len(w.tail)-usageSearchBytes, 0):]...)
	return w.ResponseWriter.Write(data)
}

// findUsage returns the counts of the last member named usage, or nil. No JSON string has an unescaped quote, so
// generated text cannot imitate that name.
func (w *usageWriter) findUsage() *audit.Usage {
	for _, data := range [][]byte{w.tail, w.head} {
		_, rest, found := bytes.CutLast(data, []byte(`"usage"`))
		if !found {
			continue
		}
		value, _ := jsontext.NewDecoder(bytes.NewReader(bytes.TrimLeft(rest, ": \t\r\n"))).ReadValue()
		if counts, err := jsontree.ParseObject(value, 2); err == nil {
			if usage := provider.ReadUsage(counts); usage.SumTokens() > 0 {
				return &usage
			}
		}
	}
	return nil
}
