package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"
)

const (
	authorityLifetime = 2 * 365 * 24 * time.Hour
	servingLifetime   = 90 * 24 * time.Hour
	// trustOverlap is how long a replaced root stays trusted while servers load their new certificates.
	trustOverlap = time.Hour
	clockSkew    = 5 * time.Minute
	// maxCrossCertificates bounds the chain that servers send.
	maxCrossCertificates = 8
)

// The keys of an Authority's stored form.
const (
	fileRoot              = "root.crt"
	fileKey               = "root.key"
	filePrevious          = "previous.crt"
	fileCrossCertificates = "bridges.crt"
)

// Authority is the CA of the webhooks, the feed and the ledger.
//
// A pod receives the roots once, when it is created, and may start much later. So each new root is
// also cross-signed by the one that it replaces, and servers send these cross-certificates in their
// chain: a client that trusts only an old root can still build a chain, and rotation needs no delay.
type Authority struct {
	root          *x509.Certificate
	key           crypto.Signer
	previousRoots []*x509.Certificate
	// crossCertificates are ordered newest first.
	crossCertificates []*x509.Certificate
}

// KeyPair is a serving certificate, with its chain, and its key, in PEM.
type KeyPair struct{ Certificate, Key []byte }

// NewAuthority returns a new root.
func NewAuthority(now time.Time) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "toolremit-ca-" + rand.Text()[:8]},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	root, err := (&Authority{root: template, key: key}).signCertificate(template, key.Public())
	return &Authority{root: root, key: key}, err
}

// ParseAuthority reads what Marshal wrote.
func ParseAuthority(files map[string][]byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(files[fileRoot], files[fileKey])
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", fileRoot, fileKey, err)
	}
	a := &Authority{root: pair.Leaf, key: pair.PrivateKey.(crypto.Signer)}
	if a.previousRoots, err = decodeCertificates(files[filePrevious]); err != nil {
		return nil, fmt.Errorf("%s: %w", filePrevious, err)
	}
	if a.crossCertificates, err = decodeCertificates(files[fileCrossCertificates]); err != nil {
		return nil, fmt.Errorf("%s: %w", fileCrossCertificates, err)
	}
	return a, nil
}

// Marshal returns the authority, with its private key, as the data of a Secret.
func (a *Authority) Marshal() (map[string][]byte, error) {
	key, err := encodeKey(a.key)
	return map[string][]byte{
		fileRoot:              encodeCertificates(a.root),
		fileKey:               key,
		filePrevious:          encodeCertificates(a.previousRoots...),
		fileCrossCertificates: encodeCertificates(a.crossCertificates...),
	}, err
}

// Rotate returns a itself if nothing is due. It replaces the root at half its lifetime, or if force is
// set, and stops trusting the replaced root after trustOverlap.
func (a *Authority) Rotate(now time.Time, force bool) (*Authority, error) {
	next := *a
	if now.Sub(a.root.NotBefore) >= clockSkew+trustOverlap {
		next.previousRoots = nil
	}
	if !force && !isPastHalfLifetime(a.root, now) {
		if len(next.previousRoots) == len(a.previousRoots) {
			return a, nil
		}
		return &next, nil
	}
	successor, err := NewAuthority(now)
	if err != nil {
		return nil, err
	}
	template := *successor.root
	template.SerialNumber = nil
	crossCertificate, err := a.signCertificate(&template, successor.key.Public())
	if err != nil {
		return nil, err
	}
	successor.previousRoots = slices.Concat([]*x509.Certificate{a.root}, next.previousRoots)
	retained := a.crossCertificates[:min(len(a.crossCertificates), maxCrossCertificates-1)]
	successor.crossCertificates = slices.Concat([]*x509.Certificate{crossCertificate}, retained)
	return successor, nil
}

// Replace returns a new root, cross-signed by this one, with no overlap in which this one is trusted.
func (a *Authority) Replace(now time.Time) (*Authority, error) {
	successor, err := a.Rotate(now, true)
	if err == nil {
		successor.previousRoots = nil
	}
	return successor, err
}

// EncodeBundle returns the roots that clients should trust, in PEM.
func (a *Authority) EncodeBundle() []byte {
	return append(encodeCertificates(a.root), encodeCertificates(a.previousRoots...)...)
}

// Renew returns current if this root signed it for all of hosts and less than half of its lifetime has
// elapsed, and otherwise a new pair.
func (a *Authority) Renew(current KeyPair, hosts []string, now time.Time) (KeyPair, error) {
	if pair, err := tls.X509KeyPair(current.Certificate, current.Key); err == nil &&
		pair.Leaf.CheckSignatureFrom(a.root) == nil && !isPastHalfLifetime(pair.Leaf, now) &&
		!slices.ContainsFunc(hosts, func(host string) bool { return pair.Leaf.VerifyHostname(host) != nil }) {
		return current, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	template := &x509.Certificate{
		NotBefore:   now.Add(-clockSkew),
		NotAfter:    now.Add(servingLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, err := a.signCertificate(template, key.Public())
	if err != nil {
		return KeyPair{}, err
	}
	keyPEM, err := encodeKey(key)
	chain := append(encodeCertificates(leaf), encodeCertificates(a.crossCertificates...)...)
	return KeyPair{Certificate: chain, Key: keyPEM}, err
}

func (a *Authority) signCertificate(template *x509.Certificate, public crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, public, a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func isPastHalfLifetime(certificate *x509.Certificate, now time.Time) bool {
	return now.Sub(certificate.NotBefore) >= certificate.NotAfter.Sub(now)
}

func encodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

func encodeCertificates(certificates ...*x509.Certificate) []byte {
	out := []byte{}
	for _, certificate := range certificates {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return out
}

func decodeCertificates(data []byte) ([]*x509.Certificate, error) {
	var der []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		der = append(der, block.Bytes...)
	}
	return x509.ParseCertificates(der)
}
