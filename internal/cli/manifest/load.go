// Package manifest loads policy objects from files, as kubectl and the API server together would.
package manifest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// Load reads files, directories and "-". Objects with no namespace are put in defaultNamespace.
func Load(paths []string, stdin io.Reader, defaultNamespace string) (*Set, error) {
	files, err := ReadFiles(paths, stdin)
	if err != nil {
		return nil, err
	}
	return Parse(files, defaultNamespace)
}

// Parse loads all of the files or none. Its error is Errors, and lists every problem found.
func Parse(files []File, defaultNamespace string) (*Set, error) {
	p := parser{set: &Set{sources: map[objectKey]objectSource{}}, namespace: defaultNamespace}
	for _, file := range files {
		documents, err := splitDocuments(file)
		p.addError(err)
		for _, document := range documents {
			raw, err := document.toJSON()
			p.addError(err)
			if err == nil {
				p.addValue(objectSource{document: document}, bytes.TrimSpace(raw), typeHeader{})
			}
		}
	}
	if len(p.errors) > 0 {
		SortProblems(p.errors)
		return nil, p.errors
	}
	return p.set, nil
}

// ComputeDigest identifies the content of files. It is far cheaper than parsing them.
func ComputeDigest(files []File) string {
	hash := sha256.New()
	for _, file := range files {
		fmt.Fprintf(hash, "%d\n", len(file.Data))
		hash.Write(file.Data)
	}
	return strictjson.FormatDigest(hash.Sum(nil))
}

type parser struct {
	set       *Set
	namespace string
	errors    Errors
}

func (p *parser) addError(err error) {
	if located, ok := errors.AsType[Errors](err); ok {
		p.errors = append(p.errors, located...)
	}
}

func (p *parser) addProblems(source objectSource, problems ...policy.Problem) {
	p.errors = append(p.errors, p.set.locator.locateProblems(source, problems)...)
}

type typeHeader struct{ apiVersion, kind string }

// addValue loads one JSON value. Items of a typed list, such as ToolServerList, inherit its type header.
func (p *parser) addValue(source objectSource, raw []byte, inherited typeHeader) {
	var value any
	if err := kjson.UnmarshalCaseSensitivePreserveInts(raw, &value); err != nil {
		p.addProblems(source, policy.Problem{Message: err.Error()})
		return
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		p.addObject(source, raw, value, inherited)
	case []any:
		// A top-level array, such as a JSON patch, is ignored unless an item looks like a Toolremit object.
		if slices.ContainsFunc(value, func(item any) bool {
			object, _ := item.(map[string]any)
			return getTypeHeader(object).isIntendedForToolremit()
		}) {
			p.addProblems(source, policy.Problem{
				Message: "a bare list is no manifest; separate the objects with ---, or use kind: List",
			})
		}
	default:
		p.addProblems(source, policy.Problem{
			Message: "the document is plain text, not an object with apiVersion and kind",
		})
	}
}

func getTypeHeader(object map[string]any) typeHeader {
	apiVersion, _ := object["apiVersion"].(string)
	kind, _ := object["kind"].(string)
	return typeHeader{apiVersion: apiVersion, kind: kind}
}

// isIntendedForToolremit distinguishes a typo in a Toolremit object from another project's object.
// Ignoring a misspelled guardrail would silently widen access.
func (header typeHeader) isIntendedForToolremit() bool {
	group, _, hasGroup := strings.Cut(strings.ToLower(header.apiVersion), "/")
	apiGroup := v1alpha1.GroupVersion.Group
	project, _, _ := strings.Cut(apiGroup, ".")
	_, isPolicyKind := policyKinds[header.kind]
	isMisspelledGroup := isPolicyKind && textutil.FindClosest(group, []string{apiGroup}) != ""
	isMissingGroup := isPolicyKind && !hasGroup
	isTruncated := header.kind == "" && group != "" && strings.HasPrefix(apiGroup, group)
	return strings.Contains(group, project) || isMisspelledGroup || isMissingGroup || isTruncated
}

func (p *parser) addObject(source objectSource, raw []byte, object map[string]any, inherited typeHeader) {
	header := cmp.Or(getTypeHeader(object), inherited)
	if _, hasItems := object["items"]; hasItems && strings.HasSuffix(header.kind, "List") {
		p.addItems(source, raw, header)
		return
	}
	problem := policy.Problem{Field: "kind"}
	switch groupVersion := v1alpha1.GroupVersion.String(); {
	case header.apiVersion == "v1" && coreKinds[header.kind] != nil:
		p.loadObject(source, raw, object, header, coreKinds[header.kind])
		return
	case header.apiVersion == groupVersion && policyKinds[header.kind] != nil:
		p.loadObject(source, raw, object, header, policyKinds[header.kind])
		return
	case header.apiVersion == groupVersion && header.kind == "ToolApproval":
		// An approval is a record of one call, not policy.
		return
	case header.kind == "List":
		problem = policy.Problem{Field: "items", Message: "is required"}
	case header.apiVersion == groupVersion && header.kind != "":
		hint := textutil.FormatSuggestion(header.kind, slices.Sorted(maps.Keys(policyKinds)))
		problem.Message = fmt.Sprintf("%s has no kind %q%s", groupVersion, header.kind, hint)
	case header.isIntendedForToolremit() && header.apiVersion != groupVersion:
		problem = policy.Problem{
			Field: "apiVersion", Message: fmt.Sprintf("must be %s, not %q", groupVersion, header.apiVersion),
		}
	case header.kind == "" && (header.isIntendedForToolremit() || object["spec"] != nil && object["metadata"] != nil):
		problem.Message = "is required"
	default:
		return
	}
	p.addProblems(source, problem)
}

func (p *parser) addItems(source objectSource, raw []byte, list typeHeader) {
	var body struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(raw, &body); err != nil {
		p.addProblems(source, policy.Problem{Field: "items", Message: "must be a list"})
	}
	for i, item := range body.Items {
		itemSource := objectSource{document: source.document, path: fmt.Sprintf("%s.items[%d]", source.path, i)}
		p.addValue(itemSource, item, typeHeader{
			apiVersion: list.apiVersion, kind: strings.TrimSuffix(list.kind, "List"),
		})
	}
}
