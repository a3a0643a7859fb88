package httpclient

import (
	"errors"
	"testing"
)

// The test calls the dialer's Control function directly, and opens no connection.
func TestDialerDeniesLinkLocalAndMetadataAddresses(t *testing.T) {
	if dialer.Control == nil {
		t.Fatal("dialer.Control is nil, expected an address check")
	}
	for address, expectDenied := range map[string]bool{
		"169.254.169.254:80":            true,
		"169.254.170.23:80":             true,
		"[::ffff:169.254.169.254]:80":   true,
		"[64:ff9b::169.254.169.254]:80": true,
		"[64:ff9b:1::a9fe:a9fe]:80":     true,
		"[fe80::1%eth0]:443":            true,
		"[fd00:ec2::254]:80":            true,
		"[fd00:ec2::23]:80":             true,
		"[fd20:ce::254]:80":             true,
		"168.63.129.16:32526":           true,
		"100.100.100.200:80":            true,
		"192.0.0.192:80":                true,
		"127.0.0.1:8080":                false,
		"[::1]:8080":                    false,
		"10.96.0.1:443":                 false,
		"100.100.100.201:80":            false,
		"169.255.0.1:80":                false,
		"[fd00:10:96::1]:443":           false,
		"[64:ff9b::192.0.2.1]:443":      false,
	} {
		err := dialer.Control("tcp", address, nil)
		if errors.Is(err, ErrForbiddenAddress) != expectDenied || !expectDenied && err != nil {
			t.Errorf("%s: got error %v, expected denied=%t", address, err, expectDenied)
		}
	}
}

func TestProxiedRequestsDenyMetadataHosts(t *testing.T) {
	for host, expectDenied := range map[string]bool{
		"169.254.169.254":           true,
		"fd00:ec2::254":             true,
		"Metadata.Google.Internal.": true,
		"api.example.com":           false,
		"192.0.2.1":                 false,
	} {
		if err := checkProxiedHost(host); errors.Is(err, ErrForbiddenAddress) != expectDenied {
			t.Errorf("%s: got error %v, expected denied=%t", host, err, expectDenied)
		}
	}
}
