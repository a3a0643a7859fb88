// Package egress is the pod's egress lock: the nftables rules that redirect the agent's traffic to the
// sidecar, and the relay that resolves cluster names and forwards connections that the roles' egress entries
// allow.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
)

const (
	// maxConnections bounds the sidecar's memory. Further connections are reset.
	maxConnections = 1024
	dialTimeout    = 10 * time.Second
	// recheckInterval is how often an open connection is checked for events that Source.Changed does not
	// signal: a stale policy, and a ToolServer's new address.
	recheckInterval = 2 * time.Second
)

// Source is the sidecar's policy and audit trail.
type Source interface {
	// Rules fails while the policy is missing or stale.
	Rules() (Rules, error)
	// Changed returns a channel that is closed at the next change of the rules.
	Changed() <-chan struct{}
	// RecordDenial records a denied connection or DNS lookup.
	RecordDenial(address, message string)
}

// Relay forwards the connections that the lock redirects to it.
type Relay struct {
	source    Source
	resolver  resolvconf.Config
	addresses *addressCache
	// searchedNames has the names that a resolver has recently expanded with the first search domain.
	searchedNames *lru.Cache[string, struct{}]
	// Lookups have a record limit of their own, so that they cannot displace the records of connections.
	connectionDenials, lookupDenials *denialRecorder
	// proxy is nil unless the cluster has an HTTP proxy.
	proxy *httpclient.Proxy

	listeners []*net.TCPListener
	sockets   []net.PacketConn
	// Tests have no nftables, and replace these.
	getDestination func(*net.TCPConn) (netip.AddrPort, error)
	dial           func(ctx context.Context, network, address string) (net.Conn, error)
}

// Listen opens the relay's ports, so that the sidecar is not ready before they are.
func Listen(source Source) (*Relay, error) {
	resolver, err := resolvconf.Read()
	if err != nil {
		return nil, err
	}
	r := newRelay(source, resolver, net.DefaultResolver.LookupNetIP)
	if r.proxy, err = httpclient.GetProxy(); err != nil {
		return nil, err
	}
	if err := r.listen(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), podconfig.RelayPort)); err != nil {
		return nil, err
	}
	// A pod with IPv6 turned off has no IPv6 traffic to forward.
	err = r.listen(netip.AddrPortFrom(netip.IPv6Loopback(), podconfig.RelayPort))
	if err != nil && !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
		return nil, err
	}
	return r, nil
}

func newRelay(source Source, resolver resolvconf.Config, lookup lookupFunc) *Relay {
	searchedNames, _ := lru.New[string, struct{}](maxSearchedNames) // It fails only on a size below one.
	return &Relay{
		source:        source,
		resolver:      resolver,
		searchedNames: searchedNames,
		addresses:     newAddressCache(lookup),
		connectionDenials: &denialRecorder{
			record:        source.RecordDenial,
			overflowLabel: "Refused connections to other addresses",
		},
		lookupDenials: &denialRecorder{
			record:        source.RecordDenial,
			overflowLabel: "Denied DNS queries for other names",
		},
		getDestination: getOriginalDestination,
		dial:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
	}
}

func (r *Relay) listen(address netip.AddrPort) error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return fmt.Errorf("opening the egress relay: %w", err)
	}
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		listener.Close()
		return fmt.Errorf("opening the egress relay: %w", err)
	}
	r.listeners = append(r.listeners, listener)
	r.sockets = append(r.sockets, socket)
	return nil
}

// Run serves until ctx ends, and then closes every connection.
func (r *Relay) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer r.connectionDenials.recordSummary()
	defer r.lookupDenials.recordSummary()
	defer running.Wait()
	semaphore := make(chan struct{}, maxConnections)
	for _, listener := range r.listeners {
		defer listener.Close()
		running.Go(func() { r.acceptConnections(ctx, listener, semaphore, &running) })
	}
	for _, socket := range r.sockets {
		defer socket.Close()
		running.Go(func() { r.serveDNS(ctx, socket, &running) })
	}
	ticker := time.NewTicker(summaryInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.connectionDenials.recordSummary()
			r.lookupDenials.recordSummary()
		case <-ctx.Done():
			return
		}
	}
}

func (r *Relay) acceptConnections(
	ctx context.Context, listener *net.TCPListener, semaphore chan struct{}, running *sync.WaitGroup,
) {
	for ctx.Err() == nil {
		conn, err := listener.AcceptTCP()
		if err != nil {
			waitAfterReceiveError(ctx, err)
			continue
		}
		select {
		case semaphore <- struct{}{}:
			running.Go(func() {
				r.serveConnection(ctx, conn)
				<-semaphore
			})
		default:
			r.connectionDenials.addDenial("",
				fmt.Sprintf("The pod already has %d connections open through the egress lock.", maxConnections))
			resetConnection(conn)
		}
	}
}

// waitAfterReceiveError prevents a busy loop on a persistent error, such as a lack of file descriptors.
func waitAfterReceiveError(ctx context.Context, err error) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Second):
		slog.Warn("the egress relay cannot accept a connection or read a datagram", "error", err)
	}
}

func (r *Relay) serveConnection(ctx context.Context, agent *net.TCPConn) {
	defer agent.Close()
	destination, err := r.getDestination(agent)
	if err != nil {
		resetConnection(agent)
		return
	}
	if slices.Contains(r.resolver.Nameservers, destination) {
		r.serveDNSStream(ctx, agent)
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Changed is called before the decision, so that no change between the two is missed.
	changed := r.source.Changed()
	entry, denial := r.authorizeConnection(ctx, destination, nil)
	if denial != "" {
		r.connectionDenials.addDenial(destination.String(), denial)
		resetConnection(agent)
		return
	}
	go func() {
		defer cancel()
		r.waitUntilDenied(ctx, destination, entry, changed)
	}()

	conn, err := r.dialDestination(ctx, destination, entry)
	if err != nil {
		resetConnection(agent)
		return
	}
	server := conn.(*net.TCPConn)
	defer server.Close()
	abort := func() {
		resetConnection(agent)
		resetConnection(server)
	}
	defer context.AfterFunc(ctx, abort)()
	var copying sync.WaitGroup
	copying.Go(func() { copyStream(server, agent, abort) })
	copyStream(agent, server, abort)
	copying.Wait()
}

// waitUntilDenied authorizes an open connection again after each policy change and each recheckInterval. It
// returns when ctx ends, or after it has recorded a denial.
func (r *Relay) waitUntilDenied(
	ctx context.Context, destination netip.AddrPort, entry *v1alpha1.Egress, changed <-chan struct{},
) {
	ticker := time.NewTicker(recheckInterval)
	defer ticker.Stop()
	var denial string
	for denial == "" {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-changed:
			changed = r.source.Changed()
		}
		entry, denial = r.authorizeConnection(ctx, destination, entry)
	}
	if ctx.Err() == nil {
		r.connectionDenials.addDenial(destination.String(), "An open connection was closed. "+denial)
	}
}

// copyStream copies one direction. It forwards EOF as a half-close and calls abort after an error, so that a
// truncated stream never appears complete.
func copyStream(to, from *net.TCPConn, abort func()) {
	if _, err := io.Copy(to, from); err != nil {
		abort()
		return
	}
	_ = to.CloseWrite() // If the peer has closed, the other direction gets the error.
}

func resetConnection(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // It fails only on a connection that is closed already.
	conn.Close()
}
