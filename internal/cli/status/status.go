// Package status explains why an agent does not work, from a cluster's objects. It does no I/O.
package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// Namespace has the objects of one namespace.
type Namespace struct {
	policy.Objects
	Name        string
	Pods        []corev1.Pod
	ReplicaSets []appsv1.ReplicaSet
	// ManagerError is why no manager is known to be running, or nil.
	ManagerError error
}

// Report is the state of one agent.
type Report struct {
	Agent string `json:"agent"`
	// Working is false if any finding is an error.
	Working  bool      `json:"working"`
	Roles    []string  `json:"roles"`
	Pods     int       `json:"pods"`
	Findings []Finding `json:"findings"`
}

// Finding is one error or warning.
type Finding struct {
	// Code is a stable name for the kind of problem, such as NoLabel or the reason of a Ready condition.
	Code    string `json:"code"`
	Warning bool   `json:"warning,omitempty"`
	// Object is KIND/NAME.
	Object string `json:"object"`
	// Message names the cause and the fix.
	Message string `json:"message"`
}

// ListServiceAccounts returns the ServiceAccounts that a role names or that a labeled pod runs as, sorted.
func (n *Namespace) ListServiceAccounts() []string {
	found := map[string]bool{}
	for _, role := range n.Roles {
		for _, name := range role.Spec.ServiceAccounts {
			found[name] = true
		}
	}
	for i := range n.Pods {
		if pod := &n.Pods[i]; inject.IsAgent(pod) && isPodLive(pod) {
			found[GetServiceAccount(&pod.Spec)] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// agentChecker builds the Report of one agent.
type agentChecker struct {
	*Namespace
	serviceAccount string
	report         Report
	// agentPodCount counts the live pods that have the agent label.
	agentPodCount int32
}

// CheckAgent examines the agent that runs as a ServiceAccount.
func (n *Namespace) CheckAgent(serviceAccount string) Report {
	agent := policy.Agent{Namespace: n.Name, ServiceAccount: serviceAccount}
	c := agentChecker{
		Namespace: n, serviceAccount: serviceAccount,
		report: Report{Agent: agent.String(), Working: true, Roles: []string{}, Findings: []Finding{}},
	}
	c.checkManager()
	c.checkPods()
	c.checkRoles()
	for i := range n.Guardrails {
		c.checkReadiness("ToolGuardrail", &n.Guardrails[i].ObjectMeta, n.Guardrails[i].Status.Status)
	}
	return c.report
}

func (c *agentChecker) addFinding(finding Finding) {
	// Roles share permissions, and permissions share servers.
	if !slices.Contains(c.report.Findings, finding) {
		c.report.Findings = append(c.report.Findings, finding)
		c.report.Working = c.report.Working && finding.Warning
	}
}

func (c *agentChecker) addError(code, object, format string, args ...any) {
	c.addFinding(Finding{Code: code, Object: object, Message: fmt.Sprintf(format, args...)})
}

func (c *agentChecker) addWarning(code, object, format string, args ...any) {
	c.addFinding(Finding{Code: code, Warning: true, Object: object, Message: fmt.Sprintf(format, args...)})
}

func (c *agentChecker) checkRoles() {
	var others []string
	for i := range c.Roles {
		if role := &c.Roles[i]; slices.Contains(role.Spec.ServiceAccounts, c.serviceAccount) {
			c.report.Roles = append(c.report.Roles, role.Name)
			c.checkRole(role)
		} else {
			others = append(others, role.Spec.ServiceAccounts...)
		}
	}
	if len(c.report.Roles) == 0 {
		c.addError("NoRole", "ServiceAccount/"+c.serviceAccount,
			"no AgentRole in namespace %s lists it in spec.serviceAccounts, so every call is denied%s",
			c.Name, textutil.FormatSuggestion(c.serviceAccount, others))
	}
}

func (c *agentChecker) checkRole(role *v1alpha1.AgentRole) {
	object := "AgentRole/" + role.Name
	if !c.isManagerDown() {
		defer c.checkAvailability(role)
	}
	if role.Spec.Suspend {
		c.addError("Suspended", object, "the role is suspended and grants nothing; set spec.suspend to false")
		return
	}
	if now := time.Now(); !role.Spec.Contains(now) {
		c.addError("NotInForce", object, "the role %s, so it grants nothing", role.Spec.Describe(now))
		return
	}
	permissionsReady := c.checkClusterPermissions(role)
	for _, name := range role.Spec.Permissions {
		index := slices.IndexFunc(c.Permissions, func(p v1alpha1.ToolPermission) bool {
			return p.Name == name
		})
		if index >= 0 {
			permissionsReady = c.checkPermission(&c.Permissions[index]) && permissionsReady
			continue
		}
		permissionsReady = false
		c.addError("MissingPermission", object, "the role names the ToolPermission %q, which does not exist", name)
	}
	// The condition of a role that is not ready because of a permission would repeat that permission's finding.
	if permissionsReady {
		c.checkReadiness("AgentRole", &role.ObjectMeta, role.Status.Status)
	}
}

// checkPermission reports whether the permission and its server are ready.
func (c *agentChecker) checkPermission(permission *v1alpha1.ToolPermission) bool {
	if now := time.Now(); !permission.Spec.Contains(now) {
		c.addError("NotInForce", "ToolPermission/"+permission.Name, "the permission %s, so it grants nothing",
			permission.Spec.Describe(now))
		return false
	}
	index := slices.IndexFunc(c.Servers, func(s v1alpha1.ToolServer) bool { return s.Name == permission.Spec.Server })
	if index < 0 {
		c.addError("MissingServer", "ToolPermission/"+permission.Name,
			"the permission names the ToolServer %q, which does not exist", permission.Spec.Server)
		return false
	}
	serverReady := c.checkServer("ToolServer", &c.Servers[index])
	return c.checkReadiness("ToolPermission", &permission.ObjectMeta, permission.Status.Status) && serverReady
}

// checkServer reports whether server, whose stored object is of kind, is ready and has no changed tool.
func (c *agentChecker) checkServer(kind string, server *v1alpha1.ToolServer) bool {
	if len(server.Status.ChangedTools) == 0 {
		return c.checkReadiness(kind, &server.ObjectMeta, server.Status.Status)
	}
	c.addError("ToolChanged", kind+"/"+server.Name,
		"the server changed the pinned tools %s, so they are denied; review them with 'remit discover --update'",
		strings.Join(server.Status.ChangedTools, ", "))
	return false
}

// checkReadiness adds findings from the status of object, and reports whether its Ready condition is true.
func (c *agentChecker) checkReadiness(kind string, object *metav1.ObjectMeta, status v1alpha1.Status) bool {
	name := kind + "/" + object.Name
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	switch {
	case ready == nil || status.ObservedGeneration != object.Generation:
		c.addNotReconciledError(name)
	case ready.Reason == v1alpha1.ReasonManagerUnavailable && c.ManagerError != nil:
	case ready.Status != metav1.ConditionTrue:
		c.addError(ready.Reason, name, "%s", ready.Message)
	default:
		for i, warning := range status.Warnings {
			code := "Ineffective"
			if i == 0 && c.isTokenWithheld(kind, object.Name) {
				code = "TokenWithheld"
			}
			c.addWarning(code, name, "%s", warning)
		}
		return true
	}
	return false
}
