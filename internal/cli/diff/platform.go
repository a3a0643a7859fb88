package diff

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
)

func listClusterPermissionNames(set *manifest.Set) []string {
	return slices.Collect(maps.Keys(indexByName(set.ClusterPermissions)))
}

// listClusterTimes is listComparisonTimes for the cluster permissions.
func listClusterTimes(now time.Time, before, after *manifest.Set) []time.Time {
	return listComparisonTimes(now, policy.Objects{ClusterObjects: before.GetClusterObjects()},
		policy.Objects{ClusterObjects: after.GetClusterObjects()})
}

// compareClusterPermission compares what a role that lists only the permission name would grant. Any selected
// namespace can write that role, whether or not it is among the files.
func compareClusterPermission(changes *changeCollector, name string, before, after *policyVersion) {
	compile := func(v *policyVersion) *agentAccess {
		agent := policy.Agent{Namespace: "any", ServiceAccount: "any"}
		role := v1alpha1.AgentRole{Name: "any"}
		role.Spec.ServiceAccounts, role.Spec.ClusterPermissions = []string{agent.ServiceAccount}, []string{name}
		objects := policy.Objects{ClusterObjects: v.cluster, Roles: []v1alpha1.AgentRole{role}, Time: v.now}
		return buildAgentAccess(simulate.Compile(agent, policy.MergeClusterObjects(objects)))
	}
	compareAgent(changes, compile(before), compile(after))
	old := indexByName(before.cluster.ClusterPermissions)[name]
	current := indexByName(after.cluster.ClusterPermissions)[name]
	if current == nil {
		return
	}
	hasServer := indexByName(after.cluster.ClusterServers)[current.Spec.Server] != nil
	if !hasServer && (old == nil || !isEqual(old.Spec, current.Spec)) {
		changes.add(Unproven, "ClusterToolPermission "+name,
			"changes, and its ClusterToolServer %s is not among the files", current.Spec.Server)
	}
	selector := metav1.FormatLabelSelector(current.Spec.NamespaceSelector)
	switch {
	case old == nil:
		changes.add(Wider, "namespaceSelector", "is %s", describeSelector(selector))
	case !isSelectorWithin(current.Spec.NamespaceSelector, old.Spec.NamespaceSelector):
		changes.add(Wider, "namespaceSelector", "may select more namespaces: it changes from %s to %s",
			describeSelector(metav1.FormatLabelSelector(old.Spec.NamespaceSelector)), describeSelector(selector))
	case !isSelectorWithin(old.Spec.NamespaceSelector, current.Spec.NamespaceSelector):
		changes.add(Narrower, "namespaceSelector", "is now %s", selector)
	}
}

// describeSelector takes the result of metav1.FormatLabelSelector, which is <none> for an empty selector.
func describeSelector(selector string) string {
	return strings.Replace(selector, "<none>", "{} (every namespace)", 1)
}

// isSelectorWithin reports whether inner has every requirement of outer, and so selects no other namespace.
func isSelectorWithin(inner, outer *metav1.LabelSelector) bool {
	innerSelector, innerErr := metav1.LabelSelectorAsSelector(inner)
	outerSelector, outerErr := metav1.LabelSelectorAsSelector(outer)
	if innerErr != nil || outerErr != nil {
		return false
	}
	innerRequirements, _ := innerSelector.Requirements()
	outerRequirements, _ := outerSelector.Requirements()
	return !slices.ContainsFunc(outerRequirements, func(required labels.Requirement) bool {
		return !slices.ContainsFunc(innerRequirements, required.Equal)
	})
}

// compareUnusedClusterServers reports changed ClusterToolServers that no permission among the files names.
func compareUnusedClusterServers(changes *changeCollector, before, after policy.ClusterObjects) {
	oldServers := indexByName(before.ClusterServers)
	for _, server := range after.ClusterServers {
		isUsed := slices.ContainsFunc(after.ClusterPermissions, func(permission v1alpha1.ClusterToolPermission) bool {
			return permission.Spec.Server == server.Name
		})
		if old := oldServers[server.Name]; !isUsed && (old == nil || !isEqual(old.Spec, server.Spec)) {
			changes.add(Unproven, "ClusterToolServer "+server.Name,
				"changes, and any permissions that use it are not among the files")
		}
	}
}

