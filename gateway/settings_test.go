package gateway_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// A program that embeds the gateway or the client has nothing to filter its errors.
func TestErrorsAboutSettingsQuoteNoSecret(t *testing.T) {
	const secret, key = "Zq7Zq7Zq7Zq7Zq7Zq7Zq7Zq7", "an-admin-key-for-these-tests"
	for flag, cfg := range map[string]gateway.Config{
		"--nats-url":        {NATSURL: "nats://u:" + secret + "%zz@127.0.0.1:1", KeysFile: "keys", AdminKey: key},
		"--keys":            {NATSURL: "127.0.0.1:1", KeysFile: `{"seed": "` + secret + `"}`, AdminKey: key},
		"--auth-file":       {AuthFile: "tokens:\n  " + secret + ": {}"},
		"--auth-url":        {AuthURL: "http://u:" + secret + " @127.0.0.1:1", AuthSecret: "s"},
		"--allowed-origins": {AllowedOrigins: []string{"https://u:" + secret + "@a.test"}},
		"--nats-public-url": {NATSPublicURLs: []string{"nats://u:" + secret + "@a.test"}},
		"--webhook-allow":   {WebhookAllow: []string{secret}},
	} {
		cfg.DataDir, cfg.Log = suite.TempDir(t), slog.New(slog.DiscardHandler)
		_, err := gateway.New(t.Context(), cfg)
		if text := fmt.Sprint(err); !strings.Contains(text, flag) || strings.Contains(text, "Zq7") {
			t.Errorf("%s: %s", flag, text)
		}
	}
	for _, server := range []string{"http://u:" + secret + " @127.0.0.1:1", "ftp://" + secret + "@127.0.0.1:1"} {
		_, err := client.NewAPI(server, key).OwnKey(t.Context())
		if err == nil || strings.Contains(err.Error(), "Zq7") {
			t.Errorf("the client: %v", err)
		}
	}
}

func TestAPublicURLForAnUnknownCellIsReported(t *testing.T) {
	var log natstest.Log
	gatewaytest.Start(t, func(cfg *gateway.Config) {
		cfg.NATSPublicURLs, cfg.Log = []string{"eest=nats://east.test"}, slog.New(slog.NewTextHandler(&log, nil))
	})
	log.Await(t, "cell=eest")
	log.Await(t, "has no URL for a cell")
}
