package manifest

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apimachinery/pkg/util/validation/field"
	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"

	v1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/config/crd"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// crdSchema checks objects against a generated CRD, with the API server's own validators.
type crdSchema struct {
	structure *structural.Structural
	openAPI   *spec.Schema
}

// newSchemaLoader returns a function that parses the CRD of the resource plural on its first call.
func newSchemaLoader(plural string) func() (*crdSchema, error) {
	return sync.OnceValues(func() (*crdSchema, error) {
		text, err := crd.Bases.ReadFile("bases/" + v1alpha1.GroupVersion.Group + "_" + plural + ".yaml")
		if err != nil {
			return nil, err
		}
		var definition v1.CustomResourceDefinition
		if err := yaml.Unmarshal(text, &definition); err != nil {
			return nil, err
		}
		var internal apiextensions.JSONSchemaProps
		err = apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(
			definition.Spec.Versions[0].Schema.OpenAPIV3Schema, &internal, nil)
		if err != nil {
			return nil, err
		}
		structure, err := structural.NewStructural(&internal)
		if err != nil {
			return nil, err
		}
		return &crdSchema{structure: structure, openAPI: structure.ToKubeOpenAPI()}, nil
	})
}

// validateObject returns the problems of the first stage that has any, because later stages assume the earlier.
func (s *crdSchema) validateObject(kind string, object map[string]any) []policy.Problem {
	var problems []policy.Problem
	walkSchema(nil, s.structure, object, func(path *field.Path, schema *structural.Structural, value any) {
		problems = append(problems, checkMembers(kind, path, schema, value)...)
	})
	if len(problems) > 0 {
		return problems
	}
	for _, err := range validate.NewSchemaValidator(s.openAPI, nil, "", strfmt.Default).Validate(object).Errors {
		problems = append(problems, convertSchemaError(err))
	}
	problems = append(problems, convertFieldErrors(listtype.ValidateListSetsAndMaps(nil, s.structure, object))...)
	if len(problems) > 0 {
		return problems
	}
	walkSchema(nil, s.structure, object, func(path *field.Path, schema *structural.Structural, value any) {
		problems = append(problems, checkRules(path, schema, value)...)
	})
	return problems
}

// walkSchema visits each value that the schema describes, parents first.
func walkSchema(
	path *field.Path, schema *structural.Structural, value any, visit func(*field.Path, *structural.Structural, any),
) {
	visit(path, schema, value)
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			memberPath, member := getMemberSchema(path, schema, name)
			if member != nil && memberPath.String() != "metadata" {
				walkSchema(memberPath, member, value[name], visit)
			}
		}
	case []any:
		for i := 0; i < len(value) && schema.Items != nil; i++ {
			walkSchema(path.Index(i), schema.Items, value[i], visit)
		}
	}
}

func getMemberSchema(
	path *field.Path, schema *structural.Structural, name string,
) (*field.Path, *structural.Structural) {
	if property, ok := schema.Properties[name]; ok {
		return path.Child(name), &property
	}
	if schema.AdditionalProperties != nil {
		return path.Key(name), schema.AdditionalProperties.Structural
	}
	return path.Child(name), nil
}

// nullableFieldPattern matches the fields whose omission allows nothing more. The API server drops any
// null, which for another field, such as a `paths:` with no list, would remove a restriction.
var nullableFieldPattern = regexp.MustCompile(`^(` +
	`(Cluster)?ToolServer spec\.(tools|headers|delegate|timeout|caBundle|tools\[\d+\]\.description)` +
	`|(Cluster)?ToolPermission spec\.(rules|mode|mcp|mcp\.\w+|rules\[\d+\]\.message)` +
	`|AgentRole spec\.(permissions|clusterPermissions|egress|attributes)` +
	`|ToolGuardrail spec\.(namespaceSelector|rules\[\d+\]\.message))$`)

// checkMembers reports an object's unknown and null fields, and deletes the nulls that nullableFieldPattern allows.
func checkMembers(kind string, path *field.Path, schema *structural.Structural, value any) []policy.Problem {
	object, _ := value.(map[string]any)
	if schema.XPreserveUnknownFields || schema.Type != "object" {
		return nil
	}
	var problems []policy.Problem
	for name, value := range object {
		memberPath, member := getMemberSchema(path, schema, name)
		switch {
		case member == nil:
			known := slices.Sorted(maps.Keys(schema.Properties))
			problems = append(problems, policy.Problem{
				Field: memberPath.String(), Message: "unknown field" + textutil.FormatSuggestion(name, known),
			})
		case value != nil:
		case nullableFieldPattern.MatchString(kind + " " + memberPath.String()):
			delete(object, name)
		default:
			problems = append(problems, policy.Problem{
				Field:   memberPath.String(),
				Message: "has no value, so Kubernetes would drop it; give it one or remove it",
			})
		}
	}
	return problems
}

func convertSchemaError(err error) policy.Problem {
	var failure *openapierrors.Validation
	if !errors.As(err, &failure) {
		// A number that is too large for its format is reported as "... in FIELD".
		message, path, _ := strings.Cut(err.Error(), " in spec.")
		return policy.Problem{Field: strings.TrimSuffix("spec."+path, "."), Message: message}
	}
	message := strings.TrimPrefix(failure.Error(), failure.Name+" in body ")
	if _, isBool := failure.Value.(bool); isBool || strings.HasSuffix(message, `string: "boolean"`) {
		message += "; YAML reads yes, no, on and off as booleans unless they are quoted"
	}
	if text, ok := failure.Value.(string); ok && failure.Code() == openapierrors.EnumFailCode {
		allowed := make([]string, len(failure.Values))
		for i, value := range failure.Values {
			allowed[i] = fmt.Sprint(value)
		}
		hint := textutil.FormatSuggestion(text, allowed)
		message = fmt.Sprintf("%q is not one of %s%s", text, strings.Join(allowed, ", "), hint)
	}
	return policy.Problem{Field: strings.TrimPrefix(failure.Name, "."), Message: message}
}

func convertFieldErrors(list field.ErrorList) []policy.Problem {
	var problems []policy.Problem
	for _, err := range list {
		problems = append(problems, policy.Problem{Field: err.Field, Message: err.ErrorBody()})
	}
	return problems
}
