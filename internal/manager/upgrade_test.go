package manager_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func patchCRD(t *testing.T, plural, operation string) {
	t.Helper()
	operation = strings.ReplaceAll(
		operation, "SPEC", "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties",
	)
	runKubectl(t, "patch", "crd", plural+".toolremit.dev", "--type=json", "-p", "["+operation+"]")
}

// applyWithoutWebhooks stores objects as if another version of the manager had admitted them.
func (tenant tenantFixture) applyWithoutWebhooks(manifests string) {
	tenant.Helper()
	setObjectSelector := func(selector *metav1.LabelSelector) {
		testenv.WaitUntil(tenant, func() error {
			var config admissionv1.ValidatingWebhookConfiguration
			testutil.RequireNoError(
				tenant.T, installation.Client.Get(tenant.Context(), client.ObjectKey{Name: "toolremit"}, &config),
			)
			for i, webhook := range config.Webhooks {
				if webhook.Rules[0].APIGroups[0] == v1alpha1.GroupVersion.Group {
					config.Webhooks[i].ObjectSelector = selector
				}
			}
			return installation.Client.Update(tenant.Context(), &config)
		})
	}
	setObjectSelector(&metav1.LabelSelector{MatchLabels: map[string]string{"never": "set"}})
	testenv.WaitUntil(tenant, func() error {
		_, err := installation.TryApply("", tenant.name, manifests)
		return err
	})
	setObjectSelector(nil)
	testenv.WaitUntil(tenant, func() error {
		_, err := installation.TryApply(
			"", tenant.name, formatGuardrail("probe", "origins: [unparsed]"), client.DryRunAll,
		)
		if err == nil {
			return errors.New("the webhooks are still off")
		}
		return nil
	})
}

func TestObjectsUnreadableByManagerFailClosed(t *testing.T) {
	for _, plural := range []string{"toolpermissions", "toolguardrails"} {
		patchCRD(t, plural, `{"op": "add", "path": "SPEC/laterField", "value": {"type": "string"}}`)
	}
	tenant := newTenant(
		t,
		basePolicy+formatPermission("newer", "")+formatPermission("bad", "")+
			formatObject("AgentRole", "more", "serviceAccounts: [bot], permissions: [newer, bad]"),
	)
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions("bad", "newer", "read")
	newer := formatPermission("newer", "laterField: weekdays")
	testenv.WaitUntil(t, func() error {
		_, err := installation.TryApply("", tenant.name, newer)
		if err == nil || !strings.Contains(err.Error(), "cannot read the spec") {
			return fmt.Errorf("got %w, expected admission to deny an unknown field", err)
		}
		return nil
	})

	tenant.applyWithoutWebhooks(
		newer + strings.Replace(formatPermission("bad", ""), "actions:", `when: "1 +", actions:`, 1) +
			formatGuardrail("newer", "laterField: weekdays"),
	)
	if decision := decideGetLead(sidecar.waitForPermissions("read"), "crm"); decision.Reason != policy.Unavailable {
		t.Errorf("expected the unknown field to deny its permission's tool, got %+v", decision)
	}
	tenant.waitForReadyReason("ToolPermission", "newer", v1alpha1.ReasonUnreadable, "spec.laterField")
	tenant.waitForReadyReason("ToolPermission", "bad", v1alpha1.ReasonInvalid, "spec.rules[0].when")
	tenant.waitForReadyReason("ToolGuardrail", "newer", v1alpha1.ReasonUnreadable, "denies every call")

	tenant.setLabel("guarded", "newer")
	snapshot := sidecar.waitForSnapshot("the guardrail", func(snapshot *feedapi.Snapshot) bool {
		return len(snapshot.Objects.UnreadableGuardrails) == 1
	})
	if decision := decideGetLead(snapshot, "crm"); decision.Allowed || decision.Reason != policy.GuardrailDenied {
		t.Errorf("got %+v, expected GuardrailDenied", decision)
	}
	tenant.deleteObject("ToolGuardrail", "newer")
	tenant.deleteObject("ToolPermission", "newer")
	sidecar.waitForSnapshot("a call that the invalid permission does not restrict",
		func(snapshot *feedapi.Snapshot) bool {
			return decideGetLead(snapshot, "crm").Allowed
		})
}

