package diff

import (
	"slices"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/policy"
)

// timeline has the versions of one set of manifests, which differ in the objects that are in force.
type timeline struct {
	set *manifest.Set
	// getObjects returns a namespace's objects, in force or not.
	getObjects func(namespace string) policy.Objects
	versions   map[int64]*policyVersion
}

func buildTimeline(set *manifest.Set) *timeline {
	return &timeline{set: set, getObjects: set.BuildIndex(), versions: map[int64]*policyVersion{}}
}

func (t *timeline) getVersion(now time.Time) *policyVersion {
	if t.versions[now.UnixNano()] == nil {
		t.versions[now.UnixNano()] = newPolicyVersion(t.set, now, func(namespace string) policy.Objects {
			objects := t.getObjects(namespace)
			objects.Time = now
			objects.Guardrails = selectInForce(objects.Guardrails, now)
			return objects
		})
	}
	return t.versions[now.UnixNano()]
}

// selectInForce keeps a guardrail whose period is empty, since that is invalid and so denies everything.
func selectInForce(guardrails []v1alpha1.ToolGuardrail, now time.Time) []v1alpha1.ToolGuardrail {
	return slices.DeleteFunc(slices.Clone(guardrails), func(guardrail v1alpha1.ToolGuardrail) bool {
		return policy.IsOutOfForce(guardrail.Spec.Validity, now)
	})
}

// listComparisonTimes returns now, and each later time at which one of the objects comes into force or expires.
func listComparisonTimes(now time.Time, before, after policy.Objects) []time.Time {
	bounds := slices.Concat(before.ListBounds(), after.ListBounds())
	times := append(slices.DeleteFunc(bounds, func(bound time.Time) bool { return !bound.After(now) }), now)
	slices.SortFunc(times, time.Time.Compare)
	return slices.CompactFunc(times, time.Time.Equal)
}
