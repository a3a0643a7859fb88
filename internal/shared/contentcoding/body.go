package contentcoding

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"toolremit.dev/toolremit/internal/shared/memory"
)

const (
	// A body may decode to freeDecodedBytes, the limit of any buffered message, plus maxRatio times its encoded
	// size. That bounds the streams that have no size limit of their own.
	freeDecodedBytes = 32 << 20
	maxRatio         = 200
	// Its encoded size is bounded likewise, since empty blocks and members take time but count towards no limit.
	freeEncodedBytes = 1 << 20
)

// decodedBody decodes as it is read. It reads nothing and takes no memory before the first Read.
type decodedBody struct {
	ctx     context.Context
	budget  *memory.Budget
	coding  *coding
	encoded encodedBody

	buffered *bufio.Reader
	decoder  io.Reader
	// releaseMemory is set with decoder.
	releaseMemory func()
	// err is returned by every later Read.
	err error
}

func newDecodedBody(ctx context.Context, source io.ReadCloser, coding *coding) *decodedBody {
	return &decodedBody{ctx: ctx, budget: memory.GetBudget(ctx), coding: coding, encoded: encodedBody{source: source}}
}

func (b *decodedBody) Read(p []byte) (n int, err error) {
	if b.decoder == nil && b.err == nil {
		b.closeWithError(b.startDecoder())
	}
	for n == 0 && b.err == nil && len(p) > 0 {
		n, err = b.decoder.Read(p)
		b.encoded.decodedBytes += int64(n)
		if b.encoded.decodedBytes > freeDecodedBytes+maxRatio*b.encoded.readBytes {
			n = 0
			b.closeWithError(fmt.Errorf("the compressed body expands to more than %d MiB and %d times its size",
				freeDecodedBytes>>20, maxRatio))
		} else if err != nil {
			b.closeWithError(b.classifyDecoderError(err))
		}
	}
	return n, b.err
}

// startDecoder returns io.EOF for an empty body.
func (b *decodedBody) startDecoder() (err error) {
	b.buffered = bufio.NewReader(&b.encoded)
	if _, err := b.buffered.Peek(1); err != nil {
		return err
	}
	prefix, _ := b.buffered.Peek(b.buffered.Buffered())
	decoderBytes := b.coding.getDecoderBytes(prefix)
	if b.releaseMemory, err = b.budget.AcquireDecoderMemory(b.ctx, int64(decoderBytes)); err != nil {
		return err
	}
	if b.decoder, err = b.coding.newDecoder(b.buffered, decoderBytes); err != nil {
		return b.classifyDecoderError(err)
	}
	return nil
}

// classifyDecoderError returns io.EOF only if the decoder, which returned err, has consumed the whole body.
func (b *decodedBody) classifyDecoderError(err error) error {
	if errors.Is(err, io.EOF) {
		if _, err = b.buffered.Peek(1); err != nil {
			return err
		}
		err = errors.New("data follows its end")
	}
	if b.encoded.err != nil && !errors.Is(b.encoded.err, io.EOF) {
		return b.encoded.err
	}
	return fmt.Errorf("the compressed body is not valid for Content-Encoding %s: %w", b.coding.name, err)
}

// closeWithError ends the body with err and frees the decoder, unless err is nil.
func (b *decodedBody) closeWithError(err error) {
	if err == nil {
		return
	}
	if b.releaseMemory != nil {
		b.releaseMemory()
	}
	b.err, b.buffered, b.decoder, b.releaseMemory = err, nil, nil, nil
}

func (b *decodedBody) Close() error {
	b.closeWithError(http.ErrBodyReadAfterClose)
	return b.encoded.source.Close()
}

// encodedBody counts the bytes that a decoder reads, and keeps the error that a decoder might replace.
type encodedBody struct {
	source                  io.ReadCloser
	readBytes, decodedBytes int64
	err                     error
}

func (b *encodedBody) Read(p []byte) (n int, _ error) {
	if b.err == nil && b.readBytes > freeEncodedBytes+maxRatio*b.decodedBytes {
		b.err = fmt.Errorf("the compressed body is more than %d times the size of its content", maxRatio)
	}
	if b.err == nil {
		n, b.err = b.source.Read(p)
		b.readBytes += int64(n)
	}
	return n, b.err
}
