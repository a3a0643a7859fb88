package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
)

// certificates holds the contents of Config.CertDir.
type certificates struct {
	directory string
	current   atomic.Pointer[certificateFiles]
}

type certificateFiles struct {
	pair tls.Certificate
	// ca is roots in PEM.
	ca    string
	roots *x509.CertPool
}

// reloadFiles keeps the previous contents if it fails.
func (c *certificates) reloadFiles() error {
	pair, err := tls.LoadX509KeyPair(filepath.Join(c.directory, "tls.crt"), filepath.Join(c.directory, "tls.key"))
	if err != nil {
		return fmt.Errorf("loading the certificate in %s: %w", c.directory, err)
	}
	ca, err := os.ReadFile(filepath.Join(c.directory, "ca.crt"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return fmt.Errorf("ca.crt in %s contains no PEM certificate", c.directory)
	}
	c.current.Store(&certificateFiles{pair: pair, ca: string(ca), roots: roots})
	return nil
}

func (c *certificates) newServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.current.Load().pair, nil },
	}
}

// newClientConfig returns a configuration that verifies the host of origin with the current roots.
func (c *certificates) newClientConfig(origin string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// RootCAs cannot change once it is in use, so VerifyConnection does the same check.
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection: func(connection tls.ConnectionState) error {
			parsed, err := url.Parse(origin)
			if err != nil {
				return err
			}
			options := x509.VerifyOptions{
				DNSName: parsed.Hostname(), Roots: c.current.Load().roots, Intermediates: x509.NewCertPool(),
			}
			for _, certificate := range connection.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err = connection.PeerCertificates[0].Verify(options)
			return err
		},
	}
}
