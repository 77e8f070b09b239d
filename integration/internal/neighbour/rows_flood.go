//go:build linux

package neighbour

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/integration/internal/stage"
)

// flood publishes at the direct door, where no rate limit applies. The noisy root's own
// subscriber must get every message or be told that it has not.
func flood(s *scene) {
	s.open(stage.Document(2))
	s.beside(func() {
		s.publishDirectly(0, 1, s.Size(100_000_000, 40_000))
		addresses := s.Size(2000, 200)
		s.publishDirectly(1, addresses, 10*addresses)
		s.rounds(s.Size(10, 1))
	})
}

// publishDirectly sends a tenant's messages to so many history addresses in turn, as fast
// as NATS takes them and for at most 15 s.
func (s *scene) publishDirectly(tenant, addresses, messages int) {
	token, err := s.Gateway.API.Mint(s.ctx, stage.TokenRequest(stage.Root(tenant), "stock"))
	s.Check(err)
	direct, err := s.Direct(token)
	s.Check(err)
	defer direct.Close()
	reader := s.Users(1, stage.In(tenant))[0]
	defer reader.Close()
	got := count(reader)
	s.Check(reader.Subscribe(s.ctx, stage.EveryRoom(stage.Stored)))
	subjects := make([]string, addresses)
	for room := range subjects {
		subjects[room] = stage.Subject(token.Root, room, stage.Stored)
	}
	sent, payload := 0, []byte(`"`+strings.Repeat("x", 126)+`"`)
	sending, cancel := context.WithTimeout(s.ctx, 15*time.Second)
	defer cancel()
	for ; err == nil && sent < messages && sending.Err() == nil; sent++ {
		err = direct.Publish(subjects[sent%addresses], payload)
	}
	s.noisy(errors.Join(err, direct.FlushTimeout(rig.Patience)))
	// A direct client cannot be refused, so here a gap notice stands for the refusal.
	if err := got.await(sent); errors.Is(err, client.ErrGap) {
		s.note("%d direct publishes to %d addresses brought the noisy root a gap notice", sent, addresses)
	} else if s.noisy(err) {
		s.note("%d direct publishes to %d addresses were all stored", sent, addresses)
	}
}

// largeFlood sends bytes faster than a gateway can read them. The small version stays under
// what NATS lets wait for a connection, since a slow machine would decide the outcome.
func largeFlood(s *scene) {
	s.open(stage.Document(2))
	send := func(tenant, clients, size int) {
		token, err := s.Gateway.API.Mint(s.ctx, stage.TokenRequest(stage.Root(tenant), "stock"))
		s.Check(err)
		payload, each := make([]byte, size), s.Size(2000, 24)<<20/clients/size
		stage.AtOnce(clients, func(int) {
			conn, err := s.Direct(token)
			if !s.noisy(err) {
				return
			}
			defer conn.Close()
			for n := 0; n < each && err == nil; n++ {
				err = conn.Publish(stage.Subject(token.Root, 0, stage.Stored), payload)
			}
			s.noisy(errors.Join(err, conn.FlushTimeout(patience)))
		})
		s.rounds(s.Size(5, 1))
	}
	s.beside(func() {
		send(0, 4, 900_000)
		send(1, 16, 100_000)
	})
}
