package enforcer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// recorder writes the records of calls to the ledger, the audit file, the log and the metrics.
type recorder struct {
	ledger ledgerapi.Ledger
	// file and log may be nil.
	file         *audit.File
	log          *audit.Log
	now          func() time.Time
	callIDPrefix string
	// queues has ledgerQueue, and a queue for file if that is set.
	queues      []*retryQueue
	ledgerQueue *retryQueue
}

func newRecorder(config Config, getAgent func() string) *recorder {
	newDropRecord := func(droppedCount int) *audit.Record {
		now := config.Now()
		return &audit.Record{
			Type: audit.TypeDecision, Time: now, Call: audit.NewCallID(now), Agent: getAgent(),
			Decision: audit.Deny, Reason: string(policy.Unavailable),
			Message: fmt.Sprintf("%d audit records were dropped while none could be written.", droppedCount),
		}
	}
	r := &recorder{ledger: config.Ledger, file: config.File, log: config.Log, now: config.Now}
	if config.IsGateway {
		r.callIDPrefix = gatewayapi.CallIDPrefix
	}
	r.ledgerQueue = &retryQueue{sink: config.Ledger.Record, newDropRecord: newDropRecord}
	r.queues = []*retryQueue{r.ledgerQueue}
	if config.File != nil {
		r.queues = append(r.queues, &retryQueue{sink: config.File.Record, newDropRecord: newDropRecord})
	}
	return r
}

// newCall returns an undecided call, whose decision record has the caller's identity.
func (r *recorder) newCall(c *Caller, request Request) *Call {
	now, id := r.now(), &c.identity
	call := &Call{
		ID:       r.callIDPrefix + audit.NewCallID(now),
		Tool:     request.Name,
		recorder: r,
		caller:   c,
		request:  request,
		state:    new(sharedCallState),
	}
	call.request.PreviousRound = nil
	call.record = audit.Record{
		Type:         audit.TypeDecision,
		Time:         now,
		Call:         call.ID,
		Agent:        c.state.agent,
		User:         id.user,
		Session:      id.scope.Session,
		Server:       request.Server,
		Tool:         request.Name,
		Policy:       c.state.snapshot.Version,
		Trace:        id.trace,
		Claims:       id.maskPayload(id.claims, true, maxClaimsBytes),
		Verified:     id.verifiedUser != nil,
		HeaderClaims: id.maskPayload(id.headerClaims, true, maxClaimsBytes),
	}
	if request.Kind != policy.KindTool {
		call.record.Kind = request.Kind.String()
		call.record.Tool = policy.Call{Kind: request.Kind, Name: request.Name}.Tool()
	}
	return call
}

// setRecordArguments stores arguments in the decision record, and also their digest if they exceed limit.
func (call *Call) setRecordArguments(arguments []byte, isJSON bool, limit int) {
	call.record.Arguments = call.caller.identity.maskPayload(arguments, isJSON, limit)
	call.record.ArgumentsDigest = ""
	if len(arguments) > limit {
		call.record.ArgumentsDigest = strictjson.ComputeDigest(arguments)
	}
}

// setRecordParams is setRecordArguments for a call whose Kind is not policy.KindTool.
func (call *Call) setRecordParams(arguments map[string]any) {
	params := policy.Call{Kind: call.request.Kind, Name: call.request.Name, Arguments: arguments}.Params()
	call.setRecordArguments(strictjson.Encode(params), true, audit.MaxDeniedArgumentsBytes)
}

// setRecordDenial makes the decision record a denial, with the arguments as the agent sent them.
func (call *Call) setRecordDenial(denial *Denial) {
	record, id := &call.record, &call.caller.identity
	record.Decision = audit.Deny
	record.Reason = string(denial.Reason)
	record.Message = denial.Message
	record.Server = id.sanitizeName(record.Server)
	record.Tool = id.sanitizeName(record.Tool)
	if sent := call.request.Arguments; call.request.Kind == policy.KindTool {
		isJSON := len(sent) <= audit.MaxDeniedArgumentsBytes && sent.Kind() == '{' && sent.IsValid()
		call.setRecordArguments(sent, isJSON, audit.MaxDeniedArgumentsBytes)
	} else {
		arguments, _ := strictjson.DecodeObject(sent)
		call.setRecordParams(arguments)
	}
}

// checkCapacity fails if the records of a new call might not be kept.
func (r *recorder) checkCapacity() error {
	for _, queue := range r.queues {
		if err := queue.checkCapacity(); err != nil {
			return reportAuditFailure(err)
		}
	}
	return nil
}

// recordAllowedCall writes the decision record of an admitted call to the sinks other than the ledger.
func (r *recorder) recordAllowedCall(call *Call) error {
	if r.file != nil {
		if err := r.file.Record(&call.record); err != nil {
			return reportAuditFailure(err)
		}
	}
	call.state.set(callRunning)
	r.publishDecision(call)
	return nil
}

// publishDecision logs and counts the decision.
func (r *recorder) publishDecision(call *Call) {
	if r.log != nil {
		r.log.Add(&call.record)
	}
	callsTotal.WithLabelValues(call.getServerLabel(), call.record.Decision, call.record.Reason).Inc()
}

