package resolvconf

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestParse(t *testing.T) {
	for text, expected := range map[string]Config{
		"search svc.svc.K8s.test. svc.k8s.test k8s.test corp.test\nnameserver 192.0.2.53\n# nameserver 192.0.2.54\n": {
			Nameservers:   []netip.AddrPort{netip.MustParseAddrPort("192.0.2.53:53")},
			SearchDomains: []string{"svc.svc.k8s.test", "svc.k8s.test", "k8s.test", "corp.test"},
			ClusterDomain: "k8s.test",
		},
		"search a.test b.test c.test\nnameserver\n": {SearchDomains: []string{"a.test", "b.test", "c.test"}},
		"": {},
	} {
		if diff := cmp.Diff(expected, Parse(text), cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
			t.Errorf("Parse(%q) (-expected +actual):\n%s", text, diff)
		}
	}
}
