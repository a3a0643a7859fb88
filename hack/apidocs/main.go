// Command apidocs writes the API reference from the CRDs.
package main

import (
	"bytes"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type schema = v1.JSONSchemaProps

const preamble = `<!-- Generated from the CRDs by make generate. Do not edit. -->

# API reference

Every kind is in ` + "`toolremit.dev/v1alpha1`, and `kubectl get toolremit`" + ` lists them all. In a field's
name, ` + "`[]` stands for each item of a list and `*`" + ` for each value of a map. A required field is
required only where its parent is present.
`

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: apidocs CRD-DIRECTORY PAGE")
	}
	page, err := renderReference(os.Args[1])
	if err == nil {
		err = os.WriteFile(os.Args[2], page, 0o600)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func renderReference(directory string) ([]byte, error) {
	files, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	page := bytes.NewBufferString(preamble)
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(directory, file.Name()))
		if err != nil {
			return nil, err
		}
		var crd v1.CustomResourceDefinition
		if err := yaml.UnmarshalStrict(content, &crd); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		writeKind(page, crd.Spec)
	}
	return page.Bytes(), nil
}

func writeKind(page *bytes.Buffer, crd v1.CustomResourceDefinitionSpec) {
	root := crd.Versions[0].Schema.OpenAPIV3Schema
	fmt.Fprintf(page, "\n## %s\n\n%s\n\n", crd.Names.Kind, root.Description)
	fmt.Fprintf(page, "Scope: %s. Short name: `%s`.\n\n", crd.Scope, strings.Join(crd.Names.ShortNames, "`, `"))
	fmt.Fprint(page, "| Field | Type | Meaning | Constraints |\n|---|---|---|---|\n")
	for _, part := range []string{"spec", "status"} {
		writeField(page, part, root.Properties[part], slices.Contains(root.Required, part))
	}
}

func writeField(page *bytes.Buffer, path string, field schema, required bool) {
	inner := field
	innerPath := path
	kind := field.Type
	switch {
	case field.Items != nil:
		inner = *field.Items.Schema
		innerPath = path + "[]"
		kind = "list of " + inner.Type
	case field.AdditionalProperties != nil:
		inner = *field.AdditionalProperties.Schema
		innerPath = path + ".*"
		kind = "map of " + inner.Type
	}
	rules := listConstraints(field)
	if required {
		rules = slices.Insert(rules, 0, "required")
	}
	if innerPath != path {
		for _, rule := range listConstraints(inner) {
			rules = append(rules, "each: "+rule)
		}
	}
	fmt.Fprintf(page, "| `%s` | %s | %s | %s |\n",
		path, kind, escapeCell(field.Description), escapeCell(strings.Join(rules, "; ")))
	// Conditions are Kubernetes' own type.
	if path == "status.conditions" {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(inner.Properties)) {
		writeField(page, innerPath+"."+name, inner.Properties[name], slices.Contains(inner.Required, name))
	}
}

func listConstraints(field schema) []string {
	var rules []string
	var choices []string
	for _, choice := range field.Enum {
		choices = append(choices, strings.Trim(string(choice.Raw), `"`))
	}
	if choices != nil {
		rules = append(rules, "one of "+strings.Join(choices, ", "))
	}
	rules = appendBound(rules, "at least %.0f", field.Minimum)
	rules = appendBound(rules, "at most %.0f", field.Maximum)
	rules = appendBound(rules, "%d or more items", field.MinItems)
	rules = appendBound(rules, "at most %d items", field.MaxItems)
	rules = appendBound(rules, "at most %d keys", field.MaxProperties)
	rules = appendBound(rules, "at most %d characters", field.MaxLength)
	if field.Pattern != "" {
		rules = append(rules, "matches "+field.Pattern)
	}
	for _, validation := range field.XValidations {
		rules = append(rules, validation.Message)
	}
	return rules
}

func appendBound[T int64 | float64](rules []string, format string, limit *T) []string {
	if limit == nil {
		return rules
	}
	return append(rules, fmt.Sprintf(format, *limit))
}

// escapeCell keeps text on one line, and keeps patterns such as files[*].path from being read as Markdown.
var escapeCell = strings.NewReplacer(
	"\n", " ", "|", `\|`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "$", `\$`,
).Replace
