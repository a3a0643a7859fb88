package endpoints_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	managerendpoints "toolremit.dev/toolremit/internal/manager/endpoints"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func formatService(name, spec, ports, endpoints string) string {
	return fmt.Sprintf(`
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {%[2]s}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [%[3]s], endpoints: [%[4]s],
  metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}}
---
`, name, spec, ports, endpoints)
}

type failingReader struct{ client.Reader }

func (failingReader) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return errors.New("unreachable")
}

func TestEveryAddressOfAToolServerIsReserved(t *testing.T) {
	cluster := testenv.StartCluster(t, withoutAPIServerEndpoints)
	namespace := cluster.CreateNamespace(t)
	formatToolsService := func(endpoints string) string {
		return formatService("tools",
			"clusterIP: 10.0.0.200, ports: [{name: mcp, port: 80}, {name: metrics, port: 9000}]",
			"{name: mcp, port: 8080}, {name: metrics, port: 9000}", endpoints)
	}
	const pod = "{addresses: [192.0.2.1], conditions: {ready: false}, targetRef: {kind: Pod, name: tools}}"
	cluster.Apply(t, namespace, formatToolsService(pod)+
		formatService(
			"alias", "type: NodePort, clusterIP: 10.0.0.201, ports: [{port: 81, nodePort: 30081}]", "{port: 8080}",
			pod,
		)+
		formatService("db", "clusterIP: 10.0.0.202, ports: [{port: 80}]", "{port: 8080}", "{addresses: [192.0.2.9]}")+
		"{apiVersion: v1, kind: Pod, metadata: {name: tools}, spec: {containers: [{name: c, image: i}]}}")
	if _, err := cluster.RunKubectl("", "-n", namespace, "patch", "pod/tools", "--subresource", "status", "--type",
		"merge",
		"--patch", `{"status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}, {"ip": `+
			`"2001:db8::1"}]}}`); err != nil {
		t.Fatal(err)
	}

	options := cache.Options{ByObject: map[client.Object]cache.ByObject{}}
	managerendpoints.AddCacheTransforms(&options)
	informers, err := cache.New(cluster.Config, options)
	testutil.RequireNoError(t, err)
	go func() { _ = informers.Start(t.Context()) }()
	changed := make(chan string, 100)
	finder := managerendpoints.New(informers, cluster.Client, func(namespace string) { changed <- namespace })
	host := "tools." + namespace + ".svc"
	objects := policy.Objects{Roles: make([]v1alpha1.AgentRole, 1)}
	for _, url := range []string{"http://" + host + "/mcp", "https://api.example.com", ""} {
		objects.Servers = append(objects.Servers, v1alpha1.ToolServer{Spec: v1alpha1.ToolServerSpec{URL: url}})
	}
	// A tool's own URL is reserved too.
	objects.Servers[1].Spec.Tools = []v1alpha1.Tool{{HTTP: &v1alpha1.HTTPRoute{URL: "https://files.example.com"}}}
	waitForAddresses := func(finder *managerendpoints.Finder, expected string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			actual, err := finder.ListReservedAddresses(
				t.Context(), "agents", objects,
			)
			if strings.Join(actual, " ") != expected {
				return fmt.Errorf("got %q, %w; expected %s", actual, err, expected)
			}
			return nil
		})
	}
	waitForAddresses(finder, "")

	objects.Roles[0].Spec.Egress = []v1alpha1.Egress{{CIDR: "0.0.0.0/0", Port: 8080}}
	names := "api.example.com:443 files.example.com:443 " + host + ":80"
	waitForAddresses(finder, "10.0.0.200:80 10.0.0.201:81 192.0.2.1:8080 :30081 [2001:db8::1]:8080 "+names)
	waitForAddresses(managerendpoints.New(informers, failingReader{}, func(string) {}), ":8080")

	cluster.Apply(t, namespace, formatToolsService("{addresses: [192.0.2.2]}"))
	select {
	case actual := <-changed:
		testutil.AssertEqual(t, "notified namespaces", "agents", actual)
	case <-time.After(2 * time.Minute):
		t.Error("the change was not reported")
	}
	waitForAddresses(finder, "10.0.0.200:80 192.0.2.2:8080 "+names)
}
