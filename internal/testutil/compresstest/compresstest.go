// Package compresstest compresses bodies as HTTP clients and servers do.
package compresstest

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// Encodings are the values of Content-Encoding that the sidecar decodes.
var Encodings = []string{"gzip", "deflate", "br", "zstd"}

// Writer is a compressor.
type Writer interface {
	io.WriteCloser
	Flush() error
}

// NewWriter returns a compressor for one of Encodings, or for "raw deflate".
func NewWriter(encoding string, destination io.Writer) Writer {
	switch encoding {
	case "gzip":
		return gzip.NewWriter(destination)
	case "deflate":
		return zlib.NewWriter(destination)
	case "raw deflate":
		writer, _ := flate.NewWriter(destination, flate.DefaultCompression) // The level is valid.
		return writer
	case "br":
		return brotli.NewWriterOptions(destination, brotli.WriterOptions{Quality: 2, LGWin: 22})
	case "zstd":
		writer, _ := zstd.NewWriter(destination, zstd.WithEncoderConcurrency(1)) // The option is valid.
		return writer
	}
	panic("unknown encoding " + encoding)
}

// Encode returns content in encoding.
func Encode(encoding, content string) []byte {
	var encoded bytes.Buffer
	writer := NewWriter(encoding, &encoded)
	_, _ = io.WriteString(writer, content) // A bytes.Buffer cannot fail.
	_ = writer.Close()
	return encoded.Bytes()
}
