package cli

import "github.com/spf13/cobra"

type commandGroup struct {
	title    string
	commands []*cobra.Command
}

// newCommandGroups returns every command, in the order of the help.
func (a *app) newCommandGroups() []commandGroup {
	return []commandGroup{
		{title: "Write policy", commands: []*cobra.Command{
			a.newDiscoverCommand(),
			a.newLintCommand(),
			a.newTestCommand(),
			a.newCanICommand(),
			a.newLearnCommand(),
		}},
		{title: "Review policy", commands: []*cobra.Command{
			a.newWhoCanCommand(),
			a.newMatrixCommand(),
			a.newDiffCommand(),
			a.newReplayCommand(),
		}},
		{title: "Watch agents", commands: []*cobra.Command{
			a.newAuditCommand(),
			a.newApprovalsCommand(),
			a.newApproveCommand(),
			a.newDenyCommand(),
			a.newBlockCommand(),
			a.newUnblockCommand(),
			a.newStatusCommand(),
			a.newUICommand(),
		}},
		{title: "Enforce without a cluster", commands: []*cobra.Command{
			a.newProxyCommand(),
			a.newGuardCommand(),
		}},
	}
}
