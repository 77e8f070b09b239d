//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/internal/project"
)

const (
	visitEvery = 100 * time.Millisecond
	// A scope gets visitsPerScope visitors, who stay for the next stayFor visits.
	visitsPerScope, stayFor = 10, 100
	// Names recur, because each actor's subscriptions are stored for longer than a soak lasts.
	visitorNames = 300
	// Every other scope is kept until its root has gone idle, and the rest are
	// deleted while active. Both counts are of newer scopes, and must be even.
	scopesKept, deletedEarlyAfter = 120, 20
	// levelWithin is how far the last quarter may lie above the second.
	levelWithin = 1.15
)

var soakColumns = []struct {
	name, metric string
	unit         float64
}{
	{"goroutines", "go_goroutines", 1},
	{"heap MiB", "go_memstats_heap_inuse_bytes", 1 << 20},
	{"heap goal MiB", "go_memstats_next_gc_bytes", 1 << 20},
	{"RSS MiB", "process_resident_memory_bytes", 1 << 20},
	{"connections", "scopewire_connections", 1},
	{"active roots", "scopewire_active_roots", 1},
}

// soak keeps steady, checked traffic going while visitors and scopes come and go.
func (t *trial) soak() error {
	l := load{system: scopewire, rooms: t.count(50, 2), members: 10, roots: t.count(10, 2), payload: 128, rate: 100, claims: 10, cluster: t.soakCluster}
	s, err := t.serve(l)
	if err != nil {
		return err
	}
	if err := s.gateway.addHistory(l); err != nil {
		return err
	}
	c, err := t.gather(s, l)
	if err != nil {
		return err
	}
	length := t.bench.soak
	fmt.Fprintf(t.out, "\n## soak\n\nFor %s: %d rooms of %d at %d publishes a second; every %s a visitor with presence, a claim and history; "+
		"a scope created and one deleted for every %d visitors. History expires after a minute.\n\n", length, l.rooms, l.members, l.rate, visitEvery, visitsPerScope)
	finishProfile, before := s.gateway.profile(length), t.usage()
	work := []func() error{
		func() error { return t.drive(c, length) },
		func() error { return t.churn(s, length) },
		func() error { return t.watch(s.gateway, length) },
	}
	err = t.each(len(work), func(i int) error {
		err := work[i]()
		if err != nil {
			t.fail(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	cpu, seconds := t.since(before)
	fmt.Fprintf(t.out, "\n%d steady deliveries, all in order. The gateway used %.2f cores, and other work %.2f.\n", c.deliveries(), cpu/1e6/seconds, t.figures[otherCores])
	return finishProfile()
}

// addHistory adds the visitors' app.
func (g *gateway) addHistory(l load) error {
	doc := l.document()
	var config project.TopicConfig
	if err := json.Unmarshal([]byte(`{"history": {"maxAge": "1m", "maxMessages": 100}}`), &config); err != nil {
		return err
	}
	doc.Apps = append(doc.Apps, project.App{Slug: "desk", Name: "desk", Topics: []string{"log"}, TopicConfigs: map[string]project.TopicConfig{"log": config}})
	text, err := json.Marshal(doc)
	if err == nil {
		_, _, err = g.api.ApplyProject(g.ctx, slug, text)
	}
	return err
}

func (t *trial) churn(s *server, length time.Duration) error {
	scope := func(n int) string { return fmt.Sprint("passing", n) }
	api, leave := s.gateway.api, make([]func(), stayFor)
	for n, start := 0, time.Now(); time.Since(start) < length; n++ {
		// A late visit is not made up for: a burst would look like growth.
		current, next := n/visitsPerScope, time.Now().Add(visitEvery)
		if n%visitsPerScope == 0 {
			_, _, err := api.PutScope(t.ctx, slug, client.Scope{Slug: scope(current), Name: scope(current)})
			old := current - []int{scopesKept, deletedEarlyAfter}[current%2]
			if err == nil && old >= 0 {
				_, err = api.DeleteScope(t.ctx, slug, scope(old))
			}
			if err != nil {
				return fmt.Errorf("change scopes: %w", err)
			}
		}
		if leave[n%stayFor] != nil {
			leave[n%stayFor]()
		}
		// Every third visitor goes to a root that lasts, where a leak would stay.
		where := scope(current)
		if n%3 == 0 {
			where = scopeName(0)
		}
		var err error
		leave[n%stayFor], err = t.visit(s, where, n, fmt.Sprint("t", current))
		if err != nil {
			return fmt.Errorf("visitor %d: %w", n, err)
		}
		if err := t.sleep(time.Until(next)); err != nil {
			return err
		}
	}
	return nil
}

// visit joins a room and uses it. Half of the visitors leave
// without a close frame.
func (t *trial) visit(s *server, scope string, n int, room string) (leave func(), err error) {
	topic, prefix := "desk/"+room+"/log", fmt.Sprint("visitor.v", n)
	token, err := s.gateway.api.Mint(t.ctx, client.TokenRequest{
		Root: rootName(scope), Actor: fmt.Sprint("v", n%visitorNames), Claims: []string{prefix}, Grants: []client.Grant{{Pattern: "desk/" + room + "/#", Permission: pubSub}},
	})
	if err != nil {
		return nil, err
	}
	c, err := s.doors[0].join(t.ctx, token.Token, topic)
	if err != nil {
		return nil, err
	}
	encode := scopewireDialect{}.encode
	err = errors.Join(c.send(encode(fields{"type": "presence", "roomId": "desk/" + room, "data": fields{"visit": n}})), c.echo(topic, 128))
	for _, request := range []fields{{"type": "getPresence", "roomId": "desk/" + room}, {"type": "history", "topic": topic}, {"type": "claim", "prefix": prefix}} {
		if err == nil {
			err = c.call(encode(request))
		}
	}
	if err != nil {
		return nil, err
	}
	leaving := make(chan struct{})
	t.spawn(func() error {
		err := c.pump()
		select {
		case <-leaving:
			return nil
		default:
			return fmt.Errorf("visitor %d: %w", n, err)
		}
	})
	return func() {
		close(leaving)
		if n%2 == 0 {
			_ = c.write(opClose, []byte{0x03, 0xe8}) // 1000; the socket closes either way
		}
		c.close()
	}, nil
}

// watch prints the gateway's size each minute, or eight times in a short soak,
// and then whether it has levelled off.
func (t *trial) watch(g *gateway, length time.Duration) error {
	head, series := []string{"Time"}, make([][]float64, len(soakColumns))
	for _, column := range soakColumns {
		head = append(head, column.name)
	}
	printHead(t.out, head...)
	start, every := time.Now(), min(length/8, time.Minute)
	for at := every; at <= length; at += every {
		if err := t.sleep(time.Until(start.Add(at))); err != nil {
			return err
		}
		samples, err := g.metrics()
		if err != nil {
			return err
		}
		row := []string{at.String()}
		for i, column := range soakColumns {
			value, ok := samples[column.metric]
			if !ok {
				return fmt.Errorf("/metrics lacks %s", column.metric)
			}
			series[i], row = append(series[i], value/column.unit), append(row, number(value/column.unit))
		}
		printRow(t.out, row...)
	}
	fmt.Fprintln(t.out)
	printHead(t.out, "Median of", "Second quarter", "Last quarter", fmt.Sprint("Levels off (at most ", levelWithin, " times)"))
	for i, values := range series {
		quarter := len(values) / 4
		early, late := median(values[quarter:2*quarter]), median(values[len(values)-quarter:])
		printRow(t.out, soakColumns[i].name, number(early), number(late), verdict(late <= early*levelWithin))
	}
	return nil
}
