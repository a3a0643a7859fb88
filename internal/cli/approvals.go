package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func (a *app) newApprovalsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approvals [ID]",
		Short: "Show the calls that wait for an approver",
		Long:  "Show each call that waits for an approver, in full, with invisible and control characters escaped.",
		Example: `  remit approvals -n sales
  remit approvals -A -o json
  remit approvals --state ./state --answered`,
		Args: cobra.MaximumNArgs(1),
	}
	answered := cmd.Flags().Bool("answered", false, "Also show calls that were answered and have not expired")
	all := addAllNamespacesFlag(cmd)
	source := addStateFlag(cmd)
	output := addOutputFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.ValidArgsFunction = a.completeApprovals(source)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		auditClient, namespace, err := a.openAuditClient(cmd.Context(), source, *all)
		if err != nil {
			return err
		}
		defer auditClient.Close()
		approvals := []auditclient.Approval{}
		if len(args) == 1 {
			approval, err := findApproval(cmd.Context(), auditClient, namespace, args[0])
			if err != nil {
				return err
			}
			approvals = append(approvals, approval)
		} else {
			listed, err := auditClient.ListApprovals(cmd.Context(), namespace)
			if err != nil {
				return err
			}
			approvals = slices.DeleteFunc(append(approvals, listed...), func(approval auditclient.Approval) bool {
				return approval.State != store.Pending && !*answered
			})
		}
		if output.isStructured() {
			return output.write(a.Out, approvals)
		}
		if len(approvals) == 0 {
			fmt.Fprintf(a.ErrOut, "No call waits for an approver%s.\n", formatNamespaceSuffix(namespace))
		}
		for _, approval := range approvals {
			a.printApproval(approval)
		}
		return nil
	}
	return cmd
}

func (a *app) newApproveCommand() *cobra.Command {
	return a.newResolveCommand("approve", "Let a held call run once", store.Approved)
}

func (a *app) newDenyCommand() *cobra.Command {
	return a.newResolveCommand("deny", "Deny a held call", store.Denied)
}

func (a *app) newResolveCommand(verb, short string, state store.HoldState) *cobra.Command {
	cmd := &cobra.Command{
		Use:   verb + " ID",
		Short: short,
		Long: short + ".\n\nIt shows the whole call, and on a terminal asks before it answers. In a cluster it " +
			"needs the RBAC verb approve.",
		Example: fmt.Sprintf(`  remit %[1]s -n sales hold-k3x7q2m5r4t6w2yb
  remit %[1]s --state ./state --yes --reason "Ticket 4711" hold-k3x7q2m5r4t6w2yb`, verb),
		Args: cobra.ExactArgs(1),
	}
	reason := cmd.Flags().String("reason", "", "Why, for the audit trail; the model reads the reason for a denial")
	yes := cmd.Flags().BoolP("yes", "y", false, "Do not ask")
	source := addStateFlag(cmd)
	cmd.ValidArgsFunction = a.completeApprovals(source)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if err := ledgerapi.CheckReason(*reason); err != nil {
			return fmt.Errorf("--reason: %w", err)
		}
		auditClient, namespace, err := a.openAuditClient(ctx, source, false)
		if err != nil {
			return err
		}
		defer auditClient.Close()
		approval, err := findApproval(ctx, auditClient, namespace, args[0])
		if err != nil {
			return err
		}
		if approval.State != store.Pending {
			return fmt.Errorf("%s was already answered by %s, and is %s",
				approval.ID, approval.DecidedBy, approval.State)
		}
		a.printApproval(approval)
		if !*yes && isTerminal(a.In) && !a.promptYesNo(fmt.Sprintf("Do you %s this call?", verb)) {
			fmt.Fprintln(a.ErrOut, "Not answered.")
			return errNegativeResult
		}
		if err := auditClient.ResolveApproval(ctx, approval, state == store.Approved, *reason); err != nil {
			return err
		}
		_, err = fmt.Fprintf(a.Out, "%s %s.\n", state, approval.ID)
		return err
	}
	return cmd
}

func (a *app) promptYesNo(question string) bool {
	fmt.Fprint(a.ErrOut, question, " [y/N] ")
	line, _ := bufio.NewReader(a.In).ReadString('\n')
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line)))
}

// findApproval retries briefly, since a ToolApproval is created just after the agent receives its id.
func findApproval(
	ctx context.Context, auditClient auditclient.Client, namespace, id string,
) (auditclient.Approval, error) {
	for attempt := range 5 {
		time.Sleep(time.Duration(attempt) * 150 * time.Millisecond)
		approvals, err := auditClient.ListApprovals(ctx, namespace)
		if err != nil {
			return auditclient.Approval{}, err
		}
		if i := slices.IndexFunc(approvals, func(approval auditclient.Approval) bool {
			return approval.ID == id
		}); i >= 0 {
			return approvals[i], nil
		}
	}
	return auditclient.Approval{}, fmt.Errorf(
		"no call with the id %q waits for an approver%s; a hold expires after an hour by default",
		id, formatNamespaceSuffix(namespace))
}

// printApproval escapes every field, since anyone who may create a ToolApproval can choose its content.
func (a *app) printApproval(approval auditclient.Approval) {
	call := approval.Call
	state := string(approval.State)
	if approval.DecidedBy != "" {
		state += " (answered by " + approval.DecidedBy + ")"
	}
	fmt.Fprintln(a.Out, colorize(a.Out, yellow, textutil.EscapeLine(approval.ID)))
	for _, field := range [][2]string{
		{"State", state},
		{"Agent", approval.Namespace + "/" + call.ServiceAccount},
		{"User", call.User},
		{"Session", call.Session},
		{"Server", call.Server},
		{"Tool", call.Tool},
		{"Action", string(call.Action)},
		{"Expires", call.Expires.UTC().Format(time.RFC3339)},
	} {
		fmt.Fprintf(a.Out, "  %-11s%s\n", field[0]+":", cmp.Or(textutil.EscapeLine(field[1]), "-"))
	}
	for _, field := range [][2]string{
		{"About", call.Description},
		{"Rule", call.Why.Rule},
		{"Labels", strings.Join(call.Why.Labels, ", ")},
		{"Guardrail", call.Why.Guardrail},
		{"Message", call.Why.Message},
		{"Reason", approval.Reason},
	} {
		if field[1] != "" {
			fmt.Fprintf(a.Out, "  %-11s%s\n", field[0]+":", textutil.EscapeLine(field[1]))
		}
	}
	fmt.Fprintf(a.Out, "  Arguments: %s\n\n",
		strings.ReplaceAll(textutil.FormatJSON([]byte(call.Arguments)), "\n", "\n  "))
}

func (a *app) completeApprovals(source *ledgerFlags) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
		auditClient, namespace, err := a.openAuditClient(cmd.Context(), source, false)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer auditClient.Close()
		approvals, _ := auditClient.ListApprovals(cmd.Context(), namespace)
		for _, approval := range approvals {
			if approval.State == store.Pending && len(args) == 0 {
				ids = append(ids, approval.ID)
			}
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}
