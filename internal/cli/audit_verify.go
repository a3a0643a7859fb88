package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func (a *app) newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that the audit trail is complete and unchanged",
		Long: `Check every record against the hash chain and its signed checkpoints.

It finds a record that was edited, removed, added or moved, a tail that was cut off, a missing
checkpoint, an allowed call that has no result, and a sidecar whose records did not all arrive.
The exit code is 1 if it finds anything, or if there is no record to check.`,
		Example: "  remit audit verify -n sales\n  remit audit verify -A --sidecars-since 24h -o json",
		Args:    cobra.NoArgs,
	}
	var since time.Time
	cmd.Flags().Var((*timeFlag)(&since), "sidecars-since",
		"Ignore vanished sidecars and unfinished calls from before this time: "+timeFlagFormats)
	all := addAllNamespacesFlag(cmd)
	source := addLedgerFlags(cmd)
	output := addOutputFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		auditClient, namespace, err := a.openAuditClient(cmd.Context(), source, *all)
		if err != nil {
			return err
		}
		defer auditClient.Close()
		if isTerminal(a.ErrOut) {
			fmt.Fprintln(a.ErrOut, "Reading every record...")
		}
		found, err := auditClient.Verify(cmd.Context(), namespace)
		if err != nil {
			return err
		}
		reports := []store.Report{}
		var outcomeErr error
		for _, report := range found {
			report.Findings = slices.DeleteFunc(append([]store.Finding{}, report.Findings...),
				func(f store.Finding) bool {
					return !f.Time.IsZero() && f.Time.Before(since)
				})
			reports = append(reports, report)
			if len(report.Findings) > 0 {
				outcomeErr = errNegativeResult
			}
		}
		if !slices.ContainsFunc(reports, func(report store.Report) bool { return report.Records > 0 }) {
			fmt.Fprintf(a.ErrOut, "No records found%s, so nothing was verified.\n", formatNamespaceSuffix(namespace))
			outcomeErr = errNegativeResult
		}
		if !output.isStructured() {
			a.printReports(reports)
		} else if err := output.write(a.Out, reports); err != nil {
			return err
		}
		return outcomeErr
	}
	return cmd
}

func (a *app) printReports(reports []store.Report) {
	trails := map[string]int{}
	for _, report := range reports {
		trails[report.Namespace]++
	}
	for _, report := range reports {
		name := report.Namespace
		// A namespace that is recreated has a separate trail.
		if trails[name] > 1 {
			name += " (UID " + formatCell(report.NamespaceUID) + ")"
		}
		verdict := colorize(a.Out, green, "intact")
		if len(report.Findings) > 0 {
			verdict = colorize(a.Out, red, "NOT intact")
		} else if report.Records == 0 {
			verdict = "empty"
		}
		fmt.Fprintf(a.Out, "%s: %s (records checked: %d, removed by retention: %d)\n",
			textutil.EscapeLine(name), verdict, report.Records, report.Pruned)
		for _, finding := range report.Findings {
			fmt.Fprintln(a.Out, " ", textutil.EscapeLine(string(finding.Fault)+": "+finding.Message))
		}
		if report.PendingCalls > 0 {
			fmt.Fprintf(a.Out, "  calls that await a result: %d\n", report.PendingCalls)
		}
		if report.RunningSidecars > 0 {
			fmt.Fprintf(a.Out, "  running sidecars: %d; records from after %s may not have arrived yet\n",
				report.RunningSidecars, report.OldestReport.Format(time.RFC3339))
		}
	}
}
