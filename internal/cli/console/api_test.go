package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/matrix"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestResolvingHeldCalls(t *testing.T) {
	f := newFixture(t, Config{})
	padding := strings.Repeat("harmless ", 1000)
	arguments := `{"sql":"` + padding + "\u202e" + `\u001b[8mDROP","n":12345678901234567890}`
	path := "/api/approvals/sales/" + f.admitCall("sales", arguments).Confirmation
	expected := "{\n  \"sql\": \"" + padding + `\u202e\u001b[8mDROP",` + "\n  \"n\": 12345678901234567890\n}"
	testutil.AssertEqual(t, "displayed arguments", expected, getJSON[approvalView](f, path).Arguments)
	for _, body := range []string{
		``, `{}`, `{"approve":"yes"}`, `{"approve":false,"approve":true}`, `{"approve":true,"all":true}`,
		strings.Repeat(" ", maxBodyBytes) + `{"approve":true}`,
	} {
		f.expectResponse(http.StatusBadRequest, "the request body", http.MethodPost, path, body)
	}
	f.expectResponse(http.StatusConflict, "no such call", http.MethodPost,
		path, `{"approve":true,"uid":"an-earlier-object"}`)
	f.expectResponse(http.StatusNotFound, "expired", http.MethodPost, path+"x", `{"approve":true}`)
	f.expectResponse(http.StatusOK, "", http.MethodPost, path, `{"approve":true}`)
	f.expectResponse(http.StatusConflict, "no such call", http.MethodPost, path, `{"approve":false}`)
	testutil.AssertEqual(t, "reason after approval", "", f.admitCall("sales", arguments).Reason)
	hold := getJSON[approvalView](f, path)
	if hold.State != store.Spent || !strings.HasPrefix(hold.DecidedBy, "local:") {
		t.Errorf("the hold is %s by %s, expected Spent by a local user", hold.State, hold.DecidedBy)
	}
	f.expectResponse(http.StatusOK, "", http.MethodPost,
		"/api/approvals/sales/"+f.admitCall("sales", arguments).Confirmation, `{"approve":false}`)
	testutil.AssertEqual(t, "reason after denial", policy.ConfirmationDenied, f.admitCall("sales", arguments).Reason)
}

func TestPagingAndFollowing(t *testing.T) {
	f := newFixture(t, Config{})
	start := getJSON[callPage](f, "/api/calls").Position
	for range pageSize + 3 {
		testutil.RequireNoError(f, f.getAgentLedger("sales").Record(f.newDecision(`{}`)))
	}
	first := getJSON[callPage](f, "/api/calls?known="+start)
	last := getJSON[callPage](f, "/api/calls?after="+first.Next)
	if len(first.Calls) != pageSize || len(last.Calls) != 3 || last.Next != "" ||
		last.Calls[2].Key != getJSON[callPage](f, "/api/calls?oldestFirst").Calls[0].Key {
		t.Fatalf("the first page has %d calls, and the last is %+v, "+
			"expected %d calls, then a final page of 3 that ends with the oldest", len(first.Calls), last, pageSize)
	}
	testutil.RequireNoError(f, f.getAgentLedger("hr").Record(f.newDecision(`{}`)))
	unchangedPage := getJSON[callPage](f, "/api/calls?agent=sales/bot&known="+first.Position)
	if !unchangedPage.Unchanged {
		t.Error("Unchanged is false after another agent's call, expected true")
	}
	testutil.RequireNoError(f, f.getAgentLedger("sales").Record(&audit.Record{
		Type:    audit.TypeResult,
		Time:    first.Calls[0].Time,
		Call:    fmt.Sprint("call-", pageSize+3),
		Outcome: audit.OutcomeOK,
		Result:  []byte(`[1]`),
	}))
	page := getJSON[callPage](f, "/api/calls?detail&agent=sales/bot&known="+unchangedPage.Position)
	if page.Unchanged || page.Calls[0].Detail.Result != "[\n  1\n]" {
		t.Errorf("a late result is not shown with its decision: %+v, expected a changed page with the result [1]", page)
	}
	for _, filter := range []string{
		"agent=other", "user=other", "session=other", "server=other", "tool=other", "call=other", "verdict=deny",
		"since=2999-01-01T00:00:00Z", "until=2000-01-01T00:00:00Z",
	} {
		if page := getJSON[callPage](f, "/api/calls?"+filter); len(page.Calls) > 0 {
			t.Errorf("%s matches %d calls, expected 0", filter, len(page.Calls))
		}
	}
	for query, cause := range map[string]string{
		"calls?verdict=no":  "allow, deny or hold",
		"calls?since=today": "since must be a time",
		"calls?after=!":     "not a valid cursor",
		"calls?known=!":     "not a valid cursor",
		"counts?period=1y":  "period must be",
	} {
		f.expectResponse(http.StatusBadRequest, cause, http.MethodGet, "/api/"+query, "")
	}
}

