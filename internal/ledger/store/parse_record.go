package store

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"time"

	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

var lenientJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// parseRecord never fails, because rejecting one line would block every later record of the spool. A field that is
// not strict JSON is stored as a string.
func parseRecord(line []byte, now time.Time) *audit.Record {
	if len(line) > ledgerapi.MaxRecordBytes || hasTooManyLabels(line) {
		return newUnreadableRecord(line, now)
	}
	record, err := audit.Parse(line)
	if err != nil {
		record = new(audit.Record)
		err = json.Unmarshal(line, record, lenientJSON)
		for _, raw := range record.RawFields() {
			if len(*raw) > 0 && !raw.IsValid() {
				*raw = strictjson.Quote(string(*raw))
			}
		}
	}
	// RFC 3339 cannot represent a year outside this range.
	year := record.Time.UTC().Year()
	if err == nil && year >= 0 && year <= 9999 && record.Call != "" &&
		(record.Type == audit.TypeDecision || record.Type == audit.TypeResult) {
		return record
	}
	return newUnreadableRecord(line, now)
}

// hasTooManyLabels detects a label list that exceeds what a session can have. Decoding it would allocate ten times
// its size.
func hasTooManyLabels(line []byte) bool {
	if bytes.Count(line, []byte(",")) <= maxLabelBytes {
		return false
	}
	found := false
	var record struct {
		Labels strictjson.Raw `json:"labels"`
	}
	// Every occurrence is checked, since the member name may be duplicated.
	_ = json.Unmarshal(line, &record, lenientJSON,
		json.WithUnmarshalers(json.UnmarshalFunc(func(list []byte, _ *strictjson.Raw) error {
			found = found || bytes.Count(list, []byte(",")) > maxLabelBytes
			return nil
		})))
	return found
}

func newUnreadableRecord(line []byte, now time.Time) *audit.Record {
	lineDigest := strictjson.ComputeDigest(line)
	record := &audit.Record{Type: audit.TypeDecision, Time: now, Call: "unreadable-" + computeDigest(lineDigest),
		Message:   "The ledger could not read this record, or it is too large.",
		Arguments: strictjson.Quote(string(line[:min(len(line), maxUnreadableBytes)]))}
	if len(line) > maxUnreadableBytes {
		record.ArgumentsDigest = lineDigest
	}
	return record
}
