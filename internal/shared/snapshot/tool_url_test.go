package snapshot_test

import (
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/snapshot"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestCheckIssuedTokenWarnsAboutToolURLWithOtherOrigin(t *testing.T) {
	server := &v1alpha1.ToolServer{Spec: v1alpha1.ToolServerSpec{
		Protocol: v1alpha1.ProtocolHTTP,
		URL:      "https://api.example.com/v1",
		Tools: []v1alpha1.Tool{
			{Name: "same", HTTP: &v1alpha1.HTTPRoute{Method: "GET", URL: "https://api.example.com:443/v2"}},
			{Name: "other", HTTP: &v1alpha1.HTTPRoute{Method: "GET", URL: "https://files.example.com"}},
			{Name: "ungranted", HTTP: &v1alpha1.HTTPRoute{Method: "POST", URL: "https://uploads.example.com"}},
		},
	}}
	permission := &v1alpha1.ToolPermission{Spec: v1alpha1.ToolPermissionSpec{
		Rules: []v1alpha1.Rule{{Tools: []string{"*"}, Actions: []v1alpha1.Action{v1alpha1.ActionRead}}},
	}}
	testutil.AssertEqual(t, "warnings", []string{
		"spec.credential: calls to https://files.example.com carry no issued token, because its aud is the " +
			"server's url; if that host needs one, give it a ToolServer of its own",
	}, new(snapshot.Builder).CheckIssuedToken(permission, server).Warnings)
}
