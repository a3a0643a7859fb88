package snapshot

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestOnlyAShorterHoldTTLRestrictsALegacySidecar(t *testing.T) {
	for ttl, expected := range map[time.Duration]policy.FieldPaths{
		time.Minute: {"confirmation"}, time.Hour: nil, 2 * time.Hour: nil,
	} {
		confirmation := &v1alpha1.Confirmation{
			Wait: &metav1.Duration{Duration: time.Minute}, Elicit: true, TTL: &metav1.Duration{Duration: ttl},
		}
		role := v1alpha1.AgentRole{Name: "r", UID: "1", Spec: v1alpha1.AgentRoleSpec{Confirmation: confirmation}}
		pruned, _ := pruneForLegacy(policy.Objects{Roles: []v1alpha1.AgentRole{role}})
		testutil.AssertEqual(t, "roles", []v1alpha1.AgentRole{{Name: "r"}}, pruned.Roles)
		testutil.AssertEqual(t, "unknown fields with ttl "+ttl.String(), expected, pruned.UnknownFields.Roles["r"])
	}
}
