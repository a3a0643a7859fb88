package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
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

var podResolver = resolvconf.Parse(
	"search sales.svc.cluster.local svc.cluster.local cluster.local corp.test\nnameserver 192.0.2.53\n")

// dnsFixture is a relay whose nameserver is on loopback, and logs the queries that reach it.
type dnsFixture struct {
	*fixture
	network string

	queriesMu sync.Mutex
	queries   []dnsmessage.Message
}

// zone has the address or the PTR target of each name that exists.
var zone = map[string]string{
	"crm.sales.svc.cluster.local.":            "10.96.0.1",
	"db-0.db.hr.svc.cluster.local.":           "10.96.0.2",
	"_http._tcp.crm.sales.svc.cluster.local.": "10.96.0.1",
	"10-88-0-3.sales.pod.cluster.local.":      "10.88.0.3",
	"db.example.com.":                         "192.0.2.77",
	"wiki.corp.test.":                         "192.0.2.78",
	"secret-data.outside.test.":               "192.0.2.79",
	"1.0.96.10.in-addr.arpa.":                 "crm.sales.svc.cluster.local.",
	"2.0.0.10.in-addr.arpa.":                  "payroll.corp.test.",
}

func runOverUDPAndTCP(t *testing.T, rules Rules, test func(*testing.T, *dnsFixture)) {
	for _, network := range []string{"udp", "tcp"} {
		t.Run(network, func(t *testing.T) {
			f := &dnsFixture{network: network}
			servers := f.startNameserver(t)
			f.fixture = startFixture(t, rules, func(relay *Relay) {
				relay.resolver = podResolver
				relay.dial = func(_ context.Context, network, _ string) (net.Conn, error) {
					return net.Dial(network, servers[network])
				}
			})
			test(t, f)
		})
	}
}

// startNameserver returns its address by network.
func (f *dnsFixture) startNameserver(t *testing.T) map[string]string {
	socket, udpErr := net.ListenPacket("udp", "127.0.0.1:0")
	listener, tcpErr := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, errors.Join(udpErr, tcpErr))
	t.Cleanup(func() { _ = errors.Join(socket.Close(), listener.Close()) })
	go func() {
		buffer := make([]byte, maxDatagramBytes)
		for size, from, err := socket.ReadFrom(buffer); err == nil; size, from, err = socket.ReadFrom(buffer) {
			_, _ = socket.WriteTo(f.buildResponse(buffer[:size]), from)
		}
	}()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			query, _ := readStreamMessage(conn, maxDatagramBytes)
			_ = writeStreamMessage(conn, f.buildResponse(query))
			conn.Close()
		}
	}()
	return map[string]string{"udp": socket.LocalAddr().String(), "tcp": listener.Addr().String()}
}

func (f *dnsFixture) buildResponse(packed []byte) []byte {
	var message dnsmessage.Message
	_ = message.Unpack(packed)
	f.queriesMu.Lock()
	defer f.queriesMu.Unlock()
	f.queries = append(f.queries, message)
	question := message.Questions[0]
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
	message.Response = true
	switch value, exists := zone[question.Name.String()]; {
	case !exists:
		message.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		message.Answers = []dnsmessage.Resource{
			{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(value).As4()}},
		}
	case question.Type == dnsmessage.TypePTR:
		message.Answers = []dnsmessage.Resource{
			{Header: header, Body: &dnsmessage.PTRResource{PTR: dnsmessage.MustNewName(value)}},
		}
	}
	response, _ := message.Pack()
	return response
}

func (f *dnsFixture) getQueries() []dnsmessage.Message {
	f.queriesMu.Lock()
	defer f.queriesMu.Unlock()
	return slices.Clone(f.queries)
}

// getExternalNames returns the names outside the cluster's domain that reached the nameserver.
func (f *dnsFixture) getExternalNames() (names []string) {
	for _, query := range f.getQueries() {
		if name := query.Questions[0].Name.String(); !strings.HasSuffix(name, ".cluster.local.") {
			names = append(names, name)
		}
	}
	return names
}

func newQuery(name string, recordType dnsmessage.Type) dnsmessage.Message {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: recordType, Class: dnsmessage.ClassINET}
	return dnsmessage.Message{ID: 7, RecursionDesired: true, Questions: []dnsmessage.Question{question}}
}

