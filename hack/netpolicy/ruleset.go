package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// rulesetFormat replaces the table in one transaction. Its hooks run after Services' addresses are translated.
// Traffic from the node, such as probes, passes neither hook.
const rulesetFormat = `table inet netpolicy
delete table inet netpolicy
table inet netpolicy {
chain egress {
%s
}
chain ingress {
%s
}
chain check {
ct state established,related accept
meta l4proto { tcp, udp, sctp } jump egress
meta l4proto { tcp, udp, sctp } jump ingress
}
chain forward { type filter hook forward priority filter; jump check; }
chain input { type filter hook input priority filter; jump check; }
}
`

type cluster struct {
	pods       []*corev1.Pod
	namespaces []*corev1.Namespace
	policies   []*networkingv1.NetworkPolicy
}

// endpoint is an nftables match for one side of a connection. pod is nil unless that side is one pod.
type endpoint struct {
	match string
	pod   *corev1.Pod
}

// chain has the rules of one direction: allowed connections return, and an isolated pod's others are dropped.
type chain struct{ allowed, isolated []string }

func (c *chain) formatRules() string {
	slices.Sort(c.allowed)
	slices.Sort(c.isolated)
	return strings.Join(slices.Concat(slices.Compact(c.allowed), slices.Compact(c.isolated)), "\n")
}

// addAllowRules adds the rules for connections from source to destination. No ports means every port.
func (c *chain) addAllowRules(source, destination endpoint, ports []networkingv1.NetworkPolicyPort) {
	sourceFamily, _, _ := strings.Cut(source.match, " ")
	destinationFamily, _, _ := strings.Cut(destination.match, " ")
	if sourceFamily != "" && destinationFamily != "" && sourceFamily != destinationFamily {
		return
	}
	for _, port := range listPortMatches(ports, destination.pod) {
		c.allowed = append(c.allowed, fmt.Sprintf("%s %s %s return", source.match, destination.match, port))
	}
}

func (c *cluster) formatRuleset() string {
	var egress, ingress chain
	for _, policy := range c.policies {
		selected := []networkingv1.NetworkPolicyPeer{{PodSelector: &policy.Spec.PodSelector}}
		if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			for _, source := range c.listEndpoints(selected, policy.Namespace, "saddr") {
				egress.isolated = append(egress.isolated, source.match+" drop")
				for _, rule := range policy.Spec.Egress {
					for _, destination := range c.listEndpoints(rule.To, policy.Namespace, "daddr") {
						egress.addAllowRules(source, destination, rule.Ports)
					}
				}
			}
		}
		if slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			for _, destination := range c.listEndpoints(selected, policy.Namespace, "daddr") {
				ingress.isolated = append(ingress.isolated, destination.match+" drop")
				for _, rule := range policy.Spec.Ingress {
					for _, source := range c.listEndpoints(rule.From, policy.Namespace, "saddr") {
						ingress.addAllowRules(source, destination, rule.Ports)
					}
				}
			}
		}
	}
	return fmt.Sprintf(rulesetFormat, egress.formatRules(), ingress.formatRules())
}

// listEndpoints resolves the peers of a policy in namespace. field is "saddr" or "daddr". No peers means every address.
func (c *cluster) listEndpoints(peers []networkingv1.NetworkPolicyPeer, namespace, field string) (result []endpoint) {
	if len(peers) == 0 {
		return []endpoint{{}}
	}
	for _, peer := range peers {
		if block := peer.IPBlock; block != nil {
			matches := []string{formatAddressMatch(field, block.CIDR)}
			for _, except := range block.Except {
				matches = append(matches, formatAddressMatch(field+" !=", except))
			}
			result = append(result, endpoint{match: strings.Join(matches, " ")})
			continue
		}
		for _, pod := range c.pods {
			isFinished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
			if !pod.Spec.HostNetwork && !isFinished && c.matchesPod(peer, namespace, pod) {
				for _, address := range pod.Status.PodIPs {
					result = append(result, endpoint{match: formatAddressMatch(field, address.IP), pod: pod})
				}
			}
		}
	}
	return result
}

func (c *cluster) matchesPod(peer networkingv1.NetworkPolicyPeer, namespace string, pod *corev1.Pod) bool {
	if peer.PodSelector != nil && !matchesLabels(peer.PodSelector, pod.Labels) {
		return false
	}
	if peer.NamespaceSelector == nil {
		return pod.Namespace == namespace
	}
	return slices.ContainsFunc(c.namespaces, func(candidate *corev1.Namespace) bool {
		return candidate.Name == pod.Namespace && matchesLabels(peer.NamespaceSelector, candidate.Labels)
	})
}

func matchesLabels(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

func formatAddressMatch(field, address string) string {
	if strings.Contains(address, ":") {
		return "ip6 " + field + " " + address
	}
	return "ip " + field + " " + address
}

// listPortMatches resolves a named port against destination, and omits it if destination is nil.
func listPortMatches(ports []networkingv1.NetworkPolicyPort, destination *corev1.Pod) (matches []string) {
	if len(ports) == 0 {
		return []string{""}
	}
	for _, port := range ports {
		protocol := ptr.Deref(port.Protocol, corev1.ProtocolTCP)
		name := strings.ToLower(string(protocol))
		switch {
		case port.Port == nil:
			matches = append(matches, "meta l4proto "+name)
		case port.EndPort != nil && *port.EndPort > port.Port.IntVal:
			matches = append(matches, fmt.Sprintf("%s dport %d-%d", name, port.Port.IntVal, *port.EndPort))
		case port.Port.Type == intstr.Int:
			matches = append(matches, fmt.Sprintf("%s dport %d", name, port.Port.IntVal))
		case destination != nil:
			for _, container := range slices.Concat(destination.Spec.InitContainers, destination.Spec.Containers) {
				for _, declared := range container.Ports {
					if declared.Name == port.Port.StrVal && declared.Protocol == protocol {
						matches = append(matches, fmt.Sprintf("%s dport %d", name, declared.ContainerPort))
					}
				}
			}
		}
	}
	return matches
}