// recordRequestDenial records denial as the decision on request, and returns it.
func (r *recorder) recordRequestDenial(c *Caller, request Request, denial *Denial) *Denial {
	r.recordDenial(r.newCall(c, request), denial)
	return denial
}

// recordDenials fills the nil entries of denials, and records the denial of each call.
func (r *recorder) recordDenials(calls []*Call, denials []*Denial) []*Denial {
	deniedIndex := slices.IndexFunc(denials, func(denial *Denial) bool { return denial != nil })
	for i, call := range calls {
		if denials[i] == nil {
			deniedTool := call.caller.identity.sanitizeName(calls[deniedIndex].record.Tool)
			message := fmt.Sprintf("This call was not run, because the call to %q that came with it was not. "+
				"It may be repeated.", deniedTool)
			denials[i] = &Denial{Reason: denials[deniedIndex].Reason, Message: message}
			call.record.Cause = audit.CauseBatch
		}
		r.recordDenial(call, denials[i])
	}
	return denials
}

// recordDenial completes denial, and writes the call's decision record to the sinks that lack it.
func (r *recorder) recordDenial(call *Call, denial *Denial) {
	denial.Message = call.caller.identity.masker.MaskString(denial.Message)
	denial.Call = call.ID
	state := call.state.get()
	if state >= callAdmitted {
		// The ledger has an allow record, so the trail also needs a result record that says that the call never ran.
		r.recordUnsentCall(call, audit.OutcomeCancelled, denial)
	}
	if state == callRunning {
		return
	}
	if state != callDeniedByLedger {
		call.setRecordDenial(denial)
	}
	for _, queue := range r.queues {
		if queue != r.ledgerQueue || state < callDeniedByLedger {
			queue.writeRecord(&call.record)
		}
	}
	r.publishDecision(call)
	// The ledger may have admitted the call although its response was lost. The refund follows the denial's
	// record, after which a delayed admission consumes nothing.
	r.refundCall(call)
}

func newFailureRecord(outcome string, denial *Denial) audit.Record {
	return audit.Record{Outcome: outcome, Reason: string(denial.Reason), Message: denial.Message}
}

// recordUnsentCall ends a call that provably never reached its server, and refunds its counts and approval.
// It does nothing if the call has ended.
func (r *recorder) recordUnsentCall(call *Call, outcome string, denial *Denial) {
	result := newFailureRecord(outcome, denial)
	result.NotSent = true
	if r.recordResult(call, result) {
		r.refundCall(call)
	}
}

// refundCall refunds the call at most once. Its labels stay, since other calls may have added them too.
func (r *recorder) refundCall(call *Call) {
	refund := call.refund
	if refund == nil {
		return
	}
	call.refund = nil
	// The request's context may have ended, which is one reason for a call not to be sent.
	write := func() error { return r.ledger.Refund(context.Background(), *refund) }
	if write() != nil {
		size := recordOverhead * int64(1+len(refund.Counters))
		r.ledgerQueue.enqueueEntry(retryEntry{write: write, size: size}, maxQueuedBytes)
	}
}

// resultRecordPool saves one allocation per call: a record that passes through the Ledger interface escapes
// to the heap.
var resultRecordPool = sync.Pool{New: func() any { return new(audit.Record) }}

// recordResult ends the call with a result record, and returns false if it already has one.
func (r *recorder) recordResult(call *Call, result audit.Record) bool {
	record := resultRecordPool.Get().(*audit.Record)
	defer resultRecordPool.Put(record)
	*record = result
	isFirst := r.writeResultRecord(call, record)
	if isFirst {
		callSeconds.WithLabelValues(call.getServerLabel(), record.Outcome).Observe(record.DurationMs / 1000)
	}
	*record = audit.Record{}
	return isFirst
}

// writeResultRecord completes and writes record, and returns false if call has already ended. The call has
// run, so a write error is retried and not returned: the model could respond to it by repeating a write.
func (r *recorder) writeResultRecord(call *Call, record *audit.Record) bool {
	if call.state.set(callEnded) == callEnded {
		return false
	}
	record.Type = audit.TypeResult
	record.Time = r.now()
	record.Call = call.ID
	record.DurationMs = float64(record.Time.Sub(call.record.Time).Microseconds()) / 1000
	for _, queue := range r.queues {
		queue.writeRecord(record)
	}
	return true
}

// getServerLabel returns "" for an unknown server, so that a caller cannot create metric labels.
func (call *Call) getServerLabel() string {
	if call.caller.Server(call.request.Server) == nil {
		return ""
	}
	return call.request.Server
}

var lastFailureLogSecond atomic.Int64

// reportAuditFailure counts a failed write of a record, logs at most once per second, and returns err.
func reportAuditFailure(err error) error {
	auditFailures.Inc()
	if now := time.Now().Unix(); lastFailureLogSecond.Swap(now) != now {
		slog.Error("cannot write an audit record", "error", err)
	}
	return err
}
