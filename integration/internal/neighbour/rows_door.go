//go:build unix

package neighbour

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/integration/internal/stage"
)

// openAtDoorkeeper opens the scene, and returns the noisy root's login and a subject of its own.
func (s *scene) openAtDoorkeeper() (login, subject string) {
	s.AddDoorkeeper()
	s.open(stage.Document(1))
	token, err := s.Gateway.API.Mint(s.ctx, stage.TokenRequest(stage.Root(0), "stock"))
	s.Check(err)
	return fmt.Sprintf("CONNECT {\"jwt\": %q, \"headers\": true, \"verbose\": false}\r\n", token.Token), stage.Subject(token.Root, 0, stage.Live)
}

// traces asks for a report on each message, and comes back whenever it is put out.
func traces(s *scene) {
	login, subject := s.openAtDoorkeeper()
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

// directCrowd asks for more connections than a doorkeeper gives one root. The small version stays below that.
func directCrowd(s *scene) {
	login, _ := s.openAtDoorkeeper()
	s.beside(func() {
		var refused atomic.Int64
		crowd := make([]net.Conn, s.Size(22_000, 50))
		s.Each(len(crowd), func(i int) error {
			conn, answer, err := s.sendRaw(login)
			switch {
			case err != nil:
				return err
			case answer == "PONG":
				crowd[i] = conn
				return nil
			case !strings.Contains(answer, "Maximum Connections"):
				s.fault("a login got the answer %q", answer)
			}
			refused.Add(1)
			return conn.Close()
		})
		s.note("%d of %d connections were refused", refused.Load(), len(crowd))
		s.rounds(s.Size(10, 1))
		for _, conn := range crowd {
			if conn != nil {
				conn.Close()
			}
		}
		s.rounds(s.Size(5, 1))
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
