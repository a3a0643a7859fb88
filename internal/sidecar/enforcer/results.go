package enforcer

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"sync"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/redact"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Result is what a tool returned.
type Result struct {
	// Outcome is one of the audit.Outcome constants.
	Outcome string
	// Body is JSON or text.
	Body []byte
	// Header holds the HTTP response headers that the agent receives with Body. They are inspected with it.
	Header http.Header
	// Parsed is true if strictjson has already validated Body, which saves a second pass.
	Parsed bool
	// MapContent, if set, locates the content of a Body that is an envelope: it returns body with edit applied to
	// each piece of content. It may be called more than once. An error withholds the result.
	MapContent func(body []byte, edit ContentFunc) ([]byte, error)
	// Redactions selects the rules whose redactions apply.
	Redactions RedactionScope
}

func (r Result) isJSON() bool { return r.Parsed || strictjson.Raw(r.Body).IsValid() }

// ContentFunc rewrites one piece of a result's content. Text is a JSON string.
type ContentFunc = func(strictjson.Raw) (strictjson.Raw, error)

// ResultPipeline redacts, inspects and records results, on every protocol.
type ResultPipeline struct {
	history   redactionHistory
	inspector *inspector
}

func newResultPipeline(ledger ledgerapi.Ledger) *ResultPipeline {
	return &ResultPipeline{inspector: newInspector(ledger)}
}

// Finish redacts, inspects and records the result, and returns what the agent may receive.
func (call *Call) Finish(ctx context.Context, result Result) ([]byte, *Denial) {
	p, c := call.results, call.caller
	record := audit.Record{Outcome: result.Outcome}
	redactor, denial := p.selectCallRedactor(call, result.Redactions)
	if denial == nil {
		denial = p.processResult(ctx, c, call.server, call.record.Tool, redactor, &result, &record)
	}
	if denial != nil {
		record.Reason = string(denial.Reason)
		record.Message = denial.Message
		denial.Call = call.ID
		result.Body = nil
	}
	call.recorder.recordResult(call, record)
	return result.Body, denial
}

// FilterResult redacts and inspects a result that completes no call, and records nothing. The rules that allowed
// the call are unknown, so it applies the redactions of all rules that cover the origin's tool.
func (p *ResultPipeline) FilterResult(ctx context.Context, c *Caller, origin Origin, result Result) ([]byte, *Denial) {
	redactor, denial := p.selectOriginRedactor(c, origin, result.Redactions)
	if denial == nil {
		denial = p.processResult(ctx, c, c.Server(origin.Server), origin.Tool, redactor, &result, nil)
	}
	if denial != nil {
		return nil, denial
	}
	return result.Body, nil
}

// processResult redacts result in place, copies it into record if that is not nil, and inspects it if server is not
// nil.
func (p *ResultPipeline) processResult(
	ctx context.Context, c *Caller, server *policy.Server, tool string, redactor *redact.Redactor,
	result *Result, record *audit.Record,
) *Denial {
	var err error
	if result.Body, err = redactResult(result, redactor); err != nil {
		// err is omitted, because it may quote a value that had to be masked.
		return newUnavailableDenial("The call ran, but its result is withheld, " +
			"because it cannot be read well enough to mask its private parts.")
	}
	if record != nil {
		isJSON := len(result.Body) <= audit.MaxResultBytes && result.isJSON()
		record.Result = c.identity.maskPayload(result.Body, isJSON, audit.MaxResultBytes)
		record.ResultDigest = strictjson.ComputeDigest(result.Body)
		record.ResultSize = int64(len(result.Body))
	}
	if server == nil {
		return nil
	}
	return p.inspector.inspectResult(ctx, c, server, tool, *result)
}

// IsFiltered reports whether the result is redacted or inspected, and so must be buffered completely before any
// of it is forwarded.
func (call *Call) IsFiltered() bool { return call.IsRedacted() || call.server.Spec.Inspect != nil }

var relayBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// StreamResult copies a result from src to dst, and records it. It fails if IsFiltered is true.
func (call *Call) StreamResult(dst io.Writer, src io.Reader, outcome string) error {
	if call.IsFiltered() {
		err := errors.New("a result that must be redacted or inspected cannot be streamed")
		_ = call.Fail(err)
		return err
	}
	buffer := relayBuffers.Get().(*[32 << 10]byte)
	defer relayBuffers.Put(buffer)
	hash := sha256.New()
	var prefix prefixWriter
	size, err := io.CopyBuffer(io.MultiWriter(hash, &prefix, dst), struct{ io.Reader }{src}, buffer[:])
	record := audit.Record{Outcome: outcome, ResultDigest: strictjson.FormatDigest(hash.Sum(nil)), ResultSize: size}
	isJSON := size <= audit.MaxResultBytes && strictjson.Raw(prefix).IsValid()
	record.Result = call.caller.identity.maskPayload(prefix, isJSON, audit.MaxResultBytes)
	if err != nil {
		record.Outcome = classifyOutcome(err)
		record.Message = call.buildFailureDenial(err).Message
	}
	call.recorder.recordResult(call, record)
	return err
}

// prefixWriter keeps the first audit.MaxResultBytes that are written to it.
type prefixWriter []byte

func (w *prefixWriter) Write(p []byte) (int, error) {
	*w = append(*w, p[:min(len(p), audit.MaxResultBytes-len(*w))]...)
	return len(p), nil
}
