package discover

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/mcp"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// readToolsList reads a tools/list result, by itself or in its JSON-RPC response.
func readToolsList(document strictjson.Raw) (*Catalog, error) {
	result, resultMembers, _ := strictjson.ParseNested(document, "result")
	if resultMembers != nil {
		result = resultMembers
	}
	if result.Get("tools") == nil {
		return nil, nil
	}
	definitions, err := mcp.ParseItems(result.Get("tools"))
	if err != nil {
		return nil, fmt.Errorf(`"tools": %w`, err)
	}
	if result.GetString("nextCursor") != "" {
		return nil, errors.New(
			`the list has a "nextCursor", so it is only one page; join the pages' tools and remove that key`,
		)
	}
	return importMCPTools(definitions), nil
}

func importMCPTools(definitions []strictjson.Raw) *Catalog {
	catalog := &Catalog{Spec: v1alpha1.ToolServerSpec{Protocol: v1alpha1.ProtocolMCP}}
	for i, raw := range definitions {
		tool, err := importMCPTool(raw)
		if err != nil {
			catalog.addWarning("left out tool %d of the list, %.60q: %v", i+1, tool.Name, err)
			continue
		}
		catalog.Spec.Tools = append(catalog.Spec.Tools, tool)
	}
	return catalog
}

func importMCPTool(raw strictjson.Raw) (v1alpha1.Tool, error) {
	definition, annotations, err := strictjson.ParseNested(raw, "annotations")
	tool := v1alpha1.Tool{
		Name:        definition.GetString("name"),
		Description: definition.GetString("description"),
		Action:      proposeAction(annotations),
	}
	if err != nil {
		return tool, err
	}
	schema := definition.Get("inputSchema")
	if schema.Kind() != '{' {
		return tool, errors.New("the definition has no inputSchema object")
	}
	if _, err := strictjson.Decode(schema); err != nil {
		return tool, err
	}
	tool.InputSchema = &runtime.RawExtension{Raw: schema}
	tool.Digest, err = mcp.ComputeToolDigest(definition)
	return tool, err
}

// proposeAction uses only hints that are explicit and consistent with each other. The default is write.
func proposeAction(annotations strictjson.Object) v1alpha1.Action {
	readOnly := annotations.Get("readOnlyHint").Kind() == 't'
	destructive := annotations.Get("destructiveHint").Kind() == 't'
	switch {
	case readOnly && !destructive:
		return v1alpha1.ActionRead
	case destructive && !readOnly:
		return v1alpha1.ActionDelete
	}
	return v1alpha1.ActionWrite
}
