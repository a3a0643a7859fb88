package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/replay"
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func (a *app) newReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay -f PATH [RECORDS...]",
		Short: "Show which past calls a proposed policy would decide differently",
		Long: `Show which past calls a proposed policy would decide differently.
It reads audit records as JSON lines, oldest first, from files or standard input.
Limits and session labels are replayed too, starting from the first record.`,
		Example: `  remit replay -f proposed/ audit.jsonl
  remit audit -n sales -o json | remit replay -f proposed/ --calls`,
	}
	paths := addFilenameFlag(cmd)
	_ = cmd.MarkFlagRequired("filename")
	calls := cmd.Flags().Bool("calls", false,
		"List each changed call in place of the table; with -o json, as JSON lines")
	failOnChange := cmd.Flags().Bool("fail-on-change", false, "Exit with 1 if any call would be decided differently")
	output := addOutputFlag(cmd, formatText, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		trail, err := a.newTrailPolicy(cmd.Context(), *paths, args, (*manifest.Set).BuildIndex)
		if err != nil {
			return err
		}
		out := bufio.NewWriter(a.Out)
		replayer := replay.New(trail.policies)
		err = a.readRecords(args, func(record *audit.Record) error {
			if record.Type == audit.TypeResult {
				return replayer.AddResult(cmd.Context(), record)
			}
			change, err := replayer.Add(cmd.Context(), record)
			if change == nil || !*calls {
				return err
			}
			return printReplayChange(out, change, output.isStructured())
		})
		if err := errors.Join(err, trail.err, out.Flush()); err != nil {
			return err
		}
		summary := replayer.Summary()
		if summary.Replayed == 0 {
			return fmt.Errorf("there is nothing to replay: none of the %s has a complete call that the policy decided",
				formatCount(summary.Skipped+summary.Undetermined, "decision"))
		}
		switch {
		case !output.isStructured():
			err = a.printReplaySummary(summary, !*calls)
		case !*calls:
			err = output.write(a.Out, summary)
		}
		if err == nil && *failOnChange && len(summary.Groups) > 0 {
			return errNegativeResult
		}
		return err
	}
	return cmd
}

func printReplayChange(out io.Writer, c *replay.Change, asJSON bool) error {
	line := fmt.Sprintf("%s %s %s %s/%s %s: %s -> %s",
		c.Time, c.Call, c.Agent, c.Server, c.Tool, c.Arguments, c.Before, c.After)
	if c.Reason != "" {
		line += " (" + string(c.Reason) + ")"
	}
	if asJSON {
		encoded, err := json.Marshal(c)
		if err != nil {
			return err
		}
		line = string(encoded)
	}
	_, err := fmt.Fprintln(out, textutil.EscapeLine(line))
	return err
}

func (a *app) printReplaySummary(summary replay.Summary, withTable bool) error {
	if withTable && len(summary.Groups) > 0 {
		t := newTable(a.Out, "AGENT", "SERVER", "TOOL", "BEFORE", "AFTER", "REASON", "CALLS", "EXAMPLE")
		for _, g := range summary.Groups {
			t.addRow(g.Agent, g.Server, g.Tool, g.Before, g.After, formatCell(string(g.Reason)), strconv.Itoa(g.Calls),
				g.Example)
		}
		if err := t.flush(); err != nil {
			return err
		}
		fmt.Fprintln(a.Out)
	}
	fmt.Fprintf(a.Out, "%s replayed: %d unchanged, %d narrower, %d wider\n",
		formatCount(summary.Replayed, "call"), summary.Replayed-summary.Narrower-summary.Wider, summary.Narrower,
		summary.Wider)
	if summary.Undetermined > 0 {
		fmt.Fprintf(a.Out,
			"%s undetermined: denied by a limit whose count began before the first record; give earlier records\n",
			formatCount(summary.Undetermined, "call"))
	}
	if summary.PartialCounts > 0 {
		fmt.Fprintf(a.Out, "%s allowed on a partial count: the window of a limit may begin before the first record\n",
			formatCount(summary.PartialCounts, "call"))
	}
	if summary.Skipped > 0 {
		fmt.Fprintf(a.Out,
			"%s skipped: malformed, truncated, or denied by a pin, an outage or a full queue of holds\n",
			formatCount(summary.Skipped, "record"))
	}
	return nil
}
