package endpoints_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/endpoints"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// withoutAPIServerEndpoints keeps the host's own address out of the Service default/kubernetes.
func withoutAPIServerEndpoints(server *envtest.APIServer) {
	server.Configure().Set("endpoint-reconciler-type", "none")
}

func TestOnlyExplicitEgressEntryOpensAPIServer(t *testing.T) {
	cluster := testenv.StartCluster(t, withoutAPIServerEndpoints)
	cluster.Apply(t, "default", `
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: https, port: 6443}],
  endpoints: [{addresses: [192.0.2.1]}], metadata: {name: api, labels: {kubernetes.io/service-name: kubernetes}}}`)
	informers, err := cache.New(cluster.Config, cache.Options{})
	testutil.RequireNoError(t, err)
	go func() { _ = informers.Start(t.Context()) }()
	finder := endpoints.New(informers, cluster.Client, func(string) {})

	const addresses = "10.0.0.1:443 192.0.2.1:6443"
	for _, testCase := range []struct {
		entry    v1alpha1.Egress
		suspend  bool
		expected string
	}{
		{v1alpha1.Egress{CIDR: "0.0.0.0/0", Port: 443}, false, addresses},
		{v1alpha1.Egress{Host: "alias.example.com", Port: 6443}, false, addresses},
		{v1alpha1.Egress{Host: "kubernetes.default.svc", Port: 443}, true, addresses},
		{v1alpha1.Egress{Host: "kubernetes.default.svc", Port: 443}, false, ""},
		{v1alpha1.Egress{Host: "Kubernetes.default.svc.cluster.local.", Port: 443}, false, ""},
	} {
		role := v1alpha1.AgentRole{Spec: v1alpha1.AgentRoleSpec{
			Egress: []v1alpha1.Egress{testCase.entry}, Suspend: testCase.suspend,
		}}
		testenv.WaitUntil(t, func() error {
			reserved, err := finder.ListReservedAddresses(
				t.Context(), "agents", policy.Objects{Roles: []v1alpha1.AgentRole{role}},
			)
			if err == nil && strings.Join(reserved, " ") != testCase.expected {
				err = fmt.Errorf("%+v: got %q", testCase, reserved)
			}
			return err
		})
	}
}
