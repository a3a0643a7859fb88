package policy

import (
	"slices"

	"toolremit.dev/toolremit/internal/policy/schema"
)

// ListArgumentNames returns the sorted top-level arguments that the catalog declares for a tool.
// acceptsOthers reports whether its schema also admits names that it does not list.
func (s *Server) ListArgumentNames(tool string) (names []string, acceptsOthers bool) {
	t := s.tools[tool]
	if t == nil {
		return nil, false
	}
	names = t.listCatalogArguments()
	// A tool with an invalid schema cannot be called.
	if compiled, _ := t.getInputSchema(); compiled != nil {
		names = slices.AppendSeq(names, compiled.Properties.Named.ListNames())
		acceptsOthers = compiled.Properties.IsOpen()
	}
	slices.Sort(names)
	return slices.Compact(names), acceptsOthers
}

// GetArgumentSchema returns the schema of a tool's arguments object, by which arguments that are sent as text are
// parsed. It is empty if the tool has no valid schema.
func (s *Server) GetArgumentSchema(tool string) schema.Node {
	if t := s.tools[tool]; t != nil {
		if compiled, _ := t.getInputSchema(); compiled != nil {
			return compiled.GetRoot()
		}
	}
	return nil
}
