package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
	"strconv"
	"strings"

	"toolremit.dev/toolremit/internal/shared/strictjson"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// valueKind is the kind of value that JSON Schema requires for a keyword.
type valueKind int

const (
	kindUnconstrained valueKind = iota
	kindSchema
	kindSchemaList
	kindSchemaMap
	kindNumber
	kindBoolean
	kindString
	kindList
	// kindText is a string that asserts nothing, so a value of another type can be removed.
	kindText
)

var keywordKinds = func() map[string]valueKind {
	kinds := map[string]valueKind{}
	for kind, keywords := range map[valueKind]string{
		kindSchema: "additionalItems additionalProperties contains contentSchema else if items not propertyNames " +
			"then unevaluatedItems unevaluatedProperties",
		kindSchemaList: "allOf anyOf oneOf prefixItems",
		kindSchemaMap:  "$defs definitions dependentSchemas patternProperties properties",
		kindNumber: "exclusiveMaximum exclusiveMinimum maxContains maximum maxItems maxLength maxProperties " +
			"minContains minimum minItems minLength minProperties multipleOf",
		kindBoolean: "deprecated readOnly uniqueItems writeOnly",
		kindString:  "$id $ref $schema pattern",
		kindList:    "enum examples required type",
		kindText:    "$comment contentEncoding contentMediaType description format title",
	} {
		for keyword := range strings.FieldsSeq(keywords) {
			kinds[keyword] = kind
		}
	}
	return kinds
}()

// typeNames maps the type names of JSON Schema and of programming languages, in lower case, to those of JSON Schema.
// The empty name means any type.
var typeNames = map[string]string{
	"string": "string", "str": "string", "text": "string",
	"integer": "integer", "int": "integer", "int32": "integer", "int64": "integer", "long": "integer",
	"number": "number", "float": "number", "double": "number", "decimal": "number",
	"boolean": "boolean", "bool": "boolean",
	"array": "array", "list": "array", "tuple": "array",
	"object": "object", "dict": "object", "map": "object",
	"null": "null", "none": "null",
	"any": "", "": "",
}

// Repair rewrites the invalid keywords of a tool's schema that have only one plausible meaning, such as
// "required": null, and describes each rewrite. It returns raw itself if there is none. A schema that is valid in
// its dialect is never changed.
func Repair(raw strictjson.Raw) (repaired strictjson.Raw, repairs []string) {
	root, err := strictjson.ParseObject(raw)
	if err != nil {
		return raw, nil
	}
	dialect := root.GetString("$schema")
	r := &repairer{isDraft4: strings.Contains(dialect, "draft-04"), isBefore2019: strings.Contains(dialect, "draft-0")}
	r.isBefore2020 = r.isBefore2019 || strings.Contains(dialect, "2019-09")
	if repaired = r.repairSchema(raw, "", 0); len(r.repairs) == 0 {
		return raw, nil
	}
	return repaired, r.repairs
}

type repairer struct {
	isDraft4, isBefore2019, isBefore2020 bool
	repairs                              []string
}

// maxRepairDepth bounds the work, since each level of a schema is parsed separately.
const maxRepairDepth = 64

// recordRepair describes the replacement of the value at path, and returns replacement, which is nil for a removal.
func (r *repairer) recordRepair(path string, value, replacement strictjson.Raw) strictjson.Raw {
	format := func(raw strictjson.Raw) string {
		compact := raw.Clone()
		_ = compact.Compact()
		return textutil.Truncate(string(compact), 60)
	}
	interpretation := "ignored"
	if replacement != nil {
		interpretation = "read as " + format(replacement)
	}
	r.repairs = append(r.repairs, strings.TrimPrefix(path, ".")+": "+format(value)+" is "+interpretation)
	return replacement
}

