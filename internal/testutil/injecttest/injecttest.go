// Package injecttest makes agent pods for tests that run no webhook.
package injecttest

import (
	"encoding/json"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/testutil"
)

// Config is what Agent injects.
var Config = inject.Config{
	Image:     "localhost/toolremit/remit-proxy:dev",
	FeedURL:   "https://toolremit-manager.toolremit-system.svc.cluster.local:8443",
	LedgerURL: "https://toolremit-ledger.toolremit-system.svc.cluster.local:8443",
	CA:        func() []byte { return []byte("the CA") },
}

// Agent returns a copy of the pod that is labelled and injected, with the egress lock.
func Agent(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	pod = pod.DeepCopy()
	metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelAgent, "true")
	return Apply(t, pod, testutil.Must(Config.Patch(pod, &corev1.Namespace{}))(t))
}

// Apply returns a copy of object to which the JSON patch in operations has been applied.
func Apply[T any](t testing.TB, object *T, operations any) *T {
	t.Helper()
	patchJSON := testutil.Must(json.Marshal(operations))(t)
	patch := testutil.Must(jsonpatch.DecodePatch(patchJSON))(t)
	objectJSON := testutil.Must(json.Marshal(object))(t)
	patchedJSON := testutil.Must(patch.Apply(objectJSON))(t)
	patched := new(T)
	testutil.RequireNoError(t, json.Unmarshal(patchedJSON, patched))
	return patched
}
