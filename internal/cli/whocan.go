package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/matrix"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func (a *app) newWhoCanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "who-can TOOL",
		Short: "List the agents that may use a tool",
		Long: `List the agents that may use a tool, for which users and on which conditions,
from files or else from the cluster.
TOOL may be a glob. The exit code is 1 if nobody may, and 2 if no catalog has such a tool.`,
		Example:           "  remit who-can cancel_enrollment -f policy/\n  remit who-can '*' --action delete -A",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeTools,
	}
	flags := a.addMatrixFlags(cmd)
	actions := []string{string(v1alpha1.ActionRead), string(v1alpha1.ActionWrite), string(v1alpha1.ActionDelete)}
	action := cmd.Flags().String("action", "", "Only this action: read, write or delete")
	_ = cmd.RegisterFlagCompletionFunc("action", cobra.FixedCompletions(actions, cobra.ShellCompDirectiveNoFileComp))
	output := addOutputFlag(cmd, formatTable, formatWide, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *action != "" && !slices.Contains(actions, *action) {
			return fmt.Errorf("--action must be read, write or delete, not %q", *action)
		}
		m, err := a.buildMatrix(cmd.Context(), flags)
		if err != nil {
			return err
		}
		glob := match.NewGlob(args[0])
		var names []string
		for _, tool := range m.Tools {
			names = append(names, tool.Name)
		}
		if !slices.ContainsFunc(names, glob.Match) {
			return fmt.Errorf("no catalog has a tool %q%s", args[0], textutil.FormatSuggestion(args[0], names))
		}
		grants := slices.DeleteFunc(m.Grants, func(g matrix.Grant) bool {
			return !glob.Match(g.Tool.Name) || *action != "" && string(g.Action) != *action
		})
		switch {
		case output.isStructured():
			err = output.write(a.Out, grants)
		case len(grants) == 0:
			_, err = fmt.Fprintln(a.Out, "Nobody.")
		default:
			err = a.printGrants(grants, output.format == formatWide)
		}
		if err == nil && len(grants) == 0 {
			return errNegativeResult
		}
		return err
	}
	return cmd
}