func (f *dnsFixture) sendQuery(query dnsmessage.Message) (response dnsmessage.Message) {
	f.t.Helper()
	address := f.relay.sockets[0].LocalAddr().String()
	if f.network == "tcp" {
		address = f.relay.listeners[0].Addr().String()
		f.nextDestination <- netip.MustParseAddrPort(nameserver)
	}
	packed, packErr := query.Pack()
	conn, err := net.Dial(f.network, address)
	if err := errors.Join(packErr, err); err != nil {
		f.t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if f.network == "tcp" {
		_ = writeStreamMessage(conn, packed)
		packed, err = readStreamMessage(conn, maxDatagramBytes)
	} else {
		_, _ = conn.Write(packed)
		packed = make([]byte, maxDatagramBytes)
		_, err = conn.Read(packed)
	}
	if err := errors.Join(err, response.Unpack(packed)); err != nil {
		f.t.Fatal(err)
	}
	return response
}

// searchName emulates a resolver with ndots:5 that continues after an empty response, and returns the address or "".
func (f *dnsFixture) searchName(name string, recordType dnsmessage.Type) string {
	f.t.Helper()
	for _, domain := range append(slices.Clone(podResolver.SearchDomains), "") {
		response := f.sendQuery(newQuery(strings.TrimSuffix(name+"."+domain, ".")+".", recordType))
		if len(response.Answers) > 0 {
			return netip.AddrFrom4(response.Answers[0].Body.(*dnsmessage.AResource).A).String()
		}
	}
	return ""
}

func formatLookupDenial(name string) string {
	return fmt.Sprintf("%[1]s The DNS lookup of %[1]s was denied. It is not a cluster name, "+
		"and no egress entry opens it. "+
		"To allow it, add {host: %[1]s, port: PORT} to spec.egress of one of the agent's AgentRoles.", name)
}

func TestClusterNamesAndAllowedHostsResolveWithoutDenialRecords(t *testing.T) {
	runOverUDPAndTCP(t, Rules{
		Open: []v1alpha1.Egress{databaseEntry, {Host: "wiki", Port: 443}},
	}, func(t *testing.T, f *dnsFixture) {
		for name, expected := range map[string]string{
			"crm": "10.96.0.1", "crm.sales": "10.96.0.1", "crm.sales.svc": "10.96.0.1",
			"CRM.sales.svc.cluster.local": "10.96.0.1", "_http._tcp.crm": "10.96.0.1", "db-0.db.hr": "10.96.0.2",
			"10-88-0-3.sales.pod": "10.88.0.3", "db.example.com": "192.0.2.77", "wiki": "192.0.2.78",
			"missing.sales.svc": "", "missing.sales.svc.cluster.local": "",
		} {
			testutil.AssertEqual(t, "A of "+name, expected, f.searchName(name, dnsmessage.TypeA))
			testutil.AssertEqual(t, "AAAA of "+name, "", f.searchName(name, dnsmessage.TypeAAAA))
		}
		testutil.AssertEqual(t, "records", nil, f.getRecords())
		testutil.AssertEqual(t, "the opened host's address is known", true,
			f.relay.addresses.hasCachedAddress("db.example.com", netip.MustParseAddr("192.0.2.77")))
	})
}

func TestOtherNamesAreDeniedAndRecordedOnce(t *testing.T) {
	rules := Rules{Open: []v1alpha1.Egress{databaseEntry, {CIDR: "192.0.2.0/24", Port: 443}}}
	runOverUDPAndTCP(t, rules, func(t *testing.T, f *dnsFixture) {
		var expected []string
		for _, name := range []string{
			"secret-data.outside.test", "wiki.corp.test", "data.db.example.com", "db.example.com.outside.test",
			"cluster.local.outside.test", "a.b.svc.notcluster.local", "data",
		} {
			testutil.AssertEqual(t, "A of "+name, "", f.searchName(name, dnsmessage.TypeA))
			testutil.AssertEqual(t, "TXT of "+name, "", f.searchName(name, dnsmessage.TypeTXT))
			expected = append(expected, formatLookupDenial(name))
		}
		response := f.sendQuery(newQuery("\x1b\xff.test.", dnsmessage.TypeA))
		testutil.AssertEqual(t, "response code", dnsmessage.RCodeNameError, response.RCode)
		testutil.AssertEqual(t, "records", append(expected, formatLookupDenial(`\x1b\xff.test`)), f.getRecords())
		testutil.AssertEqual(t, "forwarded names", nil, f.getExternalNames())
		// CoreDNS's autopath plugin would resolve this expansion outside the cluster.
		testutil.AssertEqual(t, "the first expansion is forwarded", false,
			slices.ContainsFunc(f.getQueries(), func(q dnsmessage.Message) bool {
				return q.Questions[0].Name.String() == "secret-data.outside.test.sales.svc.cluster.local."
			}))
	})
}

func TestNamesFollowTheCurrentPolicy(t *testing.T) {
	runOverUDPAndTCP(t, Rules{
		Open: []v1alpha1.Egress{{CIDR: "0.0.0.0/0", Port: 443}},
	}, func(t *testing.T, f *dnsFixture) {
		testutil.AssertEqual(t, "with every address open", "192.0.2.77",
			f.searchName("db.example.com", dnsmessage.TypeA))
		f.setRules(Rules{})
		testutil.AssertEqual(t, "with no entry", "", f.searchName("db.example.com", dnsmessage.TypeA))
		f.setRules(Rules{Open: []v1alpha1.Egress{databaseEntry}})
		f.mu.Lock()
		f.staleErr = errors.New("the policy is stale")
		f.mu.Unlock()
		testutil.AssertEqual(t, "with stale policy", "", f.searchName("db.example.com", dnsmessage.TypeA))
		testutil.AssertEqual(t, "a Service with stale policy", "10.96.0.1", f.searchName("crm", dnsmessage.TypeA))
		testutil.AssertEqual(t, "records", []string{
			formatLookupDenial("db.example.com"),
			"db.example.com The DNS lookup of db.example.com was denied. the policy is stale",
		}, f.getRecords())
	})
}

func TestReverseLookupsReturnOnlyClusterNames(t *testing.T) {
	uniqueLocal := strings.Repeat("0.", 30) + "d.f.ip6.arpa."
	runOverUDPAndTCP(t, Rules{}, func(t *testing.T, f *dnsFixture) {
		var answerCounts []int
		for _, name := range []string{
			"1.0.96.10.in-addr.arpa.", "2.0.0.10.in-addr.arpa.", uniqueLocal,
			"1.2.0.192.in-addr.arpa.", "data.1.0.96.10.in-addr.arpa.", strings.Repeat("0.", 31) + "2.ip6.arpa.",
		} {
			answerCounts = append(answerCounts, len(f.sendQuery(newQuery(name, dnsmessage.TypePTR)).Answers))
		}
		testutil.AssertEqual(t, "answer counts", []int{1, 0, 0, 0, 0, 0}, answerCounts)
		testutil.AssertEqual(t, "forwarded names", []string{
			"1.0.96.10.in-addr.arpa.", "2.0.0.10.in-addr.arpa.", uniqueLocal,
		}, f.getExternalNames())
		testutil.AssertEqual(t, "record count", 4, len(f.getRecords()))
	})
}

func TestOnlyTheNameAndTypeOfAQueryAreForwarded(t *testing.T) {
	runOverUDPAndTCP(t, Rules{Open: []v1alpha1.Egress{databaseEntry}}, func(t *testing.T, f *dnsFixture) {
		query := newQuery("dB.eXample.COM.", dnsmessage.TypeA)
		options := dnsmessage.Resource{
			Body: &dnsmessage.OPTResource{Options: []dnsmessage.Option{{Code: 65001, Data: []byte("data")}}},
		}
		_ = options.Header.SetEDNS0(1337, dnsmessage.RCodeSuccess, false)
		query.Additionals = []dnsmessage.Resource{options, {
			Header: dnsmessage.ResourceHeader{
				Name:  dnsmessage.MustNewName("outside.test."),
				Class: dnsmessage.ClassINET,
			},
			Body: &dnsmessage.TXTResource{TXT: []string{"data"}},
		}}
		response := f.sendQuery(query)
		testutil.AssertEqual(t, "response ID", query.ID, response.ID)
		testutil.AssertEqual(t, "response question", query.Questions, response.Questions)
		testutil.AssertEqual(t, "answer count", 1, len(response.Answers))

		twoQuestions := query
		transfer := newQuery("db.example.com.", dnsmessage.TypeAXFR)
		update := query
		twoQuestions.Questions = slices.Concat(query.Questions, newQuery("outside.test.", dnsmessage.TypeA).Questions)
		update.OpCode = 5
		for _, denied := range []dnsmessage.Message{twoQuestions, transfer, update, {}} {
			testutil.AssertEqual(t, "response code", dnsmessage.RCodeFormatError, f.sendQuery(denied).RCode)
		}
		testutil.AssertEqual(t, "records", []string{
			" A DNS message was denied, because it is not a standard query for one name.",
		}, f.getRecords())

		expected := newQuery("db.example.com.", dnsmessage.TypeA)
		expected.ID = f.getQueries()[0].ID
		expected.Additionals = []dnsmessage.Resource{{Body: &dnsmessage.OPTResource{}}}
		_ = expected.Additionals[0].Header.SetEDNS0(1232, dnsmessage.RCodeSuccess, false)
		testutil.AssertEqual(t, "forwarded query count", 1, len(f.getQueries()))
		testutil.AssertEqual(t, "forwarded query", expected.GoString(), f.getQueries()[0].GoString())
	})
}

func TestDeniedLookupsDoNotFloodOrDisplaceRecords(t *testing.T) {
	runOverUDPAndTCP(t, Rules{}, func(t *testing.T, f *dnsFixture) {
		for i := range 100 {
			f.sendQuery(newQuery(fmt.Sprintf("chunk-%d.data.outside.test.", i), dnsmessage.TypeA))
		}
		f.assertOpen(map[string]bool{"192.0.2.1:1": false})
		f.relay.lookupDenials.recordSummary()
		testutil.AssertEqual(t, "records after the limit", []string{
			"192.0.2.1:1 No egress entry of the agent's roles opens 192.0.2.1:1.",
			" Denied DNS queries for other names in the last minute: 70.",
		}, f.getRecords()[maxDistinctDenials:])
	})
}
