//go:build linux

package neighbour

import (
	"crypto/rand"
	"encoding/base64"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/integration/internal/stage"
	"github.com/scopewire/scopewire/internal/pause"
)

// crowdedDisk stores more than fits, with each root inside its own quota. The deployment
// must then survive a restart, and the deletion of a noisy scope.
func crowdedDisk(s *scene) {
	const roots, size = 4, 64 << 10
	disk := s.Size(256, 64) << 20
	s.note("on %s", s.LimitDisk(disk))
	s.open(stage.Document(roots))
	users, payload := s.Users(roots, stage.Root), strings.Repeat("x", size)
	s.beside(func() {
		stage.AtOnce(roots, func(i int) {
			for n := range disk * 3 / 16 / size {
				err := users[i].Publish(s.ctx, stage.Address(n%8, stage.Stored), payload)
				if !s.noisy(err) && !namesALimit(err) {
					return
				}
			}
		})
		s.rounds(s.Size(10, 1))
	})
	if s.Refusals.Total() == 0 {
		s.fault("the noisy tenants were never told that storage is short")
	}
	if s.Layout == stage.Cluster {
		s.Gateway.Stop()
	}
	s.RestartNATS()
	s.beside(func() {
		_, err := s.Gateway.API.DeleteScope(s.ctx, stage.Project, stage.Scope(0))
		s.noisy(err)
		s.rounds(s.Size(10, 1))
	})
}

// backups has no noisy tenant: the operator reads all that is stored, as fast as it comes.
func backups(s *scene) {
	const roots, size = 8, 16 << 10
	s.open(stage.Document(s.Size(20_000, 100)))
	users, random := s.Users(roots, stage.Root), make([]byte, size*3/4)
	_, _ = rand.Read(random) // never fails
	payload := base64.StdEncoding.EncodeToString(random)
	s.Each(s.Size(256, 2)<<20/size, func(i int) error {
		return users[i%roots].Publish(s.ctx, stage.Address(i/roots%64, stage.Stored), payload)
	})
	s.beside(func() {
		for range s.Size(3, 1) {
			began := time.Now()
			if s.noisy(s.Gateway.API.BackupWithData(s.ctx, io.Discard)) {
				s.note("a backup with data took %s", time.Since(began).Round(time.Second))
			}
			_, err := s.Gateway.API.Backup(s.ctx)
			s.noisy(err)
		}
	})
}

// RecoveryTarget is how soon writes should work again once a full disk has room.
const RecoveryTarget = 10 * time.Second

// fullDisk has no noisy tenant: something else takes the room. The embedded NATS must
// recover by itself. A cluster's nodes need a restart, and the gateway must ask for it.
func fullDisk(s *scene) {
	if !s.Small {
		s.note("on %s", s.LimitDisk(256<<20))
	}
	s.open(stage.Document(0))
	s.beside(func() {
		defer s.beginOutage()()
		free := s.FillDisk()
		pause.For(s.ctx, time.Duration(s.Size(5, 1))*time.Second)
		if !s.quiet.within(patience, s.sawOutage) {
			s.fault("no write failed while the disk was full")
		}
		free()
		freed := time.Now()
		mended := freed
		if s.Layout == stage.Cluster {
			// Calls may work meanwhile, on the replicas that have not stopped. That can end
			// at any moment, so it does not count as recovery.
			s.awaitStorageAlert()
			s.note("the gateway asked for the nodes' restart after %s", time.Since(freed).Round(time.Second))
			s.RestartNATS()
			mended = time.Now()
		}
		if !s.quiet.within(patience, func() bool { return len(s.quiet.failing(mended)) == 0 }) {
			s.fault("%v still failed %s after storage was put right", s.quiet.failing(mended), patience)
		}
		s.Recovery = time.Since(freed)
		// A cursor from the outage is still to be presented, and a gap notice may be on its way.
		s.rounds(2)
	})
	if !s.quiet.within(patience, func() bool { return !s.alertsOnStorage() }) {
		s.fault("the metric storage_failures still said that storage was broken")
	}
}

