// Package egresspolicy builds the NetworkPolicy that confines the agents of a namespace in which the egress lock
// cannot work.
package egresspolicy

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/policy/match"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
)

// Name is the name of the NetworkPolicy in each namespace.
const Name = "toolremit-agents"

// operatorPort is the container port on which the manager, the ledger and the gateway serve sidecars.
const operatorPort = 8443

type (
	rule = networkingv1.NetworkPolicyEgressRule
	peer = networkingv1.NetworkPolicyPeer
	port = networkingv1.NetworkPolicyPort
)

// Builder builds NetworkPolicies from the cached Services.
type Builder struct {
	Cache             client.Reader
	OperatorNamespace string
	// Nameservers are those of the manager's pod, and so of every pod with dnsPolicy ClusterFirst.
	Nameservers []netip.AddrPort
}

// BuildSpec returns a policy that lets the agents of namespace reach the operator, DNS and the Services that urls
// name. It also returns the URLs that the policy does not open. The spec has the API server's defaults.
func (b *Builder) BuildSpec(
	ctx context.Context, namespace string, urls []string,
) (spec networkingv1.NetworkPolicySpec, blockedURLs []string, err error) {
	dnsRules, err := b.buildDNSRules(ctx)
	if err != nil {
		return spec, nil, err
	}
	spec = networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelAgent: "true"}},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
		Egress:      append(dnsRules, b.buildOperatorRule()),
	}
	seen := map[string]bool{}
	for _, url := range urls {
		serverRule, err := b.buildServerRule(ctx, namespace, url)
		if err != nil {
			return spec, nil, err
		}
		// A rule without peers or ports would allow every address or port.
		if len(serverRule.To) == 0 || len(serverRule.Ports) == 0 {
			blockedURLs = append(blockedURLs, url)
		} else if key := serverRule.String(); !seen[key] {
			seen[key] = true
			spec.Egress = append(spec.Egress, serverRule)
		}
	}
	return spec, blockedURLs, nil
}

func (b *Builder) buildOperatorRule() rule {
	pods := newPodPeer(b.OperatorNamespace, map[string]string{"app.kubernetes.io/name": "toolremit"})
	return rule{To: []peer{pods}, Ports: []port{newPort(corev1.ProtocolTCP, intstr.FromInt32(operatorPort))}}
}

// buildDNSRules opens each nameserver's address, which suffices for a node-local cache, and the pods behind it if it
// is a Service.
func (b *Builder) buildDNSRules(ctx context.Context) (rules []rule, err error) {
	var services corev1.ServiceList
	if err := b.Cache.List(ctx, &services, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for _, nameserver := range b.Nameservers {
		number := intstr.FromInt32(resolvconf.DNSPort)
		rules = append(rules, rule{
			To:    []peer{newAddressPeer(nameserver.Addr())},
			Ports: []port{newPort(corev1.ProtocolUDP, number), newPort(corev1.ProtocolTCP, number)},
		})
		for i := range services.Items {
			service := &services.Items[i]
			if !slices.Contains(service.Spec.ClusterIPs, nameserver.Addr().String()) {
				continue
			}
			if podRule := buildServiceRule(service, resolvconf.DNSPort, ""); len(podRule.Ports) > 0 {
				rules = append(rules, podRule)
			}
		}
	}
	return rules, nil
}

// buildServerRule returns an empty rule unless url names a port of a Service that selects pods, or the API server.
// Other Services may lead outside the cluster.
func (b *Builder) buildServerRule(ctx context.Context, namespace, url string) (rule, error) {
	host, number, err := match.ParseHostPort(url)
	if err != nil {
		return rule{}, nil //nolint:nilerr // The status of the object that has the URL reports this.
	}
	name, serviceNamespace, _ := strings.Cut(policy.NormalizeServiceName(host, namespace), ".")
	key := client.ObjectKey{Namespace: serviceNamespace, Name: name}
	if key == (client.ObjectKey{Namespace: corev1.NamespaceDefault, Name: "kubernetes"}) {
		return b.buildAPIServerRule(ctx, key)
	}
	var service corev1.Service
	if err := b.Cache.Get(ctx, key, &service); err != nil {
		return rule{}, client.IgnoreNotFound(err)
	}
	return buildServiceRule(&service, int32(number), corev1.ProtocolTCP), nil
}

// buildServiceRule opens the pods behind one port of service. An empty protocol matches all.
func buildServiceRule(service *corev1.Service, number int32, protocol corev1.Protocol) (result rule) {
	if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return result
	}
	result.To = []peer{newPodPeer(service.Namespace, service.Spec.Selector)}
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		// The name resolves to the pods, so the port is not translated.
		result.Ports = []port{newPort(cmp.Or(protocol, corev1.ProtocolTCP), intstr.FromInt32(number))}
		return result
	}
	for _, servicePort := range service.Spec.Ports {
		if servicePort.Port == number && cmp.Or(protocol, servicePort.Protocol) == servicePort.Protocol {
			result.Ports = append(result.Ports, newPort(servicePort.Protocol, servicePort.TargetPort))
		}
	}
	return result
}

// buildAPIServerRule reads the EndpointSlice at key, which the API server maintains for itself.
func (b *Builder) buildAPIServerRule(ctx context.Context, key client.ObjectKey) (result rule, err error) {
	var slice discoveryv1.EndpointSlice
	if err := b.Cache.Get(ctx, key, &slice); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	for _, endpoint := range slice.Endpoints {
		if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil {
			result.To = append(result.To, newAddressPeer(address))
		}
	}
	for _, slicePort := range slice.Ports {
		if slicePort.Port != nil {
			result.Ports = append(result.Ports, newPort(corev1.ProtocolTCP, intstr.FromInt32(*slicePort.Port)))
		}
	}
	return result, nil
}

func newPodPeer(namespace string, labels map[string]string) peer {
	return peer{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: labels},
	}
}

func newAddressPeer(address netip.Addr) peer {
	return peer{IPBlock: &networkingv1.IPBlock{CIDR: netip.PrefixFrom(address, address.BitLen()).String()}}
}

func newPort(protocol corev1.Protocol, number intstr.IntOrString) port {
	return port{Protocol: &protocol, Port: &number}
}
