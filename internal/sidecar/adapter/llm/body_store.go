package llm

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"toolremit.dev/toolremit/internal/shared/memory"
)

const (
	// maxInlineBodyBytes is the largest body that a bodyStore keeps in memory.
	maxInlineBodyBytes = 4 << 10
	// maxStoredBytes bounds the files of a bodyStore.
	maxStoredBytes = 1 << 30
)

// bodyStore keeps request bodies in unlinked temporary files.
type bodyStore struct {
	directory string
	usedBytes atomic.Int64
}

// storedBody has one of data, file and err.
type storedBody struct {
	store *bodyStore
	size  int
	data  []byte
	file  *os.File
	err   error
}

// storeBody reports a failure only when the body is read, since most are never needed again.
func (s *bodyStore) storeBody(data []byte) *storedBody {
	body := &storedBody{store: s, size: len(data)}
	switch usedBytes := s.usedBytes.Add(int64(len(data))); {
	case len(data) <= maxInlineBodyBytes:
		body.data = bytes.Clone(data)
	case usedBytes > maxStoredBytes:
		body.err = fmt.Errorf("the waiting requests exceed %d MiB", maxStoredBytes>>20)
	default:
		if body.file, body.err = os.CreateTemp(s.directory, "request-"); body.err == nil {
			_ = os.Remove(body.file.Name()) // Windows can remove it only in close.
			_, body.err = body.file.Write(data)
		}
	}
	return body
}

// read returns the body, and charges the memory budget of ctx for parsing it.
func (b *storedBody) read(ctx context.Context) ([]byte, error) {
	if b.file == nil || b.err != nil {
		return b.data, b.err
	}
	reservation := memory.FromContext(ctx)
	if err := reservation.Set(ctx, memory.Request, b.size); err != nil {
		return nil, err
	}
	data := make([]byte, b.size)
	if _, err := b.file.ReadAt(data, 0); err != nil {
		return nil, err
	}
	return data, reservation.Set(ctx, memory.Request, memory.TreeCost.Estimate(data))
}

func (b *storedBody) close() {
	if b.file != nil {
		_ = b.file.Close() // Nothing is read from it again.
		_ = os.Remove(b.file.Name())
	}
	b.store.usedBytes.Add(-int64(b.size))
}
