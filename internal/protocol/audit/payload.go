package audit

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"time"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The size limits, in bytes, of the payloads in a record.
const (
	MaxArgumentsBytes = 1 << 20
	// MaxDeniedArgumentsBytes is lower, because the number of denials is not limited.
	MaxDeniedArgumentsBytes = 64 << 10
	MaxResultBytes          = 16 << 10
)

// NewCallID returns an id that sorts by time.
func NewCallID(now time.Time) string {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], uint64(now.UnixNano()))
	binary.BigEndian.PutUint64(id[8:], rand.Uint64()) //nolint:gosec // The id is no secret.
	return hex.EncodeToString(id[:])
}

// EncodePayload returns data in the form that a record stores: unchanged if it is JSON of at most limit bytes, and
// otherwise its first limit bytes as a JSON string.
func EncodePayload(data []byte, isJSON bool, limit int) strictjson.Raw {
	if len(data) == 0 || isJSON && len(data) <= limit {
		return data
	}
	return strictjson.Quote(string(data[:min(len(data), limit)]))
}
