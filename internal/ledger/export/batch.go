package export

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// batchSender delivers batches in requests that are small enough for a receiver, whose limit is not known.
type batchSender struct {
	name     string
	receiver Receiver
	rejected prometheus.Counter
}

// sendBatch delivers entries in order, and halves the request for as long as the receiver rejects its content.
func (s batchSender) sendBatch(ctx context.Context, entries []store.ExportEntry) (deliveredCount int, err error) {
	for requestSize := len(entries); deliveredCount < len(entries); {
		part := entries[deliveredCount:min(deliveredCount+requestSize, len(entries))]
		rejectedCount, err := s.receiver.Deliver(ctx, part)
		if isContentRejected(err) {
			if len(part) > 1 {
				requestSize = len(part) / 2
				continue
			}
			// The call is still exported: otherwise padding an argument would hide it.
			_, err = s.receiver.Deliver(ctx, []store.ExportEntry{removePayloads(part[0])})
			rejectedCount = 1
			requestSize = len(entries)
		}
		if err != nil {
			return deliveredCount, err
		}
		if rejectedCount > 0 {
			s.rejected.Add(float64(rejectedCount))
			slog.Warn("the receiver rejected audit records, which the ledger still has", "export", s.name,
				"count", rejectedCount, "namespace", part[0].Namespace, "firstSeq", part[0].Seq, "lastSeq",
				part[len(part)-1].Seq)
		}
		deliveredCount += len(part)
	}
	return deliveredCount, nil
}

// isContentRejected reports whether a smaller request could succeed. Some receivers respond to an
// oversized request or log line with 400 instead of 413.
func isContentRejected(err error) bool {
	response, ok := errors.AsType[*statusError](err)
	return ok && (response.statusCode == http.StatusRequestEntityTooLarge ||
		response.statusCode == http.StatusBadRequest)
}

// removePayloads returns the entry without the fields of unbounded size. Digests identify its arguments and result.
func removePayloads(entry store.ExportEntry) store.ExportEntry {
	record, _ := audit.Parse(entry.Line)
	if len(record.Arguments) > 0 && record.ArgumentsDigest == "" {
		record.ArgumentsDigest = strictjson.ComputeDigest(record.Arguments)
	}
	for _, field := range record.RawFields() {
		*field = nil
	}
	record.Labels = nil
	entry.Line = record.Append(nil)
	return entry
}
