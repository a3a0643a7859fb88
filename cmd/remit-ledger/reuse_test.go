package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/cli"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func testNamespaceNameReuse(t *testing.T, s *testenv.ControlPlane) {
	old := newTenant(t, s)
	oldPod := old.startPod()
	oldPod.expectReason("OK", "write", "old-secret")
	testenv.WaitUntil(t, func() error {
		_, err := old.runKubectl("get", "serviceaccount", ledgerapi.AuditorServiceAccount)
		return err
	})
	token, err := old.runKubectl("create", "token", ledgerapi.AuditorServiceAccount, "--audience",
		ledgerapi.AuditAudience)
	testutil.RequireNoError(t, err)

	// No namespace controller runs here, so the test deletes the namespace's objects itself.
	_, err = old.runKubectl("delete", "pods,serviceaccounts,agentroles,toolpermissions,toolservers", "--all",
		"--force")
	testutil.RequireNoError(t, err)
	namespace := new(corev1.Namespace)
	name := client.ObjectKey{Name: old.namespace}
	_, err = old.runKubectl("delete", "namespace", old.namespace, "--wait=false")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, s.Client.Get(t.Context(), name, namespace))
	labels := namespace.Labels
	namespace.Spec.Finalizers = nil
	testutil.RequireNoError(t, s.Client.SubResource("finalize").Update(t.Context(), namespace))
	namespace = new(corev1.Namespace)
	namespace.Name = old.namespace
	namespace.Labels = labels
	testenv.WaitUntil(t, func() error { return s.Client.Create(t.Context(), namespace) })
	// Admission's cache may still have the namespace as terminating.
	testenv.WaitUntil(t, func() error { _, err := old.runKubectl("create", "configmap", "probe"); return err })

	later := newTenantInNamespace(t, s, old.namespace)
	later.startPod().expectReason("OK", "write", "later-secret")
	// The ledger still has the old sidecar's token cached, and stores its records under the old tenant.
	oldPod.callToolAs("user-1", "write", "old-straggler")
	testenv.WaitUntil(t, func() error {
		_, all := later.tryRemit("audit", "-A", "-o", "json")
		_, own := later.tryRemit("audit", "-o", "json")
		if !strings.Contains(all, "old-secret") || !strings.Contains(all, "old-straggler") ||
			!strings.Contains(own, "later-secret") || strings.Contains(own, `"old-`) {
			return fmt.Errorf("the later tenant reads:\n%s", own)
		}
		return nil
	})
	if output := later.runRemit(cli.ExitOK, "audit", "verify"); strings.Count(output, "intact") != 1 {
		t.Errorf("expected exactly 1 intact trail for the later tenant, got:\n%s", output)
	}

	httpClient, err := rest.HTTPClientFor(&rest.Config{CAFile: s.LedgerCA})
	testutil.RequireNoError(t, err)
	request, _ := http.NewRequest(http.MethodGet, "https://"+s.Ledgers.Address+ledgerapi.PathCalls+"?q="+
		url.QueryEscape(`{"namespace":"`+old.namespace+`"}`), nil)
	request.Header.Set(ledgerapi.HeaderToken, strings.TrimSpace(token))
	response, err := httpClient.Do(request)
	testutil.RequireNoError(t, err)
	response.Body.Close()
	if response.StatusCode != http.StatusForbidden {
		t.Errorf("the old tenant's auditor got %s, expected StatusCode %v", response.Status, http.StatusForbidden)
	}
}
