// Package openapi converts the operations of a Swagger 2.0 or OpenAPI 3 document into the tools of an HTTP server.
//
// libopenapi parses each file and locates the targets of references. It is given no file system and no HTTP client,
// so this package alone decides what is read.
package openapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/pb33f/go-yaml"
	"github.com/pb33f/libopenapi/datamodel"
	"github.com/pb33f/libopenapi/index"
	"github.com/pb33f/libopenapi/utils"

	"toolremit.dev/toolremit/internal/shared/strictjson"
)

const (
	maxReferenceChain = 32
	maxNestingDepth   = 512
	// maxAliasedValues is the number of values that YAML aliases may add to a file.
	maxAliasedValues = 1 << 20
)

var supportedVersion = regexp.MustCompile(`^(2|3|2\.0|3\.[012])(\.\d+)?(-.*)?$`)

// Files gives access to the files that a document may reference.
type Files struct {
	// DocumentPath is the document's own path, as an argument of Read.
	DocumentPath string
	// Read returns the UTF-8 text of the file at a slash-separated path. If it is nil, no file can be referenced.
	Read func(path string) ([]byte, error)
}

// Document is a parsed document. The files that it references are read on demand.
type Document struct {
	root      jsonObject
	isSwagger bool
	files     Files
	// parsedFiles is keyed by path, and targets by reference.
	parsedFiles map[string]*parsedFile
	targets     map[string]any
	// schemaIDs indexes the $id keywords of the root file. It is built on first use.
	schemaIDs *index.SpecIndex

	// routes has the FormatRoute of each operation, and apiKeys the formatIdentity of each API key.
	routes, apiKeys map[string]bool
	// validPatterns caches whether each pattern keyword compiles.
	validPatterns map[string]bool
}

type parsedFile struct {
	path string
	node *yaml.Node
	// maxValues bounds the number of values in one decoded node.
	maxValues int
	err       error
}

// jsonObject is a JSON object. Reading a member that is missing or of another type gives the zero value.
type jsonObject = map[string]any

func valueAs[T any](value any) T {
	typed, _ := value.(T)
	return typed
}

// Load parses a document in JSON or YAML. It returns nil and no error if data is not an OpenAPI document.
func Load(data []byte, files Files) (*Document, error) {
	file := parseFile(files.DocumentPath, data)
	if file.err != nil {
		return nil, nil //nolint:nilerr // The caller reports the syntax errors of every kind of document.
	}
	_, openAPIVersion := utils.FindKeyNodeTop(utils.OpenApi3, file.node.Content)
	_, swaggerVersion := utils.FindKeyNodeTop(utils.OpenApi2, file.node.Content)
	version := cmp.Or(openAPIVersion, swaggerVersion)
	if version == nil || file.node.Kind != yaml.MappingNode {
		return nil, nil
	}
	if !supportedVersion.MatchString(version.Value) {
		return nil, fmt.Errorf("the document's OpenAPI version is %.16q; the supported versions are 2.0 and 3.0 to 3.2",
			version.Value)
	}
	root, err := file.decodeNode(file.node)
	if err != nil {
		return nil, err
	}
	return &Document{
		root:          valueAs[jsonObject](root),
		isSwagger:     strings.HasPrefix(version.Value, "2"),
		files:         files,
		parsedFiles:   map[string]*parsedFile{file.path: file},
		targets:       map[string]any{},
		validPatterns: map[string]bool{},
	}, nil
}

func parseFile(path string, data []byte) *parsedFile {
	file := &parsedFile{path: path, maxValues: len(data) + maxAliasedValues}
	info, err := datamodel.ExtractSpecInfoWithConfig(data,
		&datamodel.DocumentConfiguration{BypassDocumentCheck: true, SkipJSONConversion: true})
	switch {
	case err != nil || len(info.RootNode.Content) == 0:
		file.err = errors.New("the file is empty")
	case info.RootNode.Content[0].Kind == yaml.ScalarNode:
		// With BypassDocumentCheck, a file with a syntax error is returned as one scalar.
		file.err = cmp.Or(yaml.Unmarshal(data, new(yaml.Node)), errors.New("the file is not a JSON or YAML object"))
	default:
		file.node = info.RootNode.Content[0]
	}
	return file
}

// decodeNode converts node to the types of strictjson.Decode, and qualifies each $ref with its file's path.
func (f *parsedFile) decodeNode(node *yaml.Node) (any, error) {
	remainingValues := f.maxValues
	return f.decodeValue(node, 0, &remainingValues)
}

func (f *parsedFile) decodeValue(node *yaml.Node, depth int, remainingValues *int) (value any, err error) {
	*remainingValues--
	if *remainingValues < 0 || depth > maxNestingDepth {
		return nil, fmt.Errorf("line %d: the value is nested too deeply, or its YAML aliases expand too far", node.Line)
	}
	switch node = utils.ResolveMergeNodes(node); node.Kind {
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = f.decodeValue(node.Content[i], depth+1, remainingValues)
		}
		return items, err
	case yaml.MappingNode:
		object := make(jsonObject, len(node.Content)/2)
		for i := 0; i < len(node.Content) && err == nil; i += 2 {
			key := node.Content[i]
			if _, isDuplicate := object[key.Value]; isDuplicate {
				return nil, fmt.Errorf("line %d: the key %.100q is defined twice", key.Line, key.Value)
			}
			object[key.Value], err = f.decodeValue(node.Content[i+1], depth+1, remainingValues)
		}
		if reference, ok := object["$ref"].(string); ok {
			object["$ref"] = qualifyReference(f.path, reference)
		}
		return object, err
	}
	return decodeScalar(node), nil
}