var (
	storageFailures = regexp.MustCompile(`(?m)^scopewire_storage_failures [1-9]`)
	storageCause    = regexp.MustCompile(`"level":"ERROR","msg":"[^"]*disk[^"]*restart[^"]*","(node|stream)":"[^"]`)
)

func (s *scene) alertsOnStorage() bool {
	_, metrics := rig.Get(nil, s.Gateway.URL+"/metrics", rig.AdminKey)
	return storageFailures.MatchString(metrics)
}

// awaitStorageAlert expects what docs/reliability.md promises an operator.
func (s *scene) awaitStorageAlert() {
	if !s.quiet.within(rig.Patience, s.alertsOnStorage) {
		s.fault("a node's writes had failed, and the metric storage_failures did not say so")
	}
	if !storageCause.MatchString(s.Gateway.Log()) {
		s.fault("the gateway's log did not point to the disk, and name a node or a stream")
	}
}

// largeMessages has the store repeat each message to the gateway once for every pattern.
func largeMessages(s *scene) {
	const writers = 32
	topic := stage.Address(0, stage.Stored)
	patterns := []string{topic, stage.EveryRoom(stage.Stored), stage.Address(0, "+"), stage.App + "/#"}
	s.open(stage.Document(1))
	for i, reader := range s.Users(len(patterns), stage.In(0)) {
		s.Check(reader.Subscribe(s.ctx, patterns[i]))
	}
	users, payload := s.Users(writers, stage.In(0)), strings.Repeat("x", 900_000)
	s.beside(func() {
		stage.AtOnce(writers, func(i int) {
			for range s.Size(8, 2) {
				s.noisy(users[i].Publish(s.ctx, topic, payload))
			}
		})
		s.rounds(s.Size(3, 1))
	})
}

func retainedCrowd(s *scene) {
	values := s.Size(100, 50)
	s.open(stage.Document(1))
	users, payload := s.Users(s.Size(2000, 100), stage.In(0)), strings.Repeat("x", 10_000)
	s.Each(values, func(room int) error { return users[0].Retain(s.ctx, stage.Address(room, stage.Live), payload) })
	s.beside(func() {
		stage.AtOnce(len(users), func(i int) {
			got := count(users[i])
			err := users[i].Subscribe(s.ctx, stage.EveryRoom(stage.Live))
			if err == nil {
				err = got.await(values)
			}
			s.noisy(err)
		})
	})
}

// searches has each user follow its own topic in every room. No two share a read, and for each
// NATS goes through all of the root's retained values.
func searches(s *scene) {
	roots, values, each := s.Size(4, 2), s.Size(10_000, 50), s.Size(10, 2)
	s.open(stage.Document(roots))
	users := s.Users(s.Size(500, 10), func(i int) string { return stage.Root(i % roots) })
	own := func(n int) string { return stage.Live + "/" + strconv.Itoa(n) }
	s.Each(roots, func(root int) (err error) {
		for n := 0; n < values && err == nil; n++ {
			err = users[root].Retain(s.ctx, stage.Address(n, own(n)), "x")
		}
		return err
	})
	s.beside(func() {
		stage.AtOnce(len(users), func(i int) {
			got := count(users[i])
			var err error
			for n := 0; n < each && err == nil; n++ {
				err = users[i].Subscribe(s.ctx, stage.EveryRoom(own(i*each+n)))
				if err == nil {
					err = got.await(n + 1)
				}
			}
			s.noisy(err)
		})
	})
}

// leavers ends many subscriptions on the connection that all roots' history shares.
func leavers(s *scene) {
	each := s.Size(300, 30)
	s.open(stage.Document(1))
	users := s.Users(s.Size(500, 10), stage.In(0))
	s.beside(func() {
		stage.AtOnce(len(users), func(i int) {
			for n := range each {
				s.noisy(users[i].Subscribe(s.ctx, stage.Address(i*each+n, stage.Stored)))
			}
		})
		for _, user := range users {
			user.Close()
		}
		s.rounds(s.Size(8, 1))
	})
}
