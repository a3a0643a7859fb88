package policy

import (
	"slices"
	"strings"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// bypassPrivilege is a set of RBAC permissions with which an agent can act without its sidecar.
type bypassPrivilege struct {
	group string
	// resources is nil for every resource of Toolremit's own group.
	resources []string
	verbs     []string
	effect    string
}

var (
	writeVerbs = []string{"create", "update", "patch"}
	// The API server authorizes a WebSocket upgrade as get, and a proxied request by its method.
	connectVerbs = []string{"get", "create", "update", "patch", "delete"}
)

var bypassPrivileges = []bypassPrivilege{
	{
		"", []string{"secrets"},
		[]string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"},
		"read Secrets, which the API server also returns from a write",
	},
	{"", []string{"pods/exec", "pods/attach"}, connectVerbs, "run commands in pods"},
	{"", []string{"pods/ephemeralcontainers"}, writeVerbs, "run commands in pods"},
	{
		"", []string{"pods/portforward", "pods/proxy", "services/proxy"}, connectVerbs,
		"connect to tool servers directly",
	},
	{"", []string{"nodes/proxy"}, connectVerbs, "run commands in pods"},
	{"", []string{"serviceaccounts/token"}, []string{"create"}, "request tokens"},
	{"", []string{"pods", "replicationcontrollers"}, writeVerbs, "run workloads"},
	{"apps", []string{"deployments", "replicasets", "statefulsets", "daemonsets"}, writeVerbs, "run workloads"},
	{"batch", []string{"jobs", "cronjobs"}, writeVerbs, "run workloads"},
	{"", []string{"services", "endpoints"}, writeVerbs, "redirect a tool server's credential"},
	{"discovery.k8s.io", []string{"endpointslices"}, writeVerbs, "redirect a tool server's credential"},
	{"", []string{"serviceaccounts", "users", "groups"}, []string{"impersonate"}, "act as another identity"},
	{
		"rbac.authorization.k8s.io", []string{"roles", "clusterroles"}, []string{"escalate", "bind"},
		"grant itself rights",
	},
	{"rbac.authorization.k8s.io", []string{"rolebindings"}, writeVerbs, "give its rights to another identity"},
	{v1alpha1.GroupVersion.Group, nil, []string{"create", "update", "patch", "delete", "deletecollection"},
		"change its own policy or approvals"},
}

// Access is one verb on one kind of Kubernetes resource.
type Access struct{ Verb, Group, Resource, Subresource string }

// ListBypassAccesses returns each access in its own namespace with which an agent can act without its sidecar.
func ListBypassAccesses() (accesses []Access) {
	for _, privilege := range bypassPrivileges {
		resources := privilege.resources
		if resources == nil {
			resources = []string{"toolservers", "toolpermissions", "agentroles", "toolapprovals"}
		}
		for _, name := range resources {
			resource, subresource, _ := strings.Cut(name, "/")
			for _, verb := range privilege.verbs {
				accesses = append(accesses, Access{
					Verb: verb, Group: privilege.group, Resource: resource, Subresource: subresource,
				})
			}
		}
	}
	return accesses
}

// isGrantedBy reports whether an RBAC rule grants some of the permissions, with wildcards as RBAC reads them.
func (b *bypassPrivilege) isGrantedBy(rule *v1alpha1.RBACRule) bool {
	matchesGroup := slices.Contains(rule.APIGroups, "*") || slices.Contains(rule.APIGroups, b.group)
	matchesVerb := slices.ContainsFunc(rule.Verbs, func(verb string) bool {
		return verb == "*" || slices.Contains(b.verbs, verb)
	})
	matchesResource := b.resources == nil || slices.ContainsFunc(b.resources, func(resource string) bool {
		_, subresource, hasSubresource := strings.Cut(resource, "/")
		return slices.Contains(rule.Resources, "*") || slices.Contains(rule.Resources, resource) ||
			hasSubresource && slices.Contains(rule.Resources, "*/"+subresource)
	})
	return matchesGroup && matchesVerb && matchesResource
}

// checkSidecarBypass rejects each rule that grants one of bypassPrivileges, unless AllowSidecarBypass is set.
func checkSidecarBypass(credential *v1alpha1.KubernetesCredential, r *problemReport) {
	if credential.AllowSidecarBypass {
		return
	}
	for i := range credential.Rules {
		rule := &credential.Rules[i]
		found := slices.IndexFunc(bypassPrivileges, func(b bypassPrivilege) bool { return b.isGrantedBy(rule) })
		if found >= 0 {
			r.addProblem(Invalid, formatIndex("spec.credential.kubernetes.rules", i),
				"lets the agent %s, and so bypass its sidecar; "+
					"narrow the rule, or set credential.kubernetes.allowSidecarBypass: true",
				bypassPrivileges[found].effect)
		}
	}
}
