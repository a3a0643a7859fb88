package httpcall

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	// streamOverheadBytes is charged for a call with a streamed body: its goroutines, connection and copy buffers.
	streamOverheadBytes = 96 << 10
	// uploadIdleTimeout replaces the server's timeout for an entire request, which a large upload could exceed.
	uploadIdleTimeout = time.Minute
)

// NewDenial returns the denial for an error of this package.
func NewDenial(err error) *denial.Denial {
	switch {
	case errors.Is(err, memory.ErrBudgetExceeded) || errors.Is(err, ErrStorage):
		return denial.Newf(policy.Unavailable, "The request was not run, because %.500v.", err)
	case errors.Is(err, memory.ErrTooLarge):
		return denial.Newf(policy.InvalidArguments, "The request is denied, because %.500v.", err).
			WithStatus(http.StatusRequestEntityTooLarge)
	}
	return denial.Newf(policy.InvalidArguments, "The request is denied, because %.500v.", err)
}

// HasStreamedBody reports whether the body is a file or is multipart.
func (c *Call) HasStreamedBody() bool { return c.body.isStreamed }

// ReadBody completes the arguments from the body of r. It charges the fields to the request's memory reservation,
// and keeps the files in store until Close.
func (c *Call) ReadBody(w http.ResponseWriter, r *http.Request, store *FileStore) (err error) {
	ctx := r.Context()
	if c.body.isStreamed {
		body := deadlineReader{source: r.Body, controller: http.NewResponseController(w)}
		err = c.readStreamedBody(ctx, body, r.ContentLength, store)
	} else {
		err = c.readBufferedBody(r)
	}
	if err != nil {
		return err
	}
	// Releasing values also releases the body.
	c.Arguments, c.values = c.values.encode(), nil
	if len(c.sent) == 0 || c.body.isJSONObject && c.parser.valueCount == 0 {
		return nil // Reading the body has charged for the arguments.
	}
	return memory.FromContext(ctx).Set(ctx, memory.Decoded, memory.ArgumentsCost.Estimate(c.Arguments))
}

// deadlineReader extends the connection's read deadline while data arrives.
type deadlineReader struct {
	source     io.Reader
	controller *http.ResponseController
}

func (d deadlineReader) Read(p []byte) (int, error) {
	// These fail only for a connection that has no deadlines.
	_ = d.controller.SetReadDeadline(time.Now().Add(uploadIdleTimeout))
	n, err := d.source.Read(p)
	if errors.Is(err, io.EOF) {
		_ = d.controller.SetReadDeadline(time.Time{})
	}
	return n, err
}

func (c *Call) readStreamedBody(ctx context.Context, body io.Reader, length int64, store *FileStore) error {
	if length > store.MaxBytes+MaxBodyBytes || c.body.isFile && length > store.MaxBytes {
		return store.newTooLargeError()
	}
	if err := memory.FromContext(ctx).Set(ctx, memory.Overhead, streamOverheadBytes); err != nil {
		return err
	}
	if !c.body.isFile {
		return (&multipartReader{call: c, store: store}).readParts(ctx, body)
	}
	p := c.operation.byName[parameterKey{v1alpha1.InBody, BodyArgument}]
	argument, err := c.storeFile(store, storedFile{parameter: p, contentType: c.body.contentType}, body)
	if err != nil {
		return err
	}
	return c.addFileArgument(p, argument)
}

func (c *Call) storeFile(store *FileStore, file storedFile, content io.Reader) (_ map[string]any, err error) {
	if c.files == nil {
		if c.files, err = store.newFileSet(); err != nil {
			return nil, err
		}
	}
	argument, err := c.files.addFile(file, content)
	if err != nil {
		return nil, fmt.Errorf("the file %.64q cannot be received: %w", file.parameter.Name, err)
	}
	return argument, nil
}

func (c *Call) addFileArgument(p *parameter, argument any) error {
	value := strictjson.Encode(argument)
	c.sent[sentKey{p.In, p.Argument}] = sentValue{parameter: p, value: value}
	return c.addArgument(p, value)
}

// Close deletes the call's files.
func (c *Call) Close() {
	if c.files != nil {
		c.files.close()
		c.files = nil
	}
}
