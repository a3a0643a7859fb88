package llm

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"

	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// relayRequest forwards a request whose response has no new tool call.
func relayRequest(w http.ResponseWriter, r *http.Request, client *client, request *request) error {
	outgoing := client.newRequest(request.body.Bytes())
	// Audio, images and files can take longer than the timeout.
	outgoing.ResetTimeoutOnRead = true
	switch {
	case request.route.FilterResponse != nil:
		return relayFiltered(r.Context(), w, client, request)
	case request.form != nil:
		outgoing.Body = request.form.data
		outgoing.Header.Set("Content-Type", request.form.contentType)
	case request.route.Body == provider.BodyUpload:
		outgoing.BodyStream = r.Body
		outgoing.BodyStreamLength = r.ContentLength
		outgoing.Header.Set("Content-Type", r.Header.Get("Content-Type"))
	}
	response, err := client.sendRequest(r.Context(), outgoing)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	copyResponseHeader(w.Header(), response.Header)
	w.Header().Set("Content-Type", cmp.Or(response.Header.Get("Content-Type"), "application/json"))
	w.Header()["Content-Disposition"] = response.Header["Content-Disposition"]
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(flushWriter{w}, response.Body); err != nil {
		// The status is already sent, so only aborting the connection can signal that the body is truncated.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// flushWriter sends each write at once, so that streamed audio and events are not delayed.
type flushWriter struct{ w http.ResponseWriter }

func (f flushWriter) Write(data []byte) (int, error) {
	count, err := f.w.Write(data)
	if err != nil {
		return count, err
	}
	return count, http.NewResponseController(f.w).Flush()
}

// relayFiltered forwards a request whose response contains stored history.
func relayFiltered(ctx context.Context, w http.ResponseWriter, client *client, request *request) error {
	if query, _ := url.ParseQuery(client.query); request.Streaming || query.Get("stream") == "true" {
		return provider.NewUnsupportedDenial("Streaming a stored response")
	}
	fetchObject := func(outgoing enforcer.UpstreamRequest) (*jsontree.Node, error) {
		response, err := client.sendRequest(ctx, outgoing)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		copyResponseHeader(w.Header(), response.Header)
		data, err := client.readBody(ctx, response)
		if err != nil {
			return nil, err
		}
		memory.FromContext(ctx).RetainResponse()
		return jsontree.ParseObject(data, 3)
	}
	body, err := fetchObject(client.newRequest(request.body.Bytes()))
	if err != nil {
		return err
	}
	err = request.route.FilterResponse(body, func(query url.Values) (*jsontree.Node, error) {
		if original, _ := url.ParseQuery(client.query); original.Has("api-version") {
			query["api-version"] = original["api-version"]
		}
		outgoing := client.newRequest(nil)
		outgoing.Query = query.Encode()
		return fetchObject(outgoing)
	})
	if err := cmp.Or(err, body.Err()); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body.Bytes())
	return nil
}
