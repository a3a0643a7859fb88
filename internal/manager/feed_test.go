package manager_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/feed"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

type tokenClaims struct {
	Subject string       `json:"sub"`
	Scope   string       `json:"scope"`
	User    feedapi.User `json:"user"`
}

// verifyToken verifies token as a tool server would, with a standard OIDC library.
func verifyToken(t *testing.T, token string) (claims tokenClaims, err error) {
	t.Helper()
	provider, err := oidc.NewProvider(t.Context(), installation.Issuer)
	testutil.RequireNoError(t, err)
	verified, err := provider.Verifier(&oidc.Config{ClientID: crmURL}).Verify(t.Context(), token)
	if err == nil {
		err = verified.Claims(&claims)
	}
	return claims, err
}

func TestGrantsAndRevocationsArePushed(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "")
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions()

	tenant.apply(
		basePolicy + formatPermission("others", "") +
			formatObject("AgentRole", "other", "serviceAccounts: [other], permissions: [others]"),
	)
	snapshot := sidecar.waitForPermissions("read")
	claims, err := verifyToken(t, snapshot.Credentials["read"].Value)
	expected := tokenClaims{Subject: "system:serviceaccount:" + tenant.name + ":bot", Scope: "get_lead:read"}
	if err != nil || claims != expected {
		t.Errorf("got %+v, %v, expected %+v", claims, err, expected)
	}

	userToken, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
	testutil.RequireNoError(t, err)
	claims, err = verifyToken(t, userToken.Value)
	if err != nil || claims.User != testUser || claims.Scope != "get_lead:read" {
		t.Errorf("got %+v, %v, expected a token that names the user", claims, err)
	}
	_, err = sidecar.IssueUserToken(t.Context(), "others", testUser)
	assertErrorContains(t, err, "holds no permission")

	tenant.deleteObject("ToolPermission", "read")
	sidecar.waitForPermissions()
	_, err = sidecar.IssueUserToken(t.Context(), "read", testUser)
	assertErrorContains(t, err, "holds no permission")

	tenant.apply(readPermission)
	sidecar.waitForPermissions("read")
	tenant.apply(strings.Replace(supportRole, "permissions:", "suspend: true, permissions:", 1))
	if snapshot := sidecar.waitForPermissions(); len(snapshot.Credentials) > 0 {
		t.Error("the snapshot of a suspended role has credentials, expected none")
	}
	tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonSuspended, "grants nothing")
}

func TestSecretChangesReachSidecars(t *testing.T) {
	t.Parallel()
	const origin = "https://crm.example.com"
	tenant := newTenant(
		t, crmServer+supportRole+formatPermission("read", "credential: {secret: {name: key, key: token}}"),
	)
	sidecar := tenant.startSidecar()
	waitForUnavailable := func(text string) {
		t.Helper()
		sidecar.waitForPermissions()
		tenant.waitForReadyReason("ToolPermission", "read", v1alpha1.ReasonCredentialUnavailable, text)
		tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonPermissionNotReady, text)
	}
	waitForValue := func(value string) {
		t.Helper()
		sidecar.waitForSnapshot("the value", func(snapshot *feedapi.Snapshot) bool {
			return snapshot.Credentials["read"].Value == value
		})
	}

	// A Secret with the same name in another namespace must not be used.
	newTenant(t, formatSecret("true", origin, secretMarker+"-foreign"))
	tenant.apply(formatSecret("false", origin, secretMarker+"-unlabelled"))
	waitForUnavailable(v1alpha1.LabelCredential)

	tenant.apply(formatSecret("true", origin, secretMarker+"-1\n"))
	waitForValue(secretMarker + "-1")
	tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonAccepted, "1 tool")
	tenant.apply(formatSecret("true", origin, secretMarker+"-2"))
	waitForValue(secretMarker + "-2")

	tenant.apply(strings.Replace(crmServer, "crm.example.com", "mock.example.com", 1))
	waitForUnavailable("must add https://mock.example.com")
	tenant.waitForEvent("read", v1alpha1.ReasonCredentialUnavailable, "must add https://mock.example.com")
	tenant.apply(crmServer)
	waitForValue(secretMarker + "-2")
	tenant.apply(formatSecret("false", origin, secretMarker+"-2"))
	waitForUnavailable(v1alpha1.LabelCredential)

	for _, snapshot := range sidecar.listSnapshots() {
		value := snapshot.Credentials["read"].Value
		if value != "" && (snapshot.Objects.Servers[0].Spec.URL != crmURL || len(value) != len(secretMarker)+2) {
			t.Errorf("%q was sent for %s, expected a secret of %d bytes, and only for %s",
				value, snapshot.Objects.Servers[0].Spec.URL, len(secretMarker)+2, crmURL)
		}
	}
	if strings.Contains(runKubectl(t, "get", "toolremit,events", "-n", tenant.name, "-o", "yaml"), secretMarker) {
		t.Error("a status or an Event contains the Secret's value")
	}
}