func TestInvisibleCharactersAreEscaped(t *testing.T) {
	const invisibleText = "a\u202e\u200b&b"
	f := newFixture(t, Config{Source: invisibleText})
	quoted := []byte(`"` + invisibleText + `"`)
	d := f.newDecision(string(quoted))
	for _, text := range []*string{
		&d.User, &d.Session, &d.Server, &d.Tool, &d.Action, &d.Reason, &d.Message, &d.Rule, &d.ConfirmedBy,
	} {
		*text = invisibleText
	}
	d.Decision = audit.Deny
	d.Claims = quoted
	d.Labels = []string{invisibleText}
	d.Trace = invisibleText
	testutil.RequireNoError(f, f.getAgentLedger("sales").Record(d))
	testutil.RequireNoError(f, f.getAgentLedger("sales").Record(&audit.Record{
		Type:    audit.TypeResult,
		Time:    d.Time,
		Call:    d.Call,
		Outcome: invisibleText,
		Result:  quoted,
	}))
	for _, path := range []string{"/api/context", "/api/calls?detail", "/api/denials?period=1h"} {
		body := f.sendRequest(http.MethodGet, path, "").Body.String()
		if strings.ContainsAny(body, "\u202e\u200b") || !strings.Contains(body, `a\\u202e\\u200b&b`) {
			t.Errorf("%s returned %s, expected the invisible characters to be escaped", path, body)
		}
	}
	view := getJSON[callPage](f, "/api/calls").Calls[0]
	testutil.RequireNoError(f, f.getAgentLedger("sales").Record(f.newDecision(`{}`)))
	for _, query := range []string{
		view.Scope, view.Key, getJSON[denialsResponse](f, "/api/denials?period=1h").Top[0].Query,
	} {
		if page := getJSON[callPage](f, "/api/calls?"+query); len(page.Calls) != 1 || page.Calls[0].Key != view.Key {
			t.Errorf("%s returned %+v, expected 1 call with Key %v", query, page.Calls, view.Key)
		}
	}
}

func TestHeldCallLinksToItsSession(t *testing.T) {
	f := newFixture(t, Config{})
	for _, name := range []string{"a\u202e\U000e0041&b", `CORP\tom\u0041`} {
		d := f.newDecision(`{}`)
		d.User = name
		d.Session = name
		decisions := testutil.Must(f.getAgentLedger("sales").Admit(f.Context(), []ledgerapi.Admission{
			{Confirm: v1alpha1.ConfirmApprover, Scope: ledgerapi.Scope{Session: name}, Record: d},
		}))(f)
		view := getJSON[approvalView](f, "/api/approvals/sales/"+decisions[0].Confirmation)
		page := getJSON[callPage](f, "/api/calls?"+view.Scope)
		if len(page.Calls) != 1 || page.Calls[0].Session != view.Session {
			t.Errorf("the link of %s finds %+v, expected one call of that session", view.Session, page.Calls)
		}
	}
}

func TestFiltersAcceptDisplayedValues(t *testing.T) {
	f := newFixture(t, Config{})
	record := f.newDecision(`{}`)
	record.User = "a\u202eb"
	testutil.RequireNoError(f, f.getAgentLedger("sales").Record(record))
	for _, query := range []string{"tool=crm+/+refund", "tool=crm/refund", "user=a%5Cu202eb", "agent=sales/bot"} {
		if page := getJSON[callPage](f, "/api/calls?"+query); len(page.Calls) != 1 {
			t.Errorf("%s matches %d calls, expected 1", query, len(page.Calls))
		}
	}
	for _, path := range []string{"/api/calls?server=crm+/+refund", "/api/counts?period=1h&tool=ref*"} {
		f.expectResponse(http.StatusBadRequest, "invalid filter", http.MethodGet, path, "")
	}
}

func TestHoldLinkRequiresTheSameUID(t *testing.T) {
	f := newFixture(t, Config{})
	path := "/api/approvals/sales/" + f.admitCall("sales", `{}`).Confirmation
	f.expectResponse(http.StatusOK, "Pending", http.MethodGet, path+"?uid="+getJSON[approvalView](f, path).UID, "")
	f.expectResponse(http.StatusNotFound, "expired", http.MethodGet, path+"?uid=an-earlier-object", "")
}

