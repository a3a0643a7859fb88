package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
	"toolremit.dev/toolremit/internal/testutil"
)

// fixture replaces the policy, DNS and nftables. Every dial connects to a server on loopback.
type fixture struct {
	t               *testing.T
	relay           *Relay
	nextDestination chan netip.AddrPort

	mu       sync.Mutex
	rules    Rules
	staleErr error
	changed  chan struct{}
	hosts    map[string]string
	records  []string
}

const nameserver = "192.0.2.53:53"

func startFixture(t *testing.T, rules Rules, options ...func(*Relay)) *fixture {
	f := &fixture{t: t,
		rules:           rules,
		changed:         make(chan struct{}),
		nextDestination: make(chan netip.AddrPort, 1),
		hosts: map[string]string{
			"db.example.com": "192.0.2.1", "v6.example.com": "2001:db8::1", "metadata.example.com": "169.254.0.1",
			"tools.example.com": "192.0.2.9", "alias.example.com": "192.0.2.9",
		}}
	servers := map[string]string{"tcp": startEchoServer(t), "udp": startDNSServer(t)}
	f.relay = newRelay(f, resolvconf.Config{
		Nameservers: []netip.AddrPort{netip.MustParseAddrPort(nameserver)},
	}, f.lookupHost)
	f.relay.getDestination = func(*net.TCPConn) (netip.AddrPort, error) { return <-f.nextDestination, nil }
	f.relay.dial = func(_ context.Context, network, _ string) (net.Conn, error) {
		return net.Dial(network, servers[network])
	}
	for _, option := range options {
		option(f.relay)
	}
	testutil.RequireNoError(t, f.relay.listen(netip.MustParseAddrPort("127.0.0.1:0")))
	var running sync.WaitGroup
	running.Go(func() { f.relay.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return f
}

func startEchoServer(t *testing.T) string {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// startDNSServer responds with 192.0.2.77 for every name.
func startDNSServer(t *testing.T) string {
	socket := testutil.Must(net.ListenPacket("udp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { socket.Close() })
	go func() {
		buffer := make([]byte, maxDatagramBytes)
		for size, from, err := socket.ReadFrom(buffer); err == nil; size, from, err = socket.ReadFrom(buffer) {
			var m dnsmessage.Message
			_ = m.Unpack(buffer[:size])
			m.Response = true
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
				Body:   &dnsmessage.AResource{A: [4]byte{192, 0, 2, 77}},
			}}
			response, _ := m.Pack()
			_, _ = socket.WriteTo(response, from)
		}
	}()
	return socket.LocalAddr().String()
}

func (f *fixture) Rules() (Rules, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.rules, f.staleErr
}

func (f *fixture) Changed() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changed
}

func (f *fixture) RecordDenial(address, message string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.records = append(f.records, address+" "+message)
}

func (f *fixture) getRecords() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.records)
}

func (f *fixture) lookupHost(_ context.Context, _, host string) ([]netip.Addr, error) {
	if address, ok := f.hosts[normalizeHost(host)]; ok {
		return []netip.Addr{netip.MustParseAddr(address)}, nil
	}
	return nil, &net.DNSError{Err: "no answer", Name: host, IsNotFound: host != "broken.example.com"}
}

func (f *fixture) setRules(rules Rules) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = rules
	close(f.changed)
	f.changed = make(chan struct{})
}

// dialThroughRelay returns nil if the relay denies the connection.
func (f *fixture) dialThroughRelay(destination string) *net.TCPConn {
	f.nextDestination <- netip.MustParseAddrPort(destination)
	conn, err := net.DialTCP("tcp", nil, f.relay.listeners[0].Addr().(*net.TCPAddr))
	if err != nil {
		return nil
	}
	f.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if !isEchoing(conn) {
		return nil
	}
	return conn
}

func isEchoing(conn net.Conn) bool {
	_, _ = conn.Write([]byte("x"))
	_, err := conn.Read(make([]byte, 1))
	return err == nil
}

