package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/diff"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const formatMarkdown = "markdown"

func (a *app) newDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Show what each agent gains and loses between two sets of manifests",
		Long: `Show what each agent gains and loses. OLD and NEW are each a file, a directory, or - for standard input.
A change that cannot be proved to narrow is shown as unproven, and counts as wider.
With --fail-on-widen the exit code is 1 if anything is wider or unproven.`,
		Example: `  remit diff main/policy/ policy/ --fail-on-widen
  git show main:policy.yaml | remit diff - policy.yaml -o markdown`,
		Args: cobra.ExactArgs(2),
	}
	failOnWiden := cmd.Flags().Bool("fail-on-widen", false, "Exit with 1 if a change is wider, or not proved to narrow")
	output := addOutputFlag(cmd, formatText, formatMarkdown, formatJSON, formatYAML)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if args[0] == "-" && args[1] == "-" {
			return errors.New("only one of OLD and NEW can be standard input")
		}
		// OLD may be empty or have invalid objects: a change that adds or fixes a policy needs a review too.
		before, err := a.loadManifests(args[:1])
		if err != nil {
			return err
		}
		after, err := a.loadManifests(args[1:])
		if err != nil {
			return err
		}
		if err := rejectInvalidObjects(after); err != nil {
			return err
		}
		if before.Len()+after.Len()+len(after.Namespaces)+len(after.Secrets) == 0 {
			return newNoPolicyError(args)
		}
		report := diff.Compare(before, after)
		switch {
		case output.isStructured():
			err = output.write(a.Out, report)
		case output.format == formatMarkdown:
			_, err = io.WriteString(a.Out, formatDiffMarkdown(report))
		default:
			_, err = io.WriteString(a.Out, a.formatDiffText(report))
		}
		if err == nil && *failOnWiden && report.Widens {
			return errNegativeResult
		}
		return err
	}
	return cmd
}

func formatDiffSummary(report *diff.Report) string {
	var counts []string
	for _, direction := range diff.Directions {
		if count := report.Count(direction); count > 0 {
			counts = append(counts, fmt.Sprint(count, " ", direction))
		}
	}
	switch list := strings.Join(counts, ", "); {
	case list == "":
		return "No agent's access changes."
	case report.Count(diff.Unproven) > 0:
		return "Access may widen: " + list + ". What cannot be proved to narrow counts as wider."
	case report.Widens:
		return "Access widens: " + list + "."
	default:
		return "Access does not widen: " + list + "."
	}
}

func (a *app) formatDiffText(report *diff.Report) string {
	marks := map[diff.Direction]string{
		diff.Wider: colorize(a.Out, red, "+ wider   "), diff.Unproven: colorize(a.Out, yellow, "? unproven"),
		diff.Narrower: colorize(a.Out, green, "- narrower"), diff.Neutral: "  neutral ",
	}
	var out strings.Builder
	for i, change := range report.Changes {
		if i == 0 || change.Scope != report.Changes[i-1].Scope {
			fmt.Fprintln(&out, textutil.EscapeLine(change.Scope))
		}
		fmt.Fprintf(&out, "  %s  %s\n%14s%s\n", marks[change.Direction],
			textutil.EscapeLine(strings.Join(change.Subjects, ", ")), "", textutil.EscapeLine(change.Detail))
	}
	if out.Len() > 0 {
		out.WriteByte('\n')
	}
	return out.String() + formatDiffSummary(report) + "\n"
}

func formatDiffMarkdown(report *diff.Report) string {
	var out strings.Builder
	fmt.Fprintf(&out, "**%s**\n", formatDiffSummary(report))
	for i, change := range report.Changes {
		if i == 0 || change.Scope != report.Changes[i-1].Scope {
			fmt.Fprintf(&out, "\n### %s\n\n| Change | Of | Detail |\n|---|---|---|\n", formatCodeSpan(change.Scope))
		}
		direction := string(change.Direction)
		if change.Direction == diff.Wider || change.Direction == diff.Unproven {
			direction = "**" + direction + "**"
		}
		subjects := make([]string, len(change.Subjects))
		for i, subject := range change.Subjects {
			subjects[i] = formatCodeSpan(subject)
		}
		fmt.Fprintf(&out, "| %s | %s | %s |\n", direction, strings.Join(subjects, ", "), formatCodeSpan(change.Detail))
	}
	return out.String()
}

// formatCodeSpan keeps text from a manifest from becoming a link, a mention, HTML or another cell.
func formatCodeSpan(text string) string {
	// Renderers disagree on whether \\| ends a cell, so a space separates a backslash from the pipe.
	text = strings.NewReplacer(`\|`, `\ \|`, `|`, `\|`).Replace(textutil.EscapeLine(text))
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if len(fence) > 1 {
		text = " " + text + " "
	}
	return fence + text + fence
}
