package console

import (
	"encoding/json/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

var errHoldNotFound = newStatusError(http.StatusNotFound, "this call has expired or was withdrawn")

// approvalView is an approval as the page displays it.
type approvalView struct {
	callSummary
	Namespace string          `json:"namespace"`
	ID        string          `json:"id"`
	UID       string          `json:"uid"`
	State     store.HoldState `json:"state"`
	DecidedBy string          `json:"decidedBy"`
	Expires   time.Time       `json:"expires"`
	// Reason is the approver's.
	Reason string `json:"reason"`
	// Guardrail is the name of the guardrail that holds the call, if one does.
	Guardrail string   `json:"guardrail"`
	Labels    []string `json:"labels"`
	// MatchesSearch is set in the list of approvals, which also has the calls that do not match.
	MatchesSearch bool `json:"matchesSearch"`

	// The list of approvals omits the remaining fields. Arguments and Form are complete.
	Rule        string      `json:"rule,omitzero"`
	Message     string      `json:"message,omitzero"`
	Description string      `json:"description,omitzero"`
	Arguments   string      `json:"arguments,omitzero"`
	Form        []formField `json:"form,omitzero"`
}

// newApprovalView escapes every field, since anyone who may create a ToolApproval can choose its content.
// The ledger's own escapes are reversed first; otherwise the link to the session would match no record.
func newApprovalView(approval auditclient.Approval) approvalView {
	call := approval.Call
	summary := callSummary{
		Agent:   approval.Namespace + "/" + call.ServiceAccount,
		User:    textutil.UnescapeName(call.User),
		Session: textutil.UnescapeName(call.Session),
		Server:  call.Server,
		Tool:    call.Tool,
		Action:  string(call.Action),
	}
	view := approvalView{
		callSummary: summary.escapeFields([]byte(call.Arguments)),
		Namespace:   approval.Namespace,
		ID:          approval.ID,
		UID:         approval.UID,
		State:       approval.State,
		DecidedBy:   textutil.EscapeLine(approval.DecidedBy),
		Expires:     call.Expires.Time,
		Reason:      textutil.EscapeBlock(approval.Reason),
		Guardrail:   textutil.EscapeLine(call.Why.Guardrail),
	}
	for _, label := range call.Why.Labels {
		view.Labels = append(view.Labels, textutil.EscapeLine(label))
	}
	return view
}

func (c *Console) listApprovals(r *http.Request) (any, error) {
	approvals, err := c.config.AuditClient.ListApprovals(r.Context(), c.config.Namespace)
	list := make([]approvalView, len(approvals))
	search := r.URL.Query().Get("search")
	for i := range approvals {
		list[i] = newApprovalView(approvals[i])
		list[i].MatchesSearch = matchesSearch(&approvals[i], search)
	}
	return list, err
}

func (c *Console) getApproval(r *http.Request) (any, error) {
	approval, err := c.findApproval(r)
	if err != nil {
		return nil, err
	}
	// A link is for one object, and not for a later one of the same name.
	if query := r.URL.Query(); query.Has("uid") && query.Get("uid") != approval.UID {
		return nil, errHoldNotFound
	}
	view := newApprovalView(approval)
	view.Rule = textutil.EscapeLine(approval.Call.Why.Rule)
	view.Message = textutil.EscapeBlock(strings.TrimSpace(approval.Call.Why.Message))
	view.Description = textutil.EscapeBlock(strings.TrimSpace(approval.Call.Description))
	view.Arguments = textutil.FormatJSON([]byte(approval.Call.Arguments))
	view.Form = buildForm([]byte(approval.Call.Arguments))
	return view, nil
}

func (c *Console) resolveApproval(r *http.Request) (any, error) {
	var request struct {
		Approve *bool  `json:"approve"`
		UID     string `json:"uid"`
		Reason  string `json:"reason"`
	}
	if err := json.UnmarshalRead(r.Body, &request, json.RejectUnknownMembers(true)); err != nil {
		return nil, newStatusError(http.StatusBadRequest, "the request body is invalid: %w", err)
	}
	if request.Approve == nil {
		return nil, newStatusError(http.StatusBadRequest, `the request body must set "approve" to true or false`)
	}
	approval, err := c.findApproval(r)
	if err != nil {
		return nil, err
	}
	// The decision applies to the object that the page displayed, not to a later one with the same name.
	if approval.UID != request.UID {
		return nil, store.ErrNotPending
	}
	return struct{}{}, c.config.AuditClient.ResolveApproval(r.Context(), approval, *request.Approve, request.Reason)
}

func (c *Console) findApproval(r *http.Request) (auditclient.Approval, error) {
	namespace, err := c.resolveNamespace(r.PathValue("namespace"))
	if err != nil {
		return auditclient.Approval{}, err
	}
	approvals, err := c.config.AuditClient.ListApprovals(r.Context(), namespace)
	if err != nil {
		return auditclient.Approval{}, err
	}
	index := slices.IndexFunc(approvals, func(approval auditclient.Approval) bool {
		return approval.ID == r.PathValue("id")
	})
	if index < 0 {
		return auditclient.Approval{}, errHoldNotFound
	}
	return approvals[index], nil
}
