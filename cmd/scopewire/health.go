package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/scopewire/scopewire/internal/setting"
)

type healthCommand struct {
	URL                string        `default:"http://127.0.0.1:8080" help:"The gateway's address."`
	Timeout            time.Duration `default:"3s" help:"How long to wait for the answer."`
	InsecureSkipVerify bool          `help:"Accept any certificate, for a gateway with TLS that is asked on loopback."`
}

func (c *healthCommand) Run(ctx context.Context, s *streams) error {
	target, err := setting.HTTPURL(c.URL)
	if err != nil {
		return usageError{fmt.Errorf("--url %w", err)}
	}
	if !strings.HasSuffix(target.Path, "/readyz") {
		target = target.JoinPath("readyz")
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	// A bare transport uses no proxy and follows no redirect, so the answer is the gateway's own.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: c.InsecureSkipVerify}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("ask %s://%s: %w", target.Scheme, target.Host, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 512)) // the status is enough without it
		return fmt.Errorf("not ready: status %d, %q", response.StatusCode, strings.TrimSpace(string(reason)))
	}
	fmt.Fprintln(s.stdout, "ready")
	return nil
}
