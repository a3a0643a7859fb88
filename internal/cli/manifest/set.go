package manifest

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// Set holds the objects that were loaded, in the order of their files. FindProblems and
// LocateProblems are not safe for concurrent use.
type Set struct {
	Servers     []v1alpha1.ToolServer
	Permissions []v1alpha1.ToolPermission
	Roles       []v1alpha1.AgentRole
	Guardrails  []v1alpha1.ToolGuardrail

	ClusterServers     []v1alpha1.ClusterToolServer
	ClusterPermissions []v1alpha1.ClusterToolPermission
	// Secrets have their stringData merged into data.
	Secrets    []corev1.Secret
	Namespaces []corev1.Namespace
	// GuardrailsHidden is set if the objects are from a cluster in which the user may not list guardrails.
	GuardrailsHidden bool
	// UnknownFields and UnavailablePermissions are keyed by namespace, which is "" for the cluster kinds. They and the
	// next two fields are set only for objects from a cluster, and have the same meaning as in policy.Objects.
	UnknownFields          map[string]policy.UnknownFields
	UnavailablePermissions map[string][]string
	UnreadableGuardrails   []string
	ClusterUnknownFields   policy.UnknownFields
	// OmitsNamespace is set if some object has no metadata.namespace, and NamesNamespace if some object has one.
	OmitsNamespace, NamesNamespace bool

	sources map[objectKey]objectSource
	locator locator
}

// Len counts the objects that hold policy.
func (s *Set) Len() int {
	return len(s.Servers) + len(s.Permissions) + len(s.Roles) + len(s.Guardrails) +
		len(s.ClusterServers) + len(s.ClusterPermissions)
}

// GetSecret returns a Secret, or nil.
func (s *Set) GetSecret(namespace, name string) *corev1.Secret {
	for i := range s.Secrets {
		if secret := &s.Secrets[i]; secret.Namespace == namespace && secret.Name == name {
			return secret
		}
	}
	return nil
}

// GetObjects returns a namespace's objects, merged with the cluster objects that they use, and the guardrails that
// select it. A namespace with no Namespace object has only the kubernetes.io/metadata.name label.
func (s *Set) GetObjects(namespace string) policy.Objects { return s.BuildIndex()(namespace) }

// BuildUnmergedIndex is BuildIndex with the cluster objects kept apart, as they are stored.
func (s *Set) BuildUnmergedIndex() func(namespace string) policy.Objects {
	servers := groupByNamespace(s.Servers)
	permissions := groupByNamespace(s.Permissions)
	roles := groupByNamespace(s.Roles)
	namespaceLabels := map[string]map[string]string{}
	for i := range s.Namespaces {
		namespaceLabels[s.Namespaces[i].Name] = s.Namespaces[i].Labels
	}
	return func(namespace string) policy.Objects {
		allLabels := labels.Merge(namespaceLabels[namespace], labels.Set{corev1.LabelMetadataName: namespace})
		objects := policy.Objects{
			Servers:                servers[namespace],
			Permissions:            permissions[namespace],
			Roles:                  roles[namespace],
			Guardrails:             policy.SelectGuardrails(s.Guardrails, allLabels),
			UnknownFields:          s.UnknownFields[namespace],
			UnavailablePermissions: s.UnavailablePermissions[namespace],
			ClusterObjects:         s.GetClusterObjects(),
		}
		objects.NamespaceLabels = allLabels
		objects.SelectPermissions(s.ClusterPermissions)
		for _, guardrail := range objects.Guardrails {
			if slices.Contains(s.UnreadableGuardrails, guardrail.Name) {
				objects.UnreadableGuardrails = append(objects.UnreadableGuardrails, guardrail.Name)
			}
		}
		return objects
	}
}

func groupByNamespace[T any, P interface {
	*T
	object
}](objects []T) map[string][]T {
	groups := map[string][]T{}
	for i := range objects {
		namespace := P(&objects[i]).GetNamespace()
		groups[namespace] = append(groups[namespace], objects[i])
	}
	return groups
}

// ListNamespaceNames returns each namespace that has an object or is one, sorted.
func (s *Set) ListNamespaceNames() []string {
	names := slices.Collect(maps.Keys(groupByNamespace(s.Servers)))
	names = slices.AppendSeq(names, maps.Keys(groupByNamespace(s.Permissions)))
	names = slices.AppendSeq(names, maps.Keys(groupByNamespace(s.Roles)))
	names = slices.AppendSeq(names, maps.Keys(groupByNamespace(s.Secrets)))
	for i := range s.Namespaces {
		names = append(names, s.Namespaces[i].Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ListRoleNamespaces returns the namespaces that have an AgentRole, sorted.
func (s *Set) ListRoleNamespaces() []string {
	return slices.Sorted(maps.Keys(groupByNamespace(s.Roles)))
}

// FindProblems returns what admission would reject or warn about, by file and line.
func (s *Set) FindProblems() []LocatedProblem {
	problems := s.findClusterProblems()
	objects := s.BuildUnmergedIndex()
	checkers := map[string]*policy.Checker{}
	getChecker := func(namespace string) *policy.Checker {
		if checkers[namespace] == nil {
			checkers[namespace] = policy.NewChecker(objects(namespace))
		}
		return checkers[namespace]
	}
	for i := range s.Servers {
		server := &s.Servers[i]
		checker := getChecker(server.Namespace)
		found := append(checker.CheckServer(server), checker.FindDuplicateTools(server)...)
		problems = append(problems, s.LocateProblems(KindServer, server.Namespace, server.Name, found...)...)
	}
	for i := range s.Permissions {
		permission := &s.Permissions[i]
		found := getChecker(permission.Namespace).CheckPermission(permission)
		located := s.LocateProblems(KindPermission, permission.Namespace, permission.Name, found...)
		problems = append(problems, located...)
	}
	for i := range s.Roles {
		role := &s.Roles[i]
		found := getChecker(role.Namespace).CheckRole(role)
		problems = append(problems, s.LocateProblems(KindRole, role.Namespace, role.Name, found...)...)
	}
	for i := range s.Guardrails {
		found := policy.CheckGuardrail(&s.Guardrails[i])
		problems = append(problems, s.LocateProblems(KindGuardrail, "", s.Guardrails[i].Name, found...)...)
	}
	SortProblems(problems)
	return problems
}

// SortProblems orders problems by file and line.
func SortProblems(problems []LocatedProblem) {
	slices.SortStableFunc(problems, func(a, b LocatedProblem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Field, b.Field))
	})
}

// LocateProblems adds file positions to the problems of one object. An object that is not from a file has none.
func (s *Set) LocateProblems(kind, namespace, name string, problems ...policy.Problem) []LocatedProblem {
	source := s.sources[objectKey{kind: kind, namespace: namespace, name: name}]
	source.object = kind + "/" + name
	return s.locator.locateProblems(source, problems)
}
