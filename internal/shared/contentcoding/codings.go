package contentcoding

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// flateDecoderBytes covers the 32 KiB window, the Huffman tables and the input buffer.
	flateDecoderBytes = 64 << 10
	// tableBytes covers the tables and block buffers that a Brotli or Zstandard decoder has besides its window.
	tableBytes = 512 << 10
	// minZstdWindowBytes allows later frames that are larger than the first. RFC 9659 sets the maximum.
	minZstdWindowBytes, maxZstdWindowBytes = 1 << 20, 8 << 20
)

// coding is a compression format.
type coding struct {
	name string
	// getDecoderBytes returns the most memory that a decoder takes, given at least one byte of the stream's start.
	getDecoderBytes func(prefix []byte) int
	// newDecoder returns a decoder that stays within decoderBytes.
	newDecoder func(source *bufio.Reader, decoderBytes int) (io.Reader, error)
}

var gzipCoding = &coding{name: "gzip", getDecoderBytes: getFlateDecoderBytes, newDecoder: newGzipDecoder}

var codings = map[string]*coding{
	"gzip":    gzipCoding,
	"x-gzip":  gzipCoding,
	"deflate": {name: "deflate", getDecoderBytes: getFlateDecoderBytes, newDecoder: newDeflateDecoder},
	"br":      {name: "br", getDecoderBytes: getBrotliDecoderBytes, newDecoder: newBrotliDecoder},
	"zstd":    {name: "zstd", getDecoderBytes: getZstdDecoderBytes, newDecoder: newZstdDecoder},
}

func getFlateDecoderBytes([]byte) int { return flateDecoderBytes }

// gzipDecoder reads concatenated members. gzip.Reader alone withholds the end of each member until the next
// one begins, which would delay the events of a stream.
type gzipDecoder struct {
	member        gzip.Reader
	source        *bufio.Reader
	isMemberStart bool
}

func newGzipDecoder(source *bufio.Reader, _ int) (io.Reader, error) {
	return &gzipDecoder{source: source, isMemberStart: true}, nil
}

func (d *gzipDecoder) Read(p []byte) (int, error) {
	if d.isMemberStart {
		if err := d.member.Reset(d.source); err != nil {
			return 0, err
		}
		d.member.Multistream(false)
	}
	n, err := d.member.Read(p)
	d.isMemberStart = errors.Is(err, io.EOF)
	if d.isMemberStart {
		return n, nil
	}
	return n, err
}

// newDeflateDecoder accepts the zlib format that HTTP specifies, and the raw format that some servers send.
func newDeflateDecoder(source *bufio.Reader, _ int) (io.Reader, error) {
	// RFC 1950: the method is 8, and the two header bytes are a multiple of 31.
	header, err := source.Peek(2)
	if err == nil && header[0]&0x0f == 8 && (int(header[0])<<8|int(header[1]))%31 == 0 {
		return zlib.NewReader(source)
	}
	return flate.NewReader(source), nil
}

// getBrotliDecoderBytes reads WBITS (RFC 7932, section 9.1), and rounds windows below 128 KiB up.
func getBrotliDecoderBytes(prefix []byte) int {
	windowBits := 17
	if prefix[0]&1 == 1 {
		windowBits += int(prefix[0] >> 1 & 7)
	}
	return 1<<windowBits + tableBytes
}

func newBrotliDecoder(source *bufio.Reader, decoderBytes int) (io.Reader, error) {
	return brotli.NewReaderOptions(source, brotli.ReaderOptions{MaxWindowSize: decoderBytes - tableBytes}), nil
}

func getZstdDecoderBytes(prefix []byte) int {
	var header zstd.Header
	if header.Decode(prefix) != nil || header.Skippable {
		return maxZstdWindowBytes + tableBytes
	}
	windowBytes := header.WindowSize
	if header.SingleSegment {
		windowBytes = header.FrameContentSize
	}
	return int(min(max(windowBytes, minZstdWindowBytes), maxZstdWindowBytes)) + tableBytes
}

// newZstdDecoder returns a decoder that starts no goroutine, and so does not have to be closed.
func newZstdDecoder(source *bufio.Reader, decoderBytes int) (io.Reader, error) {
	return zstd.NewReader(source,
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(decoderBytes-tableBytes)))
}