func TestStreamEndsWhenPodIsDeletedOrFinishes(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	deleted, finished, other := tenant.startSidecar(), tenant.startSidecar(), tenant.startSidecar()
	tenant.waitForPodCounts("support", 3, 3, 0)

	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), deleted.Pod))
	finished.Pod.Status.Phase = corev1.PodFailed
	testutil.RequireNoError(t, installation.Client.Status().Update(t.Context(), finished.Pod))
	deleted.waitForStale("401")
	finished.waitForStale("has ended")
	tenant.waitForPodCounts("support", 1, 1, 0)
	testutil.RequireNoError(t, other.CheckFreshness())
}

func TestFeedRejectsClientsThatAreNotSidecars(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	agent := installation.CreateDefaultAgent(t, tenant.name, "bot")
	nonAgentPod := testenv.NewPod(tenant.name, "bot")
	testutil.RequireNoError(t, installation.Client.Create(t.Context(), nonAgentPod))
	testutil.RequireNoError(
		t, os.WriteFile(agent.FeedTokenFile,
			[]byte(installation.CreatePodToken(t, nonAgentPod, podconfig.FeedAudience)), 0o600),
	)
	sidecar := startFeedClient(t, agent, installation.Feed.Address)
	sidecar.waitForStale("401")
	if len(sidecar.listSnapshots()) > 0 {
		t.Error("a pod with no sidecar was sent policy")
	}

	// An issued token is signed with the same keys as a replica's.
	validSidecar := tenant.startSidecar()
	request, err := http.NewRequest(http.MethodPost, installation.FeedURL+feed.ReportPath, strings.NewReader("{}"))
	testutil.RequireNoError(t, err)
	request.Header.Set("Authorization", "Bearer "+validSidecar.waitForPermissions("read").Credentials["read"].Value)
	testutil.AssertEqual(t, "a report with an agent's token", http.StatusUnauthorized,
		fetchStatusCode(t, validSidecar.TLSConfig(), request))
}

func fetchStatusCode(t *testing.T, config *tls.Config, request *http.Request) int {
	t.Helper()
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestGuardrailsFollowNamespaceLabels(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy+formatGuardrail("origins", `origins: ["https://api.example.com"]`))
	tenant.waitForReadyReason("ToolGuardrail", "origins", v1alpha1.ReasonAccepted, "1 origin")
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions("read")

	tenant.setLabel("guarded", "origins")
	if snapshot := sidecar.waitForPermissions(); len(snapshot.Objects.Guardrails) != 1 {
		t.Errorf("the sidecar has %d guardrails, expected 1", len(snapshot.Objects.Guardrails))
	}
	for kind, name := range map[string]string{"ToolServer": "crm", "ToolPermission": "read", "AgentRole": "support"} {
		tenant.waitForReadyReason(kind, name, v1alpha1.ReasonUnresolved, "origins")
	}

	tenant.apply(formatGuardrail("origins", `origins: ["https://*.example.com"]`))
	sidecar.waitForPermissions("read")
	tenant.waitForReadyReason("AgentRole", "support", v1alpha1.ReasonAccepted, "")
	tenant.setLabel("guarded", "no")
	sidecar.waitForSnapshot("no guardrail", func(snapshot *feedapi.Snapshot) bool {
		return len(snapshot.Objects.Guardrails) == 0
	})
}

