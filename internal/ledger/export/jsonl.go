package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// NewJSONLines returns a Receiver that posts JSON lines to an http or https URL, or appends them to a file:// one.
func NewJSONLines(address, headers string) (Receiver, error) {
	if path, ok := strings.CutPrefix(address, "file://"); ok {
		return linesFile(path), nil
	}
	target, err := newEndpoint(address, headers)
	return linesEndpoint{target}, err
}

// encodeLines encodes entries as JSON lines, and adds to each a "ledger" member with its tenant, sequence number
// and hash.
func encodeLines(entries []store.ExportEntry) (out []byte) {
	for _, entry := range entries {
		out = append(out, entry.Line[:max(len(entry.Line)-1, 0)]...)
		out = fmt.Appendf(out, `,"ledger":{"namespace":%s,"namespaceUID":%s,"agent":%s,"seq":%d,"hash":"%x"}}`+"\n",
			strictjson.Quote(entry.Namespace), strictjson.Quote(entry.UID), strictjson.Quote(entry.Agent), entry.Seq,
			entry.Hash)
	}
	return out
}

type linesEndpoint struct{ endpoint }

func (e linesEndpoint) Deliver(ctx context.Context, entries []store.ExportEntry) (int, error) {
	_, err := e.postBody(ctx, encodeLines(entries), map[string]string{"Content-Type": "application/x-ndjson"})
	return 0, err
}

// linesFile is opened for each delivery, so that it can be rotated.
type linesFile string

func (path linesFile) Deliver(_ context.Context, entries []store.ExportEntry) (int, error) {
	return 0, path.appendEntries(entries)
}

func (path linesFile) appendEntries(entries []store.ExportEntry) error {
	file, err := os.OpenFile(string(path), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	data := encodeLines(entries)
	last := []byte{'\n'}
	// Terminate a line that a crash truncated, so that it does not corrupt the next one.
	_, _ = file.ReadAt(last, end-1)
	if last[0] != '\n' {
		data = append([]byte{'\n'}, data...)
	}
	if _, err := file.Write(data); err != nil {
		return errors.Join(err, file.Truncate(end))
	}
	return file.Sync()
}
