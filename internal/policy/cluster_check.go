package policy

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
)

const gatewayDisabledMessage = "the gateway, which enforces cluster permissions, is not enabled; " +
	"set the chart value gateway.enabled=true"

// ConvertAll returns every cluster object as an ordinary object of the operator's namespace, with no role.
func (c *ClusterObjects) ConvertAll() (objects Objects) {
	objects.addConverted(*c, nil)
	return objects
}

// ClusterChecker finds the problems of cluster objects. It is not safe for concurrent use.
type ClusterChecker struct {
	cluster   ClusterObjects
	converted *Checker
}

// NewClusterChecker returns a checker for the cluster objects of objects, under its guardrails.
func NewClusterChecker(objects Objects) *ClusterChecker {
	converted := objects.ConvertAll()
	converted.Guardrails, converted.UnreadableGuardrails = objects.Guardrails, objects.UnreadableGuardrails
	return &ClusterChecker{cluster: objects.ClusterObjects, converted: NewChecker(converted)}
}

// renameKinds makes the problems of converted objects name the cluster kinds.
func renameKinds(problems []Problem) []Problem {
	for i := range problems {
		problems[i].Message = strings.ReplaceAll(problems[i].Message, "the ToolServer ", "the ClusterToolServer ")
	}
	return problems
}

// CheckServer returns a ClusterToolServer's problems.
func (c *ClusterChecker) CheckServer(object *v1alpha1.ClusterToolServer) []Problem {
	r := problemReport{problems: renameKinds(c.converted.CheckServer(new(c.cluster.ConvertServer(object))))}
	if object.Spec.Protocol == v1alpha1.ProtocolLocal {
		r.addProblem(Invalid, "spec.protocol", "a Local server's tools run in the agent's process, "+
			"where the gateway cannot enforce them; use a ToolServer")
	}
	return r.problems
}

// FindDuplicateTools is Checker.FindDuplicateTools for a ClusterToolServer.
func (c *ClusterChecker) FindDuplicateTools(object *v1alpha1.ClusterToolServer) []Problem {
	return c.converted.FindDuplicateTools(new(c.cluster.ConvertServer(object)))
}

// CheckPermission returns a ClusterToolPermission's problems.
func (c *ClusterChecker) CheckPermission(object *v1alpha1.ClusterToolPermission) []Problem {
	converted := c.cluster.ConvertPermission(object)
	r := problemReport{problems: renameKinds(c.converted.CheckPermission(&converted))}
	if object.Spec.NamespaceSelector == nil {
		r.addProblem(Invalid, "spec.namespaceSelector", "is required; {} selects every namespace")
	}
	_, err := metav1.LabelSelectorAsSelector(object.Spec.NamespaceSelector)
	r.addError("spec.namespaceSelector", err)
	info := c.converted.summarizePermission(&permissionInfo{object: &converted})
	switch {
	case object.Spec.User != nil:
		checkJWT(&object.Spec.User.JWT, &r)
	case info.needsToken:
		r.addProblem(Ineffective, "spec.credential",
			"needs the user's token, but there is no spec.user.jwt to verify one")
	case info.readsUser:
		r.addProblem(Ineffective, "spec.user", "is not set, so the rules that read user see no claims")
	}
	if c.cluster.IsGatewayDisabled {
		r.addUnresolved("spec", gatewayDisabledMessage)
	}
	return r.problems
}

// checkClusterPermissions reports each of a role's cluster permissions that grants nothing or hides a ToolServer.
func (c *Checker) checkClusterPermissions(role *v1alpha1.AgentRole, r *problemReport) {
	for i, name := range role.Spec.ClusterPermissions {
		field := formatIndex("spec.clusterPermissions", i)
		info := c.getClusterChecker().converted.getPermissionInfo(clusterPermissionPrefix + name)
		switch {
		case info == nil && slices.Contains(c.objects.UnselectedPermissions, name):
			r.addUnresolvedPermission(field, "the namespaceSelector of the ClusterToolPermission %q does not select "+
				"the namespace %s; ask a cluster administrator", name, role.Namespace)
		case info == nil:
			var names []string
			for j := range c.objects.ClusterPermissions {
				names = append(names, c.objects.ClusterPermissions[j].Name)
			}
			r.addUnresolvedPermission(field, "the ClusterToolPermission %q does not exist%s", name,
				formatSuggestion(name, slices.Values(names)))
		case info.problem != nil:
			problem := renameKinds([]Problem{*info.problem})[0]
			r.addUnresolvedPermission(field, "the ClusterToolPermission %q grants nothing: %s: %s", name, problem.Field,
				problem.Message)
		case c.objects.IsGatewayDisabled:
			r.addUnresolvedPermission(field, gatewayDisabledMessage)
		case c.servers[info.object.Spec.Server] != nil:
			r.addProblem(Ineffective, field, "the ClusterToolServer %q hides this namespace's ToolServer of that name",
				info.object.Spec.Server)
		}
	}
}

func (c *Checker) getClusterChecker() *ClusterChecker {
	if c.clusterChecker == nil {
		c.clusterChecker = NewClusterChecker(c.objects)
	}
	return c.clusterChecker
}

// checkShadowing reports that server, the value of field, is also the name of a ClusterToolServer that the namespace
// may use. It returns true if the name refers to that server.
func (c *Checker) checkShadowing(server, field string, r *problemReport) (isHidden bool) {
	if !c.objects.hasPermissionOn(server) {
		return false
	}
	isSameName := func(relayed RelayedServer) bool { return relayed.Name == server }
	isHidden = slices.ContainsFunc(c.objects.ListRelayedServers(), isSameName)
	if isHidden {
		r.addProblem(Unresolved, field, "%q refers to the ClusterToolServer, because a role of this namespace uses "+
			"it, and only a ClusterToolPermission grants that; give the ToolServer another name", server)
	} else if field == "metadata.name" {
		r.addProblem(Ineffective, field, "this namespace may also use a ClusterToolServer named %q, "+
			"which hides this ToolServer as soon as a role lists one of its permissions", server)
	}
	return isHidden
}