// compareClusterAccess reports what a namespace's labels and roles change about its use of cluster objects. before
// and after are not merged.
func compareClusterAccess(changes *changeCollector, before, after policy.Objects) {
	for i := range after.ClusterPermissions {
		if permission := &after.ClusterPermissions[i]; !policy.SelectsNamespace(permission, before.NamespaceLabels) {
			changes.add(Wider, "ClusterToolPermission "+permission.Name, "selects the namespace, whose labels change")
		}
	}
	for i := range before.ClusterPermissions {
		if permission := &before.ClusterPermissions[i]; !policy.SelectsNamespace(permission, after.NamespaceLabels) {
			changes.add(Narrower, "ClusterToolPermission "+permission.Name,
				"no longer selects the namespace, whose labels change")
		}
	}
	for _, key := range listChangedLabels(before, after) {
		changes.add(Wider, "label "+key, "changes from %q to %q, and policy may read it as agent.namespaceLabels",
			before.NamespaceLabels[key], after.NamespaceLabels[key])
	}
	// A Namespace that is not among the files may have any labels, so only a selected permission has been compared.
	oldRoles, selected := indexByName(before.Roles), indexByName(after.ClusterPermissions)
	for _, role := range after.Roles {
		for _, name := range role.Spec.ClusterPermissions {
			if selected[name] == nil && !role.Spec.Suspend && !wasListedBefore(oldRoles[role.Name], role, name) {
				changes.add(Unproven, "AgentRole "+role.Name, "changes, and its ClusterToolPermission %s, "+
					"or a Namespace that it selects, is not among the files", name)
			}
		}
	}
}

// wasListedBefore is wasGrantedBefore for a cluster permission.
func wasListedBefore(old *v1alpha1.AgentRole, role v1alpha1.AgentRole, permission string) bool {
	if old == nil {
		return false
	}
	previous := *old
	previous.Spec.Permissions, previous.Spec.ClusterPermissions = old.Spec.ClusterPermissions, nil
	role.Spec.ClusterPermissions = nil
	return wasGrantedBefore(&previous, role, permission)
}

// labelReadPattern matches each use of agent.namespaceLabels in JSON, with its key if that is a literal index.
var labelReadPattern = regexp.MustCompile(`namespaceLabels(?:\[\??'([\w./-]+)'\])?`)

// listChangedLabels returns the sorted keys of the namespace's changed labels that an object of after may read.
func listChangedLabels(before, after policy.Objects) []string {
	keys := slices.Sorted(maps.Keys(labels.Merge(before.NamespaceLabels, after.NamespaceLabels)))
	keys = slices.DeleteFunc(keys, func(key string) bool {
		oldValue, wasSet := before.NamespaceLabels[key]
		newValue, isSet := after.NamespaceLabels[key]
		return wasSet == isSet && oldValue == newValue
	})
	if len(keys) == 0 {
		return nil
	}
	text := formatJSON([]any{after.Servers, after.ClusterServers, after.Permissions, after.ClusterPermissions,
		after.Roles, after.Guardrails})
	reads := labelReadPattern.FindAllStringSubmatch(text, -1)
	return slices.DeleteFunc(keys, func(key string) bool {
		return !slices.ContainsFunc(reads, func(read []string) bool { return read[1] == "" || read[1] == key })
	})
}

// buildAgentAccess is newAgentAccess with each binding of a cluster permission linked to the tenant's role.
func buildAgentAccess(agent *simulate.Agent) *agentAccess {
	access := newAgentAccess(agent)
	bindings := slices.Clone(access.bindings)
	for _, paths := range access.inactivePaths {
		for _, path := range paths {
			bindings = append(bindings, path.binding)
		}
	}
	for _, binding := range bindings {
		if name := policy.GetAgentRoleName(binding.name); name != binding.name && binding.tenant == nil {
			binding.tenant = newRoleBinding(name, &indexByName(agent.Objects.Roles)[name].Spec)
		}
	}
	return access
}

// includesCallersOf reports whether binding applies to every caller that other applies to.
func (binding *roleBinding) includesCallersOf(other *roleBinding) bool {
	if binding.tenant != nil && !binding.tenant.includesCallersOf(other) {
		return false
	}
	return binding.includesUsersOf(other) || other.tenant != nil && binding.includesUsersOf(other.tenant)
}
