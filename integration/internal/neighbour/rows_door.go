//go:build unix

package neighbour

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/integration/internal/stage"
	"github.com/scopewire/scopewire/internal/fault"
)

// rawLogin returns a tenant's first line at the direct door, and a subject of its own.
func (s *scene) rawLogin(tenant int) (login, subject string) {
	token, err := s.Gateway.API.Mint(s.ctx, stage.TokenRequest(stage.Root(tenant), "stock"))
	s.Check(err)
	return fmt.Sprintf("CONNECT {\"jwt\": %q, \"headers\": true, \"verbose\": false}\r\n", token.Token), stage.Subject(token.Root, 0, stage.Live)
}

// traces asks for a report on each message, and comes back whenever it is put out.
func traces(s *scene) {
	s.AddDoorkeeper()
	s.open(stage.Document(1))
	login, subject := s.rawLogin(0)
	header := "NATS/1.0\r\nNats-Trace-Dest: " + subject + "\r\nAccept-Encoding: gzip\r\n\r\n"
	burst := login + strings.Repeat(fmt.Sprintf("HPUB %s %d %d\r\n%s\r\n", subject, len(header), len(header), header), s.Size(300, 20))
	s.beside(func() {
		for range s.Size(100, 5) {
			conn, answer, err := s.sendRaw(burst)
			s.Check(err)
			conn.Close()
			if !strings.Contains(answer, "Nats-Trace-Dest") {
				s.fault("traced messages got the answer %q", answer)
			}
		}
		s.rounds(s.Size(10, 1))
	})
}

func gatewayCrowd(s *scene) {
	s.open(stage.Document(2))
	tokens := s.Tokens(2, stage.Root)
	s.crowd(s.Gateway.Process, func(tenant int) (func(), error) {
		conn, err := s.Login(s.ctx, s.Gateway, stage.Request{"token": tokens[tenant]})
		if err != nil {
			return nil, err
		}
		return conn.Close, nil
	})
}

func directCrowd(s *scene) {
	keeper := s.AddDoorkeeper()
	s.open(stage.Document(2))
	var logins [2]string
	for tenant := range logins {
		logins[tenant], _ = s.rawLogin(tenant)
	}
	s.crowd(keeper, func(tenant int) (func(), error) {
		conn, answer, err := s.sendRaw(logins[tenant])
		if err != nil {
			return nil, err
		}
		if answer == "PONG" {
			return func() { conn.Close() }, nil
		}
		conn.Close()
		if strings.Contains(answer, "Maximum Connections") {
			return nil, &client.Error{Code: fault.ConnectionLimitReached, Hint: answer}
		}
		return nil, fmt.Errorf("a login got the answer %q", answer)
	})
}

// crowd has the noisy root ask for as many connections as the process at its door has descriptors.
// A second root of some size must then get all of its own.
func (s *scene) crowd(door *rig.Process, connect func(tenant int) (leave func(), _ error)) {
	descriptors := s.Size(10_000, 1200)
	if !door.LimitDescriptors(descriptors) {
		s.note("this system cannot lower a process's open-file limit, so nothing was tried")
		return
	}
	s.beside(func() {
		leaves := make([]func(), descriptors)
		s.Each(descriptors, func(i int) (err error) {
			leaves[i], err = connect(0)
			s.noisy(err)
			return nil
		})
		leaves = slices.DeleteFunc(leaves, func(leave func()) bool { return leave == nil })
		s.note("%d of %d connections were admitted", len(leaves), descriptors)
		for range s.Size(300, 10) {
			leave, err := connect(1)
			if err != nil {
				s.fault("a smaller root's login: %v", err)
				break
			}
			leaves = append(leaves, leave)
		}
		s.rounds(s.Size(10, 1))
		for _, leave := range leaves {
			leave()
		}
		// The places of those who have left come free.
		door.Until("had room again", func() bool {
			leave, err := connect(0)
			if err == nil {
				leave()
			}
			return err == nil
		})
	})
}

// sendRaw writes to the direct door on a new connection, and returns the first line that answers
// that and a PING. A stock client would take too much memory, and stop at the first refusal.
func (s *scene) sendRaw(protocol string) (_ net.Conn, answer string, _ error) {
	conn, err := (&net.Dialer{}).DialContext(s.ctx, "tcp", strings.TrimPrefix(s.NATSURL, "nats://"))
	if err != nil {
		return nil, "", err
	}
	_ = conn.SetDeadline(time.Now().Add(rig.Patience)) // the read reports a closed connection
	_, _ = io.WriteString(conn, protocol+"PING\r\n")   // the other end may hang up first
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "INFO") {
			return conn, lines.Text(), nil
		}
	}
	return conn, "", nil
}
