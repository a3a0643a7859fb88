// Package diff reports the access that each agent gains and loses between two sets of manifests. A change
// counts as wider unless it provably narrows: every call that the new policy forwards, the old one
// forwarded too, with the same credential and with no more confirmation, redaction or limits.
package diff

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// Direction is the effect of a change on access.
type Direction string

// The directions.
const (
	Wider Direction = "wider"
	// Unproven may be narrower or harmless, but counts as wider.
	Unproven Direction = "unproven"
	Narrower Direction = "narrower"
	// Neutral neither grants nor revokes access.
	Neutral Direction = "neutral"
)

// Directions lists the directions in the order of a report.
var Directions = []Direction{Wider, Unproven, Narrower, Neutral}

// Change is one difference.
type Change struct {
	// Scope names the target: "agent NAMESPACE/SERVICEACCOUNT", "namespace NAME", "cluster permission NAME" or
	// "cluster".
	Scope     string    `json:"scope"`
	Direction Direction `json:"direction"`
	// Subjects are the tools, servers, limits or other objects that have this change.
	Subjects []string `json:"subjects"`
	Detail   string   `json:"detail"`
}

// Report lists changes by scope, and then by direction.
type Report struct {
	Widens  bool     `json:"widens"`
	Changes []Change `json:"changes"`
}

// Count returns how many changes have a direction.
func (r *Report) Count(direction Direction) (count int) {
	for _, change := range r.Changes {
		if change.Direction == direction {
			count++
		}
	}
	return count
}

// changeCollector collects the changes of one scope.
type changeCollector struct {
	scope   string
	changes []Change
	// indexByFinding has the index in changes of each finding, and listed the subjects already added to it.
	indexByFinding map[finding]int
	listed         map[findingSubject]bool
	// prefix starts the text of each finding that has not been added for an earlier time.
	prefix string
}

type finding struct {
	direction Direction
	text      string
}

type findingSubject struct {
	finding
	subject string
}

func (changes *changeCollector) add(direction Direction, subject, format string, args ...any) {
	f := finding{direction: direction, text: fmt.Sprintf(format, args...)}
	key := findingSubject{finding: f, subject: subject}
	if changes.listed[key] {
		return
	}
	changes.listed[key] = true
	f.text = changes.prefix + f.text
	index, found := changes.indexByFinding[f]
	if !found {
		index = len(changes.changes)
		changes.indexByFinding[f] = index
		changes.changes = append(changes.changes, Change{Scope: changes.scope, Direction: direction, Detail: f.text})
	}
	changes.changes[index].Subjects = append(changes.changes[index].Subjects, subject)
}

// policyVersion is the old or the new set of manifests, indexed by namespace.
type policyVersion struct {
	objects    func(namespace string) policy.Objects
	policies   *simulate.Policies
	guardrails []v1alpha1.ToolGuardrail
	namespaces map[string]*corev1.Namespace
	secrets    map[string][]corev1.Secret
	cluster    policy.ClusterObjects
	now        time.Time
}

func newPolicyVersion(set *manifest.Set, now time.Time, objects func(string) policy.Objects) *policyVersion {
	v := &policyVersion{
		objects:    objects,
		cluster:    set.GetClusterObjects(),
		now:        now,
		guardrails: selectInForce(set.Guardrails, now),
		namespaces: indexByName(set.Namespaces),
		secrets:    map[string][]corev1.Secret{},
	}
	v.policies = simulate.New(v.objects)
	for _, secret := range set.Secrets {
		v.secrets[secret.Namespace] = append(v.secrets[secret.Namespace], secret)
	}
	return v
}

// Compare reports the changes from one set to the other, now and at each later time at which an object comes into
// force or expires.
func Compare(before, after *manifest.Set) *Report {
	r := &Report{Changes: []Change{}}
	oldTimeline, newTimeline := buildTimeline(before), buildTimeline(after)
	now := time.Now()
	type compareFunc func(changes *changeCollector, old, current *policyVersion)
	collectScope := func(scope string, times []time.Time, compare compareFunc) {
		changes := changeCollector{scope: scope, indexByFinding: map[finding]int{}, listed: map[findingSubject]bool{}}
		for _, at := range times {
			if at.After(now) {
				changes.prefix = "from " + at.UTC().Format(time.RFC3339) + ", "
			}
			compare(&changes, oldTimeline.getVersion(at), newTimeline.getVersion(at))
		}
		slices.SortStableFunc(changes.changes, func(a, b Change) int {
			return cmp.Compare(slices.Index(Directions, a.Direction), slices.Index(Directions, b.Direction))
		})
		r.Changes = append(r.Changes, changes.changes...)
	}
	times := listComparisonTimes(now,
		policy.Objects{Guardrails: before.Guardrails}, policy.Objects{Guardrails: after.Guardrails})
	collectScope("cluster", times, func(changes *changeCollector, old, current *policyVersion) {
		compareGuardrails(changes, old.guardrails, current.guardrails)
		compareUnusedClusterServers(changes, old.cluster, current.cluster)
	})
	times = listClusterTimes(now, before, after)
	for _, name := range mergeSorted(listClusterPermissionNames(before), listClusterPermissionNames(after)) {
		collectScope("cluster permission "+name, times, func(changes *changeCollector, old, current *policyVersion) {
			compareClusterPermission(changes, name, old, current)
		})
	}
	getOldUnmerged, getNewUnmerged := before.BuildUnmergedIndex(), after.BuildUnmergedIndex()
	for _, namespace := range mergeSorted(before.ListNamespaceNames(), after.ListNamespaceNames()) {
		oldObjects, newObjects := oldTimeline.getObjects(namespace), newTimeline.getObjects(namespace)
		times := listComparisonTimes(now, oldObjects, newObjects)
		collectScope("namespace "+namespace, times, func(changes *changeCollector, old, current *policyVersion) {
			compareNamespace(changes, namespace, old, current)
			oldUnmerged, newUnmerged := getOldUnmerged(namespace), getNewUnmerged(namespace)
			compareUnresolvedObjects(changes, oldUnmerged, newUnmerged)
			compareClusterAccess(changes, oldUnmerged, newUnmerged)
		})
		oldIndex, newIndex := snapshot.NewIndex(oldObjects), snapshot.NewIndex(newObjects)
		for _, account := range mergeSorted(listServiceAccounts(oldObjects), listServiceAccounts(newObjects)) {
			agent := policy.Agent{Namespace: namespace, ServiceAccount: account}
			times := listComparisonTimes(now, oldIndex.ForServiceAccount(account), newIndex.ForServiceAccount(account))
			collectScope("agent "+agent.String(), times, func(changes *changeCollector, old, current *policyVersion) {
				compareAgent(changes, buildAgentAccess(old.policies.GetAgent(agent)),
					buildAgentAccess(current.policies.GetAgent(agent)))
			})
		}
	}
	r.Widens = r.Count(Wider)+r.Count(Unproven) > 0
	return r
}

func listServiceAccounts(objects policy.Objects) (names []string) {
	for i := range objects.Roles {
		names = append(names, objects.Roles[i].Spec.ServiceAccounts...)
	}
	return names
}
