package mcp

import "net/http"

// The estimated sizes of the entries that an Adapter keeps between requests, apart from the parts that are measured.
const (
	smallEntryBytes = 512
	cookieJarBytes  = 4 << 10
	// callEntryBytes covers an entry that refers to a caller, with the headers of its request.
	callEntryBytes = 64 << 10
)

// EstimateRetainedBytes returns about how much memory the adapter keeps between requests.
func (a *Adapter) EstimateRetainedBytes() int64 {
	size := smallEntryBytes*(a.sessions.hidden.Len()+a.tasks.Len()+a.roundCounts.Len()) +
		cookieJarBytes*(a.cookies.jars.Len()+a.heldSessions.Len()) +
		callEntryBytes*(a.suspended.Len()+a.prompts.Len())
	for _, session := range a.sessions.clients.Values() {
		size += smallEntryBytes + len(session.handshake)
	}
	for _, route := range a.responseRoutes.Values() {
		size += smallEntryBytes + computeHeaderSize(route.identityHeader)
	}
	for _, key := range a.inFlight.unanswered.Keys() {
		size += smallEntryBytes + len(key.id)
	}
	return int64(size)
}

func computeHeaderSize(header http.Header) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}
