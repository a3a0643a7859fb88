package audit

import (
	"bytes"
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/testutil"
)

// Append is written by hand, so a field that it omits must fail here.
func TestEveryRecordFieldRoundTrips(t *testing.T) {
	decision := Record{
		Type:            TypeDecision,
		Time:            time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC),
		Call:            "c",
		Pod:             "pod-1",
		Agent:           "a/b",
		User:            "u\"\n",
		Session:         "s",
		Server:          "crm",
		Tool:            "t",
		Action:          "read",
		Arguments:       strictjson.Raw(`{"a":1.0}`),
		Decision:        Allow,
		Reason:          "r",
		Message:         "m",
		ArgumentsDigest: "a",
		Rule:            "r/p/0",
		Policy:          "v",
		Claims:          strictjson.Raw(`{}`),
		Labels:          []string{"x", "y"},
		Confirmation:    "h",
		Cause:           CauseLimit,
		Limit:           &Limit{Calls: 2, WindowMs: 60_000, Per: "per user"},
		AnswerReason:    "a",
		ConfirmedBy:     "b",
		Trace:           "00",
		Kind:            "prompt", Verified: true, HeaderClaims: strictjson.Raw(`{"a":1}`),
	}
	result := Record{
		Type: TypeResult, Time: decision.Time, Call: "c",
		NotSent:      true,
		Outcome:      OutcomeOK,
		Result:       strictjson.Raw(`[1]`),
		ResultDigest: "d",
		ResultSize:   3,
		Usage:        &Usage{InputTokens: 9, CachedTokens: 4, OutputTokens: 2, Estimated: true},
		StopReason:   "end_turn",
		DurationMs:   0.25,
	}
	for i := range reflect.TypeFor[Record]().NumField() {
		if reflect.ValueOf(decision).Field(i).IsZero() && reflect.ValueOf(result).Field(i).IsZero() {
			t.Errorf("this test does not set %s", reflect.TypeFor[Record]().Field(i).Name)
		}
	}
	for _, expected := range []Record{decision, result} {
		actual, err := Parse(expected.Append(nil))
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "parsed record", expected, *actual)
	}
}

func TestRecordIsOneLine(t *testing.T) {
	line := (&Record{Type: TypeResult, Result: strictjson.Raw("{\r\n \"a\": 1\n}")}).Append(nil)
	if _, err := Parse(line); err != nil || bytes.ContainsAny(line, "\r\n") {
		t.Errorf("%q: %v, expected one line that parses", line, err)
	}
}

func TestLogOmitsArguments(t *testing.T) {
	log := NewLog()
	private := strictjson.Raw(`{"a":"private"}`)
	log.Add(&Record{
		Type:         TypeDecision,
		Tool:         "get_lead",
		Arguments:    private,
		Claims:       private,
		HeaderClaims: private,
		Message:      "private",
	})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var out strings.Builder
	log.Run(ctx, &out)
	if !strings.Contains(out.String(), "get_lead") || strings.Contains(out.String(), "private") {
		t.Errorf("logged %s, expected get_lead and no private value", &out)
	}
}
