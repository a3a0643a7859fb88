package replay

import (
	"encoding/json"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
)

// A record from before the fields cause and limit existed has those facts only in its message. These prefixes are a
// stored format, and do not follow the wording of current messages.
const (
	storedBatchPrefix = "This call was not run, because the call to "
	storedLimitPrefix = "The limit of "
)

// getCause returns the cause of a denial, or "" if its reason has only one.
func getCause(record *audit.Record) audit.Cause {
	switch {
	case record.Cause != "" || record.Decision != audit.Deny:
		return record.Cause
	case strings.HasPrefix(record.Message, storedBatchPrefix):
		return audit.CauseBatch
	case policy.Reason(record.Reason) != policy.RateLimited:
		return ""
	case strings.HasPrefix(record.Message, storedLimitPrefix):
		return audit.CauseLimit
	}
	return audit.CauseTooManyHolds
}

// wasDeniedByLimit reports whether a limit with the window and scope of counter, and with at least its capacity,
// denied the call of record.
func wasDeniedByLimit(record *audit.Record, counter policy.Counter) bool {
	if getCause(record) != audit.CauseLimit {
		return false
	}
	if recorded, limit := record.Limit, ledgerapi.NewLimit(counter); recorded != nil {
		maximum, _, _ := policy.ParseAmount(json.Number(recorded.Maximum))
		return recorded.Calls >= limit.Calls && recorded.Tokens >= limit.Tokens && maximum >= counter.Maximum &&
			recorded.Amount == limit.Amount && recorded.WindowMs == limit.WindowMs && recorded.Per == limit.Per
	}
	count, rest, _ := strings.Cut(strings.TrimPrefix(record.Message, storedLimitPrefix), " ")
	_, scope, _ := strings.Cut(rest, " ")
	calls, err := strconv.Atoi(count)
	expected := counter.Per + " is "
	if counter.Window != 0 {
		expected = "in " + ledgerapi.FormatDuration(counter.Window) + " " + expected
	}
	return err == nil && counter.Calls > 0 && calls >= counter.Calls && strings.HasPrefix(scope, expected)
}
