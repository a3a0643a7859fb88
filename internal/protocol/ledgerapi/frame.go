package ledgerapi

import (
	"encoding/binary"
	"hash/crc32"
	"time"
)

// A frame is its payload's length and checksum, then the payload, whose first byte is its kind.
const frameHeaderSize = 8

// The kinds of frame.
const (
	// FrameRecord holds an audit record as a line of JSON.
	FrameRecord = 'R'
	// FrameSpend reports one call under a lease, with its time offset from the lease request.
	FrameSpend = 'S'
	// FrameRelease releases the unused calls of a lease.
	FrameRelease = 'L'
	// FrameRefund holds a ledgerapi.Refund as JSON.
	FrameRefund = 'F'
	// FrameCharge holds a ledgerapi.Charge as JSON.
	FrameCharge = 'C'
)

// Frame is one entry of a spool.
type Frame struct {
	Kind byte
	Data []byte
}

// AppendFrame appends a frame whose data write appends.
func AppendFrame(dst []byte, kind byte, write func([]byte) []byte) []byte {
	start := len(dst)
	dst = write(append(dst, 0, 0, 0, 0, 0, 0, 0, 0, kind))
	payload := dst[start+frameHeaderSize:]
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(payload)))
	binary.LittleEndian.PutUint32(dst[start+4:], crc32.ChecksumIEEE(payload))
	return dst
}

// AppendRelease appends a FrameRelease.
func AppendRelease(dst []byte, lease string) []byte {
	return AppendFrame(dst, FrameRelease, func(b []byte) []byte { return append(b, lease...) })
}

// AppendSpend appends a FrameSpend.
func AppendSpend(dst []byte, lease string, offset time.Duration) []byte {
	return AppendFrame(dst, FrameSpend, func(b []byte) []byte {
		return append(binary.LittleEndian.AppendUint64(b, uint64(offset)), lease...)
	})
}

// ParseSpend reads a FrameSpend.
func (f Frame) ParseSpend() (lease string, offset time.Duration) {
	if len(f.Data) < 8 {
		return "", 0
	}
	return string(f.Data[8:]), max(time.Duration(binary.LittleEndian.Uint64(f.Data)), 0)
}

// ParseFrameSize returns the size that the header of the first frame in data declares.
func ParseFrameSize(data []byte) int64 {
	if len(data) < frameHeaderSize {
		return frameHeaderSize
	}
	return frameHeaderSize + int64(binary.LittleEndian.Uint32(data))
}

// ParseFrame reads the frame that data starts with, and returns its size: 0 if it is truncated or corrupt.
func ParseFrame(data []byte) (Frame, int) {
	size := ParseFrameSize(data)
	if size == frameHeaderSize || size > int64(len(data)) {
		return Frame{}, 0
	}
	payload := data[frameHeaderSize:size]
	if crc32.ChecksumIEEE(payload) != binary.LittleEndian.Uint32(data[4:]) {
		return Frame{}, 0
	}
	return Frame{Kind: payload[0], Data: payload[1:]}, frameHeaderSize + len(payload)
}
