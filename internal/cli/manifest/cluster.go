package manifest

import (
	"slices"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// OperatorNamespace is the namespace in which manifests define the Secrets of ClusterToolPermissions.
const OperatorNamespace = "toolremit-system"

// GetClusterObjects returns every cluster object, whatever its selector is.
func (s *Set) GetClusterObjects() policy.ClusterObjects {
	return policy.ClusterObjects{
		ClusterServers:       s.ClusterServers,
		ClusterPermissions:   s.ClusterPermissions,
		ClusterUnknownFields: s.ClusterUnknownFields,
		OperatorNamespace:    OperatorNamespace,
	}
}

// BuildIndex returns a function that is equivalent to GetObjects, but groups the set by namespace only once.
func (s *Set) BuildIndex() func(namespace string) policy.Objects {
	getUnmerged := s.BuildUnmergedIndex()
	return func(namespace string) policy.Objects {
		objects := policy.MergeClusterObjects(getUnmerged(namespace))
		objects.UnavailablePermissions = slices.Concat(objects.UnavailablePermissions, s.UnavailablePermissions[""])
		return objects
	}
}

// ListAllServers returns the ToolServers, and then the ClusterToolServers as ToolServers.
func (s *Set) ListAllServers() []v1alpha1.ToolServer {
	return slices.Concat(s.Servers, new(s.GetClusterObjects()).ConvertAll().Servers)
}

// ListAllPermissions returns the ToolPermissions, and then the ClusterToolPermissions under the names cluster:NAME.
func (s *Set) ListAllPermissions() []v1alpha1.ToolPermission {
	return slices.Concat(s.Permissions, new(s.GetClusterObjects()).ConvertAll().Permissions)
}

// LocatePermissionProblems is LocateProblems for an element of ListAllPermissions.
func (s *Set) LocatePermissionProblems(
	permission *v1alpha1.ToolPermission, problems ...policy.Problem,
) []LocatedProblem {
	if name, isCluster := policy.ParseClusterPermissionName(permission.Name); isCluster {
		return s.LocateProblems(KindClusterPermission, "", name, problems...)
	}
	return s.LocateProblems(KindPermission, permission.Namespace, permission.Name, problems...)
}

func (s *Set) findClusterProblems() (problems []LocatedProblem) {
	checker := policy.NewClusterChecker(policy.Objects{ClusterObjects: s.GetClusterObjects()})
	for i := range s.ClusterServers {
		server := &s.ClusterServers[i]
		found := append(checker.CheckServer(server), checker.FindDuplicateTools(server)...)
		problems = append(problems, s.LocateProblems(KindClusterServer, "", server.Name, found...)...)
	}
	for i := range s.ClusterPermissions {
		permission := &s.ClusterPermissions[i]
		found := checker.CheckPermission(permission)
		problems = append(problems, s.LocateProblems(KindClusterPermission, "", permission.Name, found...)...)
	}
	return problems
}
