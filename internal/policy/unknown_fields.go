package policy

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

// UnknownFields has, by object name, the paths of the spec's fields that the reader does not know.
// Each may be a restriction, so its object grants nothing, and the calls that it could cover are denied.
//
// A new API field must therefore restrict only the calls that the part around it already names: a
// tool of a catalog, a rule's tools, a limit's tools, or, at the top of a spec, all that the object names.
type UnknownFields struct {
	Servers     map[string]FieldPaths `json:"servers,omitempty"`
	Permissions map[string]FieldPaths `json:"permissions,omitempty"`
	Roles       map[string]FieldPaths `json:"roles,omitempty"`
}

// IsZero reports whether every field is known.
func (u UnknownFields) IsZero() bool { return len(u.Servers)+len(u.Permissions)+len(u.Roles) == 0 }

// Clone returns a copy with maps of its own.
func (u UnknownFields) Clone() UnknownFields {
	return UnknownFields{
		Servers:     maps.Clone(u.Servers),
		Permissions: maps.Clone(u.Permissions),
		Roles:       maps.Clone(u.Roles),
	}
}

// AddUnknownFields adds paths to the entry of an object in one of the maps of UnknownFields.
func AddUnknownFields(byName *map[string]FieldPaths, name string, paths FieldPaths) {
	if len(paths) == 0 {
		return
	}
	if *byName == nil {
		*byName = map[string]FieldPaths{}
	}
	(*byName)[name] = slices.Concat((*byName)[name], paths)
}

// FieldPaths are relative to a spec, such as rules[0].redact.
type FieldPaths []string

// Undecodable is the path that stands for a spec of which any part may be missing.
const Undecodable = "*"

// IgnorableFields are those that only grant, or that no sidecar reads. A sidecar that does not know
// one enforces the rest of its object. Each is the kind, a dot, and the path without indexes.
var IgnorableFields = []string{
	"AgentRole.clusterPermissions",
	"ToolPermission.credential.kubernetes.allowSidecarBypass",
	"ToolPermission.endpoints",
	"ToolPermission.frameworkTools",
	"ToolServer.allowedFields",
}

var listIndexPattern = regexp.MustCompile(`\[\d+\]`)

// RemoveIgnorablePaths returns the paths of an object of a kind that are not among ignorable, which has the
// form of IgnorableFields.
func (f FieldPaths) RemoveIgnorablePaths(kind string, ignorable []string) FieldPaths {
	return slices.DeleteFunc(slices.Clone(f), func(path string) bool {
		return slices.Contains(ignorable, kind+"."+listIndexPattern.ReplaceAllString(path, ""))
	})
}

// maxStrictErrors is the number of unknown fields after which kjson stops reporting them.
const maxStrictErrors = 100

// DecodeSpec decodes as much of data as it can into spec, and returns the paths of the rest.
func DecodeSpec(data []byte, spec any) FieldPaths {
	problems, err := kjson.UnmarshalStrict(data, spec, kjson.DisallowUnknownFields)
	if err != nil || len(problems) >= maxStrictErrors {
		return FieldPaths{Undecodable}
	}
	var paths FieldPaths
	for _, problem := range problems {
		var field kjson.FieldError
		if !errors.As(problem, &field) {
			return FieldPaths{Undecodable}
		}
		paths = append(paths, field.FieldPath())
	}
	return paths
}

// DecodeObject is DecodeSpec for a whole object. It ignores unknown fields outside the spec.
func DecodeObject(data []byte, object any) (paths FieldPaths) {
	for _, path := range DecodeSpec(data, object) {
		if inSpec, found := strings.CutPrefix(path, "spec."); found || path == Undecodable {
			paths = append(paths, inSpec)
		}
	}
	return paths
}

func isPathWithin(path, part string) bool {
	rest, found := strings.CutPrefix(path, part)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// hasPathIn reports whether some path is part, or is below it.
func (f FieldPaths) hasPathIn(part string) bool {
	return slices.ContainsFunc(f, func(path string) bool { return isPathWithin(path, part) })
}

// hasPathOutside reports whether some path is within none of parts.
func (f FieldPaths) hasPathOutside(parts ...string) bool {
	return slices.ContainsFunc(f, func(path string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return isPathWithin(path, part) })
	})
}

// listInvalidFields returns the paths of the Invalid problems.
func (r *problemReport) listInvalidFields() (paths FieldPaths) {
	for _, problem := range r.problems {
		if problem.Severity == Invalid {
			paths = append(paths, strings.TrimPrefix(problem.Field, "spec."))
		}
	}
	return paths
}
