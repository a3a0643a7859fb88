package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestSidecarReachesNoStateOfTheGateway(t *testing.T) {
	forEachBackend(t, func(t *testing.T, r *fixture) {
		ctx, sidecar := t.Context(), r.ForAgent(botAgent)
		gateway := sidecar.ForGateway()
		admitAtGateway := func(call ledgerapi.Admission) ledgerapi.AdmissionDecision {
			call.Record.Call = gatewayapi.CallIDPrefix + call.Record.Call
			return testutil.Must(gateway.Admit(ctx, []ledgerapi.Admission{call}))(t)[0]
		}

		for _, isShared := range []bool{false, true} {
			counter := policy.Counter{Key: "key", Calls: 1, Window: time.Hour, IsShared: isShared}
			r.admitAndCheck("", r.newLimitedCall(counter))
			call := r.newLimitedCall(counter)
			admitted := admitAtGateway(call)
			testutil.AssertEqual(t, "the gateway's first call", "", admitted.Reason)
			for _, countedAt := range [][]time.Time{nil, admitted.CountedAt} {
				refund := ledgerapi.Refund{Call: call.Record.Call, Counters: call.Counters, CountedAt: countedAt}
				testutil.RequireNoError(t, sidecar.Refund(ctx, refund))
			}
			testutil.AssertEqual(t, "after refunds", policy.RateLimited,
				admitAtGateway(r.newLimitedCall(counter)).Reason)
		}

		id := admitAtGateway(r.newCallToConfirm(v1alpha1.ConfirmUser, "{}")).Confirmation
		testutil.AssertEqual(t, "the hold's prefix", true, strings.HasPrefix(id, gatewayapi.HoldIDPrefix))
		err := sidecar.ResolveHold(ctx, chatScope, id, true, "")
		testutil.AssertEqual(t, "the sidecar finds no hold", true, errors.Is(err, ledgerapi.ErrNoHold))
		own := r.admitAndCheck(policy.ConfirmationRequired, r.newCallToConfirm(v1alpha1.ConfirmUser, "{}"))
		testutil.RequireNoError(t, sidecar.ResolveHold(ctx, chatScope, own.Confirmation, true, ""))
		testutil.AssertEqual(t, "after the sidecar's own approval", policy.ConfirmationRequired,
			admitAtGateway(r.newCallToConfirm(v1alpha1.ConfirmUser, "{}")).Reason)

		testutil.RequireNoError(t, sidecar.AddLabels(ctx, chatScope, []string{"verified"}))
		testutil.RequireNoError(t, gateway.AddLabels(ctx, chatScope, []string{"untrusted"}))
		testutil.AssertEqual(t, "the gateway's labels", []string{"untrusted"},
			testutil.Must(gateway.Labels(ctx, chatScope))(t))
		testutil.AssertEqual(t, "the sidecar's labels", []string{"untrusted", "verified"},
			testutil.Must(sidecar.Labels(ctx, chatScope))(t))
	})
}
