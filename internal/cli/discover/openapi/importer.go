package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
)

// Schemas are limited to as many levels as fit in MaxCatalogBytes, since an etcd object holds at most 1.5 MiB.
const (
	MaxCatalogBytes = 640 << 10
	maxSchemaDepth  = 8
)

// Options configure an import.
type Options struct {
	Selection Selection
	// ServerURL is the ToolServer's url, if it is not to be taken from the document.
	ServerURL string
	// DocumentURL is the URL from which the document was downloaded, if any.
	DocumentURL string
	Existing    ExistingCatalog
}

// ExistingCatalog describes the ToolServer that an import updates.
type ExistingCatalog struct {
	// Selections are those of its earlier imports.
	Selections []Selection
	// NamesByRoute has the name of each tool, by FormatRoute.
	NamesByRoute map[string]string
	// ToolNames has its tools. KnownNames also has those that were imported earlier and deleted by hand.
	ToolNames, KnownNames map[string]bool
}

// Result is the result of an import.
type Result struct {
	// URL is the document's server. It is relative if neither the document nor its own URL names a host.
	URL   string
	Tools []v1alpha1.Tool
	// Operations has every operation of the document.
	Operations []*Operation
	Warnings   []string
}

// Import converts each selected operation into a tool.
func (d *Document) Import(options Options) (*Result, error) {
	operations, warnings, err := d.listOperations()
	if err != nil {
		return nil, err
	}
	if len(operations) == 0 && len(warnings) == 0 {
		return nil, errors.New(`the OpenAPI document has no operation under "paths"`)
	}
	if err := options.Selection.validate(operations); err != nil {
		return nil, err
	}
	assignNames(operations, &options.Existing)
	selectOperations(operations, options.Selection, &options.Existing)
	d.indexOperations(operations)

	result := &Result{URL: d.getServerURL(), Operations: operations, Warnings: warnings}
	servers := newServerMapping(result.URL, options)
	if options.DocumentURL != "" {
		result.URL = cmp.Or(servers.documentURL, result.URL)
	}
	var requests []*request
	for _, o := range operations {
		if o.Selected && o.err == nil {
			var r *request
			if r, o.err = d.buildRequest(o); o.err == nil {
				requests = append(requests, r)
				result.Tools = append(result.Tools, d.buildTool(r, servers))
			}
		}
	}
	if depth, isTruncated := d.setInputSchemas(result.Tools, requests); isTruncated {
		result.Warnings = append(result.Warnings, fmt.Sprintf(
			"schemas are kept to %d levels below each argument, so that the ToolServer fits in the API server", depth))
	}
	result.Tools = slices.DeleteFunc(result.Tools, func(tool v1alpha1.Tool) bool { return tool.InputSchema == nil })
	result.Warnings = append(setErrorsAndListWarnings(operations), result.Warnings...)
	return result, nil
}

// indexOperations sets routes and apiKeys.
func (d *Document) indexOperations(operations []*Operation) {
	d.routes = map[string]bool{}
	for _, o := range operations {
		d.routes[FormatRoute(o.Method, o.Path)] = true
	}
	d.apiKeys = map[string]bool{}
	components := valueAs[jsonObject](d.root["components"])
	for _, section := range []any{d.root["securityDefinitions"], components["securitySchemes"]} {
		for _, definition := range valueAs[jsonObject](section) {
			if scheme, _ := d.resolveObject(definition); scheme["type"] == "apiKey" {
				d.apiKeys[formatIdentity(scheme)] = true
			}
		}
	}
}

// buildTool returns a tool without its input schema.
func (d *Document) buildTool(r *request, servers *serverMapping) v1alpha1.Tool {
	o := r.operation
	// A description may be a reference too.
	description, _ := d.resolveValue(o.definition["description"])
	tool := v1alpha1.Tool{
		Name:        o.Name,
		Description: cmp.Or(valueAs[string](o.definition["summary"]), valueAs[string](description)),
		HTTP:        r.buildRoute(),
	}
	tool.HTTP.URL = servers.findOperationURL(o)
	tool.Action = policy.ListActions(&tool)[0]
	return tool
}

// setInputSchemas sets each tool's schema from its request, at the greatest depth at which all fit in
// MaxCatalogBytes. A tool whose schema cannot be converted gets none, and its operation gets the error.
func (d *Document) setInputSchemas(tools []v1alpha1.Tool, requests []*request) (depth int, isTruncated bool) {
	byteCount := 0
	for _, tool := range tools {
		parameters, _ := json.Marshal(tool.HTTP.Parameters)
		byteCount += len(tool.Description) + len(parameters)
	}
	schemas := make([]strictjson.Raw, len(requests))
	// pending has the index of each request whose schema has further levels.
	pending := make([]int, len(requests))
	for i := range pending {
		pending[i] = i
	}
	for ; depth <= maxSchemaDepth && len(pending) > 0; depth++ {
		deeperSchemas := slices.Clone(schemas)
		var stillPending []int
		isTooLarge := false
		for _, i := range pending {
			o := requests[i].operation
			converter := &schemaConverter{document: d, operation: o}
			deeperSchemas[i], o.err = converter.buildInputSchema(requests[i], depth)
			byteCount += len(deeperSchemas[i]) - len(schemas[i])
			if o.err != nil {
				schemas[i] = nil
			} else if converter.isTruncated {
				stillPending = append(stillPending, i)
			}
			isTooLarge = depth > 0 && (byteCount > MaxCatalogBytes || converter.visitCount > maxVisits)
			if isTooLarge {
				break
			}
		}
		if isTooLarge {
			break
		}
		schemas = deeperSchemas
		pending = stillPending
	}
	for i, schema := range schemas {
		if schema != nil {
			tools[i].InputSchema = &runtime.RawExtension{Raw: schema}
		}
	}
	return depth - 1, len(pending) > 0
}

// setErrorsAndListWarnings sets the Error of each operation, and returns the warnings about all of them.
func setErrorsAndListWarnings(operations []*Operation) (warnings []string) {
	var notes []string
	namesByNote := map[string][]string{}
	for _, o := range operations {
		switch {
		case !o.Selected:
			o.Notes = nil
		case o.err != nil:
			o.Error = o.err.Error()
			o.Notes = nil
			warnings = append(warnings, fmt.Sprintf("left out %s %.200q: %s", o.Method, o.Path, o.Error))
		}
		for _, note := range o.Notes {
			if namesByNote[note] == nil {
				notes = append(notes, note)
			}
			namesByNote[note] = append(namesByNote[note], o.Name)
		}
	}
	for _, note := range notes {
		warnings = append(warnings, formatNames(namesByNote[note])+": "+note)
	}
	if warning := describeUnselected(operations); warning != "" {
		warnings = append(warnings, warning)
	}
	return warnings
}
