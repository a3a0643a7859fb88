package httpapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"toolremit.dev/toolremit/internal/cli/discover"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// The token can do anything in the cluster, so every denial here is the policy's.
const kubernetesPolicy = `
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolPermission
metadata: {name: own-namespace}
spec:
  server: kubernetes
  credential: {secret: {name: token, key: token}}
  rules:
  - tools: ["*NamespacedConfigMap", "*NamespacedPod"]
    actions: [read, write]
    confirm: None
    arguments: {namespace: {bind: "'default'"}}
---
apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: role}
spec: {serviceAccounts: [agent], permissions: [own-namespace]}
---
apiVersion: v1
kind: Secret
metadata: {name: token, labels: {toolremit.dev/credential: "true"}, annotations: {toolremit.dev/send-to: %q}}
stringData: {token: %q}
`

func TestKubernetesOpenAPIDocumentImportsAndIsEnforced(t *testing.T) {
	cluster := testenv.StartCluster(t)
	kubectl := func(stdin string, args ...string) string {
		t.Helper()
		out, err := cluster.RunKubectl(stdin, args...)
		if err != nil {
			t.Fatal(err, out)
		}
		return strings.TrimSpace(out)
	}
	transport, err := rest.TransportFor(cluster.Config)
	testutil.RequireNoError(t, err)
	host := strings.TrimSuffix(cluster.Config.Host, "/")
	found, err := discover.FetchCatalog(t.Context(),
		discover.Endpoint{URL: host + "/openapi/v3/api/v1", Transport: transport})
	testutil.RequireNoError(t, err)
	found.Spec.CABundle = string(cluster.Config.CAData)
	server, err := found.EncodeManifest("kubernetes", "", false)
	if err != nil || len(found.Spec.Tools) < 200 || len(found.Spec.Tools) != len(found.Operations) {
		t.Fatalf("%d tools, %v, %v, expected at least 200, one for each of %d operations",
			len(found.Spec.Tools), found.Warnings, err, len(found.Operations))
	}
	t.Log(len(found.Spec.Tools), "tools;", found.Warnings)
	kubectl(string(server), "apply", "--server-side", "-f", "-")

	kubectl("", "create", "serviceaccount", "admin")
	kubectl("", "create", "clusterrolebinding", "admin", "--clusterrole=cluster-admin",
		"--serviceaccount=default:admin")
	s := sidecartest.Start(t,
		string(server)+fmt.Sprintf(kubernetesPolicy, host, kubectl("", "create", "token", "admin")))
	const base, maps = "/servers/kubernetes/api/v1/namespaces/", "default/configmaps"
	testenv.WaitUntil(t, func() error {
		if status, body := s.Do("GET", base+maps, ""); status != http.StatusOK {
			return fmt.Errorf("%d %s", status, body)
		}
		return nil
	})
	for _, c := range []struct{ method, path, mediaType, body, expected string }{
		{
			"POST", maps + "?fieldManager=agent", "application/json", `{"metadata":{"name":"notes"},"data":{"a":"1"}}`,
			`"manager":"agent"`,
		},
		{"PATCH", maps + "/notes", "application/merge-patch+json", `{"data":{"b":"2"}}`, `"data":{"a":"1","b":"2"}`},
		{"GET", maps + "?limit=1&fieldSelector=metadata.name%3Dnotes", "", "", `"name":"notes"`},
		{"GET", maps + "?watch=true&timeoutSeconds=1", "", "", `"type":"ADDED"`},
		{
			"POST", "default/pods?dryRun=All", "application/json",
			`{"metadata":{"name":"p"},"spec":{"containers":[{"name":"c","image":"i"}]}}`, `"phase":"Pending"`,
		},
		{"GET", "default/pods/p%2Flog", "", "", "InvalidArguments"},
		{"GET", "kube-system/configmaps", "", "", "ResourceNotAllowed"},
		{"GET", "default/secrets", "", "", "ToolNotAllowed"},
		{"DELETE", maps + "/notes", "", "", "ActionNotAllowed"},
	} {
		if status, body := s.Do(c.method, base+c.path, c.body, "Content-Type", c.mediaType); !strings.Contains(body,
			c.expected) {
			t.Errorf("%s %s: got %d %.300s, expected %s", c.method, c.path, status, body, c.expected)
		}
	}
}