func (f *fixture) assertOpen(open map[string]bool) {
	f.t.Helper()
	for destination, expected := range open {
		if actual := f.dialThroughRelay(destination) != nil; actual != expected {
			f.t.Errorf("%s: open is %v, expected %v", destination, actual, expected)
		}
	}
}

func (f *fixture) assertReset(conn net.Conn) {
	f.t.Helper()
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) ||
		errors.Is(err, os.ErrDeadlineExceeded) {
		f.t.Errorf("Read returned %v, expected a connection reset", err)
	}
}

var databaseEntry = v1alpha1.Egress{Host: "DB.example.com.", Port: 5432}

func TestEntryOpensExactlyItsHostAndPort(t *testing.T) {
	f := startFixture(t, Rules{Open: []v1alpha1.Egress{
		databaseEntry, {Host: "v6.example.com", Port: 1}, {Host: "metadata.example.com", Port: 1},
		{Host: "missing.example.com", Port: 1},
		{CIDR: "198.51.100.0/24", Port: 2}, {CIDR: "2001:db8:1::/48", Port: 2}, {CIDR: "0.0.0.0/0", Port: 7366},
	}})
	f.assertOpen(map[string]bool{
		"192.0.2.1:5432": true, "192.0.2.1:5433": false, "192.0.2.2:5432": false,
		"[2001:db8::1]:1": true, "[2001:db8::2]:1": false, "169.254.0.1:1": false,
		"198.51.100.7:2": true, "198.51.101.7:2": false, "[2001:db8:1::7]:2": true,
		"127.0.0.1:7366": false, "192.0.2.54:53": false,
	})
	if expected := "192.0.2.1:5433 No egress entry of the agent's roles opens 192.0.2.1:5433."; !slices.Contains(
		f.getRecords(), expected) {
		t.Errorf("got records %q, expected them to contain %q", f.getRecords(), expected)
	}
}

func TestNoEntryOpensAToolServer(t *testing.T) {
	f := startFixture(t, Rules{
		Open: []v1alpha1.Egress{
			{Host: "alias.example.com", Port: 443}, {Host: "alias.example.com", Port: 80},
			{Host: "alias.example.com", Port: 22},
			{CIDR: "0.0.0.0/0", Port: 8080}, {CIDR: "::/0", Port: 8080}, {CIDR: "0.0.0.0/0", Port: 9090},
			{CIDR: "0.0.0.0/0", Port: 30080},
		},
		Reserved: []string{
			"tools.example.com:443", "tools.example.com:8080", "192.0.2.10:8080", "[2001:db8::10]:8080",
			"missing.example.com:8080", "broken.example.com:9090", ":30080",
		},
	})
	f.assertOpen(map[string]bool{
		"192.0.2.9:443": false, "192.0.2.9:80": false, "192.0.2.9:22": true,
		"192.0.2.9:8080": false, "192.0.2.10:8080": false, "[2001:db8::10]:8080": false, "192.0.2.11:8080": true,
		"192.0.2.11:9090": false, "192.0.2.11:30080": false,
	})
}

func TestPolicyChangeClosesOnlyDeniedConnections(t *testing.T) {
	wide := v1alpha1.Egress{CIDR: "198.51.100.0/24", Port: 2}
	f := startFixture(t, Rules{})
	f.assertOpen(map[string]bool{"192.0.2.1:5432": false})
	f.setRules(Rules{Open: []v1alpha1.Egress{databaseEntry, wide}})
	removed := f.dialThroughRelay("192.0.2.1:5432")
	kept := f.dialThroughRelay("198.51.100.1:2")
	reserved := f.dialThroughRelay("198.51.100.2:2")
	wide.CIDR = "198.51.0.0/16"
	f.setRules(Rules{Open: []v1alpha1.Egress{wide}, Reserved: []string{"198.51.100.2:2"}})
	f.assertReset(removed)
	f.assertReset(reserved)
	if !isEchoing(kept) {
		t.Error("a connection that is still allowed was closed, expected it to stay open")
	}
}

func TestStalePolicyClosesTheRelay(t *testing.T) {
	f := startFixture(t, Rules{Open: []v1alpha1.Egress{databaseEntry}})
	conn := f.dialThroughRelay("192.0.2.1:5432")
	f.mu.Lock()
	f.staleErr = errors.New("the policy is stale")
	f.mu.Unlock()
	f.assertOpen(map[string]bool{"192.0.2.1:5432": false})
	f.assertReset(conn)
}

