package auditclient

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"toolremit.dev/toolremit/internal/ledger/store"
)

// ErrInvalidFilter is wrapped by the errors of CheckFilter that are about the filter.
var ErrInvalidFilter = errors.New("invalid filter")

// CheckFilter returns an error for a filter that matches no call because of how it is written, so that
// an empty result is not mistaken for evidence. An agent can choose any name, so a value of such a form
// is accepted if a call has it.
func CheckFilter(ctx context.Context, client Client, filter store.Filter) error {
	if !filter.Since.IsZero() && !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
		return fmt.Errorf("%w: since must be earlier than until", ErrInvalidFilter)
	}
	for _, field := range []struct {
		name, value string
		probe       store.Filter
	}{
		{"agent", filter.Agent, store.Filter{Agent: filter.Agent}},
		{"user", filter.User, store.Filter{User: filter.User}},
		{"session", filter.Session, store.Filter{Session: filter.Session}},
		{"server", filter.Server, store.Filter{Server: filter.Server}},
		{"tool", filter.Tool, store.Filter{Tool: filter.Tool}},
		{"call", filter.Call, store.Filter{Call: filter.Call}},
	} {
		problem := describeFilterProblem(field.name, field.value)
		if problem == "" {
			continue
		}
		field.probe.Namespace = filter.Namespace
		page, err := client.ListCalls(ctx, store.Query{Filter: field.probe, Limit: 1})
		if err != nil {
			return err
		}
		if len(page.Calls) == 0 {
			return fmt.Errorf("%w: no call has the %s %q: %s", ErrInvalidFilter, field.name, field.value, problem)
		}
	}
	return nil
}

func describeFilterProblem(field, value string) string {
	switch {
	case value == "-":
		return "the table prints - for an empty value, which a filter cannot select"
	case strings.HasSuffix(value, "…"):
		return "the table truncates long values; -o wide prints them in full"
	case strings.Contains(value, "*"):
		return "a filter matches a whole name, and takes no wildcard"
	case strings.HasPrefix(value, "'") || strings.Contains(value, ";'"):
		return "CSV puts ' before text that a spreadsheet would run; remove it"
	case field == "server" && strings.Contains(value, "/"):
		return "give SERVER/TOOL as the tool"
	case field == "agent" && strings.Contains(value, "/"):
		return "an agent is SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT"
	}
	return ""
}
