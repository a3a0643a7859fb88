package webhook

import (
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/kubecredential"
)

func TestAgentCannotApproveThroughItsKubernetesCredential(t *testing.T) {
	permission := &v1alpha1.ToolPermission{}
	permission.Name = "manage.everything"
	user := "system:serviceaccount:sales:" + kubecredential.GetObjectName("bot", permission)
	// With no Client, the response cannot depend on RBAC.
	response := new(Approvals).validate(t.Context(), admission.Request{
		Namespace: "sales", UserInfo: authenticationv1.UserInfo{Username: user},
		OldObject: runtime.RawExtension{Raw: []byte(`{"spec":{"call":{"serviceAccount":"bot"}}}`)},
		Object: runtime.RawExtension{Raw: []byte(
			`{"spec":{"call":{"serviceAccount":"bot"},"decision":"Approved","decidedBy":"` + user + `"}}`,
		)}})
	if response.Allowed || !strings.Contains(response.Result.Message, "kubernetes credential") {
		t.Errorf("got %+v; expected a denial that names the credential", response.Result)
	}
}
