package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// totalGroupings are the values of --by.
var totalGroupings = []string{"agent", "user", "tool", "model"}

// callTotal sums the calls of one agent, user, tool or model.
type callTotal struct {
	Name string `json:"name"`
	// Calls includes Denials.
	Calls        int `json:"calls"`
	Denials      int `json:"denials"`
	InputTokens  int `json:"inputTokens"`
	OutputTokens int `json:"outputTokens"`
	Tokens       int `json:"tokens"`
}

func (t *callTotal) addCall(call store.Call) {
	t.Calls++
	if call.Decision.Decision == audit.Deny {
		t.Denials++
	}
	if call.Result != nil && call.Result.Usage != nil {
		t.InputTokens += call.Result.Usage.InputTokens
		t.OutputTokens += call.Result.Usage.OutputTokens
		t.Tokens += call.Result.Usage.SumTokens()
	}
}

func (t *callTotal) formatRow(name string) []string {
	row := []string{name}
	for _, count := range []int{t.Calls, t.Denials, t.InputTokens, t.OutputTokens, t.Tokens} {
		row = append(row, strconv.Itoa(count))
	}
	return row
}

// findGroupName returns the group of a decision record. ok is false if it belongs to none.
func findGroupName(record *audit.Record, groupBy string) (name string, ok bool) {
	isCall := record.Kind != audit.KindDefinition
	switch groupBy {
	case "agent":
		return record.Agent, isCall
	case "user":
		return record.User, isCall
	}
	return formatToolName(record), isCall && (record.Kind == audit.KindModel) == (groupBy == "model")
}

// computeTotals returns the totals of the calls that match filter, with the most tokens, then calls, first.
func computeTotals(
	ctx context.Context, auditClient auditclient.Client, filter store.Filter, groupBy string,
) ([]*callTotal, error) {
	byName := map[string]*callTotal{}
	for query := (store.Query{Filter: filter, OldestFirst: true}); ; {
		page, err := auditClient.ListCalls(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, call := range page.Calls {
			if name, ok := findGroupName(call.Decision, groupBy); ok {
				if byName[name] == nil {
					byName[name] = &callTotal{Name: name}
				}
				byName[name].addCall(call)
			}
		}
		if query.After = page.Next; page.Next == "" {
			break
		}
	}
	totals := slices.AppendSeq([]*callTotal{}, maps.Values(byName))
	slices.SortFunc(totals, func(a, b *callTotal) int {
		return cmp.Or(cmp.Compare(b.Tokens, a.Tokens), cmp.Compare(b.Calls, a.Calls), cmp.Compare(a.Name, b.Name))
	})
	return totals, nil
}

func (a *app) printTotals(
	ctx context.Context, auditClient auditclient.Client, filter store.Filter, groupBy string, output *outputFlag,
) error {
	totals, err := computeTotals(ctx, auditClient, filter, groupBy)
	switch {
	case err != nil:
		return err
	case output.isStructured():
		return output.write(a.Out, totals)
	case output.format == formatCSV:
		rows := [][]string{{groupBy, "calls", "denials", "inputTokens", "outputTokens", "tokens"}}
		for _, total := range totals {
			rows = append(rows, total.formatRow(escapeCSVCell(total.Name)))
		}
		return csv.NewWriter(a.Out).WriteAll(rows)
	case len(totals) == 0:
		fmt.Fprintf(a.ErrOut, "No calls found%s.\n", formatNamespaceSuffix(filter.Namespace))
		return nil
	}
	t := newTable(a.Out, strings.ToUpper(groupBy), "CALLS", "DENIALS", "INPUT", "OUTPUT", "TOKENS")
	for _, total := range totals {
		t.addRow(total.formatRow(formatCell(total.Name))...)
	}
	return t.flush()
}
