package checkapi

import (
	"encoding/json/jsontext"
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/denial"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// callRequest is a call that the application describes.
type callRequest struct {
	Server    string         `json:"server"`
	Tool      string         `json:"tool"`
	Arguments strictjson.Raw `json:"arguments"`
}

type checkResponse struct {
	Allowed      bool                     `json:"allowed"`
	Call         string                   `json:"call,omitzero"`
	Arguments    strictjson.Raw           `json:"arguments,omitzero"`
	Reason       policy.Reason            `json:"reason,omitzero"`
	Message      string                   `json:"message,omitzero"`
	Confirmation string                   `json:"confirmation,omitzero"`
	Confirm      v1alpha1.Confirm         `json:"confirm,omitzero"`
	Why          v1alpha1.HoldExplanation `json:"why,omitzero"`
	Credential   string                   `json:"credential,omitzero"`
}

func newDenialResponse(denial *enforcer.Denial) checkResponse {
	return checkResponse{
		Call: denial.Call, Reason: denial.Reason, Message: denial.Message,
		Confirmation: denial.Confirmation, Confirm: denial.Confirm,
	}
}

// newPreviewResponse describes a call that has not been admitted. denial is nil if the call could run.
func newPreviewResponse(preview enforcer.Preview, denial *enforcer.Denial) checkResponse {
	response := checkResponse{Allowed: true}
	if denial != nil {
		response = newDenialResponse(denial)
	}
	if preview.Arguments != nil {
		// An application shows these arguments to whoever confirms them.
		response.Arguments = strictjson.Raw(textutil.EscapeLine(string(preview.Arguments)))
	}
	response.Confirm = preview.Confirm
	response.Why = preview.Why
	return response
}

// decodeCall decodes the request's body into body, which contains call. Its denial is recorded.
func (a *api) decodeCall(
	r *http.Request, caller *enforcer.Caller, body any, call *callRequest,
) (enforcer.Request, *enforcer.Denial) {
	denial := decodeRequest(r, body, memory.ArgumentsCost)
	request := enforcer.Request{Server: call.Server, Name: call.Tool, Arguments: call.Arguments}
	if denial == nil && (call.Server == "" || call.Tool == "") {
		denial = newInvalidRequestDenial(`The request needs "server" and "tool".`)
	}
	if denial != nil {
		return request, a.enforcer.Authorizer.RecordDenial(caller, request, denial)
	}
	return request, nil
}

func (a *api) checkCall(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	var body struct {
		callRequest
		DryRun bool `json:"dryRun"`
	}
	request, denied := a.decodeCall(r, caller, &body, &body.callRequest)
	if denied != nil {
		return nil, denied
	}
	if !body.DryRun {
		return a.beginCall(r, caller, request, isLocalProtocol), nil
	}
	preview, denied := a.enforcer.Authorizer.PreviewCall(r.Context(), caller, request)
	if denied == nil && preview.Confirm != v1alpha1.ConfirmNone {
		denied = denial.New(policy.ConfirmationRequired, "This call needs confirmation before it runs.")
	}
	return newPreviewResponse(preview, denied), nil
}

func isLocalProtocol(protocol v1alpha1.Protocol) bool { return protocol == v1alpha1.ProtocolLocal }

// beginCall admits a call that the application runs, if acceptsProtocol is true for its server.
func (a *api) beginCall(
	r *http.Request, caller *enforcer.Caller, request enforcer.Request, acceptsProtocol func(v1alpha1.Protocol) bool,
) checkResponse {
	checkProtocol := func(caller *enforcer.Caller) *enforcer.Denial {
		if server := caller.Server(request.Server); server == nil || acceptsProtocol(server.Spec.Protocol) {
			return nil
		}
		// Its calls are counted and recorded where they run, and a check would consume their confirmations.
		return denial.Newf(policy.ToolNotAllowed,
			"%s is not a Local server. Its calls are checked as they pass through /servers/%[1]s.", request.Server)
	}
	if denial := checkProtocol(caller); denial != nil {
		return newDenialResponse(a.enforcer.Authorizer.RecordDenial(caller, request, denial))
	}
	options := enforcer.WaitOptions{Rebind: checkProtocol}
	call, denial := a.enforcer.Confirmations.BeginCallAndWait(r.Context(), caller, request, options)
	if denial != nil {
		return newDenialResponse(denial)
	}
	call.ReleaseDecodedArguments(r.Context())
	call.StorePendingByID()
	return checkResponse{Allowed: true, Call: call.ID, Arguments: call.Arguments, Credential: call.CallerCredential()}
}

type toolResult struct {
	Result  strictjson.Raw `json:"result"`
	IsError bool           `json:"isError"`
}

func (a *api) reportResult(r *http.Request, caller *enforcer.Caller) (any, *enforcer.Denial) {
	var reported toolResult
	// A tool in JavaScript or Python can produce an unpaired surrogate when it truncates a string.
	allowInvalidUTF8 := jsontext.AllowInvalidUTF8(true)
	if denial := decodeRequest(r, &reported, memory.FilterCost, allowInvalidUTF8); denial != nil {
		return nil, denial
	}
	if denial := caller.Denial(); denial != nil {
		return nil, denial
	}
	call := a.enforcer.Pending.ResumeCall(caller, "", r.PathValue("id"))
	if call == nil {
		return nil, newInvalidRequestDenial("No call of this user with that id is waiting for its result.").
			WithStatus(http.StatusNotFound)
	}
	result := enforcer.Result{Outcome: audit.OutcomeOK, Body: reported.Result, Parsed: true}
	if reported.IsError {
		result.Outcome = audit.OutcomeError
	}
	if result.Body == nil {
		result.Body = []byte("null")
	} else if !reported.Result.IsValid() {
		// Formatting replaces invalid UTF-8 with U+FFFD, and cannot fail on a value that was just decoded.
		result.Body, _ = jsontext.AppendFormat(nil, result.Body, allowInvalidUTF8)
	}
	filtered, denial := call.Finish(r.Context(), result)
	if denial != nil {
		filtered = strictjson.Quote(denial.Message)
	}
	return toolResult{Result: filtered, IsError: reported.IsError || denial != nil}, nil
}
