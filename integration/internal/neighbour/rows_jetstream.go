//go:build linux

package neighbour

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/integration/internal/stage"
	"github.com/scopewire/scopewire/internal/pause"
	"github.com/scopewire/scopewire/internal/project"
)

func withAllowances(roots int, allowance project.JetStreamLimits) project.Document {
	doc := stage.Document(roots)
	for i := range doc.AccessScopes {
		doc.AccessScopes[i].Limits = &project.Limits{JetStream: &allowance}
	}
	return doc
}

// jetStreamOf connects a tenant's backend to its companion. The caller closes the connection.
func (s *scene) jetStreamOf(tenant int) (jetstream.JetStream, error) {
	everything := []client.Grant{{Pattern: "#", Permission: address.PubSub}}
	token, err := s.Gateway.API.Mint(s.ctx, client.TokenRequest{Root: stage.Root(tenant), Actor: "backend", Grants: everything, JetStream: true})
	if err != nil {
		return nil, err
	}
	conn, err := s.Direct(token)
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

func streamFlood(s *scene) { floodOwnStream(s, project.JetStreamLimits{MaxBytes: 64 << 20}) }

// replicatedFlood shows what limits.jetstream.replicated risks. On a cluster, NATS replicates every
// stream over the route that also carries revocations to the nodes.
func replicatedFlood(s *scene) {
	floodOwnStream(s, project.JetStreamLimits{MaxBytes: 64 << 20, Replicated: true})
}

// floodOwnStream writes to a tenant's own stream without waiting for answers. The stream has
// three replicas if the backend can get them.
func floodOwnStream(s *scene, allowance project.JetStreamLimits) {
	const size, kept = 256 << 10, 8 << 20
	s.open(withAllowances(1, allowance))
	js, err := s.jetStreamOf(0)
	s.Check(err)
	defer js.Conn().Close()
	config := jetstream.StreamConfig{Name: "flood", MaxBytes: kept, Replicas: 3}
	_, err = js.CreateStream(s.ctx, config)
	if s.Layout != stage.Cluster || !allowance.Replicated {
		if err == nil {
			s.fault("a stream has replicas that its allowance does not give")
		}
		config.Replicas = 1
		_, err = js.CreateStream(s.ctx, config)
	}
	s.Check(err)
	s.beside(func() {
		sending, cancel := context.WithTimeout(s.ctx, 10*time.Second)
		defer cancel()
		sent, payload := 0, make([]byte, size)
		_, _ = rand.Read(payload) // never fails
		for ; err == nil && sent < s.Size(8000, 20) && sending.Err() == nil; sent++ {
			err = js.Conn().Publish(config.Name, payload)
		}
		s.noisy(errors.Join(err, js.Conn().FlushTimeout(rig.Patience)))
		s.note("%d MiB were sent", sent*size>>20)
		s.rounds(s.Size(10, 1))
	})
}

// ownStreams has backends write past their allowances and keep JetStream's API busy. Their
// scopes are then deleted, with all of their streams.
func ownStreams(s *scene) {
	const valueBytes, buckets = 64 << 10, 4
	roots, allowed := s.Size(8, 2), s.Size(32<<20, 1<<20)
	s.open(withAllowances(roots, project.JetStreamLimits{MaxBytes: int64(allowed)}))
	value := make([]byte, valueBytes)
	fill := func(js jetstream.JetStream, name string) {
		bucket, err := js.CreateKeyValue(s.ctx, jetstream.KeyValueConfig{Bucket: name})
		if !s.noisy(err) {
			return
		}
		for i := 0; i < 2*allowed/valueBytes && err == nil; i++ {
			_, err = bucket.Put(s.ctx, strconv.Itoa(i), value)
		}
		if err == nil {
			s.fault("a bucket took twice its root's allowance")
		}
		stage.AtOnce(s.Size(50, 5), func(int) {
			for range 20 {
				_, err := bucket.Status(s.ctx)
				s.noisy(err)
			}
		})
	}
	s.beside(func() {
		s.Each(roots, func(i int) error {
			js, err := s.jetStreamOf(i)
			if err != nil {
				return err
			}
			defer js.Conn().Close()
			stage.AtOnce(buckets, func(n int) { fill(js, "b"+strconv.Itoa(n)) })
			_, err = s.Gateway.API.DeleteScope(s.ctx, stage.Project, stage.Scope(i))
			s.noisy(err)
			return nil
		})
	})
}

// streamMoves tries to have NATS copy streams from node to node, which it does whenever their
// placement changes. It replicates them meanwhile, whatever the allowance says.
func streamMoves(s *scene) {
	const size, streams = 256 << 10, 4
	kept := s.Size(64<<20, 1<<20)
	s.open(withAllowances(1, project.JetStreamLimits{MaxBytes: int64(2 * streams * kept)}))
	js, err := s.jetStreamOf(0)
	s.Check(err)
	defer js.Conn().Close()
	payload := make([]byte, size)
	_, _ = rand.Read(payload) // never fails
	placements := []*jetstream.Placement{{Cluster: "scopewire"}, nil}
	s.beside(func() {
		s.Each(streams, func(n int) error {
			config := jetstream.StreamConfig{Name: "moved" + strconv.Itoa(n), MaxBytes: int64(kept)}
			_, err := js.CreateStream(s.ctx, config)
			for sent := 0; sent < kept && err == nil; sent += size {
				_, err = js.Publish(s.ctx, config.Name, payload)
			}
			for i := 0; i < s.Size(500, 4) && err == nil; i++ {
				config.Placement = placements[i%2]
				_, refusal := js.UpdateStream(s.ctx, config)
				if s.noisy(refusal) && config.Placement != nil {
					s.fault("a stream was moved, though its allowance gives no replicas")
				}
				_, err = js.Publish(s.ctx, config.Name, payload)
			}
			return err
		})
	})
}

// apiFlood makes and deletes consumers, each of which is a change that all nodes store. It then
// calls JetStream's API without waiting for answers.
func apiFlood(s *scene) {
	const clients = 4
	roots := s.Size(8, 2)
	s.open(withAllowances(roots, project.JetStreamLimits{MaxBytes: 1 << 20}))
	asBackends := func(count int, do func(jetstream.JetStream) error) {
		s.Each(count, func(n int) error {
			js, err := s.jetStreamOf(n % roots)
			if err != nil {
				return err
			}
			defer js.Conn().Close()
			return do(js)
		})
		s.rounds(s.Size(5, 1))
	}
	flood := func(calls int, body []byte) func(jetstream.JetStream) error {
		return func(js jetstream.JetStream) (err error) {
			for sent := 0; sent < calls && err == nil; sent++ {
				err = js.Conn().PublishRequest("$JS.API.STREAM.INFO.missing", "unheard", body)
			}
			return errors.Join(err, js.Conn().FlushTimeout(rig.Patience))
		}
	}
	s.beside(func() {
		asBackends(roots, func(js jetstream.JetStream) error {
			stream, err := js.CreateStream(s.ctx, jetstream.StreamConfig{Name: "busy"})
			if err != nil {
				return err
			}
			stage.AtOnce(clients, func(n int) {
				for range s.Size(50, 2) {
					name := strconv.Itoa(n)
					if _, err := stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: name}); s.noisy(err) {
						s.noisy(stream.DeleteConsumer(s.ctx, name))
					}
				}
			})
			return nil
		})
		asBackends(clients, flood(s.Size(300, 5), make([]byte, 900_000)))
		asBackends(clients, flood(s.Size(2_500_000, 15_000), nil))
	})
}

