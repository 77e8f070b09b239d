package accounts

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/natsauth"
)

const (
	surveyWait = 700 * time.Millisecond
	pushWait   = 3 * time.Second
	// A node that misses this many surveys in a row is no longer waited for.
	missesUntilDown = 3

	updateSubject = "$SYS.REQ.CLAIMS.UPDATE"
	// pushInbox starts the reply subject of a push, which goes on with its time.
	pushInbox = natsauth.SystemInbox + ".push."
)

// cluster talks to every NATS node through the system account.
type cluster struct {
	conn       *nats.Conn
	configured int           // the size in the key file, or 0
	closed     chan struct{} // closed with conn

	mu    sync.Mutex
	nodes map[string]*node // by name
	// size is the number of nodes that JetStream counts, and reachable the number
	// that are routed to each other now.
	size, reachable int
	steered         []*nats.Conn
}

type node struct {
	// wiring changes whenever the node restarts or one of its routes breaks.
	wiring    string
	misses    int
	version   string
	jetStream bool
	clustered bool
}

func newCluster(conn *nats.Conn, configured int) *cluster {
	c := &cluster{conn: conn, configured: configured, closed: make(chan struct{}), nodes: map[string]*node{}}
	conn.SetClosedHandler(func(*nats.Conn) { close(c.closed) })
	return c
}

// gather asks every node, and collects answers until enough says so or the wait
// is over. A plain request would show only the first answer.
func (c *cluster) gather(ctx context.Context, subject, body string, wait time.Duration, enough func(answers [][]byte) bool) ([][]byte, error) {
	inbox := make(chan *nats.Msg, 64)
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

// live returns how many nodes are worth waiting for.
func (c *cluster) live() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := 0
	for _, n := range c.nodes {
		if n.misses < missesUntilDown {
			count++
		}
	}
	return max(min(count, c.reachable), 1)
}

func (c *cluster) allLive(answers [][]byte) bool { return len(answers) >= c.live() }

type nodeStats struct {
	Server struct {
		Name, ID, Ver, Cluster string
		JetStream              bool
	}
	Statsz struct {
		Routes []struct {
			RID  uint64
			Name string
		}
		JetStream struct {
			Meta struct {
				Size int `json:"cluster_size"`
			}
		}
	}
}

// surveyResult says what has happened since the previous survey.
type surveyResult struct {
	rewired  bool // a node restarted or a route broke, so messages may be lost
	silence  bool // a node fell silent or spoke again, so messages may be overtaken
	returned bool // a node answers that did not, so it may have missed updates
}

