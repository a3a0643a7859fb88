package llm

import "testing"

func TestThreadTableEvictsTheOldestPastItsSize(t *testing.T) {
	table := newThreadTable()
	largest := threadState{errorResults: make([]byte, maxThreadBytes)}
	for i := range 2000 {
		id := cacheKey{byte(i), byte(i >> 8)}
		table.Add(id, largest)
		table.Add(id, largest)
	}
	if count := table.threads.Len(); count != 1024 || table.sizeBytes != maxThreadTableBytes {
		t.Errorf("the table has %d threads of %d bytes, expected 1024 of 16 MiB", count, table.sizeBytes)
	}
	if _, found := table.Get(cacheKey{}); found {
		t.Error("the oldest thread was kept, expected it to be evicted")
	}
}
