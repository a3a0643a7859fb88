package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// lintFinding is a problem as -o json shows it.
type lintFinding struct {
	File     string `json:"file"`
	Line     int    `json:"line"`
	Severity string `json:"severity"`
	Object   string `json:"object,omitempty"`
	Field    string `json:"field,omitempty"`
	Message  string `json:"message"`
}

func (a *app) newLintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint [PATH...]",
		Short: "Check manifests as admission would, without a cluster",
		Long: `Check manifests as the API server and admission would, without a cluster.
An error is what would be rejected. A warning is a reference to a missing object, or a part that grants nothing.
The exit code is 1 if there is an error, and with --strict also if there is a warning.`,
		Example: "  remit lint policy/\n  kustomize build overlays/prod | remit lint --strict -f -",
	}
	paths := addFilenameFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "Fail on warnings too")
	output := addOutputFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		objects, problems, err := a.lintFiles(slices.Concat(*paths, args))
		if err != nil {
			return err
		}
		errorCount := 0
		findings := make([]lintFinding, len(problems))
		for i, p := range problems {
			findings[i] = lintFinding{
				File:     p.File,
				Line:     p.Line,
				Severity: "warning",
				Object:   p.Object,
				Field:    p.Field,
				Message:  p.Message,
			}
			if p.Severity == policy.Invalid {
				findings[i].Severity = "error"
				errorCount++
			}
		}
		if output.isStructured() {
			err = output.write(a.Out, findings)
		} else {
			a.printProblems(problems)
			fmt.Fprintf(a.Out, "%s%s, %s\n", objects, formatCount(errorCount, "error"),
				formatCount(len(problems)-errorCount, "warning"))
		}
		if err == nil && (errorCount > 0 || *strict && len(problems) > 0) {
			return errNegativeResult
		}
		return err
	}
	return cmd
}

// lintFiles returns the problems in paths. count is the formatted number of objects, or "" if loading failed.
func (a *app) lintFiles(paths []string) (count string, problems []manifest.LocatedProblem, err error) {
	if len(paths) == 0 {
		return "", nil, errors.New("name the files or directories to check")
	}
	set, err := a.loadManifests(paths)
	if loadErrors, ok := errors.AsType[manifest.Errors](err); ok {
		return "", loadErrors, nil
	}
	if err != nil {
		return "", nil, err
	}
	if set.Len() == 0 {
		return "", nil, newNoPolicyError(paths)
	}
	problems = slices.Concat(set.FindProblems(), findCredentialProblems(set))
	manifest.SortProblems(problems)
	return formatCount(set.Len(), "object") + ": ", problems, nil
}

// findCredentialProblems checks the Secrets that are in set. Most Secrets are stored elsewhere, so a
// missing one is not reported.
func findCredentialProblems(set *manifest.Set) []manifest.LocatedProblem {
	builder := snapshot.Builder{GetSecret: set.GetSecret}
	var problems []manifest.LocatedProblem
	getObjects := set.BuildUnmergedIndex()
	permissions := set.ListAllPermissions()
	for i := range permissions {
		permission := &permissions[i]
		if set.GetSecret(permission.Namespace, snapshot.GetSecretName(permission.Spec.Credential)) == nil {
			continue
		}
		servers := getObjects(permission.Namespace).Servers
		if _, isCluster := policy.ParseClusterPermissionName(permission.Name); isCluster {
			servers = new(set.GetClusterObjects()).ConvertAll().Servers
		}
		for j := range servers {
			server := &servers[j]
			if server.Name != permission.Spec.Server {
				continue
			}
			if err := builder.CheckCredential(permission, server); err != nil {
				problem := policy.Problem{Field: "spec.credential", Message: err.Error(), Severity: policy.Unresolved}
				problems = append(problems, set.LocatePermissionProblems(permission, problem)...)
			}
		}
	}
	return problems
}

func (a *app) printProblems(problems []manifest.LocatedProblem) {
	for _, problem := range problems {
		fmt.Fprintf(a.Out, "%s: %s %s\n", textutil.EscapeLine(problem.Position.String()),
			a.formatSeverity(problem.Severity != policy.Invalid), textutil.EscapeLine(problem.Describe()))
	}
}
