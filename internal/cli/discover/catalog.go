// Package discover converts a server's tool definitions into the catalog of a ToolServer, and merges a
// new catalog into a manifest that may have manual edits.
//
// To import another kind of document, write a documentFormat and add it to documentFormats.
package discover

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/schema"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// The limits of the ToolServer CRD.
const (
	maxTools             = 2048
	maxNameLength        = 256
	maxDescriptionLength = 32768
	maxQueryNames        = 128
	maxParameters        = 256
	maxPathLength        = 1024
)

// Catalog is the result of a discovery or an import.
type Catalog struct {
	// Spec has the protocol, the tools, and the url if the source names one.
	Spec v1alpha1.ToolServerSpec
	// IsClusterScoped makes EncodeManifest write a ClusterToolServer.
	IsClusterScoped bool
	// Warnings describe which tools or fields were omitted, and why.
	Warnings []string
	// Operations has every operation of an OpenAPI document, and is nil for any other source.
	Operations []*openapi.Operation

	// selection is recorded in the manifest, so that an update applies it too.
	selection openapi.Selection
	// isPartial is true if the source does not list every tool, so that an update removes none.
	isPartial bool
}

// Options configure the import of an OpenAPI document.
type Options struct {
	openapi.Options
	Files openapi.Files
}

// documentFormat is a kind of document that describes tools.
type documentFormat struct {
	// name completes "the document is not".
	name string
	// read returns nil and no error for a document of another kind.
	read func(document strictjson.Raw) (*Catalog, error)
}

var documentFormats = []documentFormat{
	{name: "a list of Anthropic or OpenAI tool definitions", read: readLLMDefinitions},
	{name: "the result of an MCP tools/list request", read: readToolsList},
}

// Import imports a saved document, in JSON or YAML.
func Import(document []byte, options Options) (*Catalog, error) {
	if api, err := openapi.Load(document, options.Files); err != nil {
		return nil, err
	} else if api != nil {
		return importOpenAPI(api, options.Options)
	}
	if kind := strictjson.Raw(document).Kind(); kind != '{' && kind != '[' {
		var err error
		if document, err = convertYAMLToJSON(document); err != nil {
			return nil, fmt.Errorf("the document cannot be read as JSON or YAML: %w", err)
		}
	}
	if _, err := strictjson.DecodeDocument(document); err != nil {
		return nil, fmt.Errorf("the document is not valid JSON: %w", err)
	}
	names := []string{"an OpenAPI document"}
	for _, f := range documentFormats {
		catalog, err := f.read(document)
		if err != nil {
			return nil, err
		}
		if catalog != nil {
			return catalog, catalog.repairOrDropTools()
		}
		names = append(names, f.name)
	}
	return nil, errors.New("the document is not " + strings.Join(names, ", nor "))
}

func importOpenAPI(document *openapi.Document, options openapi.Options) (*Catalog, error) {
	result, err := document.Import(options)
	if err != nil {
		return nil, err
	}
	catalog := &Catalog{
		Spec:       v1alpha1.ToolServerSpec{Protocol: v1alpha1.ProtocolHTTP, URL: result.URL, Tools: result.Tools},
		Warnings:   result.Warnings,
		Operations: result.Operations,
		selection:  options.Selection,
	}
	return catalog, catalog.repairOrDropTools()
}

// convertYAMLToJSON parses YAML 1.2, in which a property may be named y or on.
func convertYAMLToJSON(document []byte) (strictjson.Raw, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return nil, manifest.NewSyntaxError(manifest.Position{File: "document", Line: 1}, document, err)
	}
	if len(root.Content) == 0 {
		return nil, errors.New("the document is empty")
	}
	// Decode rejects aliases that would expand without bound.
	if err := root.Decode(new(any)); err != nil {
		return nil, err
	}
	return convertToJSON(&root), nil
}

func (c *Catalog) addWarning(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

// repairOrDropTools repairs nonconforming schemas, and removes tools that admission would reject, so that the others
// can still be applied.
func (c *Catalog) repairOrDropTools() error {
	nameCounts := map[string]int{}
	for _, tool := range c.Spec.Tools {
		nameCounts[tool.Name]++
	}
	var kept []v1alpha1.Tool
	for _, tool := range c.Spec.Tools {
		var repairs []string
		if tool.InputSchema != nil {
			tool.InputSchema.Raw, repairs = schema.Repair(tool.InputSchema.Raw)
		}
		switch problem := c.findAdmissionProblem(tool); {
		case tool.Name == "" || utf8.RuneCountInString(tool.Name) > maxNameLength:
			c.addWarning("left out the tool %.60q: a name must have 1 to %d characters", tool.Name, maxNameLength)
			c.setOperationError(tool, "the name is too long")
		case nameCounts[tool.Name] > 1:
			c.addWarning("left out a definition of %q: the name has %d of them", tool.Name, nameCounts[tool.Name])
			c.setOperationError(tool, "the name is not unique")
		case problem != "":
			c.addWarning("left out the tool %q: %s", tool.Name, problem)
			c.setOperationError(tool, problem)
		default:
			if len(repairs) > 0 {
				c.addWarning("the inputSchema of %q is %s", tool.Name, schema.DescribeRepairs(repairs))
			}
			if utf8.RuneCountInString(tool.Description) > maxDescriptionLength {
				c.addWarning("left out the description of %q: it has more than %d characters",
					tool.Name, maxDescriptionLength)
				tool.Description = ""
			}
			kept = append(kept, tool)
		}
	}
	c.Spec.Tools = kept
	if len(kept) == 0 && len(c.Warnings) > 0 {
		return fmt.Errorf("no tool can be used: %s", c.Warnings[0])
	}
	return nil
}

func (c *Catalog) setOperationError(tool v1alpha1.Tool, message string) {
	for _, operation := range c.Operations {
		if operation.Name == tool.Name {
			operation.Error = message
		}
	}
}

// checkToolCount fails if a ToolServer cannot have count tools.
func (c *Catalog) checkToolCount(count int) error {
	if count <= maxTools {
		return nil
	}
	err := fmt.Errorf("there are %d tools, and a ToolServer has at most %d", count, maxTools)
	if c.Operations != nil {
		err = fmt.Errorf("%w; select operations with --tag, --path or --method", err)
	}
	return err
}

// findAdmissionProblem returns the reason for which admission would reject a ToolServer with tool, or "".
func (c *Catalog) findAdmissionProblem(tool v1alpha1.Tool) string {
	server := &v1alpha1.ToolServer{
		Spec: v1alpha1.ToolServerSpec{Protocol: c.Spec.Protocol, URL: "http://server", Tools: []v1alpha1.Tool{tool}},
	}
	for _, problem := range policy.CheckServer(server, policy.Objects{}) {
		if problem.Severity == policy.Invalid {
			return problem.Message
		}
	}
	if route := tool.HTTP; route != nil {
		if len(route.Query) > maxQueryNames || len(route.Parameters) > maxParameters ||
			len(route.Path) > maxPathLength {
			return fmt.Sprintf("http has more than %d query names, %d parameters or %d characters in its path",
				maxQueryNames, maxParameters, maxPathLength)
		}
	}
	return ""
}
