package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/matrix"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// maxColumns is the approximate number of subject columns that fit in a wide terminal.
const maxColumns = 8

// matrixFlags select a part of the permission table.
type matrixFlags struct {
	paths         *[]string
	all           *bool
	agent, server string
}

func (a *app) addMatrixFlags(cmd *cobra.Command) *matrixFlags {
	f := &matrixFlags{paths: addFilenameFlag(cmd), all: addAllNamespacesFlag(cmd)}
	cmd.Flags().StringVar(&f.agent, "agent", "", "Only this agent: SERVICEACCOUNT or NAMESPACE/SERVICEACCOUNT")
	cmd.Flags().StringVar(&f.server, "server", "", "Only this ToolServer")
	_ = cmd.RegisterFlagCompletionFunc("agent", a.completeAgents)
	_ = cmd.RegisterFlagCompletionFunc("server", a.completeServers)
	return f
}

// buildMatrix covers one namespace of a cluster unless -A is given, and all of the files unless -n is.
func (a *app) buildMatrix(ctx context.Context, f *matrixFlags) (*matrix.Matrix, error) {
	namespace, err := a.getAgentNamespace(*f.paths, f.agent)
	if err != nil {
		return nil, err
	}
	set, err := a.loadPolicy(ctx, *f.paths, namespace, *f.all)
	if err != nil {
		return nil, err
	}
	if servers := listServerNames(set); f.server != "" && !slices.Contains(servers, f.server) {
		return nil, fmt.Errorf("there is no ToolServer %q%s", f.server, textutil.FormatSuggestion(f.server, servers))
	}
	// A misspelled name would otherwise look like an agent with no permissions.
	if f.agent != "" && !slices.Contains(listAgentNames(set.Roles), f.agent) {
		return nil, fmt.Errorf("no AgentRole names the agent %q%s", f.agent, suggestAgent(f.agent, set.Roles))
	}
	allNamespaces := (*f.all || len(*f.paths) > 0 && *a.kube.Namespace == "") && !strings.Contains(f.agent, "/")
	return matrix.Build(set).Filter(
		func(s matrix.Subject) bool {
			return (allNamespaces || s.Namespace == namespace) &&
				(f.agent == "" || f.agent == s.ServiceAccount || f.agent == s.Agent())
		},
		func(t matrix.Tool) bool {
			return (allNamespaces || t.Namespace == namespace) && (f.server == "" || t.Server == f.server)
		},
	), nil
}

func listServerNames(set *manifest.Set) (names []string) {
	for _, server := range set.ListAllServers() {
		names = append(names, server.Name)
	}
	return names
}

func (a *app) newMatrixCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "matrix",
		Short: "Print which agents may use which tools",
		Long: `Print which agents, in which roles, may use which tools, from files or else from the cluster.
With -o wide there is a line for each grant, with its conditions and credential.`,
		Example: "  remit matrix -f policy/\n  remit matrix -A --server github -o wide",
		Args:    cobra.NoArgs,
	}
	flags := a.addMatrixFlags(cmd)
	output := addOutputFlag(cmd, formatTable, formatWide, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.buildMatrix(cmd.Context(), flags)
		switch {
		case err != nil:
			return err
		case output.isStructured():
			return output.write(a.Out, m)
		case len(m.Subjects) == 0:
			_, err = fmt.Fprintln(a.ErrOut, "No agent has a role.")
		case output.format == formatWide:
			err = a.printGrants(m.Grants, true)
		default:
			err = a.printMatrix(m)
		}
		for _, note := range m.Notes {
			fmt.Fprintf(a.Out, "%s: %s\n", note.Subject.Agent(), textutil.EscapeLine(note.Text))
		}
		return err
	}
	return cmd
}

// printMatrix prints a grid for each namespace, and more than one if it has many subjects.
func (a *app) printMatrix(m *matrix.Matrix) error {
	for _, grid := range m.BuildGrids() {
		if len(grid.Subjects) <= maxColumns {
			a.printGrid(grid)
			continue
		}
		for _, part := range grid.Split(maxColumns) {
			a.printGrid(part)
		}
	}
	_, err := fmt.Fprintln(a.Out, matrix.Legend)
	return err
}

func (a *app) printGrid(grid *matrix.Grid) {
	agents := []string{"", "AGENT"}
	roles := []string{"SERVER", "TOOL \\ ROLE"}
	for _, subject := range grid.Subjects {
		agents = append(agents, subject.Agent())
		roles = append(roles, subject.Role)
	}
	t := newTable(a.Out, agents...)
	t.addRow(roles...)
	for _, row := range grid.Rows {
		cells := []string{row.Server, row.Name}
		for column := range grid.Subjects {
			cells = append(cells, formatCell(row.Cells[column].String()))
		}
		t.addRow(cells...)
	}
	_ = t.flush() // A write error recurs, and is returned, when the legend is printed.
	fmt.Fprintln(a.Out)
}

func (a *app) printGrants(grants []matrix.Grant, wide bool) error {
	columns := func(cells ...string) []string {
		if wide {
			return cells
		}
		return slices.Delete(cells, 6, 8)
	}
	t := newTable(a.Out, columns("AGENT", "ROLE", "SERVER", "TOOL", "ACTION", "CONFIRM", "PERMISSION", "CREDENTIAL",
		"USER", "CONDITIONS")...)
	for _, g := range grants {
		t.addRow(columns(g.Subject.Agent(), g.Subject.Role, g.Tool.Server, g.Tool.Name, string(g.Action),
			string(g.Confirm), g.Permission, string(g.Credential), formatCell(g.Subject.User),
			formatCell(describeRestrictions(g)))...)
	}
	return t.flush()
}

func describeRestrictions(grant matrix.Grant) string {
	conditions := strings.Join(grant.Conditions, "; ")
	if grant.Audit {
		conditions = strings.TrimSpace("(mode Audit) " + conditions)
	}
	parts := []string{conditions}
	for _, guardrail := range grant.Guardrails {
		parts = append(parts, "guardrail "+guardrail.String())
	}
	for _, limit := range grant.Limits {
		parts = append(parts, "at most "+limit)
	}
	return strings.TrimPrefix(strings.Join(parts, "; "), "; ")
}
