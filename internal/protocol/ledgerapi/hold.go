package ledgerapi

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The bounds on holds.
const (
	// MaxReasonLength is the maximum number of characters in the reason for an answer.
	MaxReasonLength = 1000
	// MaxWatchedHolds bounds WatchRequest.IDs. It exceeds the number of pending holds that an agent can have.
	MaxWatchedHolds = 2048
	// WatchTimeout is how long the ledger waits for an answer. It is shorter than the ledger's graceful shutdown,
	// and bounds how late a sidecar detects that a hold has expired.
	WatchTimeout = 3 * time.Second
)

// ErrNoHold is returned for a hold that does not exist, is already resolved, or belongs to another user.
var ErrNoHold = errors.New("no such call is waiting for this user's confirmation")

// HoldState is the lifecycle state of a hold.
type HoldState string

// A hold is Pending, then Approved or Denied. An approved one is Spent by the call that runs.
// One whose ToolApproval was deleted is Withdrawn.
const (
	Pending   HoldState = "Pending"
	Approved  HoldState = "Approved"
	Denied    HoldState = "Denied"
	Spent     HoldState = "Spent"
	Withdrawn HoldState = "Withdrawn"
)

// Hold is a call that needs confirmation.
type Hold struct {
	ID      string           `json:"id"`
	State   HoldState        `json:"state"`
	Confirm v1alpha1.Confirm `json:"confirm"`
	// Why and Description are truncated, and have their invisible characters escaped.
	Why         v1alpha1.HoldExplanation `json:"why"`
	Description string                   `json:"description,omitzero"`
	// Reason is the reason that came with the answer.
	Reason  string `json:"reason,omitzero"`
	Session string `json:"session"`
	Server  string `json:"server"`
	Tool    string `json:"tool"`
	// Kind is that of the call's record, and is empty for a tool.
	Kind   string `json:"kind,omitzero"`
	Action string `json:"action"`
	// Arguments are the complete final arguments as the call's record has them. If a secret in them was masked, their
	// fingerprint differs from the call's, so the hold cannot confirm them.
	Arguments strictjson.Raw `json:"arguments"`
	Expires   time.Time      `json:"expires"`
}

// WatchRequest is the body of PathWatchHolds.
type WatchRequest struct {
	IDs []string `json:"ids"`
	// Wait delays an empty response by up to WatchTimeout, until one of the holds is answered.
	Wait bool `json:"wait,omitzero"`
}

// CheckReason returns an error if reason cannot be stored with an answer.
func CheckReason(reason string) error {
	if !utf8.ValidString(reason) {
		return errors.New("the reason is not valid UTF-8")
	}
	if length := utf8.RuneCountInString(reason); length > MaxReasonLength {
		return fmt.Errorf("the reason has %d characters, and the maximum is %d", length, MaxReasonLength)
	}
	return nil
}
