package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/control/startup"
	"github.com/scopewire/scopewire/internal/pause"
)

// way is one of the URLs that the gateway was given. The gateway logs in there once, to learn
// which cell it leads to.
type way struct {
	url string
	// node, cell and jetStream are as of the last login. node is "" before the first.
	node, cell string
	jetStream  bool
	// before is the node that answered there earlier, if another did.
	before string
	// isLost is set from a failed connection until a login works again.
	isLost bool
}

// Only is the option that makes a connection use just these URLs.
func Only(urls ...string) nats.Option {
	return func(o *nats.Options) error {
		o.Servers = slices.Clone(urls)
		return nil
	}
}

// NoteUnreachable takes URLs out of use until a login there works again.
func (c *Cluster) NoteUnreachable(urls []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.ways {
		w.isLost = w.isLost || slices.Contains(urls, w.url)
	}
	c.renewCellsLocked()
}

// tryWays logs in at each URL that is unknown, lost or whose node is down, and reports whether roots may have to move.
func (c *Cluster) tryWays() (changed bool) {
	c.mu.Lock()
	untried := slices.DeleteFunc(slices.Clone(c.ways), func(w *way) bool {
		return w.node != "" && !w.isLost && !c.Cells().IsDown(w.node)
	})
	c.mu.Unlock()
	if len(untried) == 0 {
		return false
	}
	var trying sync.WaitGroup
	for _, w := range untried {
		trying.Go(func() {
			conn, err := c.dial(Only(w.url), nats.Name("scopewire probe"), nats.UserJWTAndSeed(c.keys.SystemUserJWT, c.keys.SystemUserSeed), nats.NoReconnect())
			if err == nil {
				c.noteWay(w, conn)
				conn.Close()
			}
		})
	}
	trying.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.renewCellsLocked()
}

func (c *Cluster) noteWay(w *way, conn *nats.Conn) {
	node, cell := conn.ConnectedServerName(), conn.ConnectedClusterName()
	jetStream, _ := conn.ConnectedServerJetStream()
	c.mu.Lock()
	defer c.mu.Unlock()
	if node != "" { // unless the connection has broken already
		if w.node != "" && w.node != node {
			w.before = w.node
		}
		w.node, w.cell, w.jetStream, w.isLost = node, cell, jetStream, false
		c.isSupercluster = c.isSupercluster || c.isPlaced && cell != c.first
	}
}

// forgetReplacedLocked drops each node of another cell whose URL now leads to one that has
// appeared since it fell silent. Such nodes need no fixed name, and changes would otherwise
// name the old one for ever.
func (c *Cluster) forgetReplacedLocked() {
	for _, w := range c.ways {
		old, now := c.nodes[w.before], c.nodes[w.node]
		if old != nil && now != nil && old.cell != c.first && old.isDown() && now.age <= old.misses {
			delete(c.nodes, w.before)
		}
	}
}

// KeepTryingWays learns where the URLs lead that could not be reached before, until ctx ends.
// It calls changed when roots may have to move.
func (c *Cluster) KeepTryingWays(ctx context.Context, changed func()) {
	for pause.For(ctx, time.Second) {
		// In a plain cluster it does not matter, and a gateway then makes no logins but those it needs.
		if c.needsWays() && c.tryWays() {
			changed()
		}
	}
}

func (c *Cluster) needsWays() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isSupercluster
}

// ExpectCells says that state has roots in other cells, which may all be down.
func (c *Cluster) ExpectCells() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isSupercluster = true
}

// findFirstCell takes the cell of the first URL that leads to JetStream, and brings the system
// connection there. It needs a survey first.
func (c *Cluster) findFirstCell() error {
	cell := c.conn.ConnectedClusterName()
	if c.needsWays() || !c.hasJetStream(cell) {
		c.tryWays()
		var err error
		cell, err = c.firstWithJetStream()
		if err != nil {
			return err
		}
	}
	c.setFirstCell(cell)
	return c.leadToFirstCell(c.conn)
}

func (c *Cluster) hasJetStream(cell string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hasJetStreamLocked(cell)
}

func (c *Cluster) hasJetStreamLocked(cell string) bool {
	for _, n := range c.nodes {
		if n.cell == cell && n.jetStream {
			return true
		}
	}
	return false
}

func (c *Cluster) firstWithJetStream() (cell string, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.ways {
		if w.node != "" && (w.jetStream || c.hasJetStreamLocked(w.cell)) {
			return w.cell, nil
		}
	}
	if slices.ContainsFunc(c.ways, func(w *way) bool { return w.node == "" }) {
		return "", errors.New("none of the nodes that can be reached has JetStream enabled")
	}
	for _, n := range c.nodes {
		if n.jetStream {
			return "", fmt.Errorf("%w: JetStream is in the cell %s: list its nodes in --nats-url too", startup.ErrHopeless, n.cell)
		}
	}
	return "", fmt.Errorf("%w: no node has JetStream enabled; in a supercluster, list the cell that has in --nats-url", startup.ErrHopeless)
}

func (c *Cluster) setFirstCell(cell string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first, c.isPlaced = cell, true
	c.isSupercluster = c.isSupercluster || slices.ContainsFunc(c.ways, func(w *way) bool { return w.node != "" && w.cell != cell })
	c.renewCellsLocked()
}

// FollowState makes the cell that holds control state the first. In a supercluster that has
// JetStream in several, the order of the URLs may have named another.
func (c *Cluster) FollowState(ctx context.Context, cellOfState func(context.Context) (string, error)) error {
	// Opening the state may have waited for nodes that the last survey did not see.
	if _, err := c.survey(ctx); err != nil {
		return err
	}
	if !c.needsWays() {
		return nil
	}
	cell, err := cellOfState(ctx)
	if err != nil {
		return err
	}
	c.tryWays()
	c.setFirstCell(cell)
	if len(c.waysToFirstCell()) == 0 {
		return fmt.Errorf("%w: control state is in the cell %s: list its nodes in --nats-url too", startup.ErrHopeless, cell)
	}
	for _, conn := range append(c.keptConnections(), c.conn) {
		err = errors.Join(err, c.leadToFirstCell(conn))
	}
	return err
}

// waysToFirstCell returns the URLs that are not known to lead elsewhere.
func (c *Cluster) waysToFirstCell() (urls []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.ways {
		if w.node == "" || w.cell == c.first {
			urls = append(urls, w.url)
		}
	}
	return urls
}

// InFirstCell returns a Dialer for the connections that use JetStream. One in another cell
// would outlive a cut link, and its gateway would not notice that it is cut off.
func (c *Cluster) InFirstCell(dial Dialer) Dialer {
	return func(options ...nats.Option) (*nats.Conn, error) {
		if c.needsWays() {
			options = append(slices.Clip(options), Only(c.waysToFirstCell()...))
		}
		return dial(options...)
	}
}

// leadToFirstCell fails if the connection is not there yet, and has it reconnect.
func (c *Cluster) leadToFirstCell(conn *nats.Conn) error {
	if !c.needsWays() {
		return nil
	}
	if err := conn.SetServerPool(c.waysToFirstCell()); err != nil {
		return err
	}
	if conn.ConnectedClusterName() == c.Cells().First {
		return nil
	}
	if conn.IsConnected() {
		_ = conn.ForceReconnect() // it fails only once the connection is closed
	}
	return errors.New("a connection is on its way to the cell that has JetStream")
}
