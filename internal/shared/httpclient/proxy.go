package httpclient

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/net/http/httpproxy"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
)

const (
	serviceLookupTimeout = 5 * time.Second
	// serviceLookupTTL is how long the result of a lookup decides whether NAME.NAMESPACE is a Service.
	serviceLookupTTL = 30 * time.Second
	tunnelTimeout    = 10 * time.Second
)

// Proxy is the HTTP proxy through which a pod reaches destinations outside its cluster.
type Proxy struct {
	url           *url.URL
	clusterDomain string
	selectByURL   func(*url.URL) (*url.URL, error)
	lookupHost    func(ctx context.Context, host string) ([]string, error)
	lookups       *lru.Cache[string, serviceLookup]
}

type serviceLookup struct {
	isService bool
	expiry    time.Time
}

// ParseProxyURL accepts only http://HOST[:PORT]. Every agent's pod spec shows the URL, so it may hold no password.
func ParseProxyURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || strings.TrimSuffix(text, "/") != "http://"+parsed.Host {
		return nil, errors.New("the proxy URL must be http://HOST[:PORT], with no user, password or path")
	}
	return parsed, nil
}

// NewProxy returns the proxy at proxyURL. noProxy has the syntax of NO_PROXY.
func NewProxy(proxyURL, noProxy, clusterDomain string) (*Proxy, error) {
	parsed, err := ParseProxyURL(proxyURL)
	if err != nil {
		return nil, err
	}
	config := httpproxy.Config{HTTPProxy: proxyURL, HTTPSProxy: proxyURL, NoProxy: noProxy + ",.svc," + clusterDomain}
	lookups, err := lru.New[string, serviceLookup](256)
	return &Proxy{
		url: parsed, clusterDomain: clusterDomain, selectByURL: config.ProxyFunc(),
		lookupHost: net.DefaultResolver.LookupHost, lookups: lookups,
	}, err
}

// GetProxy returns the proxy that podconfig.EnvHTTPProxy configures, or nil if there is none.
func GetProxy() (*Proxy, error) { return loadProxy() }

var loadProxy = sync.OnceValues(func() (*Proxy, error) {
	proxyURL := os.Getenv(podconfig.EnvHTTPProxy)
	if proxyURL == "" {
		return nil, nil
	}
	resolver, err := resolvconf.Read()
	if err != nil {
		return nil, err
	}
	return NewProxy(proxyURL, os.Getenv(podconfig.EnvNoProxy), resolver.ClusterDomain)
})

// SelectProxy is an http.Transport's Proxy function. Without podconfig.EnvHTTPProxy it follows HTTPS_PROXY and the
// like.
func SelectProxy(request *http.Request) (*url.URL, error) {
	proxy, err := GetProxy()
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return http.ProxyFromEnvironment(request)
	}
	if bypass, err := proxy.ShouldBypass(request.Context(), request.URL); bypass || err != nil {
		return nil, err
	}
	return proxy.url, nil
}

// Address returns the proxy's HOST:PORT.
func (p *Proxy) Address() string {
	return net.JoinHostPort(p.url.Hostname(), cmp.Or(p.url.Port(), "80"))
}

// ShouldBypass reports whether target is reached directly. That includes a Service's short names, NAME and
// NAME.NAMESPACE, which NO_PROXY cannot express, so that a plain-HTTP credential never leaves the cluster.
func (p *Proxy) ShouldBypass(ctx context.Context, target *url.URL) (bool, error) {
	host := strings.TrimSuffix(target.Hostname(), ".")
	selected, err := p.selectByURL(&url.URL{Scheme: target.Scheme, Host: net.JoinHostPort(host, getPort(target))})
	if selected == nil {
		return true, err
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return false, nil
	}
	switch dotCount := strings.Count(host, "."); {
	case dotCount == 0:
		return true, nil
	case dotCount > 2 || p.clusterDomain == "":
		return false, nil
	}
	return p.isService(ctx, host)
}

func getPort(target *url.URL) string {
	if target.Scheme == "https" {
		return cmp.Or(target.Port(), "443")
	}
	return cmp.Or(target.Port(), "80")
}

// isService asks cluster DNS whether host is NAME.NAMESPACE or POD.NAME.NAMESPACE.
func (p *Proxy) isService(ctx context.Context, host string) (bool, error) {
	cached, isCached := p.lookups.Get(host)
	// A host stays a Service while it is deleted or has no endpoints.
	if cached.isService || time.Now().Before(cached.expiry) {
		return cached.isService, nil
	}
	ctx, cancel := context.WithTimeout(ctx, serviceLookupTimeout)
	defer cancel()
	_, err := p.lookupHost(ctx, host+".svc."+p.clusterDomain+".")
	if failure, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !failure.IsNotFound) {
		if isCached {
			return false, nil
		}
		return false, fmt.Errorf("checking whether %s is a Service, which bypasses the HTTP proxy: %w", host, err)
	}
	p.lookups.Add(host, serviceLookup{isService: err == nil, expiry: time.Now().Add(serviceLookupTTL)})
	return err == nil, nil
}

// OpenTunnel asks the proxy at the other end of conn to connect it to target, which is HOST:PORT.
func OpenTunnel(conn net.Conn, target string) error {
	if err := conn.SetDeadline(time.Now().Add(tunnelTimeout)); err != nil {
		return err
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target}
	if err := request.Write(conn); err != nil {
		return err
	}
	// A server may send first, so nothing after the header is consumed.
	header := bufio.NewReader(singleByteReader{io.LimitReader(conn, maxHeaderBytes)})
	response, err := http.ReadResponse(header, request) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the HTTP proxy responded to CONNECT with status %d", response.StatusCode)
	}
	return conn.SetDeadline(time.Time{})
}

// singleByteReader prevents a bufio.Reader from reading ahead.
type singleByteReader struct{ source io.Reader }

func (r singleByteReader) Read(buffer []byte) (int, error) {
	return r.source.Read(buffer[:min(len(buffer), 1)])
}
