package ledgerapi

import (
	"fmt"
	"strconv"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// AdmissionDecision is the ledger's decision on one call. If any of a batch has a Reason, none of the batch runs.
type AdmissionDecision struct {
	// Reason is empty, RateLimited, ConfirmationRequired or ConfirmationDenied.
	Reason policy.Reason `json:"reason,omitzero"`
	// Cause is set with RateLimited, and with a ConfirmationDenied that is not a person's answer.
	Cause audit.Cause `json:"cause,omitzero"`
	// Limit is set with RateLimited. RetryAfter is zero when waiting will not help.
	Limit      audit.Limit   `json:"limit,omitzero"`
	RetryAfter time.Duration `json:"retryAfter,omitzero"`
	// Confirmation is the id of the hold that the call waits for, spent, or was denied by.
	Confirmation string `json:"confirmation,omitzero"`
	// ConfirmedBy is who answered that hold, and AnswerReason is the reason that they gave.
	ConfirmedBy  string `json:"confirmedBy,omitzero"`
	AnswerReason string `json:"answerReason,omitzero"`
	// CountedAt has the time at which each of the call's counters counted it, by the ledger's clock.
	CountedAt []time.Time `json:"-"`
}

// NewLimit returns the form in which a decision and a record describe counter.
func NewLimit(counter policy.Counter) audit.Limit {
	windowMs := (counter.Window + time.Millisecond - 1).Milliseconds()
	limit := audit.Limit{Calls: counter.Calls, Tokens: counter.Tokens, WindowMs: windowMs, Per: counter.Per}
	if counter.Maximum > 0 {
		limit.Amount, limit.Maximum = counter.Expression, policy.FormatAmount(counter.Maximum)
	}
	return limit
}

// ApplyDecision copies the ledger's decision on the call into record.
func (a *Admission) ApplyDecision(d AdmissionDecision, record *audit.Record) {
	if a.NeedsConfirmation() {
		record.Confirmation = d.Confirmation
		record.ConfirmedBy = d.ConfirmedBy
		record.AnswerReason = d.AnswerReason
	}
	if d.Reason == "" {
		return
	}
	record.Decision = audit.Deny
	record.Reason = string(d.Reason)
	record.Cause = d.Cause
	record.Message = a.FormatMessage(d)
	switch d.Reason {
	case policy.ConfirmationRequired:
		record.Decision = audit.Hold
	case policy.RateLimited:
		record.Limit = new(d.Limit)
	default:
	}
}

// FormatMessage returns what the model reads about d, or "" if d has no Reason.
func (a *Admission) FormatMessage(d AdmissionDecision) string {
	confirmer := "an approver"
	if a.Confirm == v1alpha1.ConfirmUser {
		confirmer = "the user"
	}
	switch {
	case d.Reason == "":
		return ""
	case d.Reason == policy.ConfirmationRequired:
		message := fmt.Sprintf("This call has not run: it needs confirmation by %s (id %s). Once it is confirmed, "+
			"repeat it with exactly the same arguments.", confirmer, d.Confirmation)
		if a.Why.Message != "" {
			return a.Why.Message + " " + message
		}
		return message
	case d.Cause == audit.CauseLimit:
		return formatLimitMessage(d.Limit, d.RetryAfter)
	case d.Cause == audit.CauseTooManyHolds:
		return fmt.Sprintf("This call needs confirmation, and %d calls are already waiting for it. Retry when some "+
			"are answered, or answer with what you have.", d.Limit.Calls)
	case d.Cause == audit.CauseTooLargeToHold:
		return "This call needs confirmation, and is too large to be shown whole to whoever confirms it. " +
			"Make a smaller call."
	case d.Cause == audit.CauseHoldSpent:
		return "This call has already run once under this approval. Do not repeat it."
	case d.Cause == audit.CauseHoldInvalid:
		return "The confirmation of this call has expired, was withdrawn or does not cover these arguments. " +
			"Repeat the call to ask again."
	case d.Reason != policy.ConfirmationDenied || d.Cause != "":
		// A newer ledger can have further reasons and causes.
		return "This call was denied. Answer with what you have."
	}
	message := "This call was denied by " + confirmer + ". Do not repeat it."
	if d.AnswerReason != "" {
		message += " The reason given: " + textutil.EscapeLine(d.AnswerReason)
	}
	return message
}

func formatLimitMessage(limit audit.Limit, retryAfter time.Duration) string {
	subject := "The limit of " + policy.Counter{Calls: limit.Calls}.FormatCapacity()
	state := "is used up"
	switch {
	case limit.Tokens > 0:
		subject = "The budget of " + policy.Counter{Tokens: limit.Tokens}.FormatCapacity()
	case limit.Maximum != "":
		subject = "The budget of " + limit.Maximum + " for " + limit.Amount
		state = "has too little left for this call"
	case limit.WindowMs != 0:
		state = "is reached"
	}
	if limit.WindowMs != 0 {
		subject += " in " + FormatDuration(time.Duration(limit.WindowMs)*time.Millisecond)
	}
	if limit.WindowMs == 0 || limit.Maximum != "" && retryAfter == 0 {
		return fmt.Sprintf("%s %s %s, and waiting will not help. Do not retry: answer with what you have.",
			subject, limit.Per, state)
	}
	return fmt.Sprintf("%s %s %s. Retry in %s, or answer with what you have.", subject, limit.Per, state,
		FormatDuration(retryAfter))
}

// FormatDuration formats d in its largest whole unit, rounded up to a second.
func FormatDuration(d time.Duration) string {
	count := int64((d + time.Second - 1) / time.Second)
	unit := "second"
	for _, larger := range []string{"minute", "hour"} {
		if count%60 != 0 && count < 300 {
			break
		}
		count = (count + 59) / 60
		unit = larger
	}
	if count != 1 {
		unit += "s"
	}
	return strconv.FormatInt(count, 10) + " " + unit
}
