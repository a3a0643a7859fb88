package export

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"

	commonv1 "go.opentelemetry.io/proto/otlp/common/v1"
	logsv1 "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcev1 "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

type otlpEndpoint struct{ endpoint }

// NewOTLP returns a Receiver that posts log records over OTLP/HTTP, to /v1/logs under an address.
func NewOTLP(address, headers string) (Receiver, error) {
	target, err := newEndpoint(address, headers)
	if err == nil && !strings.HasSuffix(target.url.Path, "/v1/logs") {
		target.url = target.url.JoinPath("v1", "logs")
	}
	return otlpEndpoint{target}, err
}

func (o otlpEndpoint) Deliver(ctx context.Context, entries []store.ExportEntry) (int, error) {
	scope := &logsv1.ScopeLogs{Scope: &commonv1.InstrumentationScope{Name: "toolremit.dev/audit"}}
	for _, entry := range entries {
		scope.LogRecords = append(scope.LogRecords, newLogRecord(entry))
	}
	// LogsData has the encoding of ExportLogsServiceRequest, whose package would add a gRPC dependency.
	body, err := proto.Marshal(&logsv1.LogsData{ResourceLogs: []*logsv1.ResourceLogs{{
		Resource: &resourcev1.Resource{Attributes: newAttributes(
			"service.name", "toolremit",
			"k8s.namespace.name", entries[0].Namespace,
			"toolremit.namespace.uid", entries[0].UID,
		)},
		ScopeLogs: []*logsv1.ScopeLogs{scope},
	}}})
	if err != nil {
		return 0, err
	}
	response, err := o.postBody(ctx, body, map[string]string{"Content-Type": "application/x-protobuf"})
	// Field 1 of the response is partial_success, whose field 1 is rejected_log_records.
	partialSuccess, _ := protowire.ConsumeBytes(findFirstField(response))
	rejectedCount, _ := protowire.ConsumeVarint(findFirstField(partialSuccess))
	return int(min(rejectedCount, uint64(len(entries)))), err
}

// findFirstField returns the encoded value of field number 1 of a protobuf message, or nil.
func findFirstField(message []byte) []byte {
	for {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == 1 {
			return message[protowire.SizeTag(number):size]
		}
		message = message[size:]
	}
}

func newLogRecord(entry store.ExportEntry) *logsv1.LogRecord {
	// A record that was corrupted in the database is still exported unchanged, in the body.
	record, _ := audit.Parse(entry.Line)
	out := &logsv1.LogRecord{
		TimeUnixNano: uint64(max(record.Time.UnixNano(), 0)), ObservedTimeUnixNano: uint64(entry.Stored.UnixNano()),
		SeverityNumber: logsv1.SeverityNumber_SEVERITY_NUMBER_INFO, SeverityText: "INFO",
		EventName: "toolremit." + record.Type, Body: newStringValue(string(entry.Line)),
		Attributes: append(newAttributes(
			"log.record.uid", hex.EncodeToString(entry.Hash),
			"toolremit.call", record.Call,
			"toolremit.agent", entry.Agent,
			"user.id", record.User,
			"session.id", record.Session,
			"toolremit.server", record.Server,
			"gen_ai.tool.name", record.Tool,
			"toolremit.action", record.Action,
			"toolremit.decision", record.Decision,
			"toolremit.reason", record.Reason,
			"toolremit.rule", record.Rule,
			"toolremit.outcome", record.Outcome,
		), &commonv1.KeyValue{
			Key: "toolremit.seq", Value: &commonv1.AnyValue{Value: &commonv1.AnyValue_IntValue{IntValue: entry.Seq}},
		}),
	}
	if record.Decision == audit.Deny {
		out.SeverityNumber = logsv1.SeverityNumber_SEVERITY_NUMBER_WARN
		out.SeverityText = "WARN"
	}
	if parts := strings.Split(record.Trace, "-"); len(parts) >= 4 {
		trace, _ := hex.DecodeString(parts[1])
		span, _ := hex.DecodeString(parts[2])
		// A receiver rejects the whole batch if one ID has another length.
		if len(trace) == 16 && len(span) == 8 {
			out.TraceId = trace
			out.SpanId = span
		}
	}
	return out
}

// newAttributes converts key-value pairs to attributes, and omits those with an empty value.
func newAttributes(pairs ...string) (list []*commonv1.KeyValue) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			list = append(list, &commonv1.KeyValue{Key: pair[0], Value: newStringValue(pair[1])})
		}
	}
	return list
}

func newStringValue(value string) *commonv1.AnyValue {
	return &commonv1.AnyValue{Value: &commonv1.AnyValue_StringValue{StringValue: strings.ToValidUTF8(value, "\ufffd")}}
}
