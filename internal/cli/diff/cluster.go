package diff

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

func indexByName[T any, P interface {
	*T
	metav1.Object
}](objects []T) map[string]P {
	byName := make(map[string]P, len(objects))
	for i := range objects {
		byName[P(&objects[i]).GetName()] = &objects[i]
	}
	return byName
}

// compareGuardrails is independent of agents, because guardrails also apply to namespaces outside the manifests.
func compareGuardrails(changes *changeCollector, before, after []v1alpha1.ToolGuardrail) {
	compareTokenAudiences(changes, before, after)
	for _, guardrail := range before {
		for _, text := range listUnmatchedProhibitions(guardrail, after) {
			changes.add(Wider, "guardrail "+guardrail.Name, "no longer sure to %s", text)
		}
	}
	for _, guardrail := range after {
		for _, text := range listUnmatchedProhibitions(guardrail, before) {
			changes.add(Narrower, "guardrail "+guardrail.Name, "will %s", text)
		}
	}
}

// listUnmatchedProhibitions formats the prohibitions of guardrail that none of others makes in the same namespaces.
func listUnmatchedProhibitions(guardrail v1alpha1.ToolGuardrail, others []v1alpha1.ToolGuardrail) (texts []string) {
	var rules []v1alpha1.GuardrailRule
	isBlockKept := guardrail.Spec.Block == nil
	originsKept := guardrail.Spec.Origins == nil
	for _, other := range others {
		if other.Spec.NamespaceSelector == nil ||
			isEqual(other.Spec.NamespaceSelector, guardrail.Spec.NamespaceSelector) {
			rules = append(rules, other.Spec.Rules...)
			isBlockKept = isBlockKept || isEqual(other.Spec.Block, guardrail.Spec.Block)
			originsKept = originsKept || other.Spec.Origins != nil &&
				isSubset(other.Spec.Origins, guardrail.Spec.Origins)
		}
	}
	scopeSuffix := ""
	if guardrail.Spec.NamespaceSelector != nil {
		scopeSuffix = " in namespaces with " + metav1.FormatLabelSelector(guardrail.Spec.NamespaceSelector)
	}
	if !isBlockKept {
		kind, name := guardrail.Spec.Block.GetSubject()
		texts = append(texts, "block the "+kind+" "+name+scopeSuffix)
	}
	if !originsKept {
		texts = append(texts, "allow only the origins "+strings.Join(guardrail.Spec.Origins, ", ")+scopeSuffix)
	}
	for _, rule := range guardrail.Spec.Rules {
		isAtLeastAsStrict := func(other v1alpha1.GuardrailRule) bool {
			return implies(rule.When, other.When) &&
				(other.Effect == rule.Effect || other.Effect == v1alpha1.EffectDeny)
		}
		if !slices.ContainsFunc(rules, isAtLeastAsStrict) {
			texts = append(texts, strings.ToLower(string(rule.Effect))+" "+rule.When+scopeSuffix)
		}
	}
	for _, limit := range listUnmatchedLimits(guardrail, others) {
		texts = append(texts, "allow only "+formatLimit(limit)+scopeSuffix)
	}
	return texts
}

// compareNamespace reports the effects of changes to a namespace's labels and Secrets.
func compareNamespace(changes *changeCollector, name string, before, after *policyVersion) {
	selected := after.objects(name).Guardrails
	compareSelectedTokenAudiences(changes, before.objects(name).Guardrails, selected, before.guardrails)
	for _, guardrail := range before.objects(name).Guardrails {
		if len(listUnmatchedProhibitions(guardrail, after.guardrails)) == 0 &&
			len(listUnmatchedProhibitions(guardrail, selected)) > 0 {
			changes.add(Wider, "guardrail "+guardrail.Name, "no longer selects the namespace, whose labels change")
		}
	}
	compareEgressLabels(changes, before.namespaces[name], after.namespaces[name])
	old := indexByName(before.secrets[name])
	for _, secret := range after.secrets[name] {
		compareSecret(changes, old[secret.Name], &secret)
	}
}

