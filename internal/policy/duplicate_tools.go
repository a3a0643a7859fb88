package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Duplicate identifies the tool of another server that a tool of an LLM server duplicates.
type Duplicate struct {
	// Delegate is the entry of spec.delegate that leads to Tool.
	Delegate v1alpha1.Delegate
	Tool     string
	// IsDelegated is true if the LLM server already has that entry.
	IsDelegated bool
}

// Describe returns the problem of an LLM server that catalogs the tool as name, and its fix.
func (d Duplicate) Describe(name string) string {
	fix := "remove it here, since spec.delegate already covers it"
	if !d.IsDelegated {
		fix = fmt.Sprintf("if that server runs it, replace it with delegate: [{server: %s, prefix: %q}]",
			d.Delegate.Server, d.Delegate.Prefix)
	}
	return fmt.Sprintf("the tool %q is also the tool %q of the ToolServer %q, so each call is checked, counted and "+
		"confirmed more than once; %s", name, d.Tool, d.Delegate.Server, fix)
}

// DuplicateFinder recognizes the tools of other servers under the names that agent frameworks give them.
type DuplicateFinder struct {
	delegates []v1alpha1.Delegate
	// candidates is keyed by NormalizeToolName.
	candidates map[string][]duplicateCandidate
}

type duplicateCandidate struct {
	server *v1alpha1.ToolServer
	tool   *v1alpha1.Tool
}

// NewDuplicateFinder searches the MCP servers among servers, and those that an LLM server's delegates name.
func NewDuplicateFinder(servers []v1alpha1.ToolServer, delegates []v1alpha1.Delegate) *DuplicateFinder {
	f := &DuplicateFinder{delegates: delegates, candidates: map[string][]duplicateCandidate{}}
	for i := range servers {
		server := &servers[i]
		isNamed := slices.ContainsFunc(delegates, func(d v1alpha1.Delegate) bool { return d.Server == server.Name })
		if server.Spec.Protocol != v1alpha1.ProtocolMCP && (!isNamed || server.Spec.Protocol.IsLLM()) {
			continue
		}
		for j := range server.Spec.Tools {
			tool := &server.Spec.Tools[j]
			key := NormalizeToolName(tool.Name)
			f.candidates[key] = append(f.candidates[key], duplicateCandidate{server: server, tool: tool})
		}
	}
	return f
}

// FindDuplicate returns the tool that a tool of the LLM server duplicates. It prefers an existing entry of
// spec.delegate, and then a prefix that has the name of the tool's server.
func (f *DuplicateFinder) FindDuplicate(tool *v1alpha1.Tool) (best Duplicate, found bool) {
	bestRank := 0
	for start := range tool.Name {
		prefix := tool.Name[:start]
		for _, candidate := range f.candidates[NormalizeToolName(tool.Name[start:])] {
			duplicate := Duplicate{
				Delegate: v1alpha1.Delegate{Server: candidate.server.Name, Prefix: prefix}, Tool: candidate.tool.Name,
			}
			normalizedPrefix := NormalizeToolName(prefix)
			duplicate.IsDelegated = slices.ContainsFunc(f.delegates, func(d v1alpha1.Delegate) bool {
				return d.Server == candidate.server.Name && NormalizeToolName(d.Prefix) == normalizedPrefix
			})
			rank := 0
			switch {
			case duplicate.IsDelegated:
				rank = 3
			case !hasCompatibleArguments(tool, candidate.tool):
			case strings.Contains("_"+normalizedPrefix, "_"+NormalizeToolName(candidate.server.Name)+"_") &&
				strings.HasSuffix(normalizedPrefix, "_"):
				rank = 2
			case prefix == "" || strings.HasSuffix(prefix, "__"):
				rank = 1
			}
			if rank > bestRank {
				best, bestRank = duplicate, rank
			}
		}
	}
	return best, bestRank > 0
}

// hasCompatibleArguments reports whether original declares each argument of renamed, or either has no schema. The
// sidecar hides bound arguments when it lists original, so renamed may have fewer.
func hasCompatibleArguments(renamed, original *v1alpha1.Tool) bool {
	if renamed.InputSchema == nil || original.InputSchema == nil {
		return true
	}
	listProperties := func(tool *v1alpha1.Tool) []string {
		document, _ := strictjson.DecodeObject(tool.InputSchema.Raw)
		properties, _ := document["properties"].(map[string]any)
		return slices.Collect(maps.Keys(properties))
	}
	declared := listProperties(original)
	return !slices.ContainsFunc(listProperties(renamed), func(name string) bool {
		return !slices.Contains(declared, name)
	})
}

// FindDuplicateTools returns a problem for each tool of an LLM server that another server enforces too. Unlike those
// of CheckServer, they depend on every server of the namespace.
func (c *Checker) FindDuplicateTools(object *v1alpha1.ToolServer) []Problem {
	if !object.Spec.Protocol.IsLLM() {
		return nil
	}
	var r problemReport
	finder := NewDuplicateFinder(c.objects.Servers, object.Spec.Delegate)
	for i := range object.Spec.Tools {
		tool := &object.Spec.Tools[i]
		if duplicate, found := finder.FindDuplicate(tool); found {
			r.addProblem(Ineffective, formatIndex("spec.tools", i)+".name", "%s", duplicate.Describe(tool.Name))
		}
	}
	return r.problems
}