func TestOldCRDsKeepAManagerUnready(t *testing.T) {
	// Renaming the field simulates an older CRD that lacks it, and keeps the schema's rules valid.
	patchCRD(
		t, "agentroles",
		`{"op": "move", "from": "SPEC/limits/items/properties/tools", "path": "SPEC/limits/items/properties/old"}`,
	)
	manager, err := installation.LaunchManager(managerFlags...)
	testutil.RequireNoError(t, err)
	for _, manager := range []*testenv.Manager{manager, replicas[0]} {
		testenv.WaitUntil(t, func() error {
			if err := manager.CheckReady(); err == nil ||
				!strings.Contains(err.Error(), "AgentRole.spec.limits[*].tools") {
				return fmt.Errorf("/readyz returns %w", err)
			}
			return nil
		})
		_, err = testenv.GetBody("http://" + manager.Health + "/healthz")
		testutil.RequireNoError(t, err)
		if !strings.Contains(manager.ReadLog(), "CRDs are older than this manager") {
			t.Error("expected the log to contain 'CRDs are older than this manager'")
		}
	}
	patchCRD(
		t, "agentroles",
		`{"op": "move", "from": "SPEC/limits/items/properties/old", "path": "SPEC/limits/items/properties/tools"}`,
	)
	for _, manager := range []*testenv.Manager{manager, replicas[0], replicas[1]} {
		testenv.WaitUntil(t, manager.CheckReady)
	}
	testutil.RequireNoError(t, manager.Stop())
}

// startTokenRequestLoop requests user tokens through sidecars continuously until stop is called, and fails the test
// on an error.
func startTokenRequestLoop(t *testing.T, sidecars ...*testSidecar) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var calls atomic.Int64
	for _, sidecar := range sidecars {
		running.Go(func() {
			for ctx.Err() == nil {
				_, err := sidecar.IssueUserToken(
					t.Context(), "read",
					feedapi.User{Issuer: testUser.Issuer, Subject: fmt.Sprint("user-", calls.Add(1))},
				)
				if err = errors.Join(err, sidecar.CheckFreshness()); err != nil {
					t.Errorf("the token request or freshness check failed: %v, expected no error", err)
					return
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestManagerRolloutFailsNoCall(t *testing.T) {
	tenant := newTenant(t, basePolicy+kubernetesServer+listPodsPermission+sreRole)
	sidecars := []*testSidecar{
		tenant.startSidecar(), tenant.startSidecar(), tenant.startSidecar(), tenant.startSidecar(),
	}
	var initialSnapshotCounts []int
	for _, sidecar := range sidecars {
		sidecar.waitForPermissions("pods", "read")
		initialSnapshotCounts = append(initialSnapshotCounts, len(sidecar.listSnapshots()))
	}
	stop := startTokenRequestLoop(t, sidecars...)
	for i, old := range replicas {
		replicas[i] = startManager(t)
		testutil.RequireNoError(t, old.Stop())
	}
	stop()

	tenant.apply(strings.Replace(supportRole, "[app]", "[app, web]", 1))
	tenant.waitForPodCounts("support", 4, 4, 0)
	for i, sidecar := range sidecars {
		for _, snapshot := range sidecar.listSnapshots()[initialSnapshotCounts[i]:] {
			if len(listGrantedPermissions(snapshot)) != 2 {
				t.Errorf("during the rollout a sidecar's snapshot granted %v, expected 2 permissions",
					listGrantedPermissions(snapshot))
			}
		}
	}
	if ca := installation.CreateDefaultAgent(
		t, tenant.name, "bot",
	).Env[podconfig.EnvCA]; ca != sidecars[0].Env[podconfig.EnvCA] {
		t.Error("the rollout changed the CA, expected the same CA")
	}
}