func TestLargeStreamAndEOFAreForwarded(t *testing.T) {
	conn := startFixture(t, Rules{Open: []v1alpha1.Egress{databaseEntry}}).dialThroughRelay("192.0.2.1:5432")
	sent := strings.Repeat("0123456789", 1<<20)
	go func() {
		_, _ = io.WriteString(conn, sent)
		_ = conn.CloseWrite()
	}()
	if actual, err := io.ReadAll(conn); err != nil || string(actual) != sent {
		t.Errorf("got %d of %d bytes: %v, expected the bytes that were sent", len(actual), len(sent), err)
	}
}

func TestAddressesFromAgentLookupsAreCached(t *testing.T) {
	f := startFixture(t, Rules{
		Open:     []v1alpha1.Egress{databaseEntry, {CIDR: "0.0.0.0/0", Port: 443}},
		Reserved: []string{"tools.example.com:443"},
	})
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", f.relay.sockets[0].LocalAddr().String())
	}}
	for _, step := range []struct {
		host    string
		db, web bool
	}{{"other.example.com.", false, true}, {"db.example.com.", true, true}, {"tools.example.com.", true, false}} {
		if actual, err := resolver.LookupNetIP(t.Context(), "ip4", step.host); err != nil ||
			actual[0].String() != "192.0.2.77" {
			t.Fatalf("%s: %v, %v, expected 192.0.2.77", step.host, actual, err)
		}
		f.assertOpen(map[string]bool{"192.0.2.77:5432": step.db, "192.0.2.77:443": step.web})
	}
}

func TestCachedAddressExpires(t *testing.T) {
	now := time.Now()
	old := netip.MustParseAddr("192.0.2.1")
	current := netip.MustParseAddr("192.0.2.2")
	n := newAddressCache(func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{current}, nil
	})
	n.now = func() time.Time { return now }
	n.addAddress("db", old, time.Minute)
	for _, expected := range []bool{true, false} {
		now = now.Add(40 * time.Second)
		if actual, _ := n.hasAddress(t.Context(), "db", old); actual != expected {
			t.Errorf("hasAddress returned %v, expected %v", actual, expected)
		}
	}
}

func TestRepeatedDenialsAreSummarized(t *testing.T) {
	f := &fixture{}
	r := newRelay(f, resolvconf.Config{}, nil).connectionDenials
	for port := range 1000 {
		r.addDenial("192.0.2.1:1", "No.")
		r.addDenial(fmt.Sprintf("192.0.2.2:%d", port), "No.")
	}
	r.recordSummary()
	expected := []string{
		"192.0.2.1:1 No. Repeats in the last minute: 999.",
		" Refused connections to other addresses in the last minute: 971.",
	}
	if actual := f.getRecords(); len(actual) != maxDistinctDenials+2 ||
		!slices.Equal(actual[maxDistinctDenials:], expected) {
		t.Errorf("got records %q, expected %d followed by %q", actual, maxDistinctDenials, expected)
	}
}

func TestPinResolverFilesDoesNotOverwriteAnExistingCopy(t *testing.T) {
	etc := t.TempDir()
	dir := t.TempDir()
	const first = "search svc\nnameserver 192.0.2.53\n# nameserver 192.0.2.54\n"
	for _, content := range []string{first, "nameserver 127.0.0.1\n"} {
		for _, name := range []string{"hosts", "resolv.conf"} {
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(etc, name), []byte(content), 0o644))
		}
		testutil.RequireNoError(t, PinResolverFiles(etc, dir))
	}
	copied, _ := os.ReadFile(filepath.Join(dir, "resolv.conf"))
	expected := []netip.AddrPort{netip.MustParseAddrPort(nameserver)}
	if actual := resolvconf.Parse(string(copied)).Nameservers; !slices.Equal(actual, expected) {
		t.Errorf("the copy's nameservers are %s, expected %s", actual, expected)
	}
}