// decodeScalar keeps the digits of a number. A scalar of a type that JSON lacks, such as a date, is a string.
func decodeScalar(node *yaml.Node) any {
	switch node.ShortTag() {
	case "!!null":
		return nil
	case "!!bool":
		return strings.EqualFold(node.Value, "true")
	case "!!int", "!!float":
		if strictjson.Raw(node.Value).IsValid() {
			return json.Number(node.Value)
		}
		var number any
		if node.Decode(&number) == nil && strictjson.Raw(fmt.Sprint(number)).IsValid() {
			return json.Number(fmt.Sprint(number))
		}
	}
	return node.Value
}

// qualifyReference makes a reference in the file at filePath independent of that file.
func qualifyReference(filePath, reference string) string {
	target, fragment, hasFragment := strings.Cut(reference, "#")
	if unescaped, err := url.PathUnescape(target); err == nil {
		target = unescaped
	}
	switch {
	case target == "":
		target = filePath
	case isURL(target) || path.IsAbs(target):
		return reference
	default:
		target = path.Join(path.Dir(filePath), strings.ReplaceAll(target, `\`, "/"))
	}
	target = pathEscaper.Replace(target)
	if hasFragment {
		return target + "#" + fragment
	}
	return target
}

var (
	urlPrefix   = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*:|//)`)
	pathEscaper = strings.NewReplacer("%", "%25", "#", "%23")
)

func isURL(text string) bool { return urlPrefix.MatchString(text) }

// resolveValue follows $ref until it reaches a value that is not a reference.
func (d *Document) resolveValue(value any) (any, error) {
	for range maxReferenceChain {
		reference, isReference := valueAs[jsonObject](value)["$ref"].(string)
		if !isReference {
			return value, nil
		}
		target, isCached := d.targets[reference]
		if !isCached {
			var err error
			if target, err = d.findTarget(reference); err != nil {
				return nil, fmt.Errorf("$ref %.200q: %w", strings.TrimPrefix(reference, d.files.DocumentPath), err)
			}
			d.targets[reference] = target
		}
		value = target
	}
	return nil, errors.New("the chain of $ref values is circular")
}

// resolveObject is resolveValue for an object. Members beside $ref replace those of its target.
func (d *Document) resolveObject(value any) (jsonObject, error) {
	target, err := d.resolveValue(value)
	object := valueAs[jsonObject](target)
	if siblings := valueAs[jsonObject](value); siblings["$ref"] != nil && len(siblings) > 1 && object != nil {
		object = maps.Clone(object)
		maps.Copy(object, siblings)
		delete(object, "$ref")
	}
	return object, err
}

func (d *Document) findTarget(reference string) (any, error) {
	location, fragment, _ := strings.Cut(reference, "#")
	if isURL(location) {
		return d.findSchemaByID(reference)
	}
	filePath, _ := url.PathUnescape(location)
	file := d.loadFile(filePath)
	switch {
	case file.err != nil:
		return nil, file.err
	case fragment == "" || fragment == "/":
		return file.decodeNode(file.node)
	case !strings.HasPrefix(fragment, "/"):
		return nil, errors.New("the fragment is not a JSON pointer")
	}
	target := index.FindComponent(context.Background(), file.node, "#"+fragment, "", nil)
	if target == nil {
		return nil, errors.New("the target is not defined")
	}
	return file.decodeNode(target.Node)
}

// findSchemaByID resolves a URL that is the $id of a schema in the root file.
func (d *Document) findSchemaByID(reference string) (any, error) {
	file := d.parsedFiles[d.files.DocumentPath]
	if d.schemaIDs == nil {
		config := index.CreateClosedAPIIndexConfig()
		config.Logger = slog.New(slog.DiscardHandler)
		config.SkipExternalRefResolution = true
		d.schemaIDs = index.NewSpecIndexWithConfig(
			&yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{file.node}}, config)
	}
	target := d.schemaIDs.ResolveRefViaSchemaId(reference)
	if target == nil {
		return nil, errors.New("a URL is never fetched; save the file beside the document, and reference its path")
	}
	return file.decodeNode(target.Node)
}

func (d *Document) loadFile(filePath string) *parsedFile {
	if file := d.parsedFiles[filePath]; file != nil {
		return file
	}
	file := &parsedFile{err: errors.New("other files are read only for a document that is itself a file")}
	if d.files.Read != nil {
		if data, err := d.files.Read(filePath); err != nil {
			file.err = err
		} else if file = parseFile(filePath, data); file.err == nil {
			// This checks the file's aliases before the library follows them.
			_, file.err = file.decodeNode(file.node)
		}
	}
	d.parsedFiles[filePath] = file
	return file
}
