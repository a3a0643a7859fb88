package memory

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
)

const (
	// callOverheadBytes is charged for each call in progress, in addition to its client's connection.
	callOverheadBytes = 40 << 10
	// maxChunkBytes is the most that is allocated before the bytes arrive, whatever Content-Length says.
	maxChunkBytes   = 1 << 20
	firstChunkBytes = 512
)

// ErrTooLarge is returned for a message over its size limit.
var ErrTooLarge = errors.New("the message is too large")

// ReadRequest reads a body of at most limit bytes, and charges the reservation of the request's context
// for Overhead, Request and Decoded.
func ReadRequest(request *http.Request, limit int, cost Cost) ([]byte, error) {
	ctx := request.Context()
	r := FromContext(ctx)
	charge := func(requestSize, decodedSize, bufferSize int) error {
		if r == nil {
			return nil
		}
		slots := r.slots
		slots[Overhead], slots[Request] = callOverheadBytes, int64(requestSize)
		slots[Decoded], slots[buffer] = int64(decodedSize), int64(bufferSize)
		return r.update(ctx, slots, false)
	}
	chargeBuffer := func(size int) error { return charge(0, 0, size) }
	data, err := readAll(request.Body, request.ContentLength, limit, chargeBuffer)
	if err == nil {
		err = charge(cost.Copies*len(data), cost.estimateValues(data), 0)
	}
	if err != nil {
		r.Release()
		return nil, err
	}
	return data, nil
}

// ReadResponse reads a body of at most limit bytes, and charges the reservation of ctx for it as its Response.
func ReadResponse(ctx context.Context, response *http.Response, limit int, cost Cost) ([]byte, error) {
	return ReadMessage(ctx, response.Body, response.ContentLength, limit, cost)
}

// ReadMessage is ReadResponse for any reader. length is -1 if it is unknown.
func ReadMessage(ctx context.Context, body io.Reader, length int64, limit int, cost Cost) ([]byte, error) {
	r := FromContext(ctx)
	data, err := readAll(body, length, limit, func(size int) error { return r.SetResponseBuffer(ctx, size) })
	if err == nil {
		err = r.CommitResponse(ctx, cost.Estimate(data))
	}
	if err != nil {
		_ = r.CommitResponse(ctx, 0) // A decrease cannot fail.
		return nil, err
	}
	return data, nil
}

// readAll calls reserve with the total size before each allocation.
func readAll(body io.Reader, length int64, limit int, reserve func(size int) error) ([]byte, error) {
	switch {
	case length > int64(limit):
		return nil, ErrTooLarge
	case length > 0 && length <= maxChunkBytes:
		if err := reserve(int(length)); err != nil {
			return nil, err
		}
		data := make([]byte, length)
		_, err := io.ReadFull(body, data)
		return data, err
	}
	chunks := make([][]byte, 0, 8)
	for size := 0; ; {
		chunkSize := min(max(size, firstChunkBytes), maxChunkBytes, limit+1-size)
		if err := reserve(size + chunkSize); err != nil {
			return nil, err
		}
		chunk, err := readChunk(body, chunkSize)
		chunks, size = append(chunks, chunk), size+len(chunk)
		switch {
		case size > limit:
			return nil, ErrTooLarge
		case err == nil:
			continue
		case !errors.Is(err, io.EOF):
			return nil, err
		case len(chunks) == 1:
			return chunk, nil
		}
		if err := reserve(2 * size); err != nil {
			return nil, err
		}
		return bytes.Join(chunks, nil), nil
	}
}

// readChunk differs from io.ReadFull in that io.ErrUnexpectedEOF can only come from body.
func readChunk(body io.Reader, size int) ([]byte, error) {
	chunk := make([]byte, size)
	for filled := 0; filled < size; {
		n, err := body.Read(chunk[filled:])
		filled += n
		if err != nil {
			return chunk[:filled], err
		}
	}
	return chunk, nil
}
