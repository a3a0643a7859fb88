package manager_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

var (
	kubernetesServer = formatObject("ToolServer", "kubernetes", `protocol: HTTP, url: "https://kubernetes.default.svc",
  tools: [{name: list_pods, http: {method: GET, path: "/api/v1/namespaces/{namespace}/pods"}}]`)
	listPodsPermission = formatKubernetesPermission(`{apiGroups: [""], resources: [pods], verbs: [get, list]}`)
	sreRole            = formatObject("AgentRole", "sre", "serviceAccounts: [bot, other], permissions: [pods]")
)

func formatKubernetesPermission(rules string) string {
	return formatObject("ToolPermission", "pods", `server: kubernetes,
  rules: [{tools: ["*"], actions: [read], arguments: {namespace: {bind: agent.namespace}}}],
  credential: {kubernetes: {rules: [`+rules+`]}}`)
}

// newAgentClientset uses nothing but the snapshot to reach the API server, its CA included.
func newAgentClientset(t *testing.T, snapshot *feedapi.Snapshot) kubernetes.Interface {
	t.Helper()
	api, err := kubernetes.NewForConfig(&rest.Config{
		Host: installation.Config.Host, BearerToken: snapshot.Credentials["pods"].Value, QPS: -1,
		CAData: []byte(snapshot.Objects.Servers[0].Spec.CABundle),
	})
	testutil.RequireNoError(t, err)
	return api
}

func (tenant tenantFixture) waitForListPods(api kubernetes.Interface, expected func(error) bool) {
	tenant.Helper()
	testenv.WaitUntil(tenant, func() error {
		if _, err := api.CoreV1().Pods(tenant.name).List(tenant.Context(), metav1.ListOptions{}); !expected(err) {
			return fmt.Errorf("listing pods gives %w", err)
		}
		return nil
	})
}

func (tenant tenantFixture) waitForAccounts(expected int) {
	tenant.Helper()
	testenv.WaitUntil(tenant, func() error {
		names := strings.Fields(runKubectl(
			tenant.T, "get", "serviceaccounts,roles,rolebindings", "-n", tenant.name, "-l",
			v1alpha1.LabelKubernetesCredential, "-o", "name",
		))
		if len(names) != 3*expected {
			return fmt.Errorf("got %v, expected three objects for each of %d agents", names, expected)
		}
		return nil
	})
}

func isSuccess(err error) bool { return err == nil }

func TestKubernetesTokenHasExactlyItsRulesUntilRevoked(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, kubernetesServer+listPodsPermission+sreRole+formatSecret("false", "", secretMarker))
	sidecar := tenant.startSidecar()
	api := newAgentClientset(t, sidecar.waitForPermissions("pods"))
	tenant.waitForListPods(api, isSuccess)
	tenant.waitForAccounts(2)

	_, secretErr := api.CoreV1().Secrets(tenant.name).Get(t.Context(), "key", metav1.GetOptions{})
	_, elsewhereErr := api.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
	for _, err := range []error{
		secretErr, elsewhereErr,
		api.CoreV1().Pods(tenant.name).Delete(t.Context(), sidecar.Pod.Name, metav1.DeleteOptions{}),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("got %v, expected Forbidden", err)
		}
	}
	tenant.waitForReadyReason("AgentRole", "sre", v1alpha1.ReasonAccepted, "")
	grant := tenant.waitForPodCounts("sre", 1, 1, 0).Grants[0]
	if grant.Credential != "kubernetes" || !slices.Equal(grant.Scopes, []string{"get,list pods"}) {
		t.Errorf("got %+v, expected the credential kubernetes with the scope get,list pods", grant)
	}

	tenant.apply(strings.Replace(sreRole, ", other", "", 1))
	tenant.waitForAccounts(1)
	tenant.waitForListPods(api, isSuccess)

	tenant.deleteObject("ToolPermission", "pods")
	tenant.waitForAccounts(0)
	tenant.apply(listPodsPermission)
	tenant.waitForAccounts(1)
	tenant.waitForListPods(api, apierrors.IsUnauthorized)
}

