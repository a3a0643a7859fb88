package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/learn"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/testsuite"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

func (a *app) newLearnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn [RECORDS...]",
		Short: "Narrow a policy to the calls that an agent has made",
		Long: `Narrow a policy, from files or else from the cluster, to the calls that ran in an audit trail.
It reads records as JSON lines from files or standard input, prints the whole new policy without Secrets,
and lists the grants that were never used and the arguments that stay open. Constraints in the policy are kept,
also under mode Audit. A policy that has only ToolServers gains a permission and a role.`,
		Example: `  remit learn audit.jsonl -f policy.yaml --tests learned-tests.yaml > learned.yaml
  remit audit -n sales -o json | remit learn > learned.yaml`,
	}
	paths := addFilenameFlag(cmd)
	tests := cmd.Flags().String("tests", "",
		"Write a suite for the new policy to this new file; it contains recorded claims and arguments")
	keepUnconfirmed := cmd.Flags().Bool("keep-unconfirmed-writes", false,
		"Keep confirm: None on writes that have it from mode Audit, a glob or a new permission")
	output := addOutputFlag(cmd, formatYAML, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// One namespace's records cannot narrow a cluster permission, which others share.
		trail, err := a.newTrailPolicy(cmd.Context(), *paths, args, (*manifest.Set).BuildUnmergedIndex)
		if err != nil {
			return err
		}
		learner := learn.New(trail.policies)
		learner.KeepUnconfirmedWrites = *keepUnconfirmed
		err = a.readDecisions(args, learner.Add)
		if err := cmp.Or(trail.err, err); err != nil {
			return err
		}
		result := learner.BuildResult()
		if result.Narrowed == 0 {
			a.printNotes(result.Notes)
			return errors.New("there is nothing to learn from, so no permission was narrowed: " +
				formatLearnCounts(result.Counts))
		}
		if *tests != "" {
			if err := writeSuite(*tests, result.Cases); err != nil {
				return err
			}
		}
		learned := new(manifest.Set)
		if len(*paths) > 0 {
			// The output replaces the input files, so it keeps the objects that no record concerns.
			learned.Guardrails = trail.set.Guardrails
			learned.Namespaces = trail.set.Namespaces
			learned.ClusterServers = trail.set.ClusterServers
			learned.ClusterPermissions = trail.set.ClusterPermissions
			objects := trail.set.BuildUnmergedIndex()
			for _, namespace := range trail.set.ListNamespaceNames() {
				if _, narrowed := result.Namespaces[namespace]; !narrowed {
					result.Namespaces[namespace] = objects(namespace)
				}
			}
		}
		for _, namespace := range slices.Sorted(maps.Keys(result.Namespaces)) {
			objects := result.Namespaces[namespace]
			learned.Servers = append(learned.Servers, objects.Servers...)
			learned.Permissions = append(learned.Permissions, objects.Permissions...)
			learned.Roles = append(learned.Roles, objects.Roles...)
		}
		manifests := learned.Export()
		if len(*paths) > 0 && !trail.set.NamesNamespace && len(result.Namespaces) == 1 {
			// If the input names no namespace, neither does the output, so that the two can be diffed.
			for i := range manifests {
				manifests[i].Metadata.Namespace = ""
			}
		}
		return errors.Join(a.printManifests(manifests, output), a.printLearnSummary(result))
	}
	return cmd
}

// writeSuite never overwrites path, which may contain hand-written cases.
func writeSuite(path string, cases []testsuite.Case) error {
	var text bytes.Buffer
	if len(cases) == 0 {
		return errors.New("the records have no tool call to make a case of")
	}
	if err := testsuite.Write(&text, cases); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("--tests needs a new file: %w", err)
	}
	_, err = file.Write(text.Bytes())
	return errors.Join(err, file.Close())
}

func (a *app) printManifests(objects []manifest.Manifest, output *outputFlag) error {
	if output.format == formatJSON {
		return output.write(a.Out, map[string]any{"apiVersion": "v1", "kind": "List", "items": objects})
	}
	for i, object := range objects {
		if i > 0 {
			fmt.Fprintln(a.Out, "---")
		}
		if err := output.write(a.Out, object); err != nil {
			return err
		}
	}
	return nil
}

func formatLearnCounts(c learn.Counts) string {
	parts := []string{formatCount(c.Learned, "call") + " learned from"}
	addSkipped := func(count int, reason string) {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d left out as %s", count, reason))
		}
	}
	addSkipped(c.NotRun, "refused or held")
	addSkipped(c.Revoked, "not allowed by the given policy")
	addSkipped(c.Violating, "allowed only by mode Audit")
	addSkipped(c.Unreadable, "recorded only in part")
	return strings.Join(parts, "; ")
}

func (a *app) printNotes(notes []string) {
	for _, note := range notes {
		fmt.Fprintln(a.ErrOut, "note:", textutil.EscapeLine(note))
	}
}

func (a *app) printLearnSummary(result *learn.Result) error {
	fmt.Fprintln(a.ErrOut, formatLearnCounts(result.Counts))
	a.printNotes(result.Notes)
	if len(result.Unused) == 0 {
		return nil
	}
	fmt.Fprintln(a.ErrOut, "\nNever used, and removed:")
	t := newTable(a.ErrOut, "NAMESPACE", "PERMISSION", "TOOL", "ACTION")
	for _, unused := range result.Unused {
		t.addRow(unused.Namespace, unused.Permission, unused.Tool, string(unused.Action))
	}
	return t.flush()
}
