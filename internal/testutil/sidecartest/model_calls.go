package sidecartest

import (
	"slices"

	"toolremit.dev/toolremit/internal/protocol/audit"
)

// RemoveModelCalls removes from records the decision and the result of each plain model call.
func RemoveModelCalls(records []*audit.Record) []*audit.Record {
	isModelCall := map[string]bool{}
	for _, record := range records {
		isModelCall[record.Call] = isModelCall[record.Call] || record.IsPlainModelCall()
	}
	return slices.DeleteFunc(records, func(record *audit.Record) bool { return isModelCall[record.Call] })
}
