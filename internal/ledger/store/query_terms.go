package store

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/internal/shared/textutil"
)

var whitespaceEscapes = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t")

// buildNameTerm returns the SQL condition that column is name, or a text that textutil prints as name.
func buildNameTerm(column, name string, values *queryArgs) string {
	restored := textutil.UnescapeName(name)
	var placeholders []string
	for _, candidate := range slices.Compact([]string{name, restored, whitespaceEscapes.Replace(restored)}) {
		placeholders = append(placeholders, values.add(toIndexable(candidate)))
	}
	if len(placeholders) == 1 {
		return column + " = " + placeholders[0]
	}
	return column + " IN (" + strings.Join(placeholders, ", ") + ")"
}

// buildToolTerm returns the SQL condition for Filter.Tool. A tool's own name can have a slash, as
// resources/read does, so a name with one is tried both whole and as SERVER/TOOL.
func buildToolTerm(name string, values *queryArgs) string {
	fullNameTerm := buildNameTerm("d.tool", name, values)
	server, tool, _ := strings.Cut(name, "/")
	// The console shows spaces around the slash.
	if trimmed, spaced := strings.CutSuffix(server, " "); spaced {
		server = trimmed
		tool = strings.TrimPrefix(tool, " ")
	}
	return "(" + fullNameTerm + " OR " + buildNameTerm("d.server", server, values) + " AND " +
		buildNameTerm("d.tool", tool, values) + ")"
}
