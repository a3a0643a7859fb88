package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
)

// addFilenameFlag adds -f.
func addFilenameFlag(cmd *cobra.Command) *[]string {
	paths := cmd.Flags().StringSliceP("filename", "f", nil,
		"Manifests: a file, a directory, or - for standard input; may be repeated")
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml", "json")
	return paths
}

// addAllNamespacesFlag adds -A.
func addAllNamespacesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("all-namespaces", "A", false, "Cover all namespaces")
}

// getFileNamespace returns the namespace of objects that name none. It ignores the kubeconfig, so
// that manifests have the same meaning on every machine.
func (a *app) getFileNamespace() string { return cmp.Or(*a.kube.Namespace, corev1.NamespaceDefault) }

// loadManifests reads paths, and puts objects that name no namespace in getFileNamespace.
func (a *app) loadManifests(paths []string) (*manifest.Set, error) {
	return manifest.Load(paths, a.In, a.getFileNamespace())
}

func newNoPolicyError(paths []string) error {
	return fmt.Errorf("found no ToolServer, ToolPermission, AgentRole or ToolGuardrail in %s",
		strings.Join(paths, ", "))
}

// parseValidPolicy parses files, and fails if they have no policy object or an invalid one.
func parseValidPolicy(files []manifest.File, namespace string, paths []string) (*manifest.Set, error) {
	set, err := manifest.Parse(files, namespace)
	if err != nil {
		return nil, err
	}
	if set.Len() == 0 {
		return nil, newNoPolicyError(paths)
	}
	return set, rejectInvalidObjects(set)
}

// rejectInvalidObjects fails if admission would reject an object of set. An invalid object grants
// nothing, so a result computed from it would understate access.
func rejectInvalidObjects(set *manifest.Set) error {
	invalid := slices.DeleteFunc(set.FindProblems(), func(p manifest.LocatedProblem) bool {
		return p.Severity != policy.Invalid
	})
	if len(invalid) > 0 {
		return manifest.Errors(invalid)
	}
	return nil
}

// loadPolicy reads and validates paths, putting objects that name no namespace in namespace. If paths
// is empty it reads namespace from the cluster, or every namespace if all is true.
func (a *app) loadPolicy(ctx context.Context, paths []string, namespace string, all bool) (*manifest.Set, error) {
	if len(paths) > 0 {
		files, err := manifest.ReadFiles(paths, a.In)
		if err != nil {
			return nil, err
		}
		return parseValidPolicy(files, namespace, paths)
	}
	cluster, err := a.newClusterClient()
	if err != nil {
		return nil, err
	}
	if all {
		namespace = ""
	}
	return a.readCluster(ctx, cluster, namespace)
}

// getAgentNamespace returns the namespace in agent, or else the default for paths or for the cluster.
func (a *app) getAgentNamespace(paths []string, agent string) (string, error) {
	if namespace, _, found := strings.Cut(agent, "/"); found {
		return namespace, nil
	}
	if len(paths) > 0 {
		return a.getFileNamespace(), nil
	}
	return a.getClusterNamespace()
}
