package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// defaultTableTail is the default of --tail for the table formats.
const defaultTableTail = 100

func (a *app) newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show the calls that agents made",
		Long: `Show the calls that agents made, oldest first.

A table and CSV have a row for each call. JSON has a line for each record: the decision, then the result.

With --by, it prints the total calls, denials and model tokens of each agent, user, tool or model instead.`,
		Example: `  remit audit -n sales --since 1h --verdict deny
  remit audit -n sales --session chat-42 -o json
  remit audit -A --follow
  remit audit -A --since 24h --by model
  remit audit --state ./state -o csv > calls.csv`,
		Args: cobra.NoArgs,
	}
	var filter store.Filter
	flags := cmd.Flags()
	agent := flags.String("agent", "", "Only this agent: SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT")
	flags.StringVar(&filter.User, "user", "", "Only calls made for this end user")
	flags.StringVar(&filter.Session, "session", "", "Only this session")
	flags.StringVar(&filter.Server, "server", "", "Only this ToolServer")
	flags.StringVar(&filter.Tool, "tool", "", "Only this tool: TOOL or SERVER/TOOL")
	flags.StringVar(&filter.Call, "call", "", "Only the call with this id")
	flags.StringVar(&filter.Decision, "verdict", "", "Only this verdict: allow, deny or hold")
	verdicts := []string{audit.Allow, audit.Deny, audit.Hold}
	_ = cmd.RegisterFlagCompletionFunc("verdict", cobra.FixedCompletions(verdicts, cobra.ShellCompDirectiveNoFileComp))
	flags.Var((*timeFlag)(&filter.Since), "since", "Only from this time: "+timeFlagFormats)
	flags.Var((*timeFlag)(&filter.Until), "until", "Only before this time")
	tail := flags.Int("tail", -1,
		fmt.Sprintf("Only this number of the latest calls, or -1 for all; a table defaults to %d", defaultTableTail))
	follow := flags.BoolP("follow", "f", false, "Keep showing calls as they are made")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	groupBy := flags.String("by", "", "Print totals by agent, user, tool or model")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions(totalGroupings, cobra.ShellCompDirectiveNoFileComp))
	cmd.MarkFlagsMutuallyExclusive("by", "follow")
	cmd.MarkFlagsMutuallyExclusive("by", "tail")
	all := addAllNamespacesFlag(cmd)
	source := addLedgerFlags(cmd)
	output := addOutputFlag(cmd, formatTable, formatWide, formatJSON, formatCSV)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if filter.Decision != "" && !slices.Contains(verdicts, filter.Decision) {
			return fmt.Errorf("--verdict %q must be allow, deny or hold", filter.Decision)
		}
		if flags.Changed("by") && !slices.Contains(totalGroupings, *groupBy) {
			return fmt.Errorf("--by %q must be agent, user, tool or model", *groupBy)
		}
		for _, name := range []string{"agent", "user", "session", "server", "tool", "call", "verdict"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				return fmt.Errorf("--%s must not be empty", name)
			}
		}
		ctx := cmd.Context()
		if *follow {
			ctx = withSignalCancel(ctx)
		}
		auditClient, namespace, err := a.openAuditClient(ctx, source, *all)
		if err != nil {
			return err
		}
		defer auditClient.Close()
		filter.Namespace, filter.Agent = namespace, *agent
		if strings.Contains(*agent, "/") {
			parsedAgent, err := simulate.ParseAgent(*agent, namespace)
			if err != nil {
				return err
			}
			filter.Namespace, filter.Agent = parsedAgent.Namespace, parsedAgent.ServiceAccount
		}
		if err := auditclient.CheckFilter(ctx, auditClient, filter); err != nil {
			return err
		}
		if *groupBy != "" {
			return a.printTotals(ctx, auditClient, filter, *groupBy, output)
		}
		printer := newCallPrinter(a.Out, output.format)
		usesDefaultTail := printer.isTable() && !flags.Changed("tail")
		if usesDefaultTail {
			*tail = defaultTableTail
		}
		last, err := printCalls(ctx, auditClient, filter, *tail, printer)
		switch {
		case err != nil:
			return err
		case *follow:
			return auditclient.Follow(ctx, auditClient, filter, last.Position, printer.printUpdates, func(err error) {
				fmt.Fprintln(a.ErrOut, "waiting:", textutil.EscapeLine(err.Error()))
			})
		case usesDefaultTail && last.Next != "":
			fmt.Fprintf(a.ErrOut, "These are the last %d calls; --tail=-1 shows all.\n", defaultTableTail)
		case printer.isTable() && printer.count == 0:
			fmt.Fprintf(a.ErrOut, "No calls found%s.\n", formatNamespaceSuffix(filter.Namespace))
		}
		return nil
	}
	cmd.AddCommand(a.newVerifyCommand())
	return cmd
}

// printCalls prints the last tail calls, or all if that is negative, and returns the last page that it read.
func printCalls(
	ctx context.Context, auditClient auditclient.Client, filter store.Filter, tail int, printer *callPrinter,
) (page store.Page, err error) {
	query := store.Query{Filter: filter, OldestFirst: tail < 0}
	var newest []store.Call
	for {
		if tail >= 0 {
			query.Limit = max(tail-len(newest), 1)
		}
		if page, err = auditClient.ListCalls(ctx, query); err != nil {
			return page, err
		}
		if tail >= 0 {
			newest = append(newest, page.Calls[:min(len(page.Calls), tail-len(newest))]...)
		} else if err := printer.printPage(page.Calls); err != nil {
			return page, err
		}
		query.After = page.Next
		if page.Next == "" || len(newest) == tail {
			slices.Reverse(newest)
			return page, printer.printPage(newest)
		}
	}
}
