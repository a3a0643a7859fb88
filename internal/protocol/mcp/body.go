package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/protocol/sse"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// HasContentType reports whether a message's Content-Type is mediaType, with any parameters.
func HasContentType(header http.Header, mediaType string) bool {
	sent, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(sent), mediaType)
}

// ErrTooLarge is returned for a message over its limit.
var ErrTooLarge = sse.ErrTooLarge

// StatusError is a response whose HTTP status is not a success.
type StatusError struct {
	Status int
	// Response is the JSON-RPC error in its body, if there is one.
	Response Message
	// RetryAfter is 0 unless the response has that header.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	_, detail := e.Response.DecodeError()
	text := fmt.Sprintf("the server returned HTTP %d %s: %s", e.Status, http.StatusText(e.Status), detail)
	return strings.TrimSuffix(text, ": ")
}

// Errors for an invalid response. Neither quotes the response, which may contain values that must be masked.
var (
	ErrNoResponse = errors.New("the HTTP body ended without a response")
	ErrUnreadable = errors.New("the response is not a JSON-RPC message that can be read in only one way")
)

// ReadResult returns the JSON-RPC result in httpResponse, and skips the server's other messages. It closes the
// body.
func ReadResult(httpResponse *http.Response) (strictjson.Object, error) {
	return ReadResultContext(context.Background(), httpResponse)
}

// ReadResultContext is ReadResult, and charges the memory reservation of ctx.
func ReadResultContext(ctx context.Context, httpResponse *http.Response) (strictjson.Object, error) {
	defer httpResponse.Body.Close()
	response, err := readResponse(ctx, httpResponse)
	code, detail := response.DecodeError()
	switch {
	case httpResponse.StatusCode/100 != 2:
		return nil, &StatusError{httpResponse.StatusCode, response, httpclient.ParseRetryAfter(httpResponse.Header)}
	case err != nil:
		return nil, err
	case response.Error != nil:
		return nil, fmt.Errorf("the server returned error %d: %s", code, detail)
	}
	return response.Members, nil
}

func readResponse(ctx context.Context, httpResponse *http.Response) (Message, error) {
	if !HasContentType(httpResponse.Header, sse.ContentType) {
		data, err := memory.ReadResponse(ctx, httpResponse, MaxResponseBytes, memory.ListCost)
		if err != nil {
			return Message{}, err
		}
		return FindResponse(data)
	}
	events := sse.NewReader(httpResponse.Body, MaxResponseBytes)
	events.SetBudget(ctx, memory.ListCost)
	for {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return Message{}, ErrNoResponse
		} else if err != nil {
			return Message{}, err
		}
		if !HasMessage(event) {
			continue
		}
		if response, err := FindResponse(event.Data); !errors.Is(err, ErrNoResponse) {
			return response, err
		}
	}
}

// FindResponse returns the first response in a body or an event.
func FindResponse(data []byte) (Message, error) {
	var storage [1]Message
	messages, err := ParseServerMessages(storage[:0], data)
	if err != nil {
		return Message{}, ErrUnreadable
	}
	for _, m := range messages {
		if m.IsResponse() {
			return m, nil
		}
	}
	return Message{}, ErrNoResponse
}

// HasMessage reports whether an event's data is meant to be JSON-RPC.
func HasMessage(event sse.Event) bool {
	return (event.Type == "" || event.Type == "message") && len(bytes.TrimSpace(event.Data)) > 0
}
