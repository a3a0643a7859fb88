package feed

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

// maxToolNameLength is the limit of the ToolServer CRD.
const maxToolNameLength = 256

func (e *encodedSnapshot) hasLLMServer(name string) bool {
	return slices.ContainsFunc(e.Objects.Servers, func(server v1alpha1.ToolServer) bool {
		return server.Name == name && server.Spec.Protocol.IsLLM()
	})
}

// groupUncatalogedTools returns the sorted names of tools by server, and at most feedapi.MaxUncatalogedTools of each.
func groupUncatalogedTools(tools []feedapi.Tool) map[string][]string {
	if len(tools) == 0 {
		return nil
	}
	namesByServer := map[string][]string{}
	for _, tool := range tools {
		namesByServer[tool.Server] = append(namesByServer[tool.Server], tool.Name)
	}
	for server, names := range namesByServer {
		names = sets.List(sets.New(names...))
		namesByServer[server] = names[:min(len(names), feedapi.MaxUncatalogedTools)]
	}
	return namesByServer
}

// ListUncatalogedTools returns the tools that some sidecar has removed from a request to the LLM server, because they
// were not in a catalog at the time.
func (a *SidecarStatusAggregator) ListUncatalogedTools(namespace, server string) sets.Set[string] {
	return mergeReports(a, namespace, func(report NamespaceReport) []string { return report.Uncataloged[server] })
}
