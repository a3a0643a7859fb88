package cli

import (
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// completeFromPolicy completes with the names of the policy that the command line selects.
func (a *app) completeFromPolicy(
	cmd *cobra.Command, names func(*manifest.Set) []string,
) ([]string, cobra.ShellCompDirective) {
	paths, _ := cmd.Flags().GetStringSlice("filename")
	namespace, err := a.getAgentNamespace(paths, "")
	if err != nil || slices.Contains(paths, manifest.Stdin) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	set, err := a.loadPolicy(cmd.Context(), paths, namespace, false)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	found := slices.DeleteFunc(names(set), func(name string) bool { return name != textutil.EscapeLine(name) })
	slices.Sort(found)
	return slices.Compact(found), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeAgents(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.completeFromPolicy(cmd, func(set *manifest.Set) (names []string) {
		for _, role := range set.Roles {
			names = append(names, role.Spec.ServiceAccounts...)
		}
		return names
	})
}

func (a *app) completeServers(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.completeFromPolicy(cmd, listServerNames)
}

func (a *app) completeTools(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeFromPolicy(cmd, listToolNames)
}

func listToolNames(set *manifest.Set) (names []string) {
	for _, server := range set.ListAllServers() {
		for _, tool := range server.Spec.Tools {
			names = append(names, tool.Name)
		}
	}
	return names
}

func (a *app) completeNamespaces(
	cmd *cobra.Command, _ []string, _ string,
) (names []string, _ cobra.ShellCompDirective) {
	var namespaces corev1.NamespaceList
	if cluster, err := a.newClusterClient(); err == nil && cluster.List(cmd.Context(), &namespaces) == nil {
		for _, namespace := range namespaces.Items {
			names = append(names, namespace.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeContexts(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	raw, _ := a.kube.ToRawKubeConfigLoader().RawConfig()
	for name := range raw.Contexts {
		names = append(names, name)
	}
	slices.Sort(names)
	return names, cobra.ShellCompDirectiveNoFileComp
}
