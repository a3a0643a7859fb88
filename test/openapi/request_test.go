//go:build integration

package openapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/testutil"
)

// The prefixes of generated strings have the characters that each location must escape.
const (
	pathText         = "v 1+é"
	multiSegmentText = "src/a b/é.v"
	headerText       = "a b="
	fieldText        = "a b&c=d/é+%[x]?#"
)

// operation is an Operation Object, with the parameters of its path item.
type operation struct {
	method, path string
	definition   object
	parameters   []object
}

func (d *document) listOperations() (operations []operation) {
	paths := valueAs[object](d.getRoot()["paths"])
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		item := d.resolveObject(paths[path])
		for _, method := range []string{"get", "head", "options", "post", "put", "patch", "delete"} {
			if item[method] == nil {
				continue
			}
			o := operation{method: strings.ToUpper(method), path: path, definition: d.resolveObject(item[method])}
			inherited := valueAs[[]any](item["parameters"])
			for _, raw := range slices.Concat(inherited, valueAs[[]any](o.definition["parameters"])) {
				o.parameters = append(o.parameters, d.resolveObject(raw))
			}
			operations = append(operations, o)
		}
	}
	return operations
}

// encodedRequest is a request relative to its server.
type encodedRequest struct {
	path   string
	query  url.Values
	header http.Header
	body   []byte
}

func (g *valueGenerator) buildRequest(o operation) encodedRequest {
	r := encodedRequest{path: o.path, query: url.Values{}, header: http.Header{}}
	formFields := object{}
	for _, parameter := range o.parameters {
		name := valueAs[string](parameter["name"])
		if parameter["required"] != true && !g.fillsOptional && parameter["in"] != "path" {
			continue
		}
		// In Swagger 2.0, a parameter is its own schema.
		schema := parameter["schema"]
		if schema == nil {
			schema = parameter
		}
		switch parameter["in"] {
		case "path":
			text := pathText
			if parameter["x-multi-segment"] == true {
				text = multiSegmentText
			}
			escaped := url.PathEscape(formatScalar(g.generateValue(schema, 1, text)))
			if parameter["x-multi-segment"] == true {
				escaped = strings.ReplaceAll(escaped, "%2F", "/")
			}
			r.path = strings.ReplaceAll(r.path, "{"+name+"}", escaped)
		case "header":
			r.header.Set(name, formatScalar(g.generateValue(schema, 1, headerText)))
		case "query":
			encodeParameter(r.query, name, g.generateValue(schema, 1, fieldText), parameter)
		case "formData":
			formFields[name] = g.generateValue(schema, 1, fieldText)
			if strings.Contains(valueAs[string](parameter["description"]), "multipart/form-data") {
				formFields[name] = g.generateValue(object{"format": "binary"}, 1, "")
			}
		}
	}
	if len(formFields) > 0 {
		mediaTypes := valueAs[[]any](o.definition["consumes"])
		g.encodeBody(&r, valueAs[string](mediaTypes[g.variantIndex%len(mediaTypes)]), formFields, nil)
	}
	if content := valueAs[object](g.resolveObject(o.definition["requestBody"])["content"]); len(content) > 0 {
		mediaType := slices.Sorted(maps.Keys(content))[g.variantIndex%len(content)]
		media := valueAs[object](content[mediaType])
		g.encodeBody(&r, mediaType, g.generateValue(media["schema"], 0, fieldText), valueAs[object](media["encoding"]))
	}
	return r
}

func formatScalar(value any) string {
	if number, ok := value.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}

// encodeParameter adds value in the style of definition, which is a Parameter or an Encoding Object.
func encodeParameter(values url.Values, name string, value any, definition object) {
	isDeepObject := definition["style"] == "deepObject"
	switch value := value.(type) {
	case object:
		for key, member := range value {
			if isDeepObject {
				key = name + "[" + key + "]"
			}
			encodeParameter(values, key, member, definition)
		}
	case []any:
		for i, item := range value {
			switch {
			case isDeepObject:
				encodeParameter(values, name+"["+strconv.Itoa(i)+"]", item, definition)
			case definition["explode"] == false && i > 0:
				values.Set(name, values.Get(name)+","+formatScalar(item))
			default:
				values.Add(name, formatScalar(item))
			}
		}
	default:
		values.Add(name, formatScalar(value))
	}
}

func (g *valueGenerator) encodeBody(r *encodedRequest, mediaType string, value any, encodings object) {
	fields := url.Values{}
	files := map[string]fileContent{}
	for name, field := range valueAs[object](value) {
		if content, isFile := field.(fileContent); isFile {
			files[name] = content
		} else {
			encodeParameter(fields, name, field, valueAs[object](encodings[name]))
		}
	}
	switch content, isFile := value.(fileContent); {
	case isFile:
		r.body = content
	case len(files) > 0 || mediaType == "multipart/form-data":
		var body bytes.Buffer
		writer := multipart.NewWriter(&body)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			for _, text := range fields[name] {
				testutil.RequireNoError(g.t, writer.WriteField(name, text))
			}
		}
		for name, content := range files {
			testutil.Must(testutil.Must(writer.CreateFormFile(name, "scan 1.png"))(g.t).Write(content))(g.t)
		}
		testutil.RequireNoError(g.t, writer.Close())
		r.body = body.Bytes()
		mediaType = writer.FormDataContentType()
	case mediaType == "application/x-www-form-urlencoded":
		r.body = []byte(fields.Encode())
	case strings.Contains(mediaType, "json"):
		r.body = testutil.Must(json.Marshal(value))(g.t)
	default:
		r.body = []byte(formatScalar(value))
	}
	if len(r.body) > 0 {
		r.header.Set("Content-Type", mediaType)
	}
}
