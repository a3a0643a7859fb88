package discover

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// RecordedTools collects the definitions that sidecars recorded when they removed tools from model requests.
type RecordedTools struct {
	// Server is the name of the LLM server. Namespace is empty for any.
	Server, Namespace string

	// latest has the newest record of each tool, and conflicts the tools whose records differ.
	latest     map[string]*audit.Record
	conflicts  map[string]bool
	namespaces map[string]bool
}

// AddRecord ignores every record but a definition of one of the server's tools.
func (r *RecordedTools) AddRecord(record *audit.Record) {
	namespace, _, _ := strings.Cut(record.Agent, "/")
	if record.Kind != audit.KindDefinition || record.Server != r.Server ||
		r.Namespace != "" && namespace != r.Namespace {
		return
	}
	if r.latest == nil {
		r.latest = map[string]*audit.Record{}
		r.conflicts = map[string]bool{}
		r.namespaces = map[string]bool{}
	}
	r.namespaces[namespace] = true
	previous := r.latest[record.Tool]
	if previous != nil && string(previous.Arguments) != string(record.Arguments) {
		r.conflicts[record.Tool] = true
	}
	if previous == nil || !record.Time.Before(previous.Time) {
		r.latest[record.Tool] = record
	}
}

// BuildCatalog returns the recorded tools that existing lacks. An agent wrote their definitions, so they never replace
// those of existing.
func (r *RecordedTools) BuildCatalog(existing v1alpha1.ToolServerSpec) (*Catalog, error) {
	if len(r.namespaces) > 1 {
		return nil, fmt.Errorf(
			"the records of the ToolServer %q are from the namespaces %s; choose one with --namespace",
			r.Server, strings.Join(slices.Sorted(maps.Keys(r.namespaces)), ", "))
	}
	if len(r.latest) == 0 && existing.Protocol == "" {
		return nil, fmt.Errorf("no audit record has the definition of a tool that was removed from a request to the "+
			"ToolServer %q; run the agent once through that server", r.Server)
	}
	catalog := &Catalog{Spec: v1alpha1.ToolServerSpec{Protocol: existing.Protocol}, isPartial: true}
	for _, name := range slices.Sorted(maps.Keys(r.latest)) {
		if slices.ContainsFunc(existing.Tools, func(tool v1alpha1.Tool) bool { return tool.Name == name }) {
			continue
		}
		var definition audit.ToolDefinition
		if err := json.Unmarshal(r.latest[name].Arguments, &definition); err != nil {
			catalog.addWarning("left out the tool %.60q: its record has no valid definition", name)
			continue
		}
		if r.conflicts[name] {
			catalog.addWarning("the records of %q have different definitions, so the newest is used", name)
		}
		for _, field := range definition.Omitted {
			catalog.addWarning("left out the %s of %q: it was too large to record", field, name)
		}
		catalog.Spec.Protocol = v1alpha1.Protocol(definition.Protocol)
		catalog.Spec.URL = definition.URL
		tool := v1alpha1.Tool{Name: name, Description: definition.Description, Action: v1alpha1.ActionWrite}
		if definition.InputSchema.Kind() == '{' {
			tool.InputSchema = &runtime.RawExtension{Raw: definition.InputSchema}
		}
		catalog.Spec.Tools = append(catalog.Spec.Tools, tool)
	}
	return catalog, catalog.repairOrDropTools()
}
