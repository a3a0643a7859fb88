package guard

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/memory"
)

// outputCost covers a line, and the copy that repairs invalid UTF-8 in it.
var outputCost = memory.Cost{Copies: 2, ValueBytes: 48}

// readLines calls handle with each line of output, which is charged to budget until handle returns.
// While a line waits for memory, the pipe blocks the server that writes it.
func readLines(ctx context.Context, output io.Reader, budget *memory.Budget, handle func(line []byte)) error {
	ctx, reservation := budget.NewContext(ctx)
	defer reservation.Release()
	// The line's call is unknown until the line is complete, so a timeout could only end the whole session.
	reservation.DisableTimeout()
	buffered := bufio.NewReaderSize(output, 32<<10)
	for {
		if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		line, err := memory.ReadMessage(ctx, &lineReader{source: buffered}, -1, mcp.MaxResponseBytes, outputCost)
		if err != nil {
			return err
		}
		handle(line)
		reservation.Release()
	}
}

// lineReader reads one line, without its line feed.
type lineReader struct {
	source *bufio.Reader
	ended  bool
}

func (r *lineReader) Read(destination []byte) (int, error) {
	if r.ended {
		return 0, io.EOF
	}
	if _, err := r.source.Peek(1); err != nil {
		return 0, err
	}
	available, _ := r.source.Peek(min(r.source.Buffered(), len(destination)))
	available, _, r.ended = bytes.Cut(available, []byte{'\n'})
	n := copy(destination, available)
	_, err := r.source.Discard(n)
	if r.ended {
		_, err = r.source.Discard(1)
	}
	return n, err
}

// writeEvent writes message as a server-sent event, without copying it. message contains no line feed.
func writeEvent(w io.Writer, message *mcp.Message) error {
	parts := message.EncodeParts()
	for _, part := range [...][]byte{[]byte("data: "), parts[0], parts[1], parts[2], []byte("\n\n")} {
		// In valid JSON a carriage return is white space. In an event it would end the line.
		for chunk := range bytes.SplitSeq(part, []byte{'\r'}) {
			if _, err := w.Write(chunk); err != nil {
				return err
			}
		}
	}
	return nil
}
