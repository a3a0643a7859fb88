package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/auditclient"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/cli/status"
	"toolremit.dev/toolremit/internal/shared/kube/statusreset"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func (a *app) newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [AGENT | pod/NAME]",
		Short: "Say why an agent does not work",
		Long: `Say why an agent does not work: no label, no role, a missing Secret, a stale sidecar, a changed tool,
a guardrail that denies everything, or a ledger or manager that is down.
With no argument it examines every agent of the namespace. The exit code is 1 if one does not work.`,
		Example: `  remit status -n sales
  remit status sales/assistant
  remit status pod/assistant-0 -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeAgents,
	}
	all := addAllNamespacesFlag(cmd)
	systemNamespace := cmd.Flags().String("ledger-namespace", auditclient.DefaultNamespace,
		"The namespace that Toolremit is installed in")
	output := addOutputFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		reports, err := a.diagnoseAgents(cmd.Context(), args, *all, *systemNamespace)
		if err != nil {
			return err
		}
		if output.isStructured() {
			err = output.write(a.Out, reports)
		} else {
			a.printStatus(reports)
		}
		if err == nil && slices.ContainsFunc(reports, func(r status.Report) bool { return !r.Working }) {
			return errNegativeResult
		}
		return err
	}
	return cmd
}

func (a *app) diagnoseAgents(
	ctx context.Context, args []string, all bool, systemNamespace string,
) ([]status.Report, error) {
	cluster, err := a.newClusterClient()
	if err != nil {
		return nil, err
	}
	namespace, err := a.getClusterNamespace()
	if err != nil {
		return nil, err
	}
	var selectedAccount string
	switch {
	case all && len(args) > 0:
		return nil, fmt.Errorf("give %s or --all-namespaces, not both", args[0])
	case all:
		namespace = ""
	case len(args) > 0:
		if namespace, selectedAccount, err = resolveAgent(ctx, cluster, namespace, args[0]); err != nil {
			return nil, err
		}
	}
	// This comes first, so that the objects are no older than the evidence that a manager updates them.
	managerError := a.checkManager(ctx, systemNamespace)
	namespaces, err := a.readNamespaces(ctx, cluster, namespace)
	if err != nil {
		return nil, err
	}
	reports := []status.Report{}
	for _, state := range namespaces {
		state.ManagerError = managerError
		serviceAccounts := []string{selectedAccount}
		if selectedAccount == "" {
			serviceAccounts = state.ListServiceAccounts()
		}
		for _, serviceAccount := range serviceAccounts {
			reports = append(reports, state.CheckAgent(serviceAccount))
		}
	}
	return reports, nil
}

// checkManager returns nil only if it observes a renewal of the managers' Lease.
func (a *app) checkManager(ctx context.Context, systemNamespace string) error {
	config, err := a.loadRESTConfig()
	if err != nil {
		return err
	}
	leases, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	switch err := statusreset.WaitForManager(ctx, leases, systemNamespace, statusreset.HandoverTimeout); {
	case errors.Is(err, statusreset.ErrNoManager):
		return fmt.Errorf("the managers are down, or Toolremit is not installed in namespace %s (%w)",
			systemNamespace, err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("cannot tell whether a manager is running, because you may not get the Lease %s/%s; "+
			"restore the RoleBinding toolremit-lease-reader, or name Toolremit's namespace with --ledger-namespace",
			systemNamespace, statusreset.LeaseName)
	case err != nil:
		return fmt.Errorf("cannot tell whether a manager is running: %w", err)
	}
	return nil
}

func resolveAgent(
	ctx context.Context, cluster client.Reader, namespace, arg string,
) (agentNamespace, serviceAccount string, err error) {
	if name, isPod := strings.CutPrefix(arg, "pod/"); isPod {
		var pod corev1.Pod
		err := cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &pod)
		return namespace, status.GetServiceAccount(&pod.Spec), err
	}
	agent, err := simulate.ParseAgent(arg, namespace)
	return agent.Namespace, agent.ServiceAccount, err
}

// readNamespaces reads one namespace, or with "" each that has a role or an agent pod.
func (a *app) readNamespaces(
	ctx context.Context, cluster client.Reader, namespace string,
) ([]*status.Namespace, error) {
	set, err := a.readCluster(ctx, cluster, namespace)
	if err != nil {
		return nil, err
	}
	names := []string{namespace}
	if namespace == "" {
		var agents corev1.PodList
		if err := cluster.List(ctx, &agents, client.MatchingLabels{v1alpha1.LabelAgent: "true"}); err != nil {
			return nil, err
		}
		names = set.ListRoleNamespaces()
		for _, pod := range agents.Items {
			names = append(names, pod.Namespace)
		}
		slices.Sort(names)
	}
	var namespaces []*status.Namespace
	objects := set.BuildUnmergedIndex()
	progress := a.newProgressCounter("namespaces")
	defer progress.clear()
	for _, name := range slices.Compact(names) {
		var pods corev1.PodList
		if err := cluster.List(ctx, &pods, client.InNamespace(name)); err != nil {
			return nil, err
		}
		// ReplicaSets only add detail, so a user who may not list them still gets a report.
		var sets appsv1.ReplicaSetList
		if err := cluster.List(ctx, &sets, client.InNamespace(name)); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		namespaces = append(namespaces, &status.Namespace{
			Name:        name,
			Objects:     objects(name),
			Pods:        pods.Items,
			ReplicaSets: sets.Items,
		})
		progress.increment()
	}
	return namespaces, nil
}

func (a *app) printStatus(reports []status.Report) {
	if len(reports) == 0 {
		fmt.Fprintf(a.Out, "No agents: there is no AgentRole, and no pod has the label %s: \"true\".\n",
			v1alpha1.LabelAgent)
	}
	for _, report := range reports {
		state := colorize(a.Out, green, "works")
		if !report.Working {
			state = colorize(a.Out, red, "does not work")
		} else if report.Pods == 0 {
			state = "is not running"
		}
		fmt.Fprintf(a.Out, "%s %s (%s, %s)\n",
			textutil.EscapeLine(report.Agent), state,
			formatCount(len(report.Roles), "role"), formatCount(report.Pods, "pod"))
		for _, finding := range report.Findings {
			fmt.Fprintf(a.Out, "  %s %s\n", a.formatSeverity(finding.Warning),
				textutil.EscapeLine(finding.Object+": "+finding.Message))
		}
	}
}
