package manager_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/pki"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestWebhooksDenyRequestsFromTenantPods(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux routes all of 127.0.0.0/8 to loopback")
	}
	t.Parallel()
	tenant, relay := newTenant(t, ""), newTenant(t, "")
	relay.setLabel(v1alpha1.LabelControlPlane, "true")
	waitForHeartbeats(t, replicas[0], 2)
	tlsConfig := tenant.startSidecar().TLSConfig()
	sendRequest := func(sourceAddress, method, path string) (int, string) {
		dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(sourceAddress)}}
		transport := &http.Transport{
			TLSClientConfig: tlsConfig, DialContext: dialer.DialContext, DisableKeepAlives: true,
		}
		request, err := http.NewRequestWithContext(t.Context(), method, "https://"+replicas[0].Webhooks+path, nil)
		testutil.RequireNoError(t, err)
		response, err := transport.RoundTrip(request)
		testutil.RequireNoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		testutil.RequireNoError(t, err)
		return response.StatusCode, string(body)
	}

	for _, testCase := range []struct {
		address, namespace string
		hostNetwork        bool
		phase              corev1.PodPhase
		expectedStatus     int
	}{
		{"127.0.0.11", tenant.name, false, corev1.PodRunning, http.StatusForbidden},
		{"127.0.0.12", tenant.name, false, corev1.PodSucceeded, http.StatusOK},
		{"127.0.0.13", tenant.name, true, corev1.PodRunning, http.StatusOK},
		{"127.0.0.14", "kube-system", false, corev1.PodRunning, http.StatusOK},
		{"127.0.0.15", relay.name, false, corev1.PodRunning, http.StatusOK},
	} {
		pod := testenv.NewPod(testCase.namespace, "default")
		pod.Spec.HostNetwork = testCase.hostNetwork
		testutil.RequireNoError(t, installation.Client.Create(t.Context(), pod))
		pod.Status.Phase, pod.Status.PodIP = testCase.phase, testCase.address
		testutil.RequireNoError(t, installation.Client.Status().Update(t.Context(), pod))
		// A consistent list returns once the API server's watch cache has the update.
		testutil.RequireNoError(
			t, installation.Client.List(t.Context(), new(corev1.PodList), client.InNamespace(testCase.namespace)),
		)
		for _, path := range []string{"/mutate-pod", "/validate-pod", "/validate-policy", readWarningsPath(t)} {
			status, body := sendRequest(
				testCase.address, http.MethodPost, path,
			)
			if status != testCase.expectedStatus {
				t.Errorf("%+v: got status %d and %q, expected %v", testCase, status, body, testCase.expectedStatus)
			}
		}
	}

	// The public keys are for every pod, and this port serves them over TLS.
	if status, body := sendRequest("127.0.0.11", http.MethodGet, pki.JWKSPath); !strings.Contains(body, `"keys"`) {
		t.Errorf("got status %d and %q, expected the public keys", status, body)
	}
}

func TestNamespacePolicyCannotExceedQuota(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t, ""), newTenant(t, "")
	formatServer := func(name string, descriptionBytes int) string {
		return formatObject("ToolServer", name,
			"protocol: Local, tools: [{name: a, description: "+strings.Repeat("a", descriptionBytes)+"}]")
	}
	tenant.apply(formatServer("first", 1000) + formatServer("second", 1000))
	runKubectl(t, "annotate", "namespace", tenant.name, v1alpha1.AnnotationPolicyQuota+"=4Ki")
	for _, replica := range replicas {
		waitForHeartbeats(t, replica, 2)
	}
	for _, manifest := range []string{formatServer("third", 1), formatServer("first", 1001)} {
		testenv.WaitUntil(t, func() error {
			_, err := installation.TryApply("", tenant.name, manifest, client.DryRunAll)
			if !strings.Contains(fmt.Sprint(err), "would exceed its quota of 4Ki") {
				return fmt.Errorf("got %w, expected a quota error", err)
			}
			return nil
		})
	}
	// A change that adds nothing is admitted, and so is another namespace's.
	tenant.apply(formatServer("first", 999))
	other.apply(formatServer("third", 1000))
}