func TestKubernetesTokenIsNotSentToUnlistedOrigin(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, kubernetesServer+listPodsPermission+sreRole)
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions("pods")
	tenant.apply(strings.Replace(kubernetesServer, "kubernetes.default.svc", "mock.example.com", 1))
	sidecar.waitForPermissions()
	tenant.waitForAccounts(0)
	tenant.waitForReadyReason(
		"ToolPermission", "pods", v1alpha1.ReasonCredentialUnavailable, "credential.kubernetes.origins",
	)

	tenant.apply(strings.Replace(
		listPodsPermission, "kubernetes: {", `kubernetes: {origins: ["https://mock.example.com"], `, 1,
	))
	if ca := sidecar.waitForPermissions("pods").Objects.Servers[0].Spec.CABundle; ca != "" {
		t.Error("a server that is not the API server was given the cluster's CA")
	}
}

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, kubernetesServer+listPodsPermission+sreRole)
	sidecar := tenant.startSidecar()
	first := sidecar.waitForPermissions("pods").Credentials["pods"]
	var permission v1alpha1.ToolPermission
	testutil.RequireNoError(t, installation.Client.Get(t.Context(), tenant.newObjectKey("pods"), &permission))
	name := kubecredential.GetObjectName("bot", &permission)
	var role rbacv1.Role
	var binding rbacv1.RoleBinding
	testutil.RequireNoError(t, installation.Client.Get(t.Context(), tenant.newObjectKey(name), &role))
	testutil.RequireNoError(t, installation.Client.Get(t.Context(), tenant.newObjectKey(name), &binding))
	waitForRepair := func() {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			var r rbacv1.Role
			var b rbacv1.RoleBinding
			if installation.Client.Get(t.Context(), tenant.newObjectKey(name), &r) != nil ||
				installation.Client.Get(t.Context(), tenant.newObjectKey(name), &b) != nil ||
				!reflect.DeepEqual(
					[]any{r.Labels, r.Rules, b.Subjects, b.RoleRef},
					[]any{role.Labels, role.Rules, binding.Subjects, binding.RoleRef},
				) {
				return fmt.Errorf("got %+v and %+v", r, b)
			}
			return nil
		})
	}

	widened, shared := role.DeepCopy(), binding.DeepCopy()
	widened.Labels, widened.Rules[0].Verbs = nil, []string{"*"}
	shared.Subjects = append(shared.Subjects, rbacv1.Subject{Kind: "User", Name: "user-1"})
	testutil.RequireNoError(t, installation.Client.Update(t.Context(), widened))
	testutil.RequireNoError(t, installation.Client.Update(t.Context(), shared))
	waitForRepair()

	// The manager may recreate the binding before this test can.
	testenv.WaitUntil(t, func() error {
		swapped := binding.DeepCopy()
		swapped.ResourceVersion, swapped.UID, swapped.RoleRef.Name = "", "", "other"
		testutil.RequireNoError(t, client.IgnoreNotFound(installation.Client.Delete(t.Context(), swapped)))
		return installation.Client.Create(t.Context(), swapped)
	})
	waitForRepair()

	testutil.RequireNoError(
		t, installation.Client.Delete(t.Context(), &corev1.ServiceAccount{Namespace: tenant.name, Name: name}),
	)
	renewed := sidecar.waitForSnapshot("a token of the new account", func(snapshot *feedapi.Snapshot) bool {
		return snapshot.Credentials["pods"].Value != "" && snapshot.Credentials["pods"].Value != first.Value
	})
	tenant.waitForListPods(newAgentClientset(t, renewed), isSuccess)
}

func TestServiceAccountCreationFailureIsReported(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, kubernetesServer)
	limits := corev1.ResourceList{"count/serviceaccounts": resource.MustParse("0")}
	quota := &corev1.ResourceQuota{Namespace: tenant.name, Name: "none", Spec: corev1.ResourceQuotaSpec{Hard: limits}}
	testutil.RequireNoError(t, installation.Client.Create(t.Context(), quota))
	quota.Status = corev1.ResourceQuotaStatus{Hard: limits, Used: limits}
	testutil.RequireNoError(t, installation.Client.Status().Update(t.Context(), quota))
	testenv.WaitUntil(t, func() error {
		if installation.Client.Create(
			t.Context(), &corev1.ServiceAccount{Namespace: tenant.name, Name: "probe"}, client.DryRunAll,
		) == nil {
			return errors.New("the quota is not in force")
		}
		return nil
	})

	tenant.apply(listPodsPermission + sreRole)
	tenant.waitForReadyReason("ToolPermission", "pods", v1alpha1.ReasonCredentialUnavailable, "do not exist yet")
	tenant.waitForEvent("pods", "AccountFailed", "exceeded quota")
	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), quota))
	tenant.waitForReadyReason("ToolPermission", "pods", v1alpha1.ReasonAccepted, "")
}
