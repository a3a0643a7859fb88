package compilecache

import (
	"bytes"
	"testing"
)

func TestCacheIsBoundedBySourceSize(t *testing.T) {
	var c Cache[int]
	compiled := 0
	for _, letter := range []byte("abcbcab") {
		_, _ = c.GetOrCompile(bytes.Repeat([]byte{letter}, maxCacheSourceBytes/2), func() (int, error) {
			compiled++
			return 0, nil
		})
	}
	if compiled != 5 || c.entries.Len() != 2 {
		t.Errorf("expected 5 compilations and 2 entries, got %d and %d", compiled, c.entries.Len())
	}
}
