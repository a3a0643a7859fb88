package auth_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	kubeauth "toolremit.dev/toolremit/internal/shared/kube/auth"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func newBearerRequest(ctx context.Context, token string) *http.Request {
	request := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	request.Header.Set("Authorization", "Bearer "+token)
	return request
}

// blockingClient counts the reviews that it receives, and blocks each until its context ends.
type blockingClient struct {
	client.Client
	reviewCount atomic.Int32
}

func (u *blockingClient) Create(ctx context.Context, _ client.Object, _ ...client.CreateOption) error {
	u.reviewCount.Add(1)
	<-ctx.Done()
	return ctx.Err()
}

func TestReviewsFromOneHostDoNotBlockOtherHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &blockingClient{}
		auth := kubeauth.NewAuthenticator(kubeauth.Config{Client: api, Audience: "feed"})
		encode := base64.RawURLEncoding.EncodeToString
		sendToken := func(from string) {
			token := encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(`{"aud":"feed"}`)) + ".AA"
			request := newBearerRequest(t.Context(), token)
			request.RemoteAddr = from
			go func() { _, _ = auth.AuthenticateRequest(request) }()
			synctest.Wait()
		}
		for port := range 200 {
			sendToken(fmt.Sprint("192.0.2.1:", port))
		}
		before := api.reviewCount.Load()
		sendToken("192.0.2.2:1")
		if api.reviewCount.Load() != before+1 {
			t.Errorf("review count with another host's token = %d, expected %d", api.reviewCount.Load(), before+1)
		}
	})
}

func TestAuthenticate(t *testing.T) {
	cluster := testenv.StartCluster(t)
	namespace := cluster.CreateNamespace(t)
	ctx := t.Context()
	createPod := func(mutate func(*corev1.Pod)) (*corev1.Pod, string) {
		pod := injecttest.Agent(t, testenv.NewPod(namespace, "bot"))
		mutate(pod)
		testutil.RequireNoError(t, cluster.Client.Create(ctx, pod))
		return pod, cluster.CreatePodToken(t, pod, podconfig.FeedAudience)
	}
	auth := kubeauth.NewAuthenticator(kubeauth.Config{
		Client: cluster.Client, Audience: podconfig.FeedAudience,
		IsCredential: func(_ context.Context, _, name string) bool { return name == "api-key" },
	})

	pod, token := createPod(func(*corev1.Pod) {})
	sidecar, err := auth.AuthenticateRequest(newBearerRequest(ctx, token))
	if err != nil || sidecar.Agent.String() != namespace+"/bot" || sidecar.Pod != pod.Name ||
		sidecar.PodUID != pod.UID {
		t.Fatalf("got %+v, %v, expected %s/bot in pod %s with UID %s", sidecar, err, namespace, pod.Name, pod.UID)
	}

	unbound := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{podconfig.FeedAudience}},
	}
	account := &corev1.ServiceAccount{Namespace: namespace, Name: "bot"}
	testutil.RequireNoError(t, cluster.Client.SubResource("token").Create(ctx, account, unbound))
	_, unlabelledPodToken := createPod(func(pod *corev1.Pod) { pod.Labels = nil })
	_, sharedProcessToken := createPod(func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) })
	_, credentialReaderToken := createPod(func(pod *corev1.Pod) {
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{Name: "api-key"}}}
	})
	deleted, deletedPodToken := createPod(func(*corev1.Pod) {})
	testutil.RequireNoError(t, cluster.Client.Delete(ctx, deleted))
	finished, finishedPodToken := createPod(func(*corev1.Pod) {})
	finished.Status.Phase = corev1.PodSucceeded
	testutil.RequireNoError(t, cluster.Client.Status().Update(ctx, finished))

	otherSignature := sharedProcessToken[strings.LastIndex(sharedProcessToken, "."):]
	for name, token := range map[string]string{
		"no token": "", "not a JWT": "text",
		"the ledger's audience":  cluster.CreatePodToken(t, pod, podconfig.LedgerAudience),
		"a wrong signature":      token[:strings.LastIndex(token, ".")] + otherSignature,
		"bound to no pod":        unbound.Status.Token,
		"an unlabelled pod":      unlabelledPodToken,
		"shared processes":       sharedProcessToken,
		"reads a credential":     credentialReaderToken,
		"a deleted pod":          deletedPodToken,
		"a pod that has stopped": finishedPodToken,
	} {
		_, err := auth.AuthenticateRequest(newBearerRequest(ctx, token))
		if !errors.Is(err, kubeauth.ErrUnauthenticated) {
			t.Errorf("%s: got %v, expected ErrUnauthenticated", name, err)
		}
	}

	caching := kubeauth.NewAuthenticator(kubeauth.Config{
		Client: cluster.Client, Audience: podconfig.FeedAudience, CacheTTL: time.Hour,
	})
	_, err = caching.AuthenticateRequest(newBearerRequest(ctx, token))
	testutil.RequireNoError(t, err)
	canceledCtx, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := caching.AuthenticateRequest(newBearerRequest(canceledCtx, token)); err != nil {
		t.Errorf("authenticating a cached token returned %v, expected success without a TokenReview", err)
	}
	_, err = auth.AuthenticateRequest(newBearerRequest(canceledCtx, token))
	if err == nil || kubeauth.GetHTTPStatus(err) != http.StatusServiceUnavailable {
		t.Errorf("with no response from the API server got %v, expected an inconclusive error", err)
	}
}
