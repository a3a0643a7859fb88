package enforcer

import (
	"context"
	"errors"
	"net/http"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
)

// ReadBody reads at most limit bytes of an agent's request body, and charges the memory budget for evaluating
// them as a call's arguments. Its denial is not recorded.
func ReadBody(r *http.Request, limit int) ([]byte, *Denial) {
	return ReadBodyWithCost(r, limit, memory.ArgumentsCost)
}

// ReadBodyWithCost is ReadBody for a body that is processed in another way.
func ReadBodyWithCost(r *http.Request, limit int, cost memory.Cost) ([]byte, *Denial) {
	body, err := memory.ReadRequest(r, limit, cost)
	switch {
	case err == nil:
		return body, nil
	case errors.Is(err, memory.ErrBudgetExceeded):
		return nil, denial.FromMemoryError(err)
	case errors.Is(err, memory.ErrTooLarge):
		return nil, denial.Newf(policy.InvalidArguments, "The request's body is larger than %d MiB.", limit>>20).
			WithStatus(http.StatusRequestEntityTooLarge)
	}
	return nil, denial.Newf(policy.InvalidArguments, "The request's body cannot be read: %.300s.", err.Error())
}

// ReleaseDecodedArguments drops DecodedArguments, which can take fifty times the memory of Arguments, and
// returns their charge to the budget. An adapter calls it before it waits for the server.
func (call *Call) ReleaseDecodedArguments(ctx context.Context) {
	call.DecodedArguments, call.decision.Arguments = nil, nil
	memory.FromContext(ctx).Clear(memory.Decoded)
}
