package replay

import (
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestDenialsAreClassifiedByCauseOrStoredMessage(t *testing.T) {
	hourly := policy.Counter{Calls: 2, Window: time.Hour, Per: "per user"}
	for _, test := range []struct {
		// fields follow the decision and the reason in the record.
		fields          string
		expectedVerdict string
		deniedByHourly  bool
	}{
		{`"cause":"Limit","limit":{"calls":2,"windowMs":3600000,"per":"per user"},"message":"New"`, audit.Deny, true},
		{`"cause":"Limit","limit":{"calls":1,"windowMs":3600000,"per":"per user"}`, audit.Deny, false},
		{`"cause":"Limit","limit":{"calls":2,"windowMs":60000,"per":"per user"}`, audit.Deny, false},
		{`"cause":"Limit","limit":{"calls":2,"windowMs":3600000,"per":"per agent"}`, audit.Deny, false},
		{`"cause":"TooManyHolds","message":"The limit of 2 calls in 1 hour per user is reached."`, "", false},
		{`"cause":"Batch","message":"New"`, "", false},
		{`"message":"The limit of 3 calls in 1 hour per user is reached. Retry in 5 minutes."`, audit.Deny, true},
		{`"message":"The limit of 3 calls per session is used up, and waiting will not help."`, audit.Deny, false},
		{`"message":"This call needs confirmation, and 50 calls are already waiting for it."`, "", false},
		{`"message":"This call was not run, because the call to \"a\" that came with it was not."`, "", false},
	} {
		line := `{"decision":"deny","reason":"RateLimited",` + test.fields + `}`
		record := testutil.Must(audit.Parse([]byte(line)))(t)
		testutil.AssertEqual(t, "verdict of "+test.fields, test.expectedVerdict, getRecordedVerdict(record))
		testutil.AssertEqual(t, "limit of "+test.fields, test.deniedByHourly, wasDeniedByLimit(record, hourly))
	}
}
