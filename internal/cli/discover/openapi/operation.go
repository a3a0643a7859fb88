package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	supportedMethods      = []string{"get", "head", "options", "query", "post", "put", "patch", "delete"}
	placeholderPattern    = regexp.MustCompile(`\{[^{}/]+\}`)
	invalidNameCharacters = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)
	// greedyPlaceholderPattern matches the notations of gateways and routers for a parameter that spans segments:
	// {+name}, {*name}, {name+}, {name*}, {name:.*}, {name:path} and {name=**}.
	greedyPlaceholderPattern = regexp.MustCompile(`\{(?:[+*]+([^{}/]+)|([^{}/]+?)(?:[+*]|:\.[+*]|:path|=\*\*))\}`)
)

// Operation is one operation of a document, and the result of its import.
type Operation struct {
	// Name is the name of its tool.
	Name   string   `json:"name"`
	Method string   `json:"method"`
	Path   string   `json:"path"`
	Tags   []string `json:"tags,omitempty"`
	// Selected is false if the selection excludes the operation.
	Selected bool `json:"selected"`
	// Error is why a selected operation has no tool.
	Error string `json:"error,omitempty"`
	// Notes describe the parts of the operation that its tool omits or changes.
	Notes []string `json:"notes,omitempty"`

	pathItem, definition jsonObject
	// greedyParameters are the path parameters that the template marks as spanning segments.
	greedyParameters []string
	// err is why the operation cannot be imported, whether it is selected or not.
	err error
}

func (o *Operation) addNote(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(o.Notes, note) {
		o.Notes = append(o.Notes, note)
	}
}

// FormatRoute returns a key that is equal for two operations which accept the same requests.
func FormatRoute(method, path string) string {
	return method + " " + placeholderPattern.ReplaceAllString(path, "{}")
}

// listOperations returns the operations by path, and a warning for each part of the document that cannot be listed.
func (d *Document) listOperations() (operations []*Operation, warnings []string, err error) {
	paths, err := d.resolveObject(d.root["paths"])
	if err != nil {
		return nil, nil, fmt.Errorf("paths: %w", err)
	}
	for _, template := range slices.Sorted(maps.Keys(paths)) {
		if strings.HasPrefix(template, "x-") {
			continue
		}
		item, err := d.resolveObject(paths[template])
		if err == nil && item == nil && paths[template] != nil {
			err = errors.New("the path item is not an object")
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("left out %.200q: %v", template, err))
		}
		operations = append(operations, d.listPathOperations(template, item)...)
	}
	routes := map[string]bool{}
	for _, o := range operations {
		route := FormatRoute(o.Method, o.Path)
		if o.err == nil && routes[route] {
			o.err = errors.New("another operation has the same method and path")
		}
		routes[route] = routes[route] || o.err == nil
	}
	for _, section := range []string{"webhooks", "x-ms-paths"} {
		if entries := valueAs[jsonObject](d.root[section]); len(entries) > 0 {
			warnings = append(warnings, fmt.Sprintf("left out the section %q, which has %s",
				section, formatNames(slices.Sorted(maps.Keys(entries)))))
		}
	}
	return operations, warnings, nil
}

func (d *Document) listPathOperations(template string, item jsonObject) (operations []*Operation) {
	var greedyParameters []string
	template = greedyPlaceholderPattern.ReplaceAllStringFunc(template, func(placeholder string) string {
		groups := greedyPlaceholderPattern.FindStringSubmatch(placeholder)
		greedyParameters = append(greedyParameters, groups[1]+groups[2])
		return "{" + groups[1] + groups[2] + "}"
	})
	definitions := maps.Clone(valueAs[jsonObject](item["additionalOperations"]))
	if definitions == nil {
		definitions = jsonObject{}
	}
	for key, value := range item {
		if method := strings.ToLower(key); method == "trace" || slices.Contains(supportedMethods, method) {
			definitions[key] = value
		}
	}
	getRank := func(key string) int { return slices.Index(supportedMethods, strings.ToLower(key)) }
	for _, key := range slices.SortedFunc(maps.Keys(definitions), func(x, y string) int {
		return cmp.Or(getRank(x)-getRank(y), strings.Compare(x, y))
	}) {
		o := &Operation{
			Method: strings.ToUpper(key), Path: template, pathItem: item, greedyParameters: greedyParameters,
		}
		o.definition, o.err = d.resolveObject(definitions[key])
		switch {
		case o.err != nil:
		case o.definition == nil:
			o.err = errors.New("the operation is not an object")
		case getRank(key) < 0:
			o.err = errors.New("the method is not supported")
		}
		for _, tag := range valueAs[[]any](o.definition["tags"]) {
			o.Tags = append(o.Tags, fmt.Sprint(tag))
		}
		operations = append(operations, o)
	}
	return operations
}

// assignNames names each operation after its operationId, or after its method and path if it has no unique one. An
// operation that has another name in existing keeps that name, because rules and guardrails refer to it.
func assignNames(operations []*Operation, existing *ExistingCatalog) {
	sanitizeName := func(name string) string {
		return strings.Trim(invalidNameCharacters.ReplaceAllString(name, "_"), "_")
	}
	nameCounts := map[string]int{}
	for _, o := range operations {
		o.Name = sanitizeName(valueAs[string](o.definition["operationId"]))
		nameCounts[o.Name]++
	}
	for _, o := range operations {
		routeName := sanitizeName(strings.ToLower(o.Method) + o.Path)
		existingName := existing.NamesByRoute[FormatRoute(o.Method, o.Path)]
		switch {
		case existingName != "":
			o.Name = existingName
		case o.Name == "", existing.KnownNames[routeName] && !existing.KnownNames[o.Name]:
			o.Name = routeName
		case nameCounts[o.Name] > 1:
			o.addNote("the operationId is not unique, so the tool is named after its method and path")
			o.Name = routeName
		}
	}
}

// listServerURLs returns the URL of each Server Object, with the defaults of its variables.
func listServerURLs(servers any) (urls []string) {
	for _, item := range valueAs[[]any](servers) {
		server := valueAs[jsonObject](item)
		variables := valueAs[jsonObject](server["variables"])
		urls = append(urls, placeholderPattern.ReplaceAllStringFunc(valueAs[string](server["url"]),
			func(placeholder string) string {
				if value := valueAs[jsonObject](variables[strings.Trim(placeholder, "{}")])["default"]; value != nil {
					return fmt.Sprint(value)
				}
				return placeholder
			}))
	}
	return urls
}

// maxListedNames is the number of names in one warning.
const maxListedNames = 10

func formatNames(names []string) string {
	if len(names) <= maxListedNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListedNames], ", "), len(names)-maxListedNames)
}