func (r *repairer) repairSchema(raw strictjson.Raw, path string, depth int) strictjson.Raw {
	text, isText := strictjson.Unquote(raw)
	switch {
	case raw.Kind() == 'n' || isEmptyContainer(raw, '['):
		return r.recordRepair(path, raw, strictjson.Raw("{}"))
	case isText && (text == "true" || text == "false"):
		return r.recordRepair(path, raw, strictjson.Raw(text))
	case isText && typeNames[strings.ToLower(text)] != "":
		return r.recordRepair(path, raw, strictjson.Encode(map[string]any{"type": typeNames[strings.ToLower(text)]}))
	}
	object, err := strictjson.ParseObject(raw)
	if err != nil || depth > maxRepairDepth {
		return raw
	}
	requiredProperties := listRequiredProperties(object)
	r.repairTuple(&object, path)
	for i, member := range object {
		object[i].Value = r.repairKeyword(member.Name, member.Value, path+"."+member.Name, depth)
	}
	object = slices.DeleteFunc(object, func(member strictjson.Member) bool { return member.Value == nil })
	r.repairExclusiveBound(&object, "exclusiveMinimum", "minimum", path)
	r.repairExclusiveBound(&object, "exclusiveMaximum", "maximum", path)
	if required := object.Get("required"); requiredProperties != nil && (required == nil || required.Kind() == '[') {
		names, _ := strictjson.ParseArray(required)
		repaired := strictjson.EncodeArray(removeDuplicates(append(names, requiredProperties...)))
		object.Set("required", r.recordRepair(path+".required", strictjson.EncodeArray(names), repaired))
	}
	return object.Encode()
}

// repairKeyword returns the repaired value of a keyword, or nil to remove the keyword.
func (r *repairer) repairKeyword(keyword string, value strictjson.Raw, path string, depth int) strictjson.Raw {
	kind := keywordKinds[keyword]
	text, isText := strictjson.Unquote(value)
	switch {
	case kind == kindUnconstrained:
		return value
	case value.Kind() == 'n', kind == kindText && !isText, keyword == "examples" && value.Kind() != '[',
		kind == kindSchemaList && isEmptyContainer(value, '['),
		keyword == "$id" && !r.isBefore2019 && strings.HasPrefix(text, "#/"):
		return r.recordRepair(path, value, nil)
	case keyword == "required":
		return r.repairRequired(value, path)
	case keyword == "type":
		return r.repairType(value, path)
	case kind == kindNumber && isText && strictjson.Raw(text).Kind() == '0' && strictjson.Raw(text).IsValid(),
		kind == kindBoolean && (text == "true" || text == "false"):
		return r.recordRepair(path, value, strictjson.Raw(text))
	case kind == kindSchemaMap && isEmptyContainer(value, '['):
		return r.recordRepair(path, value, strictjson.Raw("{}"))
	case kind == kindSchemaMap && value.Kind() == '{':
		members, err := strictjson.ParseObject(value)
		if err != nil {
			return value
		}
		for i, member := range members {
			members[i].Value = r.repairSchema(member.Value, path+"."+member.Name, depth+1)
		}
		return members.Encode()
	case (kind == kindSchemaList || keyword == "items") && value.Kind() == '[' && !isEmptyContainer(value, '['):
		items, err := strictjson.ParseArray(value)
		if err != nil {
			return value
		}
		for i, item := range items {
			items[i] = r.repairSchema(item, path+"["+strconv.Itoa(i)+"]", depth+1)
		}
		return strictjson.EncodeArray(items)
	case kind == kindSchema:
		return r.repairSchema(value, path, depth+1)
	}
	return value
}

func (r *repairer) repairRequired(value strictjson.Raw, path string) strictjson.Raw {
	names, _ := strictjson.ParseArray(value)
	switch kind := value.Kind(); {
	// The enclosing schema lists a property that has "required": true, which is the syntax of draft 3.
	case kind == 't', kind == 'f', isEmptyContainer(value, '{'), r.isDraft4 && isEmptyContainer(value, '['):
		return r.recordRepair(path, value, nil)
	case kind == '"':
		return r.recordRepair(path, value, strictjson.EncodeArray([]strictjson.Raw{value}))
	}
	if distinct := removeDuplicates(names); len(distinct) < len(names) {
		return r.recordRepair(path, value, strictjson.EncodeArray(distinct))
	}
	return value
}