func TestCharts(t *testing.T) {
	f := newFixture(t, Config{})
	for _, call := range [][2]string{
		{audit.Allow, "get"}, {audit.Hold, "refund"}, {audit.Deny, "drop"}, {audit.Deny, "purge"},
		{audit.Deny, "purge"},
	} {
		d := f.newDecision(`{}`)
		d.Decision = call[0]
		d.Tool = call[1]
		testutil.RequireNoError(f, f.getAgentLedger("sales").Record(d))
	}
	for period := range periods {
		var total store.Bucket
		for _, bucket := range getJSON[countsResponse](f, "/api/counts?period="+period).Buckets {
			total.Allowed += bucket.Allowed
			total.Held += bucket.Held
			total.Denied += bucket.Denied
		}
		testutil.AssertEqual(t, "total of "+period, store.Bucket{Allowed: 1, Held: 1, Denied: 3}, total)
	}
	denials := getJSON[denialsResponse](f, "/api/denials?period=24h")
	if denials.Sample != 3 || len(denials.Top) != 2 || denials.Top[0].Tool != "purge" || denials.Top[0].Count != 2 {
		t.Errorf("actual %+v, expected 3 denials of 2 tools, with 2 of purge first", denials)
	}
}

func TestTopDenialsLinkToExactlyTheCountedCalls(t *testing.T) {
	f := newFixture(t, Config{})
	for i, key := range []toolKey{{"crm", "refund"}, {"crm", ""}, {"", "refund"}, {"", ""}, {"crm", "resources/read"}} {
		f.recordDenials(5-i, func(record *audit.Record) {
			record.Server = key.server
			record.Tool = key.tool
		})
	}
	var counts, linkedCounts []int
	for _, row := range getJSON[denialsResponse](f, "/api/denials?period=1h").Top {
		counts = append(counts, row.Count)
		linkedCounts = append(linkedCounts, len(getJSON[callPage](f, "/api/calls?"+row.Query).Calls))
	}
	testutil.AssertEqual(t, "counts", []int{5, 4, 3, 2, 1}, counts)
	testutil.AssertEqual(t, "calls of each link", counts, linkedCounts)
}

func TestSearchReadsDecodedArguments(t *testing.T) {
	f := newFixture(t, Config{})
	f.admitCall("sales", `{"body":"first line\nZo\u00eb said \"no\"","items":[{"cents":4999}]}`)
	for search, expected := range map[string]bool{
		"": true, "ZOË": true, `"no"`: true, "4999 crm/refund user-1": true, "4999 user-2": false, `\n`: false,
	} {
		list := getJSON[[]approvalView](f, "/api/approvals?search="+url.QueryEscape(search))
		testutil.AssertEqual(t, "match of "+search, expected, list[0].MatchesSearch)
	}
}

func TestMatrix(t *testing.T) {
	if !getJSON[matrixView](newFixture(t, Config{}), "/api/matrix").NoPolicy {
		t.Error("NoPolicy is false without Config.Matrix, expected true")
	}
	subjects := []matrix.Subject{
		{Namespace: "hr", ServiceAccount: "bot"}, {Namespace: "sales", ServiceAccount: "bot"},
		{Namespace: "sales", ServiceAccount: "lead"},
	}
	tools := []matrix.Tool{
		{Namespace: "idle", Name: "get"}, {Namespace: "sales", Name: "get"}, {Namespace: "sales", Name: "refund\u200b"},
	}
	var failure error
	f := newFixture(t, Config{Matrix: func(context.Context) (*matrix.Matrix, string, error) {
		return &matrix.Matrix{
			Subjects: subjects,
			Tools:    tools,
			Grants: []matrix.Grant{{Subject: subjects[2], Tool: tools[1],
				Action: v1alpha1.ActionWrite, Confirm: v1alpha1.ConfirmUser, Conditions: []string{"when a\u202e"}}},
		}, "no guardrails\n", failure
	}})
	actual := getJSON[matrixView](f, "/api/matrix")
	if len(actual.Grids) != 2 {
		t.Fatalf("actual grids %+v, expected 2", actual.Grids)
	}
	testutil.AssertEqual(t, "warning", "no guardrails", actual.Warning)
	grant := []field{{"Action", "write"}, {"Confirmation", "User"}, {"Condition", `when a\u202e`}}
	testutil.AssertEqual(t, "rows", []rowView{
		{Tool: "get", Cells: map[int]cellView{1: {
			Summaries: []summaryView{{Action: "write", Text: "write* (user)"}},
			Grants:    []grantView{{Action: "write", Fields: grant}},
		}}},
		{Tool: `refund\u200b`, Cells: map[int]cellView{}},
	}, actual.Grids[1].Rows)
	failure = errors.New("policy.yaml:3: bad\x1b")
	f.expectResponse(http.StatusBadGateway, `policy.yaml:3: bad\u001b`, http.MethodGet, "/api/matrix", "")
}
