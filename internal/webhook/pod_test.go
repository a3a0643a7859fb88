package webhook_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/injecttest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
	"toolremit.dev/toolremit/internal/webhook"
)

// stubReader finds every object, with no labels. It returns secretError for a Secret.
type stubReader struct {
	client.Reader
	secretError error
}

func (b stubReader) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if _, isSecret := object.(*corev1.Secret); isSecret {
		return b.secretError
	}
	return nil
}

func newPodWithContainers(count int) *corev1.Pod {
	pod := &corev1.Pod{}
	pod.Labels = map[string]string{"toolremit.dev/agent": "true"}
	for i := range count {
		container := corev1.Container{
			Name: fmt.Sprint("c", i), EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{}}},
		}
		for j := range 20 {
			container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("V", j), Value: "value"})
		}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	return pod
}

func newPodCreateRequest(pod *corev1.Pod) admission.Request {
	request := admissionv1.AdmissionRequest{Operation: admissionv1.Create}
	request.Object.Raw, _ = json.Marshal(pod)
	return admission.Request{AdmissionRequest: request}
}

func TestPodIsDeniedWhenItsSecretsCannotBeRead(t *testing.T) {
	pods := &webhook.Pods{Config: injecttest.Config, Cache: stubReader{secretError: errors.New("no cache")}}
	response := pods.Validate(t.Context(), newPodCreateRequest(injecttest.Agent(t, newPodWithContainers(1))))
	if response.Allowed || response.Result.Code != http.StatusInternalServerError ||
		!strings.Contains(response.Result.Message, "no cache") {
		t.Errorf("got %+v, expected a denial with code 500 that mentions no cache", response.Result)
	}
}

// BenchmarkPodAdmission times a real manager's two webhooks for one pod after another, over HTTPS on
// a connection that stays open, as the API server calls them.
func BenchmarkPodAdmission(b *testing.B) {
	site := testenv.StartInstallation(b)
	namespace := site.CreateNamespace(b)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(site.CreateDefaultAgent(b, namespace, "bot").Env[podconfig.EnvCA]))
	api := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	// newWebhookCall returns a function that sends pod to the webhook at path.
	newWebhookCall := func(path string, pod *corev1.Pod) func(*testing.B) *admissionv1.AdmissionResponse {
		review := admissionv1.AdmissionReview{Request: new(newPodCreateRequest(pod).AdmissionRequest)}
		review.Request.Namespace = namespace
		body, _ := json.Marshal(review)
		return func(b *testing.B) *admissionv1.AdmissionResponse {
			response, err := api.Post(
				"https://"+site.Managers()[0].Webhooks+path, "application/json", bytes.NewReader(body),
			)
			testutil.RequireNoError(b, err)
			defer response.Body.Close()
			var responseReview admissionv1.AdmissionReview
			text, err := io.ReadAll(response.Body)
			if err != nil || json.Unmarshal(text, &responseReview) != nil || !responseReview.Response.Allowed {
				b.Fatalf("%s returned %s and %v, expected an allowed review", path, text, err)
			}
			return responseReview.Response
		}
	}
	for _, containers := range []int{2, 20} {
		b.Run(fmt.Sprint("containers=", containers), func(b *testing.B) {
			pod := newPodWithContainers(containers)
			mutate := newWebhookCall("/mutate-pod", pod)
			validate := newWebhookCall("/validate-pod", injecttest.Apply(b, pod, json.RawMessage(mutate(b).Patch)))
			var durations []time.Duration
			for b.Loop() {
				startTime := time.Now()
				mutate(b)
				validate(b)
				durations = append(durations, time.Since(startTime))
			}
			slices.Sort(durations)
			b.ReportMetric(durations[len(durations)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(durations[len(durations)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
