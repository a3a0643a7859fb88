package discover

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/discover/openapi"
)

// selectionAnnotation records the selection of each OpenAPI import, as one line of JSON. Without it, an update would
// add every operation that was not selected.
const selectionAnnotation = "toolremit.dev/selected"

// addSelection adds selection to selectionAnnotation, unless it is empty or already there.
func addSelection(server *yaml.Node, selection openapi.Selection) {
	line, _ := json.Marshal(selection)
	lines := slices.Collect(strings.FieldsFuncSeq(getMemberText(server, "metadata", "annotations", selectionAnnotation),
		func(r rune) bool { return r == '\n' }))
	if !selection.IsEmpty() && !slices.Contains(lines, string(line)) {
		setAnnotation(server, selectionAnnotation, strings.Join(append(lines, string(line)), "\n")+"\n")
	}
}

// ExistingServer is the ToolServer that an update changes.
type ExistingServer struct {
	Name, Namespace string
	Spec            v1alpha1.ToolServerSpec
	Catalog         openapi.ExistingCatalog
}

// FindExistingServer returns the ToolServer that UpdateManifest would update.
func FindExistingServer(text []byte, name, namespace string) (*ExistingServer, error) {
	target, err := findServer(text, name, namespace)
	if err != nil {
		return nil, err
	}
	metadata := getMember(target.server, "metadata")
	server := &ExistingServer{Name: getMemberText(metadata, "name"), Namespace: getMemberText(metadata, "namespace")}
	if spec := getMember(target.server, "spec"); spec != nil {
		// A field that cannot be decoded is ignored here, and reported by remit lint.
		_ = json.Unmarshal(convertToJSON(spec), &server.Spec)
	}
	catalog := &server.Catalog
	for line := range strings.Lines(getMemberText(metadata, "annotations", selectionAnnotation)) {
		var selection openapi.Selection
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&selection); err != nil && strings.TrimSpace(line) != "" {
			return nil, fmt.Errorf("the annotation %s: %w", selectionAnnotation, err)
		}
		catalog.Selections = append(catalog.Selections, selection)
	}
	catalog.NamesByRoute = map[string]string{}
	catalog.ToolNames = map[string]bool{}
	catalog.KnownNames = map[string]bool{}
	for name := range parseBaselines(getMemberText(metadata, "annotations", baselineAnnotation)) {
		catalog.KnownNames[name] = true
	}
	for _, tool := range server.Spec.Tools {
		catalog.ToolNames[tool.Name] = true
		catalog.KnownNames[tool.Name] = true
		if tool.HTTP != nil {
			catalog.NamesByRoute[openapi.FormatRoute(tool.HTTP.Method, tool.HTTP.Path)] = tool.Name
		}
	}
	return server, nil
}

// decodeTool ignores the fields that it cannot decode, which remit lint reports.
func decodeTool(node *yaml.Node) (tool v1alpha1.Tool) {
	_ = json.Unmarshal(convertToJSON(node), &tool)
	return tool
}

// findRouteConflict returns the reason why neither http nor inputSchema of the existing tool may be replaced, or "".
// Rules refer to arguments by name, so an update must not change which part of a request an argument stands for.
func findRouteConflict(existingNode, discoveredNode *yaml.Node, changedFields, editedFields []string) string {
	existing := decodeTool(existingNode)
	discovered := decodeTool(discoveredNode)
	isRouteField := func(field string) bool { return field == "http" || field == "inputSchema" }
	if existing.HTTP == nil || discovered.HTTP == nil || !slices.ContainsFunc(changedFields, isRouteField) {
		return ""
	}
	replacesRoute := slices.Contains(changedFields, "http") && !slices.Contains(editedFields, "http")
	if replacesRoute && existing.HTTP.URL != discovered.HTTP.URL {
		return "the document sends this operation to " + cmp.Or(discovered.HTTP.URL, "spec.url")
	}
	before := locateArguments(existing, listKeys(getMember(existingNode, "inputSchema", "properties")))
	after := locateArguments(discovered, listKeys(getMember(discoveredNode, "inputSchema", "properties")))
	if slices.Contains(changedFields, "http") && slices.ContainsFunc(editedFields, isRouteField) &&
		slices.ContainsFunc(discovered.HTTP.Parameters, func(p v1alpha1.HTTPParameter) bool {
			_, exists := before[cmp.Or(p.Argument, p.Name)]
			return !exists
		}) {
		return "the document has parameters that need changes to both http and inputSchema, and you edited one of them"
	}
	for _, argument := range slices.Sorted(maps.Keys(after)) {
		part := after[argument]
		previous, exists := before[argument]
		_, isNameTaken := before[part.name]
		switch {
		case exists && previous != part && replacesRoute:
			return fmt.Sprintf("the argument %q would stand for %s instead of %s", argument, part, previous)
		case !exists && isNameTaken:
			return fmt.Sprintf("%s would be the separate argument %q, which rules on %q do not cover",
				part, argument, part.name)
		}
	}
	return ""
}

// requestPart is the part of a request that an argument stands for.
type requestPart struct {
	location v1alpha1.ParameterLocation
	name     string
	isFile   bool
}

func (p requestPart) String() string {
	if p.isFile {
		return fmt.Sprintf("the file %q", p.name)
	}
	return fmt.Sprintf("%q in the %s", p.name, p.location)
}

// locateArguments returns the part of the request for each argument of tool. declared has those of its inputSchema.
func locateArguments(tool v1alpha1.Tool, declared []string) map[string]requestPart {
	route := tool.HTTP
	parts := map[string]requestPart{}
	hasBody := len(route.ContentTypes) > 0 ||
		!slices.Contains([]string{"GET", "HEAD", "OPTIONS", "DELETE"}, route.Method)
	for _, name := range slices.Concat(declared, route.Query) {
		part := requestPart{location: v1alpha1.InQuery, name: name}
		if hasBody && !slices.Contains(route.Query, name) {
			part.location = v1alpha1.InBody
		}
		parts[name] = part
	}
	for _, segment := range strings.Split(route.Path, "{")[1:] {
		name, _, _ := strings.Cut(segment, "}")
		parts[name] = requestPart{location: v1alpha1.InPath, name: name}
	}
	for _, p := range route.Parameters {
		parts[cmp.Or(p.Argument, p.Name)] = requestPart{location: p.In, name: p.Name, isFile: p.File}
	}
	return parts
}
