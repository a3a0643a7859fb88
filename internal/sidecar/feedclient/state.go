package feedclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
)

const (
	caFile              = "feed-ca.crt"
	lastSeenVersionFile = "feed-version"
)

// persistentState is the state that survives a restart of the sidecar's container.
type persistentState struct {
	config         Config
	roots          atomic.Pointer[x509.CertPool]
	ca             string
	versionAtStart string
}

func loadState(config Config) (*persistentState, error) {
	s := &persistentState{config: config}
	s.versionAtStart = s.readFile(lastSeenVersionFile)
	if !s.setRoots(s.readFile(caFile)) && !s.setRoots(config.CA) {
		return nil, errors.New("the feed's CA contains no PEM certificate")
	}
	return s, nil
}

func (s *persistentState) setRoots(ca string) bool {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return false
	}
	s.ca = ca
	s.roots.Store(roots)
	return true
}

func (s *persistentState) updateRoots(ca string) {
	if ca != s.ca && s.setRoots(ca) {
		s.writeFile(caFile, ca)
	}
}

func (s *persistentState) readFile(name string) string {
	if s.config.StateDir == "" {
		return ""
	}
	content, _ := os.ReadFile(filepath.Join(s.config.StateDir, name)) // absent at the first start
	return string(content)
}

func (s *persistentState) writeFile(name, content string) {
	if s.config.StateDir == "" {
		return
	}
	path := filepath.Join(s.config.StateDir, name)
	err := os.WriteFile(path+".new", []byte(content), 0o600)
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		s.config.Log.Warn("cannot write the feed's state file", "error", err)
	}
}

// TLSConfig returns a client configuration that trusts the roots that the manager sent last.
func (c *Client) TLSConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// RootCAs cannot change once it is in use, so VerifyConnection does the same check.
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection: func(connection tls.ConnectionState) error {
			leaf := connection.PeerCertificates[0]
			// crypto/tls does not say which IP address was dialled, as it does for a name.
			if connection.ServerName == "" && len(leaf.IPAddresses) == 0 {
				return errors.New("the server's certificate is not for an IP address")
			}
			options := x509.VerifyOptions{
				DNSName: connection.ServerName, Roots: c.state.roots.Load(), Intermediates: x509.NewCertPool(),
			}
			for _, certificate := range connection.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := leaf.Verify(options)
			return err
		},
	}
}