// compareSecret reports changes to the destinations and the value of a Secret. oldSecret is nil for a new one.
func compareSecret(changes *changeCollector, oldSecret, newSecret *corev1.Secret) {
	compareCleartextAnnotation(changes, oldSecret, newSecret)
	listDestinations := func(secret *corev1.Secret) []string {
		if secret == nil || secret.Labels[v1alpha1.LabelCredential] != "true" {
			return nil
		}
		return strings.Fields(strings.ReplaceAll(secret.Annotations[v1alpha1.AnnotationSendTo], ",", " "))
	}
	subject := "Secret " + newSecret.Name
	before, after := listDestinations(oldSecret), listDestinations(newSecret)
	if gained := subtractItems(after, before); len(gained) > 0 {
		changes.add(Wider, subject, "may be sent to %s", strings.Join(gained, ", "))
	}
	if lost := subtractItems(before, after); len(lost) > 0 {
		changes.add(Narrower, subject, "may no longer be sent to %s", strings.Join(lost, ", "))
	}
	if len(before) > 0 && len(after) > 0 && !isEqual(oldSecret.Data, newSecret.Data) {
		changes.add(Unproven, subject, "has another value, which may reach more")
	}
}

// compareUnresolvedObjects reports changed objects whose effect depends on objects that are not in the
// manifests. They grant nothing here, but would in a cluster that has the other objects.
func compareUnresolvedObjects(changes *changeCollector, before, after policy.Objects) {
	oldServers := indexByName(before.Servers)
	oldPermissions := indexByName(before.Permissions)
	oldRoles := indexByName(before.Roles)
	servers := indexByName(after.Servers)
	permissions := indexByName(after.Permissions)
	referenced := map[string]bool{}
	used := map[string]bool{}
	for _, role := range after.Roles {
		for _, name := range role.Spec.Permissions {
			permission := permissions[name]
			referenced[name] = true
			if permission != nil && servers[permission.Spec.Server] != nil {
				used[permission.Spec.Server] = true
			} else if !role.Spec.Suspend && !wasGrantedBefore(oldRoles[role.Name], role, name) {
				changes.add(Unproven, "AgentRole "+role.Name,
					"changes, and its ToolPermission %s or that one's server is not among the files", name)
			}
		}
	}
	for _, permission := range after.Permissions {
		switch old := oldPermissions[permission.Name]; {
		case old != nil && isEqual(old.Spec, permission.Spec):
		case servers[permission.Spec.Server] == nil:
			changes.add(Unproven, "ToolPermission "+permission.Name,
				"changes, and its ToolServer %s is not among the files", permission.Spec.Server)
		case !referenced[permission.Name]:
			changes.add(Unproven, "ToolPermission "+permission.Name,
				"changes, and any roles that hold it are not among the files")
		}
	}
	for _, server := range after.Servers {
		if old := oldServers[server.Name]; !used[server.Name] && (old == nil || !isEqual(old.Spec, server.Spec)) {
			changes.add(Unproven, "ToolServer "+server.Name,
				"changes, and any permissions or roles that use it are not among the files")
		}
	}
}

// wasGrantedBefore reports whether old granted permission to all of role's agents under the same conditions.
func wasGrantedBefore(old *v1alpha1.AgentRole, role v1alpha1.AgentRole, permission string) bool {
	if old == nil || !slices.Contains(old.Spec.Permissions, permission) ||
		!isSubset(role.Spec.ServiceAccounts, old.Spec.ServiceAccounts) {
		return false
	}
	role.Spec.Permissions = old.Spec.Permissions
	role.Spec.ServiceAccounts = old.Spec.ServiceAccounts
	role.Spec.Egress = old.Spec.Egress
	return isEqual(old.Spec, role.Spec)
}
