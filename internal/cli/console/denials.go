package console

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const (
	maxTopDenials = 8
	// maxDenialPages bounds the records that one ranking reads from the ledger.
	maxDenialPages = 10
)

// toolDenials counts the denied calls of one tool.
type toolDenials struct {
	Server string `json:"server"`
	Tool   string `json:"tool"`
	Count  int    `json:"count"`
	// Reasons are the reason codes, the most frequent first.
	Reasons []string `json:"reasons"`
	// Query selects exactly the counted calls.
	Query string `json:"query"`
}

type denialsResponse struct {
	Top []toolDenials `json:"top"`
	// Sample is how many of the latest denied calls were counted.
	Sample int `json:"sample"`
	// IsPartial is true if the period also has earlier denials.
	IsPartial bool `json:"isPartial"`
}

type toolKey struct{ server, tool string }

func (c *Console) listTopDenials(r *http.Request) (any, error) {
	filter, _, err := c.parsePeriod(r)
	if err != nil {
		return nil, err
	}
	filter.Decision = audit.Deny
	var response denialsResponse
	var oldest time.Time
	reasonsByTool := map[toolKey][]string{}
	query := store.Query{Filter: filter}
	for pageCount := 0; pageCount == 0 || query.After != "" && pageCount < maxDenialPages; pageCount++ {
		page, err := c.config.AuditClient.ListCalls(r.Context(), query)
		if err != nil {
			return nil, err
		}
		for _, records := range page.Calls {
			key := toolKey{server: records.Decision.Server, tool: records.Decision.Tool}
			reasonsByTool[key] = append(reasonsByTool[key], textutil.EscapeLine(records.Decision.Reason))
			oldest = records.Decision.Time
		}
		response.Sample += len(page.Calls)
		query.After = page.Next
	}
	if query.After != "" {
		response.IsPartial = true
		filter.Since = oldest
	}
	for key, reasons := range reasonsByTool {
		response.Top = append(response.Top, toolDenials{
			Server:  textutil.EscapeLine(key.server),
			Tool:    textutil.EscapeLine(key.tool),
			Count:   len(reasons),
			Reasons: sortByFrequency(reasons),
			Query:   buildDenialsQuery(r.URL.Query(), key, filter.Since),
		})
	}
	slices.SortFunc(response.Top, func(a, b toolDenials) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Query, b.Query))
	})
	response.Top = response.Top[:min(len(response.Top), maxTopDenials)]
	return response, nil
}

// buildDenialsQuery narrows the chart's query to the denials of one tool.
func buildDenialsQuery(query url.Values, key toolKey, since time.Time) string {
	query.Del("period")
	query.Del("until")
	query.Set("since", since.UTC().Format(time.RFC3339Nano))
	query.Set("verdict", audit.Deny)
	query.Set("server", key.server)
	query.Set("tool", key.tool)
	// An empty filter would match every name.
	if key.server == "" || key.tool == "" {
		query.Set("tool", key.server+"/"+key.tool)
	}
	return query.Encode()
}

// sortByFrequency returns the distinct values, the most frequent first.
func sortByFrequency(values []string) []string {
	counts := map[string]int{}
	for _, value := range values {
		counts[value]++
	}
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b))
	})
}
