package snapshot

import (
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestNamespaceLabelsReachOnlySidecarsThatReadThem(t *testing.T) {
	var builder Builder
	for condition, isRead := range map[string]bool{"agent.namespaceLabels['env'] == 'prod'": true, "false": false} {
		guardrail := v1alpha1.ToolGuardrail{Name: "g"}
		guardrail.Spec.Rules = []v1alpha1.GuardrailRule{{When: condition, Effect: v1alpha1.EffectDeny}}
		objects := policy.Objects{Guardrails: []v1alpha1.ToolGuardrail{guardrail}}
		unlabelledVersion := builder.ComputeVersion(objects)
		objects.NamespaceLabels = map[string]string{"env": "prod"}
		built, _ := builder.Build(t.Context(), policy.Agent{Namespace: "a", ServiceAccount: "b"}, objects, time.Now())
		_, line := builder.Encode(built)
		testutil.AssertEqual(t, "labels are sent", isRead, strings.Contains(string(line), `{"env":"prod"}`))
		testutil.AssertEqual(t, "version changes", isRead, built.Version != unlabelledVersion)
		testutil.AssertEqual(t, "a legacy sidecar denies every call", isRead,
			len(builder.Downgrade(built).Objects.UnreadableGuardrails) > 0)
	}
}
