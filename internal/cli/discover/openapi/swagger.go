package openapi

import (
	"fmt"
	"maps"
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// delimitedStyles maps the collection formats of Swagger 2.0 that have a style of their own.
var delimitedStyles = map[string]v1alpha1.ParameterStyle{
	"ssv":   v1alpha1.StyleSpaceDelimited,
	"pipes": v1alpha1.StylePipeDelimited,
	"tsv":   v1alpha1.StyleTabDelimited,
}

// buildSwaggerURL returns the base URL of a Swagger 2.0 document, which is relative if the document has no host.
func buildSwaggerURL(root jsonObject) string {
	basePath := valueAs[string](root["basePath"])
	host := valueAs[string](root["host"])
	if host == "" {
		return basePath
	}
	schemes := valueAs[[]any](root["schemes"])
	if slices.Contains(schemes, "http") && !slices.Contains(schemes, "https") {
		return "http://" + host + basePath
	}
	return "https://" + host + basePath
}

// convertSwaggerParameters converts the parameters of a Swagger 2.0 operation to the parameters and the request body
// of OpenAPI 3. consumes is the operation's list of media types.
func convertSwaggerParameters(parameters []jsonObject, consumes []any) (converted []jsonObject, body jsonObject) {
	properties := jsonObject{}
	encodings := jsonObject{}
	var requiredFields []any
	var bodySchema any
	defaultType := mediaTypeJSON
	isRequired := false
	for _, parameter := range parameters {
		name := valueAs[string](parameter["name"])
		switch parameter["in"] {
		case "body":
			bodySchema = valueAs[jsonObject](parameter["schema"])
			isRequired = parameter["required"] == true
		case "formData":
			properties[name] = extractSwaggerSchema(parameter)
			encodings[name] = convertCollectionFormat(parameter)
			if parameter["required"] == true {
				requiredFields = append(requiredFields, name)
			}
		default:
			parameter = maps.Clone(parameter)
			maps.Copy(parameter, convertCollectionFormat(parameter))
			parameter["schema"] = extractSwaggerSchema(parameter)
			converted = append(converted, parameter)
		}
	}
	if bodySchema == nil && len(properties) == 0 {
		return converted, nil
	}
	if bodySchema == nil {
		bodySchema = jsonObject{"type": "object", "properties": properties, "required": requiredFields}
		isRequired = true
		defaultType = mediaTypeForm
		// The document's own list often has only JSON, in which form parameters cannot be sent.
		if !slices.ContainsFunc(consumes, func(text any) bool { return isFormType(fmt.Sprint(text)) }) {
			consumes = nil
		}
	}
	if len(consumes) == 0 {
		consumes = []any{defaultType}
	}
	content := jsonObject{}
	for _, mediaType := range consumes {
		content[fmt.Sprint(mediaType)] = jsonObject{"schema": bodySchema, "encoding": encodings}
	}
	return converted, jsonObject{"content": content, "required": isRequired}
}

// extractSwaggerSchema returns the schema of a parameter, whose keywords are members of the parameter itself.
func extractSwaggerSchema(parameter jsonObject) any {
	if parameter["schema"] != nil {
		return parameter["schema"]
	}
	schema := maps.Clone(parameter)
	delete(schema, "required")
	return schema
}

// convertCollectionFormat returns the style and explode members that are equivalent to a collectionFormat.
func convertCollectionFormat(parameter jsonObject) jsonObject {
	format := valueAs[string](parameter["collectionFormat"])
	switch {
	case parameter["type"] != "array" || format == "multi":
		return nil
	case delimitedStyles[format] != "":
		return jsonObject{"style": string(delimitedStyles[format]), "explode": false}
	}
	return jsonObject{"explode": false}
}
