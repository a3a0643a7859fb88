package store

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The bounds on holds.
const (
	// MaxPendingHolds bounds an agent's pending holds of one kind, and MaxHoldsPerUser keeps one of its users from
	// exhausting that limit.
	MaxPendingHolds = 1000
	MaxHoldsPerUser = 50
	// MaxHeldArguments bounds the arguments as they are shown.
	MaxHeldArguments = 512 << 10
	// maxHeldBytes bounds the size of an agent's pending holds of one kind, which are listed together.
	maxHeldBytes = 8 << 20
)

// HoldState is the lifecycle state of a hold.
type HoldState = ledgerapi.HoldState

// The states of a hold.
const (
	Pending   = ledgerapi.Pending
	Approved  = ledgerapi.Approved
	Denied    = ledgerapi.Denied
	Spent     = ledgerapi.Spent
	Withdrawn = ledgerapi.Withdrawn
)

// Hold is a call that needed confirmation. Its JSON form is stored once, and the fields that change have columns.
type Hold struct {
	ledgerapi.Hold
	Agent        policy.Agent `json:"agent"`
	NamespaceUID string       `json:"namespaceUID"`
	User         string       `json:"user"`
	// Call is the ID of the call that created the hold. It is empty before schema 3.
	Call    string    `json:"call,omitzero"`
	Created time.Time `json:"created,omitzero"`

	DecidedBy string `json:"-"`
	// Object is the UID of the only ToolApproval that can resolve the hold. For a User hold, it is the ID of the
	// attempt that resolved it.
	Object           string `json:"-"`
	callKey, userKey string
}

// holdFilter matches holds by each field that is set. An agent is one of the transaction's tenant.
type holdFilter struct {
	id, namespace, agent, callKey, userKey string
	kind                                   v1alpha1.Confirm
	state                                  HoldState
	// onlyActive excludes spent and withdrawn holds.
	onlyActive bool
}

// pendingHoldSummary is the count, total size and earliest expiry of a set of pending holds.
type pendingHoldSummary struct {
	count, bytes int
	firstExpiry  time.Time
}

// ToDisplay returns the call for display to an approver: complete, with invisible characters escaped.
func (h *Hold) ToDisplay() v1alpha1.HeldCall {
	return v1alpha1.HeldCall{
		ServiceAccount: h.GetAgent().ServiceAccount,
		User:           textutil.EscapeLine(h.User),
		Session:        textutil.EscapeLine(h.Session),
		Server:         textutil.EscapeLine(h.Server),
		Tool:           textutil.EscapeLine(h.Tool),
		Description:    h.Description,
		Why:            h.Why,
		Action:         v1alpha1.Action(h.Action),
		Arguments:      formatDisplayJSON(h.Arguments),
		Expires:        metav1.NewTime(h.Expires),
	}
}

// isDisplayable reports whether all of the call is known, and fits in a ToolApproval.
func (h *Hold) isDisplayable() bool {
	// Escaping multiplies the size, so oversized input is rejected before it is escaped.
	if len(h.Arguments)+len(h.User)+len(h.Session)+len(h.Tool)+len(h.Server)+len(h.Action) > 2*MaxHeldArguments {
		return false
	}
	display := h.ToDisplay()
	return h.Arguments.Kind() == '{' && len(display.Arguments) <= MaxHeldArguments &&
		len(display.User) <= 1024 && len(display.Session) <= 1024 && len(display.Tool) <= 256 &&
		len(display.Server) <= 253 && len(h.Kind) <= 64 && len(h.Call) <= 1024
}

// measureTextBytes returns the size of the hold's fields that can be long.
func (h *Hold) measureTextBytes() int {
	return len(h.Arguments) + len(h.Description) + len(h.Why.Message)
}

func findHold(state stateTxn, filter holdFilter) *Hold {
	if filter.id == "" {
		return nil
	}
	if holds := state.listHolds(filter); len(holds) > 0 {
		return holds[0]
	}
	return nil
}

func formatDisplayJSON(value strictjson.Raw) string {
	compact := value.Clone()
	// A value that cannot be compacted is left unchanged, and is escaped like any other text.
	_ = compact.Compact()
	return textutil.EscapeLine(string(compact))
}

// formatDisplayText escapes text except for line feeds and tabs, and truncates it to maxBytes with the ellipsis.
func formatDisplayText(text string, maxBytes int) string {
	return textutil.Truncate(textutil.EscapeBlock(textutil.Truncate(text, maxBytes)), maxBytes-len("…"))
}

// formatDisplayExplanation returns explanation truncated to the size limits of a ToolApproval.
func formatDisplayExplanation(explanation v1alpha1.HoldExplanation) v1alpha1.HoldExplanation {
	display := v1alpha1.HoldExplanation{
		Rule:      formatDisplayText(explanation.Rule, 1024),
		Guardrail: formatDisplayText(explanation.Guardrail, 256),
		Message:   formatDisplayText(explanation.Message, 2048),
	}
	for _, label := range explanation.Labels[:min(len(explanation.Labels), 32)] {
		display.Labels = append(display.Labels, formatDisplayText(label, 128))
	}
	return display
}
