package endpoints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// route connects one port of a Service to one endpoint, whether or not the endpoint is ready.
type route struct {
	service    *corev1.Service
	port       *corev1.ServicePort
	endpoint   *discoveryv1.Endpoint
	targetPort int32
}

func listRoutes(services []corev1.Service, endpoints []discoveryv1.EndpointSlice) (routes []route) {
	byName := map[string]*corev1.Service{}
	for i := range services {
		byName[services[i].Name] = &services[i]
	}
	for _, slice := range endpoints {
		service := byName[slice.Labels[discoveryv1.LabelServiceName]]
		if service == nil {
			continue
		}
		for _, target := range slice.Ports {
			portIndex := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
				return port.Name == ptr.Deref(target.Name, "") && port.Protocol == corev1.ProtocolTCP
			})
			if portIndex < 0 || target.Port == nil {
				continue
			}
			for i := range slice.Endpoints {
				routes = append(routes, route{
					service: service, port: &service.Spec.Ports[portIndex],
					endpoint: &slice.Endpoints[i], targetPort: *target.Port,
				})
			}
		}
	}
	return routes
}

// listServiceAddresses returns the HOST:PORT of the route's Service: its cluster, external and load balancer
// addresses, and its node port.
func (r route) listServiceAddresses() (addresses []string) {
	hosts := slices.Concat(r.service.Spec.ClusterIPs, r.service.Spec.ExternalIPs)
	for _, ingress := range r.service.Status.LoadBalancer.Ingress {
		hosts = append(hosts, ingress.IP, ingress.Hostname)
	}
	for _, host := range hosts {
		if host != "" && host != corev1.ClusterIPNone {
			addresses = append(addresses, formatAddress(host, r.port.Port))
		}
	}
	if r.port.NodePort != 0 {
		addresses = append(addresses, formatAddress("", r.port.NodePort))
	}
	return addresses
}