func (r *repairer) repairType(value strictjson.Raw, path string) strictjson.Raw {
	names, err := strictjson.ParseArray(value)
	if err != nil {
		names = []strictjson.Raw{value}
	}
	var types []strictjson.Raw
	isValid := len(names) > 0
	for _, raw := range names {
		name, isText := strictjson.Unquote(raw)
		standard, isKnown := typeNames[strings.ToLower(name)]
		switch {
		case raw.Kind() == 'n':
			standard = "null"
		case !isText || !isKnown:
			return value
		case standard == "":
			return r.recordRepair(path, value, nil)
		}
		isValid = isValid && standard == name
		types = append(types, strictjson.Quote(standard))
	}
	switch types = removeDuplicates(types); {
	case isValid && len(types) == len(names):
		return value
	case len(types) == 0:
		return r.recordRepair(path, value, nil)
	case len(types) == 1:
		return r.recordRepair(path, value, types[0])
	}
	return r.recordRepair(path, value, strictjson.EncodeArray(types))
}

// repairTuple converts a list in items, which is a tuple before 2020-12, to prefixItems.
func (r *repairer) repairTuple(object *strictjson.Object, path string) {
	items := object.Get("items")
	if r.isBefore2020 || items.Kind() != '[' || isEmptyContainer(items, '[') || object.Get("prefixItems") != nil {
		return
	}
	r.repairs = append(r.repairs, strings.TrimPrefix(path+".items", ".")+": the list is read as prefixItems")
	object.Delete("items")
	object.Set("prefixItems", items)
	if rest := object.Get("additionalItems"); rest != nil {
		object.Delete("additionalItems")
		object.Set("items", rest)
	}
}

// repairExclusiveBound converts between the two forms of an exclusive bound. In draft 4 it is a boolean that
// modifies the keyword inclusive, and in later drafts it is a number.
func (r *repairer) repairExclusiveBound(object *strictjson.Object, exclusive, inclusive, path string) {
	value := object.Get(exclusive)
	bound := object.Get(inclusive)
	isBoolean := value.Kind() == 't' || value.Kind() == 'f'
	path += "." + exclusive
	switch {
	case r.isDraft4 && value.Kind() == '0' && bound == nil:
		r.repairs = append(r.repairs, strings.TrimPrefix(path, ".")+": the number is read as an exclusive "+inclusive)
		object.Set(inclusive, value)
		object.Set(exclusive, strictjson.Raw("true"))
	case !isBoolean, r.isDraft4 && bound != nil:
	case value.Kind() == 't' && bound != nil:
		object.Set(exclusive, r.recordRepair(path, value, bound))
		object.Delete(inclusive)
	default:
		r.recordRepair(path, value, nil)
		object.Delete(exclusive)
	}
}

// listRequiredProperties returns the quoted names of the properties that have "required": true.
func listRequiredProperties(object strictjson.Object) (names []strictjson.Raw) {
	properties, _ := strictjson.ParseObject(object.Get("properties"))
	for _, property := range properties {
		if members, _ := strictjson.ParseObject(property.Value); members.Get("required").Kind() == 't' {
			names = append(names, strictjson.Quote(property.Name))
		}
	}
	return names
}

// isEmptyContainer reports whether value is an empty array or object, as kind specifies.
func isEmptyContainer(value strictjson.Raw, kind jsontext.Kind) bool {
	return value.Kind() == kind && len(bytes.TrimSpace(bytes.TrimSpace(value)[1:])) == 1
}

func removeDuplicates(values []strictjson.Raw) []strictjson.Raw {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(values), func(value strictjson.Raw) bool {
		isDuplicate := seen[string(value)]
		seen[string(value)] = true
		return isDuplicate
	})
}

// DescribeRepairs formats the repairs of one schema as one short line.
func DescribeRepairs(repairs []string) string {
	const maxListedRepairs = 3
	text := strings.Join(repairs[:min(len(repairs), maxListedRepairs)], "; ")
	if len(repairs) > maxListedRepairs {
		text += "; and " + strconv.Itoa(len(repairs)-maxListedRepairs) + " more"
	}
	return "not a valid JSON Schema, so it was repaired: " + text
}