func (c *cluster) survey(ctx context.Context) (surveyResult, error) {
	stats, routed := map[string]nodeStats{}, map[string]bool{}
	_, err := c.gather(ctx, "$SYS.REQ.SERVER.PING.STATSZ", "", surveyWait, func(answers [][]byte) bool {
		var s nodeStats
		if json.Unmarshal(answers[len(answers)-1], &s) == nil {
			stats[s.Server.Name], routed[s.Server.Name] = s, true
			for _, route := range s.Statsz.Routes {
				routed[route.Name] = true
			}
		}
		delete(routed, "") // a route that is still being set up
		return len(stats) >= len(routed)
	})
	if err != nil {
		return surveyResult{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var result surveyResult
	for _, n := range c.nodes {
		n.misses++
	}
	size := 0
	for name, s := range stats {
		routes := make([]uint64, len(s.Statsz.Routes))
		for i, route := range s.Statsz.Routes {
			routes[i] = route.RID
		}
		slices.Sort(routes)
		now := &node{wiring: fmt.Sprint(s.Server.ID, routes), version: s.Server.Ver, jetStream: s.Server.JetStream, clustered: s.Server.Cluster != ""}
		was := c.nodes[name]
		result.rewired = result.rewired || was != nil && was.wiring != now.wiring
		result.silence = result.silence || was != nil && was.misses > missesUntilDown
		result.returned = result.returned || was == nil || was.misses > 1 || was.wiring != now.wiring
		if c.nodes[name] = now; now.jetStream && !now.clustered {
			size = 1
		}
		size = max(size, s.Statsz.JetStream.Meta.Size)
	}
	for _, n := range c.nodes {
		result.silence = result.silence || n.misses == missesUntilDown
	}
	if c.reachable = len(routed); size > 0 {
		c.size = size
	}
	return result, nil
}

func (c *cluster) jetStreamSize() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.size == 0 {
		return 0
	}
	return max(c.size, c.configured)
}

// absent names the nodes of the cluster that are not among those given.
func (c *cluster) absent(present []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := max(c.size, c.reachable) - len(present)
	var names []string
	for name := range c.nodes {
		if !slices.Contains(present, name) {
			names = append(names, name)
		}
	}
	// Nodes that left the cluster for good have been silent the longest.
	slices.SortFunc(names, func(a, b string) int { return c.nodes[a].misses - c.nodes[b].misses })
	absent := make([]string, max(count, 0))
	for i := range absent {
		if absent[i] = "a NATS node that has not answered since this gateway started"; i < len(names) {
			absent[i] = "NATS node " + names[i]
		}
	}
	return absent
}

// push sends an account JWT to every node, and names those that did not store it.
func (c *cluster) push(ctx context.Context, token string) (absent []string, err error) {
	return c.pushUntil(ctx, token, c.allLive)
}

func (c *cluster) pushUntil(ctx context.Context, token string, enough func(answers [][]byte) bool) (absent []string, err error) {
	answers, err := c.gather(ctx, updateSubject, token, pushWait, enough)
	if err != nil {
		return nil, err
	}
	var stored []string
	for _, data := range answers {
		var answer struct {
			Server struct{ Name string }
			Error  *struct{ Description string }
		}
		if err = json.Unmarshal(data, &answer); err == nil && answer.Error != nil {
			err = fmt.Errorf("NATS node %s refused an account: %s", answer.Server.Name, answer.Error.Description)
		}
		if err == nil {
			stored = append(stored, answer.Server.Name)
		}
	}
	if len(stored) == 0 {
		return nil, err
	}
	return c.absent(stored), nil
}

func lookupSubject(account string) string { return "$SYS.REQ.ACCOUNT." + account + ".CLAIMS.LOOKUP" }

// onLatePush calls late with the account of each push that a node was slow to
// store. One that waited in a stalled route can land on top of a newer one, long
// after its sender has stopped waiting.
func (c *cluster) onLatePush(late func(account string)) error {
	const slow = 250 * time.Millisecond
	_, err := c.conn.Subscribe(pushInbox+">", func(msg *nats.Msg) {
		millis, _, _ := strings.Cut(msg.Subject[len(pushInbox):], ".")
		sent, _ := strconv.ParseInt(millis, 10, 64)
		var answer struct{ Data struct{ Account string } }
		if time.Since(time.UnixMilli(sent)) > slow && json.Unmarshal(msg.Data, &answer) == nil && answer.Data.Account != "" {
			late(answer.Data.Account)
		}
	})
	return err
}

// lookup returns each node's JWT for an account; a node that has none gives "".
func (c *cluster) lookup(ctx context.Context, account string) ([]string, error) {
	answers, err := c.gather(ctx, lookupSubject(account), "", pushWait, c.allLive)
	tokens := make([]string, len(answers))
	for i, answer := range answers {
		tokens[i] = string(answer)
	}
	return tokens, err
}

// newestAccount returns the latest of the JWTs that lookup gave, or nil if no node has one.
func newestAccount(held []string) (newest *jwt.AccountClaims) {
	for _, token := range held {
		claims, err := jwt.DecodeAccountClaims(token)
		if err == nil && (newest == nil || claims.IssuedAt > newest.IssuedAt) {
			newest = claims
		}
	}
	return newest
}

// agrees reports whether every live node holds the token.
func (c *cluster) agrees(held []string, token string) bool {
	return len(held) >= c.live() && !slices.ContainsFunc(held, func(h string) bool { return h != token })
}

// checkOffer names what the cluster lacks.
func (c *cluster) checkOffer(ctx context.Context) error {
	if _, err := c.survey(ctx); err != nil {
		return c.explain(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var lacks []string
	jetStream := false
	for name, n := range c.nodes {
		var major, minor int
		if _, err := fmt.Sscanf(n.version, "%d.%d", &major, &minor); err != nil || major == 2 && minor < 15 {
			lacks = append(lacks, fmt.Sprintf("node %s runs nats-server %s, and 2.15 or later is needed", name, n.version))
		}
		jetStream = jetStream || n.jetStream
	}
	if !jetStream {
		lacks = append(lacks, "no node has JetStream enabled")
	}
	if needed := int64(1 << 20); c.conn.MaxPayload() < needed {
		lacks = append(lacks, fmt.Sprintf("max_payload is %d, and at least %d is needed", c.conn.MaxPayload(), needed))
	}
	if len(lacks) > 0 {
		return fmt.Errorf("%w: %s", errHopeless, strings.Join(lacks, "; "))
	}
	return nil
}

// explain turns a failed system request into the setting that causes it.
func (c *cluster) explain(err error) error {
	switch {
	case err == nil:
	case errors.Is(c.conn.LastError(), nats.ErrPermissionViolation):
		return fmt.Errorf("%w: the system user must be allowed to publish to %s and to subscribe to %s.>: %w",
			errHopeless, strings.Join(natsauth.SystemSubjects(), ", "), natsauth.SystemInbox, c.conn.LastError())
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w: the nodes need the full account resolver (resolver { type: full }), and the key file a user of their system account: %w", errHopeless, err)
	}
	return err
}

// noAccount is a key that no node has a JWT for. It must be well formed, or nodes
// log an error and do not answer.
var noAccount = natsauth.Secret("no account").Account()

// Barrier returns once every other node has had time to hear of what this
// gateway's node was told before the call, such as a new subscription.
func (s *Store) Barrier(ctx context.Context) {
	if s.cluster.live() > 1 {
		const patience = 250 * time.Millisecond
		// Any request that each node answers will do, and a failure only cuts the wait short.
		_, _ = s.cluster.gather(ctx, lookupSubject(noAccount), "", patience, s.cluster.allLive)
	}
}
