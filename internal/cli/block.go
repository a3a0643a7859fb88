package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func addBlockFlags(cmd *cobra.Command) *v1alpha1.Block {
	block := new(v1alpha1.Block)
	cmd.Flags().StringVar(&block.User, "user", "", "The end user, by the claim sub")
	cmd.Flags().StringVar(&block.Session, "session", "", "The session, by its id")
	cmd.Flags().StringVar(&block.Agent, "agent", "", "The agent, as NAMESPACE/SERVICEACCOUNT")
	cmd.MarkFlagsOneRequired("user", "session", "agent")
	cmd.MarkFlagsMutuallyExclusive("user", "session", "agent")
	return block
}

// newBlockGuardrail returns the guardrail for block in namespace, or in all namespaces if that is "". Its name
// depends only on those, so blocking again replaces the expiry.
func newBlockGuardrail(block v1alpha1.Block, namespace string) (*v1alpha1.ToolGuardrail, error) {
	kind, subject := block.GetSubject()
	if subject == "" {
		return nil, errors.New("the value of --user, --session or --agent is empty")
	}
	if block.Agent != "" {
		if !strings.Contains(block.Agent, "/") && namespace != "" {
			block.Agent = namespace + "/" + block.Agent
		}
		var isQualified bool
		if namespace, _, isQualified = strings.Cut(block.Agent, "/"); !isQualified {
			return nil, fmt.Errorf("--agent %q needs a namespace: write NAMESPACE/SERVICEACCOUNT, or give -n", subject)
		}
		subject = block.Agent
	}
	digest := sha256.Sum256([]byte(namespace + "/" + subject))
	guardrail := &v1alpha1.ToolGuardrail{
		Name: fmt.Sprintf("block-%s-%x", kind, digest[:8]), Spec: v1alpha1.ToolGuardrailSpec{Block: &block},
	}
	if namespace != "" {
		guardrail.Spec.NamespaceSelector = &metav1.LabelSelector{
			MatchLabels: map[string]string{corev1.LabelMetadataName: namespace},
		}
	}
	return guardrail, nil
}

func describeBlock(block *v1alpha1.Block) string {
	kind, subject := block.GetSubject()
	return fmt.Sprintf("the %s %s", kind, textutil.EscapeLine(subject))
}

func (a *app) newBlockCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "block --user SUB | --session ID | --agent NAMESPACE/SERVICEACCOUNT",
		Short: "Stop all calls of a user, a session or an agent",
		Long: `Stop the tool calls, model calls and open streams of a user, a session or an agent.

It writes a ToolGuardrail, which no namespace can override. A user or a session is blocked in
all namespaces, unless -n is given.`,
		Example: "  remit block --user user-1 --for 2h\n  remit block --agent sales/assistant",
		Args:    cobra.NoArgs,
	}
	block := addBlockFlags(cmd)
	duration := cmd.Flags().Duration("for", 0, "Lift the block after this time, such as 2h; the default is never")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("for") && *duration < time.Second {
			return fmt.Errorf("--for must be at least 1s, not %s", *duration)
		}
		expected, err := newBlockGuardrail(*block, *a.kube.Namespace)
		if err != nil {
			return err
		}
		period := "until it is unblocked"
		if *duration > 0 {
			expected.Spec.ExpiresAt = new(metav1.NewTime(time.Now().Add(*duration)))
			period = "until " + expected.Spec.ExpiresAt.UTC().Format(time.RFC3339)
		}
		cluster, err := a.newClusterClient()
		if err != nil {
			return err
		}
		stored := &v1alpha1.ToolGuardrail{Name: expected.Name}
		_, err = controllerutil.CreateOrPatch(cmd.Context(), cluster, stored, func() error {
			stored.Spec = expected.Spec
			return nil
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(a.Out, "ToolGuardrail %s blocks %s %s.\n", stored.Name, describeBlock(stored.Spec.Block), period)
		a.warnOfUnknownAgent(cmd.Context(), cluster, stored.Spec.Block.Agent)
		return nil
	}
	return cmd
}

// warnOfUnknownAgent keeps a misspelled name from looking like a successful block. agent may be "".
func (a *app) warnOfUnknownAgent(ctx context.Context, cluster client.Reader, agent string) {
	namespace, account, isAgent := strings.Cut(agent, "/")
	var roles v1alpha1.AgentRoleList
	if !isAgent || cluster.List(ctx, &roles, client.InNamespace(namespace)) != nil {
		return
	}
	if !slices.Contains(listAgentNames(roles.Items), agent) {
		fmt.Fprintf(a.ErrOut, "Warning: no AgentRole names the agent %s%s\n", agent, suggestAgent(account, roles.Items))
	}
}

func (a *app) newUnblockCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unblock --user SUB | --session ID | --agent NAMESPACE/SERVICEACCOUNT",
		Short: "Lift a block",
		Long: `Delete the ToolGuardrail that remit block wrote for the same flags.

It fails if another ToolGuardrail still blocks that user, session or agent, and names it.`,
		Example: "  remit unblock --user user-1",
		Args:    cobra.NoArgs,
	}
	block := addBlockFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		blockGuardrail, err := newBlockGuardrail(*block, *a.kube.Namespace)
		if err != nil {
			return err
		}
		cluster, err := a.newClusterClient()
		if err != nil {
			return err
		}
		return a.deleteBlock(cmd.Context(), cluster, blockGuardrail)
	}
	return cmd
}

func (a *app) deleteBlock(ctx context.Context, cluster client.Client, blockGuardrail *v1alpha1.ToolGuardrail) error {
	var guardrails v1alpha1.ToolGuardrailList
	if err := cluster.List(ctx, &guardrails); err != nil {
		return err
	}
	subject := describeBlock(blockGuardrail.Spec.Block)
	isDeleted := false
	var remaining []string
	for _, guardrail := range guardrails.Items {
		switch block := guardrail.Spec.Block; {
		case guardrail.Name == blockGuardrail.Name:
			if err := cluster.Delete(ctx, &guardrail); err != nil {
				return err
			}
			isDeleted = true
			fmt.Fprintf(a.Out, "Deleted ToolGuardrail %s, which blocked %s.\n", guardrail.Name, subject)
		case block != nil && *block == *blockGuardrail.Spec.Block && !guardrail.Spec.HasExpired(time.Now()):
			remaining = append(remaining, guardrail.Name)
		}
	}
	switch {
	case len(remaining) > 0:
		return fmt.Errorf("%s is still blocked by ToolGuardrail %s; give the same -n as to remit block, or delete it",
			subject, strings.Join(remaining, ", "))
	case !isDeleted:
		return fmt.Errorf("%s is not blocked", subject)
	}
	return nil
}