func TestDeletingAServiceAccountRevokesItsSidecars(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	feedService := newService(t, installation.Feed.Address)
	connected := tenant.startSidecar()
	disconnected := startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), feedService.Address)
	other := startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "other"), installation.Feed.Address)
	connected.waitForPermissions("read")
	disconnected.waitForPermissions("read")
	other.waitForPermissions()
	feedService.RemoveEndpoint(installation.Feed.Address)
	feedService.CloseConnections()

	runKubectl(t, "delete", "serviceaccount", "bot", "-n", tenant.name)
	connected.waitForStale("not an agent's sidecar")
	feedService.AddEndpoint(installation.Feed.Address)
	disconnected.waitForStale("no current policy from the manager: connecting to " + feedService.Address + ": 401")

	// A new ServiceAccount with the same name does not make the old tokens valid.
	tenant.startSidecar().waitForPermissions("read")
	connected.waitForStale("401")
	testutil.RequireNoError(t, other.CheckFreshness())
}

func TestRejectedTokenReturns401OnlyAfterPodDeletion(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	agent := installation.CreateDefaultAgent(t, tenant.name, "bot")
	// An invalid signature gets the same TokenReview result as a valid token whose pod the API server cannot look
	// up.
	token := installation.CreatePodToken(t, agent.Pod, podconfig.FeedAudience)
	testutil.RequireNoError(
		t, os.WriteFile(agent.FeedTokenFile, []byte(token[:strings.LastIndex(token, ".")]+".AA"), 0o600),
	)
	sidecar := startFeedClient(t, agent, installation.Feed.Address)
	// Only 401 makes a sidecar drop the policy that it holds.
	sidecar.waitForStale("503 Service Unavailable: the API server does not accept the token")
	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), sidecar.Pod))
	sidecar.waitForStale("401 Unauthorized")
	if len(sidecar.listSnapshots()) > 0 {
		t.Error("a rejected token was sent policy")
	}
}

func TestLabellingASecretRevokesThePodsThatUseIt(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy+formatSecret("false", "", secretMarker))
	consumer, other := tenant.startSidecar(), tenant.startSidecar()
	consumer.waitForPermissions("read")
	other.waitForPermissions("read")
	// The ephemeral container is added after the stream was authenticated.
	consumer.Pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{
		Name: "debug", Image: "localhost/debug",
		EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{Name: "key"}}}}}
	testutil.RequireNoError(t, installation.Client.SubResource("ephemeralcontainers").Update(t.Context(), consumer.Pod))

	tenant.apply(formatSecret("true", "caller", secretMarker))
	consumer.waitForStale(`the Secret "key"`)
	testutil.RequireNoError(t, other.CheckFreshness())
	tenant.apply(formatSecret("false", "", secretMarker))
	consumer.waitForPermissions("read")
}

func TestFeedLimitsStreamsPerPodAndLineLength(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions("read")
	// A sidecar's longest request is within feedapi.MaxSidecarLineBytes.
	_, err := sidecar.IssueUserToken(
		t.Context(), "read",
		feedapi.User{Issuer: testUser.Issuer, Subject: strings.Repeat("<", feedapi.MaxUserBytes-len(testUser.Issuer))},
	)
	testutil.RequireNoError(t, err)
	sidecar.stop()

	openStream := func() io.ReadWriteCloser {
		request, err := http.NewRequest(http.MethodGet, "https://"+replicas[0].Feed+feedapi.StreamPath, nil)
		testutil.RequireNoError(t, err)
		request.Header = http.Header{
			"Authorization": {"Bearer " + installation.CreatePodToken(t, sidecar.Pod, podconfig.FeedAudience)},
			"Connection":    {"Upgrade"}, "Upgrade": {feedapi.UpgradeProtocol},
		}
		var stream io.ReadWriteCloser
		testenv.WaitUntil(t, func() error {
			transport := &http.Transport{TLSClientConfig: sidecar.TLSConfig()}
			response, err := transport.RoundTrip(request) //nolint:bodyclose // closed by t.Cleanup
			testutil.RequireNoError(t, err)
			t.Cleanup(func() { response.Body.Close() })
			if stream, _ = response.Body.(io.ReadWriteCloser); stream == nil {
				return errors.New(response.Status)
			}
			return nil
		})
		return stream
	}
	waitForClose := func(stream io.Reader, description string) {
		var ended atomic.Bool
		go func() {
			_, _ = io.Copy(io.Discard, stream)
			ended.Store(true)
		}()
		testenv.WaitUntil(t, func() error {
			if !ended.Load() {
				return errors.New(description + " is still open")
			}
			return nil
		})
	}
	first, second, _ := openStream(), openStream(), openStream()
	waitForClose(first, "the oldest of three streams")
	_, _ = second.Write(make([]byte, feedapi.MaxSidecarLineBytes+1))
	waitForClose(second, "a stream with too long a line")
}
