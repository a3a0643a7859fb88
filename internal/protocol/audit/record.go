// Package audit defines the records that are written for every call.
package audit

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strconv"
	"time"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The types of record.
const (
	TypeDecision = "decision"
	TypeResult   = "result"
)

// The decisions.
const (
	Allow = "allow"
	Deny  = "deny"
	Hold  = "hold"
)

// The outcomes. A call is cancelled if it was never sent, or if the wait for its result was abandoned.
const (
	OutcomeOK        = "ok"
	OutcomeError     = "error"
	OutcomeCancelled = "cancelled"
	// OutcomeReported means that the agent reported a result over an API that cannot mark a failure.
	OutcomeReported = "reported"
)

// Cause distinguishes denials that have the same reason code.
type Cause string

// The causes.
const (
	// CauseBatch means that the call was denied only because another call of its batch was.
	CauseBatch Cause = "Batch"
	// CauseLimit means that a limit of the policy is reached.
	CauseLimit Cause = "Limit"
	// CauseTooManyHolds means that the agent or its user has the maximum number of pending holds.
	CauseTooManyHolds Cause = "TooManyHolds"
	// CauseTooLargeToHold means that a hold cannot store the complete call.
	CauseTooLargeToHold Cause = "TooLargeToHold"
	// CauseHoldSpent means that another call has spent the hold that the call names.
	CauseHoldSpent Cause = "HoldSpent"
	// CauseHoldInvalid means that the hold that the call names has expired, was withdrawn, or is of another call.
	CauseHoldInvalid Cause = "HoldInvalid"
)

// Record is one line of the audit trail. A call has one decision record, and a result record if it ran.
type Record struct {
	Type string    `json:"type"`
	Time time.Time `json:"time"`
	// Call is unique, and sorts by time.
	Call string `json:"call"`

	// Agent is NAMESPACE/SERVICEACCOUNT.
	Agent string `json:"agent,omitzero"`
	// Pod is the pod whose sidecar sent the record. The ledger sets it.
	Pod     string `json:"pod,omitzero"`
	User    string `json:"user,omitzero"`
	Session string `json:"session,omitzero"`
	Server  string `json:"server,omitzero"`
	Tool    string `json:"tool,omitzero"`
	// Kind is a policy.Kind, as its String gives it. It is empty for a tool.
	Kind   string `json:"kind,omitzero"`
	Action string `json:"action,omitzero"`
	// Arguments are the final ones of an allowed or held call, and those sent of a denied one.
	// Those that are not a JSON object, or are too large to keep, are a string.
	Arguments strictjson.Raw `json:"arguments,omitzero"`
	// ArgumentsDigest is the digest of the complete arguments, if Arguments is truncated.
	ArgumentsDigest string `json:"argumentsDigest,omitzero"`
	Decision        string `json:"decision,omitzero"`
	// Reason is a denial's reason code. With Allow, it is the violation that mode Audit allowed.
	Reason  string `json:"reason,omitzero"`
	Cause   Cause  `json:"cause,omitzero"`
	Limit   *Limit `json:"limit,omitzero"`
	Message string `json:"message,omitzero"`
	// Rule is ROLE/PERMISSION/INDEX.
	Rule   string `json:"rule,omitzero"`
	Policy string `json:"policy,omitzero"`
	// Claims and Labels are the user's claims and the session's labels that the decision read.
	Claims strictjson.Raw `json:"claims,omitzero"`
	Labels []string       `json:"labels,omitzero"`
	// Verified is true if Claims come from a token. HeaderClaims then has those of Remit-User, if that was
	// trusted too.
	Verified     bool           `json:"verified,omitzero"`
	HeaderClaims strictjson.Raw `json:"headerClaims,omitzero"`
	// Confirmation is the hold that the call waits for or consumed, and ConfirmedBy is who resolved it.
	Confirmation string `json:"confirmation,omitzero"`
	ConfirmedBy  string `json:"confirmedBy,omitzero"`
	// AnswerReason is the reason that ConfirmedBy gave.
	AnswerReason string `json:"answerReason,omitzero"`
	// Trace is the request's W3C traceparent.
	Trace string `json:"trace,omitzero"`

	Outcome string `json:"outcome,omitzero"`
	// NotSent is true if the call provably never reached its server, so its counts and approval were refunded.
	NotSent bool `json:"notSent,omitzero"`
	// Result is the JSON result, or a string with the prefix of a result that is too large or is not JSON.
	Result       strictjson.Raw `json:"result,omitzero"`
	ResultDigest string         `json:"resultDigest,omitzero"`
	ResultSize   int64          `json:"resultSize,omitzero"`
	DurationMs   float64        `json:"durationMs,omitzero"`
	// Usage and StopReason are those of a model's response.
	Usage      *Usage `json:"usage,omitzero"`
	StopReason string `json:"stopReason,omitzero"`
}

