package httpclient

import (
	"context"
	"net"
	"net/url"
	"testing"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestOnlyDestinationsOutsideTheClusterUseTheProxy(t *testing.T) {
	proxy := testutil.Must(NewProxy("http://proxy.test:3128", "10.0.0.0/8,.corp.test", "cluster.local"))(t)
	proxy.lookupHost = func(_ context.Context, host string) ([]string, error) {
		if host == "crm.sales.svc.cluster.local." || host == "crm-0.crm.sales.svc.cluster.local." {
			return []string{"10.96.0.5"}, nil
		}
		return nil, &net.DNSError{Name: host, IsNotFound: host != "timeout.sales.svc.cluster.local."}
	}
	for target, expected := range map[string]string{
		"http://crm:8080":                     "direct",
		"http://crm.sales":                    "direct",
		"http://crm-0.crm.sales":              "direct",
		"http://crm.sales.svc":                "direct",
		"https://crm.sales.svc.cluster.local": "direct",
		"http://crm.sales.svc.cluster.local.": "direct",
		"http://127.0.0.1:9000":               "direct",
		"http://10.1.2.3":                     "direct",
		"https://wiki.corp.test":              "direct",
		"https://outside.test":                "proxy",
		"http://api.outside.test":             "proxy",
		"https://a.b.outside.test":            "proxy",
		"https://192.0.2.1":                   "proxy",
		"https://[2001:db8::1]":               "proxy",
		"http://timeout.sales":                "error",
	} {
		parsed := testutil.Must(url.Parse(target))(t)
		actual := "proxy"
		if bypass, err := proxy.ShouldBypass(t.Context(), parsed); err != nil {
			actual = "error"
		} else if bypass {
			actual = "direct"
		}
		if actual != expected {
			t.Errorf("%s: got %s, expected %s", target, actual, expected)
		}
	}
}

func TestParseProxyURL(t *testing.T) {
	for text, expectedValid := range map[string]bool{
		"http://proxy.test:3128": true, "http://proxy.test/": true, "http://[2001:db8::1]:3128": true,
		"proxy.test:3128": false, "http://user:password@proxy.test": false, "http://proxy.test/path": false,
		"socks5://proxy.test": false, "http://": false,
	} {
		if _, err := ParseProxyURL(text); (err == nil) != expectedValid {
			t.Errorf("%s: got error %v, expected valid=%t", text, err, expectedValid)
		}
	}
}
