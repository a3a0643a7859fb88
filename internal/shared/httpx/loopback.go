// Package httpx protects HTTP servers from requests made by web pages, and from clients that stop reading.
package httpx

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// DescribeCrossOriginRequest returns a denial message if r may come from a web page, and otherwise "".
// A page can reach loopback through its visitor's browser or by DNS rebinding.
func DescribeCrossOriginRequest(r *http.Request) string {
	if !IsLoopbackHost(r.Host) {
		return "The Host header must name localhost or a loopback address."
	}
	for _, origin := range r.Header["Origin"] {
		parsed, err := url.Parse(origin)
		if err != nil || !IsLoopbackHost(parsed.Host) || parsed.Port() != (&url.URL{Host: r.Host}).Port() {
			return "Requests from another Origin are not accepted."
		}
	}
	if site := r.Header["Sec-Fetch-Site"]; len(site) > 0 && site[0] != "same-origin" && site[0] != "none" {
		return "Requests from another site are not accepted."
	}
	return ""
}

// IsLoopbackHost reports whether a host, with or without a port, is localhost or a loopback address.
func IsLoopbackHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}
