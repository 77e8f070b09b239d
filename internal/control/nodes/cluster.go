// Package nodes talks to the NATS nodes through the system account. A [Cluster]
// surveys them and moves account JWTs, and a [Reconciler] makes every node hold the
// accounts that control state has.
package nodes

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	surveyWait = 700 * time.Millisecond
	pushWait   = 3 * time.Second
	// A node that misses this many surveys in a row is no longer waited for.
	missesUntilDown = 3

	surveySubject = "$SYS.REQ.SERVER.PING.STATSZ"
	updateSubject = "$SYS.REQ.CLAIMS.UPDATE"
	// pushInbox starts the reply subject of a push. The time of the push follows it.
	pushInbox = natsauth.SystemInbox + ".push."
)

// Cluster is one gateway's view of the NATS nodes. It is safe for concurrent use.
type Cluster struct {
	conn   *nats.Conn
	keys   *natsauth.Keys
	dial   Dialer
	log    *slog.Logger
	closed chan struct{} // closed with conn
	// roundTrip is the shortest that Connect measured.
	roundTrip time.Duration
	// keysAdmitted is set once the key file is known to fit the other gateways'.
	keysAdmitted atomic.Bool
	// loggedAccounts keeps a start that is retried from naming the service accounts again.
	loggedAccounts atomic.Bool

	// barriers has one request under way for all nodes, one for each cell, and one for HasCells.
	barriers *jstream.Gatherer[struct{}, bool]
	// foundCells is set once HasCells has said yes, which can be before a survey does.
	foundCells atomic.Bool

	cells atomic.Pointer[Cells] // replaced under mu

	mu    sync.Mutex
	nodes map[string]*node // by name
	// size is the number of nodes that JetStream counts.
	size int
	// routed has the nodes that were joined to each other at the latest survey.
	routed map[string]bool
	// ways are the gateway's URLs, in the order given.
	ways []*way
	// first is the cell that holds state, once isPlaced is set.
	first                    string
	isPlaced, isSupercluster bool
	// kept are the connections that KeepOnMajority was given.
	kept []*nats.Conn
}

type node struct {
	// process changes when the node restarts, and routes whenever one of its routes breaks.
	process, routes string
	// links has the id of its link to each other cell, or 0 for one that it has lost.
	links map[string]uint64
	cell  string
	// misses counts the surveys in a row that it has not answered, and unsettled those that it
	// has yet to answer since it came back.
	misses, unsettled int
	// age counts the surveys since it was first seen.
	age       int
	version   string
	jetStream bool
	// maxStorage is the most that its JetStream stores, in bytes.
	maxStorage int64
	limits     jetStreamLimits
}

func (n *node) isDown() bool    { return n.misses >= missesUntilDown }
func (n *node) isSettled() bool { return !n.isDown() && n.unsettled == 0 }

func newCluster(conn *nats.Conn, keys *natsauth.Keys, dial Dialer, log *slog.Logger) *Cluster {
	c := &Cluster{conn: conn, keys: keys, dial: dial, log: log, closed: make(chan struct{}), nodes: map[string]*node{}}
	c.barriers = jstream.NewGatherer[struct{}, bool](math.MaxInt)
	for _, url := range conn.Opts.Servers {
		c.ways = append(c.ways, &way{url: url})
	}
	c.renewCellsLocked()
	conn.SetClosedHandler(func(*nats.Conn) { close(c.closed) })
	return c
}

// Close disconnects, which ends every request that is waiting.
func (c *Cluster) Close() { c.conn.Close() }

// AllLive reports whether every node of the first cell answers.
func (c *Cluster) AllLive() bool {
	live, size := c.firstCell()
	return live >= size
}

// StorageLimit returns the most bytes that JetStream stores on the node that has least
// room, or 0 if no node has said. A node that is down no longer counts.
func (c *Cluster) StorageLimit() (least int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if !n.isDown() && n.cell == c.first && n.maxStorage > 0 && (least == 0 || n.maxStorage < least) {
			least = n.maxStorage
		}
	}
	return least
}

// gather asks every node, and collects answers until enough says so or the wait
// is over. A plain request would show only the first answer.
func (c *Cluster) gather(ctx context.Context, subject, body string, wait time.Duration, enough func(answers [][]byte) bool) ([][]byte, error) {
	inbox := make(chan *nats.Msg, max(64, 2*c.live()))
	reply := c.conn.NewInbox()
	if subject == updateSubject {
		reply = fmt.Sprintf("%s%d.%s", pushInbox, time.Now().UnixMilli(), rand.Text())
	}
	sub, err := c.conn.ChanSubscribe(reply, inbox)
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // fails only when the connection is gone
	if err := c.conn.PublishRequest(subject, sub.Subject, []byte(body)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var answers [][]byte
	for len(answers) == 0 || !enough(answers) {
		select {
		case msg := <-inbox:
			if msg.Header.Get("Status") == "503" {
				return nil, fmt.Errorf("%s: %w", subject, nats.ErrNoResponders)
			}
			answers = append(answers, msg.Data)
		case <-c.closed:
			return nil, nats.ErrConnectionClosed
		case <-ctx.Done():
			if len(answers) == 0 {
				return nil, fmt.Errorf("%s: no NATS node answered", subject)
			}
			return answers, nil
		}
	}
	return answers, nil
}
