package enforcer

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/holdwait"
)

// Confirmations reads and answers the holds of a caller's user, and lets held calls wait for their answers.
type Confirmations struct {
	ledger     ledgerapi.Ledger
	authorizer *Authorizer
	waiter     *holdwait.Waiter
	capacity   *waitCapacity
	// closing is closed when the sidecar begins to stop.
	closing <-chan struct{}
}

// holdReference identifies a hold, and the call that it was created for.
type holdReference struct {
	id, fingerprint string
	confirm         v1alpha1.Confirm
}

// coversCall reports whether an approval of the hold confirms call, which the policy allows.
func (h *holdReference) coversCall(call *Call) bool {
	return policy.RankConfirmation(call.decision.Confirm) <= policy.RankConfirmation(h.confirm) &&
		call.getFingerprint() == h.fingerprint
}

// isHeld reports whether denial is that of a call which has a pending hold of its own.
func isHeld(denial *Denial) bool {
	return denial.Reason == policy.ConfirmationRequired && denial.Confirmation != ""
}

// RequestHold finds or creates the hold of a call that is yet to be made, and returns it in a denial. The call does
// not run, and consumes no approval. If it needs no confirmation, the denial is nil and nothing is recorded.
func (f *Confirmations) RequestHold(ctx context.Context, c *Caller, request Request) (Preview, *Denial) {
	request.isHoldOnly = true
	a := f.authorizer
	call := a.newCall(c, request)
	if denial := a.decideCall(ctx, call, nil); denial != nil {
		a.recorder.recordDenial(call, denial)
		return Preview{}, denial
	}
	if !call.decision.NeedsConfirmation() {
		return call.getPreview(), nil
	}
	denials := a.admitCalls(ctx, []*Call{call})
	if denials == nil {
		return Preview{}, call.CancelUnsent(policy.Unavailable, "The ledger did not hold the call.")
	}
	a.recorder.recordDenial(call, denials[0])
	return call.getPreview(), denials[0]
}

// GetHold returns a hold of the caller's user, of either kind and in any state.
func (f *Confirmations) GetHold(ctx context.Context, c *Caller, id string) (ledgerapi.Hold, *Denial) {
	if c.denial != nil {
		return ledgerapi.Hold{}, c.Denial()
	}
	hold, err := f.ledger.GetHold(ctx, c.Scope(), id)
	switch {
	case errors.Is(err, ledgerapi.ErrNoHold):
		return hold, denial.New(policy.InvalidArguments,
			"This user has no held call with that id. It may have expired or been withdrawn.").
			WithStatus(http.StatusNotFound)
	case err != nil:
		return hold, newUnavailableDenial("The held call cannot be read just now: %v.", err)
	}
	return hold, nil
}

// LoadHeldCall returns the call of a hold, and the caller in the hold's session. Only that hold can confirm the
// request. Its denial is not recorded.
func (f *Confirmations) LoadHeldCall(ctx context.Context, c *Caller, id string) (*Caller, Request, *Denial) {
	hold, denied := f.GetHold(ctx, c, id)
	if denied != nil {
		return nil, Request{}, denied
	}
	size := memory.ArgumentsCost.Estimate(hold.Arguments)
	if err := memory.FromContext(ctx).Set(ctx, memory.Request, size); err != nil {
		return nil, Request{}, denial.FromMemoryError(err)
	}
	request, err := parseHeldCall(&hold)
	if err != nil {
		return nil, Request{}, denial.Newf(policy.InvalidArguments, "The held call cannot be run by its id: %v.", err)
	}
	request.hold = &holdReference{
		id: hold.ID, confirm: hold.Confirm, fingerprint: computeFingerprint(request, request.Arguments),
	}
	return c.withHoldSession(hold.Session), request, nil
}

// parseHeldCall reverses the way in which a call's record stores its name and its final arguments.
func parseHeldCall(hold *ledgerapi.Hold) (Request, error) {
	request := Request{Server: hold.Server, Name: hold.Tool}
	arguments, err := strictjson.DecodeObject(hold.Arguments)
	if err != nil {
		return request, fmt.Errorf("the stored arguments cannot be read: %w", err)
	}
	switch hold.Kind {
	case "":
	case policy.KindResource.String():
		request.Kind = policy.KindResource
		request.Name, _ = arguments["uri"].(string)
		arguments = map[string]any{}
	case policy.KindPrompt.String():
		request.Kind = policy.KindPrompt
		request.Name, _ = arguments["name"].(string)
		arguments, _ = arguments["arguments"].(map[string]any)
	default:
		return request, fmt.Errorf("the hold is for a %s, and not for a tool, a resource or a prompt", hold.Kind)
	}
	request.Arguments = strictjson.Encode(arguments)
	return request, nil
}

// ListHolds lists the calls that wait for confirmation by the caller's user: those of the request's session, or
// those of all sessions if the request has no session header.
func (f *Confirmations) ListHolds(ctx context.Context, c *Caller) ([]ledgerapi.Hold, *Denial) {
	if c.denial != nil {
		return nil, c.Denial()
	}
	scope := c.Scope()
	if getFirstHeader(c.header, podconfig.HeaderSession) == "" {
		scope.Session = ""
	}
	holds, err := f.ledger.ListHolds(ctx, scope)
	if err != nil {
		return nil, newUnavailableDenial("The held calls cannot be read just now: %v.", err)
	}
	return holds, nil
}

// ResolveHold sends the user's approval or rejection of the hold id to the ledger. reason may be empty.
func (f *Confirmations) ResolveHold(ctx context.Context, c *Caller, id string, approve bool, reason string) *Denial {
	if c.denial != nil {
		return c.Denial()
	}
	reason = c.identity.masker.MaskString(reason)
	if err := ledgerapi.CheckReason(reason); err != nil {
		return denial.Newf(policy.InvalidArguments, "The answer was not stored, because %v.", err)
	}
	err := f.ledger.ResolveHold(ctx, c.Scope(), id, approve, reason)
	switch {
	case errors.Is(err, ledgerapi.ErrNoHold):
		return denial.New(policy.InvalidArguments, "No such call is waiting for this user's confirmation.").
			WithStatus(http.StatusNotFound)
	case err != nil:
		return newUnavailableDenial("The answer cannot be stored just now: %v.", err)
	}
	return nil
}
