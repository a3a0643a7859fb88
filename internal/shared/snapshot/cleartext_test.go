package snapshot_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

func getEmptyToken(context.Context, policy.Agent, *v1alpha1.ToolPermission) (feedapi.Credential, error) {
	return feedapi.Credential{}, nil
}

func TestNoCredentialLeavesTheClusterInCleartextByDefault(t *testing.T) {
	secretKey := v1alpha1.SecretKey{Name: "key", Key: "token"}
	for url, isExternalCleartext := range map[string]bool{
		"http://crm.example.com/mcp":            true,
		"http://example.com":                    true,
		"http://svc.example.com":                true,
		"http://192.0.2.1:8080":                 true,
		"http://[2001:db8::1]":                  true,
		"https://crm.example.com":               false,
		"http://crm":                            false,
		"http://crm.sales:8080":                 false,
		"http://crm.hr.svc:8080":                false,
		"http://crm-0.crm.hr.svc.cluster.local": false,
		"http://localhost:8080":                 false,
		"http://127.0.0.1:8080":                 false,
	} {
		const encryptedURL = "https://id.example.com"
		for name, testCase := range map[string]struct {
			serverURL  string
			credential v1alpha1.Credential
		}{
			"secret": {
				url, v1alpha1.Credential{Secret: &v1alpha1.SecretCredential{SecretKey: secretKey}},
			},
			"oauth2 server": {
				url,
				v1alpha1.Credential{OAuth2: &v1alpha1.OAuth2Credential{
					TokenURL: encryptedURL, ClientSecret: secretKey,
				}},
			},
			"oauth2 endpoint": {
				encryptedURL,
				v1alpha1.Credential{OAuth2: &v1alpha1.OAuth2Credential{TokenURL: url, ClientSecret: secretKey}},
			},
			"kubernetes": {
				url, v1alpha1.Credential{Kubernetes: &v1alpha1.KubernetesCredential{Origins: []string{"*://*:*"}}},
			},
		} {
			for _, allowCleartext := range []bool{false, true} {
				secret := &corev1.Secret{
					Labels: map[string]string{v1alpha1.LabelCredential: "true"},
					Annotations: map[string]string{
						v1alpha1.AnnotationSendTo:         "*://*:*",
						v1alpha1.AnnotationAllowCleartext: fmt.Sprint(allowCleartext),
					},
					Data: map[string][]byte{"token": []byte("hunter2")},
				}
				builder := &snapshot.Builder{
					GetSecret:       func(_, _ string) *corev1.Secret { return secret },
					KubernetesToken: getEmptyToken,
				}
				err := builder.CheckCredential(
					&v1alpha1.ToolPermission{
						Namespace: "sales", Spec: v1alpha1.ToolPermissionSpec{Credential: &testCase.credential},
					},
					&v1alpha1.ToolServer{Spec: v1alpha1.ToolServerSpec{URL: testCase.serverURL}},
				)
				expectDenied := isExternalCleartext && (!allowCleartext || name == "kubernetes")
				if expectDenied != (err != nil) ||
					err != nil && !strings.Contains(err.Error(), "unencrypted; use https") {
					t.Errorf(
						"%s, %s, allowCleartext=%t: got %v, expected denied=%t", name, url, allowCleartext, err,
						expectDenied,
					)
				}
			}
		}
	}
}
