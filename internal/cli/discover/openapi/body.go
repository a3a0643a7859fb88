package openapi

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/httpcall"
)

const (
	mediaTypeJSON      = "application/json"
	mediaTypeForm      = "application/x-www-form-urlencoded"
	mediaTypeMultipart = "multipart/form-data"
	mediaTypeBinary    = "application/octet-stream"
	mediaTypeAny       = "*/*"

	// maxContentTypes is the limit of the ToolServer CRD.
	maxContentTypes = 8
)

// bodyFormat determines how a request body maps to arguments.
type bodyFormat int

const (
	// formatFields is JSON, a form or multipart form data.
	formatFields bodyFormat = iota
	formatText
	formatFile
)

var (
	// mediaTypePreference has substrings of media types, with those first whose fields rules can read.
	// The empty string matches any other media type.
	mediaTypePreference = []string{
		mediaTypeJSON, "merge-patch+json", mediaTypeForm, mediaTypeAny, "+json", mediaTypeMultipart, "",
	}
	textMediaType = regexp.MustCompile(`^text/|[/+-](xml|yaml|json|ndjson|jsonl|json-seq|graphql|sql|javascript|jwt)$`)
)

func getBaseType(mediaType string) string {
	baseType, _, _ := strings.Cut(mediaType, ";")
	return strings.ToLower(strings.TrimSpace(baseType))
}

func isFormType(mediaType string) bool {
	return getBaseType(mediaType) == mediaTypeForm || getBaseType(mediaType) == mediaTypeMultipart
}

// bodyVariant is one entry of a request body's content.
type bodyVariant struct {
	mediaType string
	media     jsonObject
	format    bodyFormat
}

// listBodyVariants returns the variants that the sidecar can check, with the preferred one first.
func (d *Document) listBodyVariants(o *Operation, content jsonObject) (variants []bodyVariant, err error) {
	getRank := func(mediaType string) int {
		return slices.IndexFunc(mediaTypePreference, func(part string) bool {
			return strings.Contains(mediaType, part)
		})
	}
	mediaTypes := slices.Sorted(maps.Keys(content))
	slices.SortStableFunc(mediaTypes, func(x, y string) int { return getRank(x) - getRank(y) })
	var typeErr error
	for _, mediaType := range mediaTypes {
		v := bodyVariant{mediaType: mediaType}
		if v.media, err = d.resolveObject(content[mediaType]); err != nil {
			return nil, err
		}
		baseType := getBaseType(mediaType)
		isBinary := d.inferKinds(v.media["schema"])&kindFile != 0
		switch {
		case !isBinary && (baseType == mediaTypeAny || baseType == "application/*+json"):
			v.mediaType = mediaTypeJSON
		case isFormType(baseType), httpcall.HasFields(baseType), strings.HasPrefix(baseType, "multipart/"):
		case !isBinary && textMediaType.MatchString(baseType) && !strings.Contains(baseType, "*"):
			v.format = formatText
		default:
			v.format = formatFile
		}
		if _, err := policy.ParseMediaType(v.mediaType); err != nil && v.format != formatFile {
			o.addNote("left out the media type %.60q: %v", mediaType, err)
			typeErr = err
			continue
		}
		variants = append(variants, v)
	}
	if len(variants) == 0 {
		return nil, typeErr
	}
	return variants, nil
}

func (d *Document) addBody(r *request, definition any) error {
	body, err := d.resolveObject(definition)
	content := valueAs[jsonObject](body["content"])
	if err != nil || len(content) == 0 {
		return err
	}
	variants, err := d.listBodyVariants(r.operation, content)
	if err != nil {
		return err
	}
	if err := d.addBodyArguments(r, variants[0], body["required"] == true); err != nil {
		return err
	}
	if !acceptsBody(r.operation.Method) {
		if len(r.arguments) > 0 {
			r.operation.addNote("left out the body, which a %s request cannot have", r.operation.Method)
		}
		*r = request{operation: r.operation}
		return nil
	}
	r.addContentType(variants[0].mediaType)
	for _, variant := range variants[1:] {
		if err := d.addBodyVariant(r, variants[0], variant); err != nil {
			return err
		}
	}
	// Clients label arbitrary bytes with their actual type.
	if variants[0].format == formatFile && slices.Contains(r.contentTypes, mediaTypeBinary) {
		r.addContentType(mediaTypeAny)
	}
	isFileField := func(a *argument) bool { return a.File && a.Name != httpcall.BodyArgument }
	isMultipart := func(mediaType string) bool { return getBaseType(mediaType) == mediaTypeMultipart }
	if slices.ContainsFunc(r.arguments, isFileField) && !slices.ContainsFunc(r.contentTypes, isMultipart) {
		r.addContentType(mediaTypeMultipart)
	}
	return nil
}

func (r *request) addContentType(mediaType string) {
	switch {
	case slices.Contains(r.contentTypes, mediaType):
	case len(r.contentTypes) == maxContentTypes:
		r.operation.addNote("left out the media type %.60q: a tool has at most %d", mediaType, maxContentTypes)
	default:
		r.contentTypes = append(r.contentTypes, mediaType)
	}
}

