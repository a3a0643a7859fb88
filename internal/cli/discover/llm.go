package discover

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/openairesponses"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

// readLLMDefinitions reads the tools of an Anthropic or OpenAI request. document is the list of tools, or
// an object whose "tools" member is that list.
func readLLMDefinitions(document strictjson.Raw) (*Catalog, error) {
	if request, err := strictjson.ParseObject(document); err == nil {
		document = request.Get("tools")
	}
	definitions := parseDefinitions(document)
	hasKey := func(key string) bool {
		return slices.ContainsFunc(definitions, func(d strictjson.Object) bool { return d.Get(key) != nil })
	}
	catalog := new(Catalog)
	anthropic := hasKey("input_schema")
	openAI := hasKey("function") || hasKey("parameters")
	switch {
	case anthropic && openAI:
		return nil, errors.New(
			"the list mixes Anthropic and OpenAI tool definitions; import each provider's by itself",
		)
	case anthropic:
		catalog.Spec = v1alpha1.ToolServerSpec{Protocol: v1alpha1.ProtocolAnthropic, URL: "https://api.anthropic.com"}
	case openAI:
		catalog.Spec = v1alpha1.ToolServerSpec{Protocol: v1alpha1.ProtocolOpenAI, URL: "https://api.openai.com/v1"}
	default:
		return nil, nil
	}
	catalog.addDefinitions("", definitions)
	return catalog, nil
}

func parseDefinitions(list strictjson.Raw) []strictjson.Object {
	items, _ := strictjson.ParseArray(list)
	definitions := make([]strictjson.Object, len(items))
	for i, item := range items {
		definitions[i], _ = strictjson.ParseObject(item)
	}
	return definitions
}

// addDefinitions adds tools under the names by which the sidecar looks them up.
func (c *Catalog) addDefinitions(namespace string, definitions []strictjson.Object) {
	for _, definition := range definitions {
		kind := definition.GetString("type")
		if kind == "namespace" && namespace == "" {
			c.addDefinitions(definition.GetString("name"), parseDefinitions(definition.Get("tools")))
			continue
		}
		if kind == "mcp" || strings.Contains(kind, "_toolset") {
			c.addWarning(
				"left out a tool of the type %.60q: add each of its tools that you want, "+
					"under the name that docs/llm.md gives",
				kind,
			)
			continue
		}
		// Chat Completions nests a definition under the name of its type.
		if nested, err := strictjson.ParseObject(definition.Get(kind)); err == nil {
			definition = nested
		}
		// These definitions have no hints about side effects. A built-in tool may have only a type and no name.
		name := cmp.Or(definition.GetString("name"), openairesponses.GetBuiltinToolName(kind))
		tool := v1alpha1.Tool{
			Name:        provider.QualifyToolName(namespace, name),
			Description: definition.GetString("description"),
			Action:      v1alpha1.ActionWrite,
		}
		for _, key := range []string{"input_schema", "parameters"} {
			if schema := definition.Get(key); schema.Kind() == '{' {
				tool.InputSchema = &runtime.RawExtension{Raw: schema}
			}
		}
		c.Spec.Tools = append(c.Spec.Tools, tool)
	}
}
