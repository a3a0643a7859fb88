//go:build integration

// Package openapi sends the requests of real APIs, and of their official clients, through the sidecar to mocks.
package openapi

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"go.yaml.in/yaml/v3"

	"toolremit.dev/toolremit/internal/testutil"
)

const sharedDataDirectory = "../../../shared/data/openapi"

type object = map[string]any

func valueAs[T any](value any) T {
	typed, _ := value.(T)
	return typed
}

// document is an API description. It shares no code with the importer.
type document struct {
	t        *testing.T
	files    fs.FS
	rootPath string
	decoded  map[string]any
}

func openGitHubDocument(t *testing.T) *document {
	return &document{
		t: t, files: os.DirFS("node_modules/@octokit/openapi/generated"), rootPath: "api.github.com.json",
	}
}

// openSharedArchive opens a compressed file or archive of the shared data, and skips the test if that is absent.
func openSharedArchive(t *testing.T, archive, rootPath string) *document {
	file, err := os.Open(filepath.Join(sharedDataDirectory, archive))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip(err)
	}
	testutil.RequireNoError(t, err)
	defer file.Close()
	reader := testutil.Must(gzip.NewReader(file))(t)
	files := fstest.MapFS{}
	if !strings.HasSuffix(archive, ".tar.gz") {
		files[rootPath] = &fstest.MapFile{Data: testutil.Must(io.ReadAll(reader))(t)}
		return &document{t: t, files: files, rootPath: rootPath}
	}
	for entries := tar.NewReader(reader); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return &document{t: t, files: files, rootPath: rootPath}
		}
		testutil.RequireNoError(t, err)
		if header.Typeflag == tar.TypeReg {
			files[path.Clean(header.Name)] = &fstest.MapFile{Data: testutil.Must(io.ReadAll(entries))(t)}
		}
	}
}

func (d *document) getRoot() object { return valueAs[object](d.decodeFile(d.rootPath)) }

func (d *document) decodeFile(name string) any {
	if value, ok := d.decoded[name]; ok {
		return value
	}
	data := testutil.Must(fs.ReadFile(d.files, name))(d.t)
	var value any
	if path.Ext(name) == ".json" {
		testutil.RequireNoError(d.t, json.Unmarshal(data, &value))
	} else {
		testutil.RequireNoError(d.t, yaml.Unmarshal(data, &value))
		value = normalizeYAML(value)
	}
	qualifyReferences(value, name)
	if d.decoded == nil {
		d.decoded = map[string]any{}
	}
	d.decoded[name] = value
	return value
}

// normalizeYAML converts integers to float64, as encoding/json decodes them.
func normalizeYAML(value any) any {
	switch value := value.(type) {
	case int:
		return float64(value)
	case []any:
		for i, item := range value {
			value[i] = normalizeYAML(item)
		}
	case object:
		for key, member := range value {
			value[key] = normalizeYAML(member)
		}
	}
	return value
}

func qualifyReferences(value any, fileName string) {
	for _, item := range valueAs[[]any](value) {
		qualifyReferences(item, fileName)
	}
	members := valueAs[object](value)
	for _, member := range members {
		qualifyReferences(member, fileName)
	}
	if reference, ok := members["$ref"].(string); ok && strings.HasPrefix(reference, "#") {
		members["$ref"] = fileName + reference
	} else if ok {
		members["$ref"] = path.Join(path.Dir(fileName), reference)
	}
}

func (d *document) resolveObject(value any) object {
	reference, ok := valueAs[object](value)["$ref"].(string)
	if !ok {
		return valueAs[object](value)
	}
	fileName, pointer, _ := strings.Cut(reference, "#")
	value = d.decodeFile(fileName)
	for token := range strings.FieldsFuncSeq(pointer, func(r rune) bool { return r == '/' }) {
		if items, isList := value.([]any); isList {
			value = items[testutil.Must(strconv.Atoi(token))(d.t)]
		} else {
			value = valueAs[object](value)[strings.NewReplacer("~1", "/", "~0", "~").Replace(token)]
		}
	}
	return d.resolveObject(value)
}
