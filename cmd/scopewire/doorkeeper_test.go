package main

import (
	"net"
	"testing"
)

func TestDoorkeeperNamesWhatIsWrong(t *testing.T) {
	const start = "doorkeeper --nats-listen 127.0.0.1:0 --nats-url 127.0.0.1:1 "
	for line, text := range map[string]string{
		"doorkeeper":                                 "--nats-url",
		"doorkeeper --nats-url ,":                    "--nats-url",
		"doorkeeper --nats-url ws://127.0.0.1:1":     "URL 1 of 1 must look like nats://",
		start + "--nats-listen off":                  "both off",
		start + "--allowed-origins a.test":           "--allowed-origins",
		start + "--allowed-origins ,":                "only empty items",
		start + "--nats-ca absent.pem":               "--nats-ca",
		start + "--nats-cert absent.pem":             "--nats-key",
		start + "--nats-listen-cert absent.pem":      "--nats-listen-key",
		start + "--nats-cert a.pem --nats-key a.key": "a.pem",
	} {
		wantRun(t, exitUsage, text, words(line)...)
	}
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	wantRun(t, exitFailed, "open the WebSocket port", words(start+"--nats-ws-listen", busy.Addr().String())...)
}