// addBodyVariant accepts a further media type only if it has every argument of the preferred one. Otherwise a caller
// could choose a type in which the server ignores the field that a rule constrains.
func (d *Document) addBodyVariant(r *request, preferred, variant bodyVariant) error {
	other := &request{operation: new(Operation)}
	if err := d.addBodyArguments(other, variant, false); err != nil {
		return err
	}
	if variant.format != preferred.format || len(r.arguments) == 0 && len(other.arguments) > 0 ||
		slices.ContainsFunc(r.arguments, func(a *argument) bool { return other.findArgument(a.In, a.Name) == nil }) {
		r.operation.addNote("left out the media type %.60q, whose arguments differ from those of %.60q",
			variant.mediaType, preferred.mediaType)
		return nil
	}
	r.addContentType(variant.mediaType)
	for _, a := range other.arguments {
		existing := r.findArgument(a.In, a.Name)
		if existing == nil {
			r.arguments = append(r.arguments, a)
			continue
		}
		if isFormType(variant.mediaType) && !isFormType(preferred.mediaType) {
			existing.HTTPParameter = a.HTTPParameter
			existing.isScalar = a.isScalar
		}
		if !reflect.DeepEqual(existing.schemas, a.schemas) {
			existing.schemas = append(existing.schemas, a.schemas...)
		}
	}
	return nil
}

func (d *Document) addBodyArguments(r *request, variant bodyVariant, isRequired bool) error {
	schema := variant.media["schema"]
	kinds := d.inferKinds(schema)
	bodyArgument := &argument{schemas: []any{schema}, isRequired: isRequired, isScalar: true}
	bodyArgument.Name = httpcall.BodyArgument
	bodyArgument.In = v1alpha1.InBody
	switch {
	case variant.format == formatFile:
		bodyArgument.File = true
		bodyArgument.schemas = nil
	case variant.format == formatText:
		bodyArgument.schemas = []any{jsonObject{"type": "string"}}
	case kinds == 0 || kinds&kindObject != 0:
		// With both $body and fields, a rule on a field would not cover every body.
		if kinds&^kindObject != 0 {
			r.operation.addNote("left out the forms of the body that are not an object")
		}
		return d.addFields(r, v1alpha1.InBody, variant.media, isRequired, isFormType(variant.mediaType))
	}
	r.arguments = append(r.arguments, bodyArgument)
	return nil
}

// addFields adds the properties of a Media Type Object's schema as arguments.
func (d *Document) addFields(
	r *request, location v1alpha1.ParameterLocation, media jsonObject, isRequired, isForm bool,
) error {
	start := len(r.arguments)
	isClosed := false
	err := d.visitAlternatives(media["schema"], func(schema jsonObject, alwaysApplies bool) error {
		isClosed = isClosed || schema["additionalProperties"] == false
		r.allowsAdditional = r.allowsAdditional || schema["patternProperties"] != nil ||
			schema["additionalProperties"] != nil && schema["additionalProperties"] != false
		properties, err := d.resolveProperties(schema)
		for _, name := range slices.Sorted(maps.Keys(properties)) {
			a := r.findArgument(location, name)
			if a == nil {
				a = &argument{Name: name, In: location}
				r.arguments = append(r.arguments, a)
			}
			a.schemas = append(a.schemas, properties[name])
			a.isRequired = a.isRequired ||
				isRequired && alwaysApplies && d.isRequiredInRequest(schema, properties, name)
		}
		return err
	})
	r.allowsAdditional = r.allowsAdditional || len(r.arguments) == start && !isClosed
	if isForm {
		for _, a := range r.arguments[start:] {
			d.setFieldEncoding(r.operation, a, valueAs[jsonObject](valueAs[jsonObject](media["encoding"])[a.Name]))
		}
	}
	return err
}

// setFieldEncoding describes how a field of a form or of multipart form data is serialized.
func (d *Document) setFieldEncoding(o *Operation, a *argument, encoding jsonObject) {
	kinds := d.inferKinds(a.schemas...)
	itemKinds := d.inferItemKinds(a.schemas...)
	schema, _ := d.resolveObject(a.schemas[0])
	contentType := getBaseType(valueAs[string](encoding["contentType"]))
	hasStyle := encoding["style"] != nil || encoding["explode"] != nil || encoding["allowReserved"] != nil
	markCredentialOptional(o, a, schema)
	switch {
	// Some documents declare a file as a string, and say what it is only in its description.
	case (kinds|itemKinds)&kindFile != 0, kinds == kindScalar && schema["type"] == "string" &&
		strings.Contains(valueAs[string](schema["description"]), "via `"+mediaTypeMultipart):
		a.File = true
	case !hasStyle && ((kinds|itemKinds)&kindObject != 0 || kinds&kindArray != 0 && contentType == mediaTypeJSON):
		a.ContentType = mediaTypeJSON
	default:
		a.setStyle(encoding, kinds)
	}
}
