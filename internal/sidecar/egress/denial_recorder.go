package egress

import (
	"fmt"
	"sync"
	"time"
)

const (
	summaryInterval = time.Minute
	// maxDistinctDenials is how many distinct denials get their own record between two summaries.
	maxDistinctDenials = 30
)

// denialRecorder prevents a retry loop or a port scan from filling the audit trail. The first occurrence of
// each denial is recorded immediately, and the others are counted in a summary.
type denialRecorder struct {
	record func(address, message string)
	// overflowLabel names what a summary counts beyond maxDistinctDenials.
	overflowLabel string

	mu            sync.Mutex
	repeatCounts  map[denialKey]int
	overflowCount int
}

type denialKey struct{ address, message string }

func (r *denialRecorder) addDenial(address, message string) {
	if r.countDenial(denialKey{address: address, message: message}) {
		r.record(address, message)
	}
}

// countDenial counts key, and reports whether it gets its own record.
func (r *denialRecorder) countDenial(key denialKey) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch _, seen := r.repeatCounts[key]; {
	case seen:
		r.repeatCounts[key]++
	case len(r.repeatCounts) >= maxDistinctDenials:
		r.overflowCount++
	default:
		if r.repeatCounts == nil {
			r.repeatCounts = map[denialKey]int{}
		}
		r.repeatCounts[key] = 0
		return true
	}
	return false
}

func (r *denialRecorder) recordSummary() {
	r.mu.Lock()
	repeats := r.repeatCounts
	others := r.overflowCount
	r.repeatCounts, r.overflowCount = nil, 0
	r.mu.Unlock()
	for key, count := range repeats {
		if count > 0 {
			r.record(key.address, fmt.Sprintf("%s Repeats in the last minute: %d.", key.message, count))
		}
	}
	if others > 0 {
		r.record("", fmt.Sprintf("%s in the last minute: %d.", r.overflowLabel, others))
	}
}