// RawFields returns the fields that Append writes as they are.
func (r *Record) RawFields() []*strictjson.Raw {
	return []*strictjson.Raw{&r.Arguments, &r.Claims, &r.HeaderClaims, &r.Result}
}

// Parse reads one line.
func Parse(line []byte) (*Record, error) {
	record := new(Record)
	return record, json.Unmarshal(line, record)
}

// Append appends the record to dst as one line, without the newline. Every call writes two records, so it
// avoids reflection, and assumes that the raw fields hold valid JSON.
func (r *Record) Append(dst []byte) []byte {
	dst = strictjson.AppendQuote(append(dst, `{"type":`...), r.Type)
	dst = append(r.Time.UTC().AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano), '"')
	dst = appendText(dst, `,"call":`, r.Call)
	if r.Type == TypeDecision {
		// A decision always has these keys, even for a call that is made for no user.
		dst = appendText(dst, `,"agent":`, r.Agent)
		dst = appendText(dst, `,"pod":`, r.Pod)
		dst = strictjson.AppendQuote(append(dst, `,"user":`...), r.User)
		dst = strictjson.AppendQuote(append(dst, `,"session":`...), r.Session)
	}
	dst = appendText(dst, `,"server":`, r.Server)
	dst = appendText(dst, `,"tool":`, r.Tool)
	dst = appendText(dst, `,"kind":`, r.Kind)
	dst = appendText(dst, `,"action":`, r.Action)
	dst = appendRaw(dst, `,"arguments":`, r.Arguments)
	dst = appendText(dst, `,"argumentsDigest":`, r.ArgumentsDigest)
	dst = appendText(dst, `,"decision":`, r.Decision)
	dst = appendText(dst, `,"reason":`, r.Reason)
	dst = appendText(dst, `,"cause":`, string(r.Cause))
	if r.Limit != nil {
		dst = appendValue(dst, `,"limit":`, r.Limit)
	}
	dst = appendText(dst, `,"message":`, r.Message)
	dst = appendText(dst, `,"rule":`, r.Rule)
	dst = appendText(dst, `,"policy":`, r.Policy)
	dst = appendRaw(dst, `,"claims":`, r.Claims)
	if r.Verified {
		dst = append(dst, `,"verified":true`...)
	}
	dst = appendRaw(dst, `,"headerClaims":`, r.HeaderClaims)
	if len(r.Labels) > 0 {
		separator := `,"labels":[`
		for _, label := range r.Labels {
			dst = strictjson.AppendQuote(append(dst, separator...), label)
			separator = ","
		}
		dst = append(dst, ']')
	}
	dst = appendText(dst, `,"confirmation":`, r.Confirmation)
	dst = appendText(dst, `,"confirmedBy":`, r.ConfirmedBy)
	dst = appendText(dst, `,"answerReason":`, r.AnswerReason)
	dst = appendText(dst, `,"trace":`, r.Trace)
	if r.Type == TypeResult {
		dst = appendText(dst, `,"outcome":`, r.Outcome)
		if r.NotSent {
			dst = append(dst, `,"notSent":true`...)
		}
		if r.Usage != nil {
			dst = appendValue(dst, `,"usage":`, r.Usage)
		}
		dst = appendText(dst, `,"stopReason":`, r.StopReason)
		dst = appendRaw(dst, `,"result":`, r.Result)
		dst = appendText(dst, `,"resultDigest":`, r.ResultDigest)
		dst = strconv.AppendInt(append(dst, `,"resultSize":`...), r.ResultSize, 10)
		dst = jsontext.AppendFloat(append(dst, `,"durationMs":`...), r.DurationMs, 64)
	}
	return append(dst, '}')
}

// appendValue is for the fields that few records have. value has only strings, integers and booleans.
func appendValue(dst []byte, key string, value any) []byte {
	encoded, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	return append(append(dst, key...), encoded...)
}

func appendText(dst []byte, key, text string) []byte {
	if text == "" {
		return dst
	}
	return strictjson.AppendQuote(append(dst, key...), text)
}

func appendRaw(dst []byte, key string, value strictjson.Raw) []byte {
	if len(value) == 0 {
		return dst
	}
	start := len(dst) + len(key)
	dst = append(append(dst, key...), value...)
	// In valid JSON a line break can only be white space.
	for _, lineBreak := range []byte("\n\r") {
		for rest := dst[start:]; ; {
			index := bytes.IndexByte(rest, lineBreak)
			if index < 0 {
				break
			}
			rest[index] = ' '
			rest = rest[index+1:]
		}
	}
	return dst
}
