//go:build linux

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/internal/project"
)

func (b *bench) narrowing() scenario {
	l := load{system: scopewire, roots: 1, members: b.count(60, 2), subscriptions: b.count(900, 3)}
	l.declaredRooms = l.subscriptions
	return scenario{
		name: "narrow", measure: (*trial).narrow, cases: []variant{{scopewire, l}},
		about: fmt.Sprintf("One actor has %d connections of %d subscriptions each, and loses the right to all of them. That lasts from the request until the API has answered and every connection has read every notice",
			l.members, l.subscriptions),
		columns: []string{narrowTime, narrowCPU, subscribeTime},
		targets: []target{{figure: narrowTime, of: scopewire, bound: 1000}},
	}
}

// narrow leaves an actor that subscribes to every room only the right to publish.
func (t *trial) narrow(l load) error {
	s, err := t.serve(l)
	if err != nil {
		return err
	}
	actor := client.Actor{Ref: "narrowed", Name: "narrowed", ActorType: "user", ScopeSlug: scopeName(0)}
	created, _, err := s.gateway.api.PutActor(t.ctx, slug, actor)
	if err != nil {
		return err
	}
	conns, before := make([]*conn, l.members), t.usage()
	err = t.each(len(conns), func(i int) (err error) {
		conns[i], err = s.doors[0].join(t.ctx, created.AccessToken, "")
		for room := 0; err == nil && room < l.subscriptions; room++ {
			err = conns[i].call(s.doors[0].dialect.subscribe(conns[i], fmt.Sprintf(topicFormat, room)))
		}
		return err
	})
	if err != nil {
		return err
	}
	t.figures[subscribeTime] = time.Since(before.at).Seconds()

	actor.AppAccess = []project.AppAccess{{AppSlug: slug, Permission: address.Publish}}
	finishProfile := s.gateway.profile(time.Second)
	before = t.usage()
	_, outcome, err := s.gateway.api.PutActor(t.ctx, slug, actor)
	if err != nil {
		return err
	}
	if len(outcome.Pending) > 0 {
		return fmt.Errorf("not acknowledged by %v", outcome.Pending)
	}
	err = t.each(len(conns), func(i int) error {
		c := conns[i]
		all := c.answers + l.subscriptions
		return c.readUntil(func() bool { return c.answers == all })
	})
	cpu, seconds := t.since(before)
	t.figures[narrowTime], t.figures[narrowCPU] = seconds*1000, cpu/1000
	return errors.Join(err, finishProfile())
}
