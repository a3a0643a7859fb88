package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The kinds that hold policy.
const (
	KindServer     = "ToolServer"
	KindPermission = "ToolPermission"
	KindRole       = "AgentRole"
	KindGuardrail  = "ToolGuardrail"

	KindClusterServer     = "ClusterToolServer"
	KindClusterPermission = "ClusterToolPermission"
)

type object interface {
	metav1.Object
	runtime.Object
}

// kindLoader describes how to load one kind of object.
type kindLoader struct {
	clusterScoped bool
	// loadSchema is nil for a built-in kind.
	loadSchema func() (*crdSchema, error)
	// appendObject adds an empty object to a Set, and returns it.
	appendObject func(*Set) object
}

var policyKinds = map[string]*kindLoader{
	KindServer: {
		loadSchema:   newSchemaLoader("toolservers"),
		appendObject: func(s *Set) object { return appendZero(&s.Servers) },
	},
	KindPermission: {
		loadSchema:   newSchemaLoader("toolpermissions"),
		appendObject: func(s *Set) object { return appendZero(&s.Permissions) },
	},
	KindClusterServer: {
		loadSchema:    newSchemaLoader("clustertoolservers"),
		appendObject:  func(s *Set) object { return appendZero(&s.ClusterServers) },
		clusterScoped: true,
	},
	KindClusterPermission: {
		loadSchema:    newSchemaLoader("clustertoolpermissions"),
		appendObject:  func(s *Set) object { return appendZero(&s.ClusterPermissions) },
		clusterScoped: true,
	},
	KindRole: {
		loadSchema:   newSchemaLoader("agentroles"),
		appendObject: func(s *Set) object { return appendZero(&s.Roles) },
	},
	KindGuardrail: {
		loadSchema:    newSchemaLoader("toolguardrails"),
		appendObject:  func(s *Set) object { return appendZero(&s.Guardrails) },
		clusterScoped: true,
	},
}

var coreKinds = map[string]*kindLoader{
	"Secret":    {appendObject: func(s *Set) object { return appendZero(&s.Secrets) }},
	"Namespace": {appendObject: func(s *Set) object { return appendZero(&s.Namespaces) }, clusterScoped: true},
}

func appendZero[T any](list *[]T) *T {
	*list = append(*list, *new(T))
	return &(*list)[len(*list)-1]
}

type objectKey struct{ kind, namespace, name string }

func (p *parser) loadObject(
	source objectSource, raw []byte, fields map[string]any, header typeHeader, loader *kindLoader,
) {
	source.object = header.kind
	if metadata, _ := fields["metadata"].(map[string]any); metadata["name"] != nil {
		source.object = fmt.Sprintf("%s/%v", header.kind, metadata["name"])
	}
	if problems := loader.checkSchema(header.kind, fields); len(problems) > 0 {
		p.addProblems(source, problems...)
		return
	}
	loaded := loader.appendObject(p.set)
	if problems := decodeStrict(raw, loaded); len(problems) > 0 {
		p.addProblems(source, problems...)
		return
	}
	loaded.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(header.apiVersion, header.kind))
	if loader.clusterScoped {
		loaded.SetNamespace("")
	} else if loaded.GetNamespace() == "" {
		loaded.SetNamespace(cmp.Or(p.namespace, metav1.NamespaceDefault))
		p.set.OmitsNamespace = true
	} else {
		p.set.NamesNamespace = true
	}
	metadataErrors := apivalidation.ValidateObjectMetaAccessor(
		loaded, !loader.clusterScoped, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	p.addProblems(source, convertFieldErrors(metadataErrors)...)
	normalizeObject(loaded)

	key := objectKey{kind: header.kind, namespace: loaded.GetNamespace(), name: loaded.GetName()}
	if first, isDuplicate := p.set.sources[key]; isDuplicate {
		position := p.set.locator.findPosition(first, "metadata.name")
		p.addProblems(source, policy.Problem{
			Field: "metadata.name", Message: "is already defined at " + position.String(),
		})
		return
	}
	p.set.sources[key] = source
}

func (loader *kindLoader) checkSchema(name string, fields map[string]any) []policy.Problem {
	if loader.loadSchema == nil {
		return nil
	}
	crd, err := loader.loadSchema()
	if err != nil {
		return []policy.Problem{{Message: "cannot read the embedded CRD: " + err.Error()}}
	}
	delete(fields, "status")
	return crd.validateObject(name, fields)
}

// decodeStrict also covers what no CRD describes: metadata, and the built-in kinds.
func decodeStrict(raw []byte, target object) []policy.Problem {
	unknown, err := kjson.UnmarshalStrict(raw, target)
	if err != nil {
		return []policy.Problem{{Field: parseTypeErrorField(err), Message: strings.TrimPrefix(err.Error(), "json: ")}}
	}
	var problems []policy.Problem
	for _, err := range unknown {
		problem := policy.Problem{Message: err.Error()}
		if failure := kjson.FieldError(nil); errors.As(err, &failure) {
			problem = policy.Problem{
				Field: failure.FieldPath(), Message: "unknown field" + suggestFieldName(failure.FieldPath(), target),
			}
		}
		problems = append(problems, problem)
	}
	return problems
}

func parseTypeErrorField(err error) string {
	_, after, _ := strings.Cut(err.Error(), "Go struct field ")
	path, _, _ := strings.Cut(after, " ")
	_, path, _ = strings.Cut(path, ".")
	return path
}

func suggestFieldName(path string, target object) string {
	parent := reflect.TypeOf(target).Elem()
	if name, ok := strings.CutPrefix(path, "metadata."); ok {
		path = name
		parent = reflect.TypeFor[metav1.ObjectMeta]()
	}
	var known []string
	for member := range parent.Fields() {
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		known = append(known, name)
	}
	return textutil.FormatSuggestion(path, known)
}

// normalizeObject clears the status and merges a Secret's stringData, as the API server does on creation.
func normalizeObject(loaded object) {
	switch loaded := loaded.(type) {
	case *v1alpha1.ToolServer:
		loaded.Status = v1alpha1.ToolServerStatus{}
	case *v1alpha1.ToolPermission:
		loaded.Status = v1alpha1.ToolPermissionStatus{}
	case *v1alpha1.AgentRole:
		loaded.Status = v1alpha1.AgentRoleStatus{}
	case *v1alpha1.ToolGuardrail:
		loaded.Status = v1alpha1.ToolGuardrailStatus{}
	case *v1alpha1.ClusterToolServer:
		loaded.Status = v1alpha1.ToolServerStatus{}
	case *v1alpha1.ClusterToolPermission:
		loaded.Status = v1alpha1.ClusterToolPermissionStatus{}
	case *corev1.Secret:
		if loaded.Data == nil {
			loaded.Data = map[string][]byte{}
		}
		for key, value := range loaded.StringData {
			loaded.Data[key] = []byte(value)
		}
		loaded.StringData = nil
	}
}
