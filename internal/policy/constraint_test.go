package policy

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"toolremit.dev/toolremit/api/v1alpha1"
)

func TestOnlyEqualConstraintsAreShared(t *testing.T) {
	one := v1alpha1.Patterns{"a"}
	schema := func(text string) *runtime.RawExtension { return &runtime.RawExtension{Raw: []byte(text)} }
	specs := []v1alpha1.Constraint{
		{}, {Optional: true}, {Bind: "'a'"}, {Default: "'a'"}, {Schema: schema("")}, {Schema: schema(`{"maximum":1}`)},
		{Schema: schema(`{"maximum":2}`)},
		{Paths: v1alpha1.Patterns{}}, {Paths: one}, {URLs: one}, {Emails: one}, {Paths: one, Except: one},
		{Paths: v1alpha1.Patterns{"a", "b"}}, {Paths: v1alpha1.Patterns{`a", "b`}},
	}
	seen := map[*constraint]bool{}
	for _, key := range []string{"site", "Site"} {
		for _, spec := range specs {
			c := compileConstraint(key, spec)
			if seen[c] || c != compileConstraint(key, *spec.DeepCopy()) {
				t.Errorf("%s: %+v: expected only equal specs to share a compiled constraint", key, spec)
			}
			seen[c] = true
		}
	}
}
