// Package certificate keeps what PEM files hold current while they are renewed. It reads them
// again at each handshake, which costs little beside the handshake and cannot miss a change.
package certificate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// Files is the last good content of some files. It is safe for concurrent use.
type Files[T any] struct {
	paths []string
	parse func(texts []string, isRenewal bool) (T, error)
	log   *slog.Logger
	last  atomic.Pointer[reading[T]]
}

// reading is what the files held when they last changed, and what has been in use since.
type reading[T any] struct {
	texts []string
	inUse T
}

// OpenPair reads a certificate and its key.
func OpenPair(certFile, keyFile string, log *slog.Logger) (*Files[*tls.Certificate], error) {
	return open([]string{certFile, keyFile}, log, func(texts []string, isRenewal bool) (*tls.Certificate, error) {
		pair, err := tls.X509KeyPair([]byte(texts[0]), []byte(texts[1]))
		if err == nil && isRenewal && time.Now().After(pair.Leaf.NotAfter) {
			err = fmt.Errorf("the certificate expired at %s", pair.Leaf.NotAfter.Format(time.RFC3339))
		}
		return &pair, err
	})
}

// OpenAuthorities reads the certificates of one or more CAs.
func OpenAuthorities(file string, log *slog.Logger) (*Files[*x509.CertPool], error) {
	return open([]string{file}, log, func(texts []string, _ bool) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM([]byte(texts[0])) {
			return nil, errors.New("the file holds no PEM certificate")
		}
		return pool, nil
	})
}

func open[T any](paths []string, log *slog.Logger, parse func([]string, bool) (T, error)) (*Files[T], error) {
	f := &Files[T]{paths: paths, parse: parse, log: log}
	texts, err := f.read()
	if err != nil {
		return nil, err
	}
	first, err := parse(texts, false)
	if err != nil {
		return nil, err
	}
	f.last.Store(&reading[T]{texts, first})
	return f, nil
}

func (f *Files[T]) read() (texts []string, err error) {
	for _, path := range f.paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		texts = append(texts, string(content))
	}
	return texts, nil
}

// Current returns what the files hold now, or if that is bad, the last that was good. It logs
// each change once.
func (f *Files[T]) Current() T {
	last := f.last.Load()
	texts, err := f.read()
	if slices.Equal(texts, last.texts) {
		return last.inUse
	}
	next := &reading[T]{texts: texts}
	if err == nil {
		next.inUse, err = f.parse(texts, true)
	}
	if err != nil {
		next.inUse = last.inUse
	}
	switch isFirstToSee := f.last.CompareAndSwap(last, next); {
	case isFirstToSee && err != nil:
		f.log.Warn("a certificate file has changed and cannot be used, so the earlier one stays in use", "file", f.paths[0], "error", err)
	case isFirstToSee:
		f.log.Info("a renewed certificate is in use", "file", f.paths[0])
	}
	return next.inUse
}

// Serve has a server present the current certificate.
func Serve(config *tls.Config, pair *Files[*tls.Certificate]) {
	config.Certificates = nil
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.Current(), nil }
}

// Server returns the settings of a server that presents what two files hold at each handshake.
func Server(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	pair, err := OpenPair(certFile, keyFile, log)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	Serve(config, pair)
	return config, nil
}
