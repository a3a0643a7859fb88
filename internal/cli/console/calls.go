package console

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const pageSize = 50

// callSummary has the fields that a call and an approval both display.
type callSummary struct {
	Agent   string         `json:"agent"`
	User    string         `json:"user"`
	Session string         `json:"session"`
	Server  string         `json:"server"`
	Tool    string         `json:"tool"`
	Action  string         `json:"action"`
	Preview []previewField `json:"preview"`
	// Scope is the query that selects the call's session. An escaped name would not match the records.
	Scope string `json:"scope"`
}

// escapeFields returns a copy of s that is safe to display, with Scope set and a Preview of arguments.
func (s callSummary) escapeFields(arguments []byte) callSummary {
	s.Scope = url.Values{"agent": {s.Agent}, "user": {s.User}, "session": {s.Session}}.Encode()
	for _, text := range []*string{&s.Agent, &s.User, &s.Session, &s.Server, &s.Tool, &s.Action} {
		*text = textutil.EscapeLine(*text)
	}
	s.Preview = buildPreview(arguments)
	return s
}

// callView is a decision with its result, as the page displays it.
type callView struct {
	callSummary
	// Key is the query that selects this call.
	Key        string      `json:"key"`
	Time       time.Time   `json:"time"`
	Verdict    string      `json:"verdict"`
	Reason     string      `json:"reason"`
	Outcome    string      `json:"outcome"`
	DurationMs float64     `json:"durationMs"`
	Detail     *callDetail `json:"detail,omitzero"`
}

// callDetail has the remaining fields of a call's records.
type callDetail struct {
	Message      string      `json:"message"`
	ConfirmedBy  string      `json:"confirmedBy"`
	AnswerReason string      `json:"answerReason"`
	Arguments    string      `json:"arguments"`
	Form         []formField `json:"form"`
	Result       string      `json:"result"`
	ResultSize   int64       `json:"resultSize"`
	Fields       []field     `json:"fields"`
}

type callPage struct {
	Calls    []callView `json:"calls"`
	Next     string     `json:"next"`
	Position string     `json:"position"`
	// Unchanged is true if no record has matched since the position in the "known" parameter. Calls is then empty.
	Unchanged bool `json:"unchanged"`
}

func newCallView(records store.Call, includeDetail bool) callView {
	decision := records.Decision
	result := records.Result
	if result == nil {
		result = new(audit.Record)
	}
	summary := callSummary{
		Agent:   decision.Agent,
		User:    decision.User,
		Session: decision.Session,
		Server:  decision.Server,
		Tool:    decision.Tool,
		Action:  decision.Action,
	}
	view := callView{
		callSummary: summary.escapeFields(decision.Arguments),
		Key:         url.Values{"agent": {decision.Agent}, "call": {decision.Call}}.Encode(),
		Time:        decision.Time,
		Verdict:     textutil.EscapeLine(decision.Decision),
		Reason:      textutil.EscapeLine(decision.Reason),
		Outcome:     textutil.EscapeLine(result.Outcome),
		DurationMs:  result.DurationMs,
	}
	if decision.IsPlainModelCall() {
		view.Action = audit.KindModel
		view.Preview = buildUsagePreview(result)
	}
	message := decision.Message
	// A held call has a result only if its hold was denied.
	if decision.Decision == audit.Hold && result.Reason != "" {
		message = result.Message
		view.Reason = textutil.EscapeLine(result.Reason)
	}
	if includeDetail {
		claimsFrom := "Header claims"
		if decision.Verified {
			claimsFrom = "Verified claims"
		}
		view.Detail = &callDetail{
			Message:      textutil.EscapeBlock(message),
			ConfirmedBy:  textutil.EscapeLine(cmp.Or(decision.ConfirmedBy, result.ConfirmedBy)),
			AnswerReason: textutil.EscapeBlock(cmp.Or(decision.AnswerReason, result.AnswerReason)),
			Arguments:    textutil.FormatJSON(decision.Arguments),
			Form:         buildForm(decision.Arguments),
			Result:       textutil.FormatJSON(result.Result),
			ResultSize:   result.ResultSize,
			Fields: escapeFieldList([]field{
				{"Rule", decision.Rule},
				{"Session labels", strings.Join(decision.Labels, ", ")},
				{claimsFrom, string(decision.Claims)},
				{"Header claims", string(decision.HeaderClaims)},
				{"Hold", decision.Confirmation},
				{"Policy", decision.Policy},
				{"Call", decision.Call},
				{"Trace", decision.Trace},
				{"Result digest", result.ResultDigest},
			}),
		}
	}
	return view
}

func (c *Console) listCalls(r *http.Request) (any, error) {
	query := r.URL.Query()
	filter, err := c.parseFilter(r)
	if err != nil {
		return nil, err
	}
	// ListChanges reads only the new records, whereas a filtered page may scan all of them.
	if query.Has("known") {
		changes, err := c.config.AuditClient.ListChanges(r.Context(), filter, query.Get("known"))
		if err != nil || len(changes.Calls) == 0 && changes.Next == "" {
			return callPage{Position: changes.Position, Unchanged: true}, err
		}
	}
	page, err := c.config.AuditClient.ListCalls(r.Context(), store.Query{
		Filter:      filter,
		OldestFirst: query.Has("oldestFirst"),
		Limit:       pageSize,
		After:       query.Get("after"),
	})
	view := callPage{Next: page.Next, Position: page.Position}
	for _, records := range page.Calls {
		view.Calls = append(view.Calls, newCallView(records, query.Has("detail")))
	}
	return view, err
}

func (c *Console) parseFilter(r *http.Request) (filter store.Filter, err error) {
	query := r.URL.Query()
	filter = store.Filter{
		Agent:    query.Get("agent"),
		User:     query.Get("user"),
		Session:  query.Get("session"),
		Server:   query.Get("server"),
		Tool:     query.Get("tool"),
		Decision: query.Get("verdict"),
		Call:     query.Get("call"),
	}
	if namespace, account, found := strings.Cut(filter.Agent, "/"); found {
		filter.Namespace, filter.Agent = namespace, account
	}
	if filter.Namespace, err = c.resolveNamespace(filter.Namespace); err != nil {
		return filter, err
	}
	if !slices.Contains([]string{"", audit.Allow, audit.Deny, audit.Hold}, filter.Decision) {
		return filter, newStatusError(http.StatusBadRequest, "the verdict must be allow, deny or hold")
	}
	for name, target := range map[string]*time.Time{"since": &filter.Since, "until": &filter.Until} {
		if text := query.Get(name); text != "" && target.UnmarshalText([]byte(text)) != nil {
			return filter, newStatusError(http.StatusBadRequest,
				"%s must be a time such as 2027-01-31T09:00:00Z, and not %.40q", name, text)
		}
	}
	err = auditclient.CheckFilter(r.Context(), c.config.AuditClient, filter)
	if errors.Is(err, auditclient.ErrInvalidFilter) {
		return filter, newStatusError(http.StatusBadRequest, "%w", err)
	}
	return filter, err
}
