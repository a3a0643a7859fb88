package egress

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
	"toolremit.dev/toolremit/internal/testutil"
)

// startFixtureWithProxy returns a relay whose HTTP proxy is at 192.0.2.9:3128, and the targets of its CONNECT requests.
func startFixtureWithProxy(t *testing.T, rules Rules) (*fixture, chan string) {
	targets := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		targets <- r.Method + " " + r.Host
		if r.URL.Port() == "25" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\ngreeting")
		_, _ = io.Copy(conn, conn)
	}))
	t.Cleanup(server.Close)
	proxy := testutil.Must(httpclient.NewProxy("http://tools.example.com:3128", "10.0.0.0/8,v6.example.com", ""))(t)
	return startFixture(t, rules, func(relay *Relay) {
		dialDirect := relay.dial
		relay.proxy = proxy
		relay.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == proxy.Address() {
				return net.Dial(network, server.Listener.Addr().String())
			}
			return dialDirect(ctx, network, address)
		}
	}), targets
}

func TestRelayTunnelsThroughTheHTTPProxy(t *testing.T) {
	w, targets := startFixtureWithProxy(t, Rules{Open: []v1alpha1.Egress{
		databaseEntry, {Host: "v6.example.com", Port: 1}, {CIDR: "0.0.0.0/0", Port: 2}, {CIDR: "0.0.0.0/0", Port: 25},
	}})
	w.assertOpen(map[string]bool{"10.1.2.3:2": true, "[2001:db8::1]:1": true})
	testutil.AssertEqual(t, "CONNECT requests for noProxy destinations", 0, len(targets))

	for destination, expected := range map[string]string{
		"192.0.2.1:5432": "CONNECT db.example.com:5432", "198.51.100.1:2": "CONNECT 198.51.100.1:2",
	} {
		// dialThroughRelay has sent "x", and has read the first byte.
		conn := w.dialThroughRelay(destination)
		if conn == nil {
			t.Fatalf("%s is closed: %q, expected a connection", destination, w.getRecords())
		}
		_ = conn.CloseWrite()
		received, _ := io.ReadAll(conn)
		testutil.AssertEqual(t, "received bytes", "reetingx", string(received))
		testutil.AssertEqual(t, "request", expected, <-targets)
	}

	w.assertOpen(map[string]bool{"198.51.100.1:25": false})
	testutil.AssertEqual(t, "records", []string{"198.51.100.1:25 The connection through the HTTP proxy failed: " +
		"the HTTP proxy responded to CONNECT with status 403."}, w.getRecords())
}

func TestOnlyAnEntryThatNamesTheHTTPProxyOpensIt(t *testing.T) {
	w, _ := startFixtureWithProxy(t, Rules{})
	for entry, expectedOpen := range map[v1alpha1.Egress]bool{
		{CIDR: "192.0.2.0/24", Port: 3128}:      false,
		{Host: "alias.example.com", Port: 3128}: false,
		{Host: "tools.example.com", Port: 3128}: true,
		{CIDR: "192.0.2.9/32", Port: 3128}:      true,
	} {
		w.setRules(Rules{Open: []v1alpha1.Egress{entry}})
		w.assertOpen(map[string]bool{"192.0.2.9:3128": expectedOpen})
	}
}

func TestFailedProxyLookupDeniesOnlyNewConnections(t *testing.T) {
	entry := v1alpha1.Egress{CIDR: "192.0.2.0/24", Port: 3128}
	source := &fixture{rules: Rules{Open: []v1alpha1.Egress{entry}}}
	relay := newRelay(source, resolvconf.Config{}, source.lookupHost)
	relay.proxy = testutil.Must(httpclient.NewProxy("http://broken.example.com:3128", "", ""))(t)
	destination := netip.MustParseAddrPort("192.0.2.9:3128")

	_, denial := relay.authorizeConnection(t.Context(), destination, nil)
	if expected := "could be the cluster's HTTP proxy"; !strings.Contains(denial, expected) {
		t.Errorf("the denial of a new connection is %q, expected it to contain %q", denial, expected)
	}
	_, denial = relay.authorizeConnection(t.Context(), destination, &entry)
	testutil.AssertEqual(t, "denial of an open connection", "", denial)
}
