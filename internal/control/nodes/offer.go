package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/scopewire/scopewire/internal/control/startup"
	"github.com/scopewire/scopewire/internal/jstream"
)

// leafRecipe ends the errors that a NATS without an operator causes.
const leafRecipe = `a NATS without an operator can instead join a root as a leaf node: see "Leaf nodes" in docs/nats.md`

// The releases of nats-server, as major, minor and patch. docs/deploy.md gives the reasons.
var (
	oldestRelease = []int{2, 14, 10}
	// Releases from the first of these up to the second lack fixes that oldestRelease has.
	// Deployments run on them, so they draw only a warning.
	firstFaulty, firstMended = []int{2, 15, 0}, []int{2, 15, 3}
)

const (
	leastPayload = 1 << 20
	// leastDuplicateWindow outlasts the retries of a write, which must not store it twice.
	leastDuplicateWindow = time.Minute
	// wantedDuplicateWindow is what history asks for.
	wantedDuplicateWindow = 5 * time.Minute
)

// jetStreamLimits is the part of a node's jetstream.limits that matters here. Zero is the default.
type jetStreamLimits struct {
	DuplicateWindow time.Duration `json:"max_duplicate_window"`
	BatchSize       int           `json:"max_batch_size"`
}

// checkOffer names what the cluster lacks.
func (c *Cluster) checkOffer(ctx context.Context) error {
	if _, err := c.survey(ctx); err != nil {
		return c.explain(err)
	}
	if err := c.findFirstCell(); err != nil {
		return err
	}
	lacks := c.nodesLack()
	if c.conn.MaxPayload() < leastPayload {
		lacks = append(lacks, fmt.Sprintf("max_payload is %d, and at least %d is needed", c.conn.MaxPayload(), leastPayload))
	}
	for _, name := range c.cachingNodes(ctx) {
		lacks = append(lacks, fmt.Sprintf("node %s has the cache resolver, where a missed revocation cannot be found: every node needs resolver { type: full }", name))
	}
	if len(lacks) > 0 {
		return fmt.Errorf("%w: %s", startup.ErrHopeless, strings.Join(lacks, "; "))
	}
	return nil
}

// nodesLack names the faults that the latest survey shows, and logs those that can be borne.
func (c *Cluster) nodesLack() (lacks []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		n := c.nodes[name]
		switch isSupported, isFaulty := judgeRelease(n.version); {
		case !isSupported:
			lacks = append(lacks, fmt.Sprintf("node %s runs nats-server %s, and 2.14.10 or later is needed", name, n.version))
		case isFaulty:
			c.log.Warn("a NATS node's release has known faults: upgrade it to 2.15.3 or later", "node", name, "release", n.version)
		}
		if n.cell != c.first {
			continue
		}
		switch window := n.limits.DuplicateWindow; {
		case window == 0:
		case window < leastDuplicateWindow:
			lacks = append(lacks, fmt.Sprintf("node %s limits duplicate_window to %s, and at least %s is needed", name, window, leastDuplicateWindow))
		case window < wantedDuplicateWindow:
			c.log.Warn("a NATS node's duplicate_window shortens how long an idempotency key is remembered", "node", name, "window", window.String())
		}
		if size := n.limits.BatchSize; size > 0 && size < jstream.MaxBatch {
			lacks = append(lacks, fmt.Sprintf("node %s limits a batch's max_msgs to %d, and at least %d is needed", name, size, jstream.MaxBatch))
		}
	}
	return lacks
}

func judgeRelease(version string) (isSupported, isFaulty bool) {
	release := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &release[0], &release[1], &release[2]); err != nil {
		return false, false
	}
	return slices.Compare(release, oldestRelease) >= 0, slices.Compare(release, firstFaulty) >= 0 && slices.Compare(release, firstMended) < 0
}

// cachingNodes names the nodes with the cache resolver. They answer no look-up, which a
// node that is only slow does not either, but they word their answer to an update differently.
func (c *Cluster) cachingNodes(ctx context.Context) (names []string) {
	// If these fail, the steps that follow say why.
	if held, _ := c.gather(ctx, lookupSubject(noAccount), "", surveyWait, c.allLive); c.allLive(held) {
		return nil
	}
	refusals, _ := c.gather(ctx, updateSubject, "not an account", pushWait, c.allLive)
	for _, data := range refusals {
		var answer pushAnswer
		if json.Unmarshal(data, &answer) == nil && answer.Error != nil && strings.HasPrefix(answer.Error.Description, "jwt update cache") {
			names = append(names, answer.Server.Name)
		}
	}
	return names
}
