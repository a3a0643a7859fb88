package server

import (
	"context"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// pathAdmitV1 serves the sidecars of the previous release, which run until their pods are replaced.
const pathAdmitV1 = "/v1/admit"

// decisionV1 has the message for the model, which those sidecars do not format.
type decisionV1 struct {
	ledgerapi.AdmissionDecision
	Message string `json:"message,omitzero"`
	// Hold is the hold that the call spent or was denied by.
	Hold string `json:"spent,omitzero"`
}

// admitResponseV1 replaces the decisions of AdmitResponse.
type admitResponseV1 struct {
	ledgerapi.AdmitResponse
	Decisions []decisionV1 `json:"rulings,omitzero"`
}

func (s *server) admitCallsV1(
	ctx context.Context, agent *store.Agent, request ledgerapi.AdmitRequest,
) (response admitResponseV1, err error) {
	for i, call := range request.Calls {
		if call.Record != nil {
			request.Calls[i].Why = v1alpha1.HoldExplanation{Rule: call.Record.Rule, Labels: call.Record.Labels}
		}
	}
	if response.AdmitResponse, err = s.admitCalls(ctx, agent, request); err != nil {
		return response, err
	}
	for i, decision := range response.AdmitResponse.Decisions {
		response.Decisions = append(response.Decisions, decisionV1{
			AdmissionDecision: decision, Message: request.Calls[i].FormatMessage(decision), Hold: decision.Confirmation,
		})
	}
	return response, nil
}
