package client

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestAFailedDialShowsNoSecretOfTheURL(t *testing.T) {
	c := &Client{url: fmt.Sprintf("ws://hunter2@127.0.0.1:%d/ws?key=hunter2", natstest.FreePort(t))}
	if _, err := c.dial(t.Context()); !errors.Is(err, ErrDisconnected) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
