package deploy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"time"
)

const certificateYears = 10

// authority is a certificate authority. Its key is never stored, so nobody can
// add a certificate to those that Init issues.
type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func newAuthority(name string) *authority {
	template, key := newCertificate(name)
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &authority{cert: must(x509.ParseCertificate(der)), key: key}
}

func (a *authority) file(path string) file { return pemFile(path, "CERTIFICATE", a.cert.Raw) }

// issue returns a certificate and key for a node, which both dials and accepts routes.
func (a *authority) issue(name, host string, paths tlsFiles) ([]file, error) {
	template, key := newCertificate(name)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{strings.TrimSuffix(host, ".")}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %s: %w", host, err)
	}
	return []file{
		pemFile(paths.Cert, "CERTIFICATE", der),
		pemFile(paths.Key, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}, nil
}

func newCertificate(name string) (*x509.Certificate, *ecdsa.PrivateKey) {
	now := time.Now()
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-time.Hour), // other machines' clocks may lag
		NotAfter:              now.AddDate(certificateYears, 0, 0),
		BasicConstraintsValid: true,
	}, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

func pemFile(path, kind string, der []byte) file {
	return file{path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})}
}
