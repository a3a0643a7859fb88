package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/httpclient"
)

// dialDestination connects to a destination that entry opens, through the HTTP proxy if one applies.
func (r *Relay) dialDestination(
	ctx context.Context, destination netip.AddrPort, entry *v1alpha1.Egress,
) (net.Conn, error) {
	target, err := r.getTunnelTarget(ctx, destination, entry)
	if err == nil && target == "" {
		return r.dial(ctx, "tcp", destination.String())
	}
	var conn net.Conn
	if err == nil {
		conn, err = r.dialTunnel(ctx, target)
	}
	if err != nil && ctx.Err() == nil {
		r.connectionDenials.addDenial(destination.String(),
			fmt.Sprintf("The connection through the HTTP proxy failed: %v.", err))
	}
	return conn, err
}

// getTunnelTarget returns the HOST:PORT for a CONNECT request, or "" if destination is reached directly.
// It prefers the entry's host to the address, since proxies allow destinations by name.
func (r *Relay) getTunnelTarget(
	ctx context.Context, destination netip.AddrPort, entry *v1alpha1.Egress,
) (string, error) {
	if r.proxy == nil {
		return "", nil
	}
	if isProxy, err := r.isProxy(ctx, destination); isProxy || err != nil {
		return "", err
	}
	targets := []string{destination.String()}
	if entry.Host != "" {
		targets = append(targets, net.JoinHostPort(normalizeHost(entry.Host), strconv.Itoa(int(entry.Port))))
	}
	for _, target := range targets {
		if bypass, err := r.proxy.ShouldBypass(ctx, &url.URL{Scheme: "https", Host: target}); bypass || err != nil {
			return "", err
		}
	}
	return targets[len(targets)-1], nil
}

func (r *Relay) dialTunnel(ctx context.Context, target string) (net.Conn, error) {
	conn, err := r.dial(ctx, "tcp", r.proxy.Address())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := httpclient.OpenTunnel(conn, target); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (r *Relay) isProxy(ctx context.Context, destination netip.AddrPort) (bool, error) {
	host, port, _ := net.SplitHostPort(r.proxy.Address())
	if port != strconv.Itoa(int(destination.Port())) {
		return false, nil
	}
	return r.addresses.hasAddress(ctx, host, destination.Addr())
}

// getProxyAccessDenial returns a denial if destination is the HTTP proxy and no entry names exactly that.
// The proxy leads to every ToolServer outside the cluster, so a range or an alias must not open it.
func (r *Relay) getProxyAccessDenial(
	ctx context.Context, entries []v1alpha1.Egress, destination netip.AddrPort, isNewConnection bool,
) string {
	if r.proxy == nil {
		return ""
	}
	isProxy, err := r.isProxy(ctx, destination)
	if err != nil && !isProxy && isNewConnection {
		// If the lookup in dialDestination succeeded, it would connect to the proxy without this check.
		return fmt.Sprintf("%s could be the cluster's HTTP proxy, whose address is unknown: %v.", destination, err)
	}
	if !isProxy {
		return ""
	}
	host, _, _ := net.SplitHostPort(r.proxy.Address())
	singleAddress := netip.PrefixFrom(destination.Addr(), destination.Addr().BitLen())
	if slices.ContainsFunc(entries, func(entry v1alpha1.Egress) bool {
		prefix, _ := netip.ParsePrefix(entry.CIDR)
		return entry.Port == int32(destination.Port()) &&
			(normalizeHost(entry.Host) == normalizeHost(host) || prefix == singleAddress)
	}) {
		return ""
	}
	return fmt.Sprintf("%s is the cluster's HTTP proxy, which only an egress entry for the host %s opens.",
		destination, host)
}
