package manager_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestSidecarsKeepWorkingWhenEveryManagerCrashes(t *testing.T) {
	tenant := newTenant(
		t,
		basePolicy+formatPermission("revoked", "")+
			formatObject(
				"AgentRole", "more",
				"serviceAccounts: [bot], permissions: [revoked], limits: [{calls: 5, window: 1m}]",
			)+
			kubernetesServer+listPodsPermission,
	)
	sidecar := tenant.startSidecar()
	token := sidecar.waitForPermissions("read", "revoked").Credentials["read"]
	setFinalizers := func(list string) error {
		return installation.Client.Patch(
			t.Context(), tenant.newObjectReference("AgentRole", "more"),
			client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":`+list+`}}`)),
		)
	}
	testutil.RequireNoError(t, setFinalizers(`["example.com/gitops"]`))
	for _, replica := range replicas {
		replica.Kill()
	}

	testutil.RequireNoError(t, sidecar.CheckFreshness())
	testutil.RequireNoError(t, installation.Client.Create(t.Context(), testenv.NewPod(tenant.name, "bot")))
	agent := testenv.NewPod(tenant.name, "bot")
	agent.Labels = map[string]string{v1alpha1.LabelAgent: "true"}
	assertErrorContains(t, installation.Client.Create(t.Context(), agent), "failed calling webhook")
	_, err := installation.TryApply("", tenant.name, formatPermission("new", ""))
	assertErrorContains(t, err, "failed calling webhook")
	if strings.Contains(fmt.Sprint(err), readWarningsPath(t)) {
		t.Error("the API server's error shows the secret path")
	}
	// Removal needs no manager, so a namespace can finish terminating.
	runKubectl(
		t, "delete", "agentrole", "more", "-n", tenant.name, "--wait=false", "--as",
		"system:serviceaccount:kube-system:namespace-controller",
	)
	testutil.RequireNoError(t, setFinalizers("null"))

	// Deleting the Lease avoids waiting for it to expire.
	runKubectl(t, "delete", "lease", "toolremit-manager", "-n", testenv.SystemNamespace)
	limited := startManager(t, "--kubernetes-credentials=false")
	sidecar.waitForPermissions("read")
	if _, err := verifyToken(t, token.Value); err != nil {
		t.Errorf("a token from before the crash: %v", err)
	}
	tenant.waitForReadyReason(
		"ToolPermission", "pods", v1alpha1.ReasonCredentialUnavailable, "kubernetesCredentials.enabled=true",
	)

	replicas = [2]*testenv.Manager{startManager(t), startManager(t)}
	testutil.RequireNoError(t, limited.Stop())
	tenant.waitForReadyReason("ToolPermission", "pods", v1alpha1.ReasonAccepted, "")
}

func TestSidecarsKeepWorkingDuringAPIServerOutage(t *testing.T) {
	tenant := newTenant(t, basePolicy)
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions("read")
	stop := startTokenRequestLoop(t, sidecar)
	const (
		confirmedMetric = "toolremit_feed_confirmed_timestamp_seconds"
		rejectedMetric  = "toolremit_feed_refusals_total"
	)
	countRejectedStreams := func() float64 {
		return readManagerMetric(t, replicas[0], rejectedMetric) + readManagerMetric(t, replicas[1], rejectedMetric)
	}

	testutil.RequireNoError(t, installation.StopAPIServer())
	outageTime, before := time.Now(), countRejectedStreams()
	// With no heartbeats, the sidecar tries to connect to another replica, and keeps its stream meanwhile.
	testenv.WaitUntil(t, func() error {
		if countRejectedStreams() == before {
			return fmt.Errorf("the sidecar still gets heartbeats")
		}
		return nil
	})
	for _, replica := range replicas {
		testutil.RequireNoError(t, replica.CheckReady())
		if readManagerMetric(t, replica, confirmedMetric) > float64(outageTime.Unix()) {
			t.Error("a manager confirmed its policy with no API server")
		}
	}
	userToken, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
	testutil.RequireNoError(t, err)
	_, err = verifyToken(t, userToken.Value)
	testutil.RequireNoError(t, err)

	replicasDuringRestart = replicas
	testutil.RequireNoError(t, installation.StartAPIServer())
	testutil.RequireNoError(t, installation.WaitForWebhooks())
	stop()
	tenant.deleteObject("ToolPermission", "read")
	sidecar.waitForPermissions()
	tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonUnresolved, "does not exist")
	for _, replica := range replicas {
		waitForHeartbeats(t, replica, 1)
	}
}

func TestDisconnectedSidecarGetsCurrentPolicyOnReconnect(t *testing.T) {
	t.Parallel()
	tenant := newTenant(
		t,
		basePolicy+formatPermission("revoked", "")+
			formatObject("AgentRole", "more", "serviceAccounts: [bot], permissions: [revoked]"),
	)
	feedService := newService(t, installation.Feed.Address)
	sidecar := startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), feedService.Address)
	remaining := time.Until(
		sidecar.waitForPermissions("read", "revoked").Credentials["read"].Expires,
	)
	if remaining < feedapi.StaleAfter {
		t.Errorf("the token would expire in %v, while the sidecar still works, expected at least %v",
			remaining, feedapi.StaleAfter)
	}
	before, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
	testutil.RequireNoError(t, err)

	feedService.RemoveEndpoint(installation.Feed.Address)
	feedService.CloseConnections()
	tenant.deleteObject("AgentRole", "more")
	tenant.waitForPodCounts("support", 1, 0, 0)
	during, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
	if err != nil || during != before || sidecar.CheckFreshness() != nil {
		t.Errorf("while disconnected, got the errors %v and %v, expected the same token and no errors",
			err, sidecar.CheckFreshness())
	}
	feedService.AddEndpoint(installation.Feed.Address)
	sidecar.waitForPermissions("read")
	tenant.waitForPodCounts("support", 1, 1, 0)
}

func TestCacheHasOnlyCredentialSecretsAndTrimmedAgentPods(t *testing.T) {
	t.Parallel()
	tenant := newTenant(
		t,
		formatSecret("true", "caller", secretMarker)+
			strings.Replace(formatSecret("false", "", secretMarker), "name: key", "name: unrelated", 1),
	)
	testutil.RequireNoError(t, installation.Client.Create(t.Context(), testenv.NewPod(tenant.name, "bot")))
	installation.CreateDefaultAgent(t, tenant.name, "bot")

	options := policycache.NewCacheOptions(
		dynamic.NewForConfigOrDie(installation.Config), func(context.Context) error { return nil },
	)
	options.Scheme = installation.Client.Scheme()
	informers, err := cache.New(installation.Config, options)
	testutil.RequireNoError(t, err)
	go func() { _ = informers.Start(t.Context()) }()
	informers.WaitForCacheSync(t.Context())
	var secrets corev1.SecretList
	var pods corev1.PodList
	testutil.RequireNoError(t, informers.List(t.Context(), &secrets, client.InNamespace(tenant.name)))
	testutil.RequireNoError(t, informers.List(t.Context(), &pods, client.InNamespace(tenant.name)))
	if len(secrets.Items) != 1 || secrets.Items[0].Name != "key" || len(pods.Items) != 1 ||
		len(pods.Items[0].Spec.Containers) > 0 {
		t.Errorf("the cache holds %d Secrets and the pods %v, "+
			"expected only the Secret key, and one pod without containers", len(secrets.Items), pods.Items)
	}
}
