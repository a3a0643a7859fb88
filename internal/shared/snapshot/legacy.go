package snapshot

import (
	_ "embed"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

// legacyFieldList has a line for each spec field that a legacy sidecar knows: its path, and the values
// of an enumeration. It describes a released program, so it never changes.
//
//go:embed legacy_fields.txt
var legacyFieldList string

type legacyField struct {
	values      []string
	hasChildren bool
}

var getLegacyFields = sync.OnceValue(func() map[string]*legacyField {
	fields := map[string]*legacyField{}
	for line := range strings.Lines(legacyFieldList) {
		words := strings.Fields(line)
		fields[words[0]] = &legacyField{values: words[1:]}
		if parent := fields[words[0][:strings.LastIndex(words[0], ".")]]; parent != nil {
			parent.hasChildren = true
		}
	}
	return fields
})

// Downgrade returns the snapshot for a sidecar that lacks feedapi.FeatureRestrictions. That sidecar
// enforces it at least as strictly as a current one does snapshot. Its Version differs if it may deny more.
func (b *Builder) Downgrade(snapshot *feedapi.Snapshot) *feedapi.Snapshot {
	// The specs keep their newer fields until they are compiled, since an ignorable one can make a spec valid.
	objects := snapshot.Objects
	marked, hasNewerFields := pruneForLegacy(objects)
	objects.UnknownFields, objects.UnreadableGuardrails = marked.UnknownFields, marked.UnreadableGuardrails
	objects, isStricter := policy.Downgrade(snapshot.Agent, objects)
	objects, _ = pruneForLegacy(objects)
	// What is still marked grants nothing, and Downgrade has denied the calls that it could restrict.
	objects.UnknownFields = policy.UnknownFields{}
	downgraded := *snapshot
	downgraded.Objects = objects
	downgraded.Credentials = map[string]feedapi.Credential{}
	for i := range objects.Permissions {
		name := objects.Permissions[i].Name
		downgraded.Credentials[name] = snapshot.Credentials[name]
	}
	if hasNewerFields || isStricter {
		downgraded.Version = computeDigest("legacy", snapshot.Version)
	}
	return &downgraded
}

// pruneForLegacy returns the objects as a current sidecar would decode them if it knew only the legacy fields.
func pruneForLegacy(objects policy.Objects) (pruned policy.Objects, hasNewerFields bool) {
	pruned = policy.Objects{
		UnreadableGuardrails:   slices.Clone(objects.UnreadableGuardrails),
		UnknownFields:          objects.UnknownFields.Clone(),
		UnavailablePermissions: objects.UnavailablePermissions,
	}
	// prune reports whether it changed spec. A changed copy must lose its UID, by which its EncodedObject is cached.
	pruneSpec := func(kind, name string, spec any, unknown *map[string]policy.FieldPaths) bool {
		prunedPaths := pruneValue(reflect.ValueOf(spec), kind, "")
		paths := prunedPaths.RemoveIgnorablePaths(kind, policy.IgnorableFields)
		policy.AddUnknownFields(unknown, name, paths)
		hasNewerFields = hasNewerFields || len(paths) > 0
		return len(prunedPaths) > 0
	}
	for _, object := range objects.Servers {
		spec := object.Spec.DeepCopy()
		if pruneSpec(feedapi.KindServer, object.Name, spec, &pruned.UnknownFields.Servers) {
			object = v1alpha1.ToolServer{Name: object.Name, Spec: *spec}
		}
		pruned.Servers = append(pruned.Servers, object)
	}
	for _, object := range objects.Permissions {
		spec := object.Spec.DeepCopy()
		if pruneSpec(feedapi.KindPermission, object.Name, spec, &pruned.UnknownFields.Permissions) {
			object = v1alpha1.ToolPermission{Name: object.Name, Spec: *spec}
		}
		pruned.Permissions = append(pruned.Permissions, object)
	}
	for _, object := range objects.Roles {
		spec := object.Spec.DeepCopy()
		// Of spec.confirmation, only a ttl below the default is a restriction.
		ttl := policy.NewHoldSettings(spec.Confirmation).TTL
		isIgnorable := spec.Confirmation != nil && ttl >= policy.DefaultHoldTTL
		if isIgnorable {
			spec.Confirmation = nil
		}
		if pruneSpec(feedapi.KindRole, object.Name, spec, &pruned.UnknownFields.Roles) || isIgnorable {
			object = v1alpha1.AgentRole{Name: object.Name, Spec: *spec}
		}
		pruned.Roles = append(pruned.Roles, object)
	}
	var guardrailFields map[string]policy.FieldPaths
	for _, object := range objects.Guardrails {
		spec := object.Spec.DeepCopy()
		if pruneSpec(feedapi.KindGuardrail, object.Name, spec, &guardrailFields) {
			object = v1alpha1.ToolGuardrail{Name: object.Name, Spec: *spec}
		}
		if len(guardrailFields[object.Name]) > 0 {
			pruned.UnreadableGuardrails = append(pruned.UnreadableGuardrails, object.Name)
		} else {
			pruned.Guardrails = append(pruned.Guardrails, object)
		}
	}
	return pruned, hasNewerFields
}

// pruneValue clears the fields of value that a legacy sidecar does not know. It returns their paths, and
// those of unknown enumeration values. key is value's key in getLegacyFields, and path its path in the spec.
func pruneValue(value reflect.Value, key, path string) (unknown policy.FieldPaths) {
	field := getLegacyFields()[key]
	if field != nil && !field.hasChildren && len(field.values) == 0 {
		if !strings.HasPrefix(key, feedapi.KindServer+".") && mayReadNamespaceLabels(value) {
			return policy.FieldPaths{path}
		}
		return nil
	}
	switch value.Kind() {
	case reflect.Pointer:
		return pruneValue(value.Elem(), key, path)
	case reflect.Slice:
		for i := range value.Len() {
			unknown = append(unknown, pruneValue(value.Index(i), key, fmt.Sprintf("%s[%d]", path, i))...)
		}
	case reflect.Map:
		for _, name := range value.MapKeys() {
			item := reflect.New(value.Type().Elem()).Elem()
			item.Set(value.MapIndex(name))
			unknown = append(unknown, pruneValue(item, key, path+"."+name.String())...)
			value.SetMapIndex(name, item)
		}
	case reflect.Struct:
		return pruneStruct(value, key, path)
	case reflect.String:
		if !slices.Contains(field.values, value.String()) {
			return policy.FieldPaths{path}
		}
	}
	return unknown
}

// mayReadNamespaceLabels reports whether a string, or one in a list, may read the CEL variable
// agent.namespaceLabels. A legacy sidecar cannot compile that, and would drop the object with its restrictions.
func mayReadNamespaceLabels(value reflect.Value) bool {
	if value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.String {
		for i := range value.Len() {
			if mayReadNamespaceLabels(value.Index(i)) {
				return true
			}
		}
	}
	return value.Kind() == reflect.String && strings.Contains(value.String(), "namespaceLabels")
}

func pruneStruct(value reflect.Value, key, path string) (unknown policy.FieldPaths) {
	for field, member := range value.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		memberKey := key + "." + name
		memberPath := strings.TrimPrefix(path+"."+name, ".")
		switch {
		case member.IsZero():
		case field.Anonymous:
			unknown = append(unknown, pruneStruct(member, key, path)...)
		case getLegacyFields()[memberKey] == nil:
			unknown = append(unknown, memberPath)
			member.SetZero()
		default:
			unknown = append(unknown, pruneValue(member, memberKey, memberPath)...)
		}
	}
	return unknown
}