// fillStream opens the project, and has a backend store so many copies of a message in the stream "full".
// The caller closes the connection.
func (s *scene) fillStream(copies int, data []byte) (jetstream.Stream, *nats.Conn) {
	s.open(withAllowances(1, project.JetStreamLimits{MaxBytes: 64 << 20}))
	js, err := s.jetStreamOf(0)
	s.Check(err)
	stream, err := js.CreateStream(s.ctx, jetstream.StreamConfig{Name: "full", AllowDirect: true})
	s.Check(err)
	for range copies - 1 {
		s.Check(js.Conn().Publish("full", data))
	}
	_, err = js.Publish(s.ctx, "full", data)
	s.Check(err)
	return stream, js.Conn()
}

// getFlood asks for large messages without waiting for them. NATS would queue every answer.
// It then asks for a missing one, where the work is in passing each get on.
func getFlood(s *scene) {
	stream, conn := s.fillStream(s.Size(50, 2), make([]byte, 900_000))
	defer conn.Close()
	s.beside(func() {
		for body, count := range map[string]int{`{"seq": 1}`: s.Size(5000, 100), `{"seq": 1, "batch": 50}`: s.Size(100, 5)} {
			for range count {
				s.Check(conn.PublishRequest("$JS.API.DIRECT.GET.full", "unheard", []byte(body)))
			}
			ctx, cancel := context.WithTimeout(s.ctx, rig.Patience)
			_, err := stream.GetMsg(ctx, 1)
			cancel()
			s.noisy(err)
		}
		for range s.Size(3_000_000, 15_000) {
			s.Check(conn.PublishRequest("$JS.API.DIRECT.GET.full", "unheard", []byte(`{"seq": 99}`)))
		}
		s.Check(conn.FlushTimeout(rig.Patience))
		s.rounds(s.Size(5, 1))
	})
}

// systemReplies has consumers deliver to a subject that NATS imports into every account from its
// system account. Tokens cannot publish there, but NATS lets them name any subject for an answer.
func systemReplies(s *scene) {
	messages := s.Size(1000, 10)
	question := fmt.Appendf(nil, "%-50000s", `{"state": 2, "subscriptions_detail": true}`)
	stream, conn := s.fillStream(messages, question)
	defer conn.Close()
	s.beside(func() {
		stage.AtOnce(4, func(n int) {
			name := strconv.Itoa(n)
			for range s.Size(15, 1) {
				consumer, err := stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckNonePolicy})
				if !s.noisy(err) {
					continue
				}
				for info := consumer.CachedInfo(); err == nil && info.NumPending > 0; {
					// The first pull may come before this node has heard of the consumer.
					s.noisy(conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.full."+name, "$SYS.REQ.ACCOUNT.PING.CONNZ", []byte(strconv.Itoa(messages))))
					pause.For(s.ctx, 20*time.Millisecond)
					info, err = consumer.Info(s.ctx)
				}
				s.noisy(errors.Join(err, stream.DeleteConsumer(s.ctx, name)))
			}
		})
		s.rounds(s.Size(10, 1))
	})
}
