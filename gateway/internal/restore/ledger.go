package restore

import (
	"container/list"
	"time"
)

const (
	// What the closed connections of one root may leave through one gateway.
	maxRootRecords = 100_000
	maxRootBytes   = 64 << 20
	// In a full root, an actor with more than one of this many shares loses its
	// records before anyone else does.
	shares = 16
)

type usage struct{ records, bytes int }

func (u usage) exceeds(limit usage) bool { return u.records > limit.records || u.bytes > limit.bytes }

// leftover is a stored record that holds subscriptions of closed connections.
type leftover struct {
	key             key
	serial          uint64
	actor           string
	bytes           int
	writtenAt       int64 // in Unix seconds
	inRoot, inActor *list.Element
}

// pile is leftovers, oldest first.
type pile struct {
	items list.List
	bytes int
}

func (p *pile) usage() usage      { return usage{p.items.Len(), p.bytes} }
func (p *pile) oldest() *leftover { return p.items.Front().Value.(*leftover) }

func (p *pile) add(item *leftover) *list.Element {
	p.bytes += item.bytes
	return p.items.PushBack(item)
}

func (p *pile) remove(at *list.Element) { p.bytes -= p.items.Remove(at).(*leftover).bytes }

type rootPile struct {
	pile
	actors map[string]*pile
	greedy map[string]*pile // the actors that are over their share
}

// ledger counts the leftovers that this Store has written, by root and actor. It
// is kept by the writer, so logins pay nothing for it. A record that another
// gateway has taken over stays counted until it would have expired.
type ledger struct {
	limit, share usage
	items        map[uint64]*leftover // by serial
	roots        map[string]*rootPile // by account
}

func newLedger(limit usage) ledger {
	return ledger{
		limit: limit, share: usage{limit.records / shares, limit.bytes / shares},
		items: map[uint64]*leftover{}, roots: map[string]*rootPile{},
	}
}

// note counts e as it is being written, and returns what must go to make room.
func (l *ledger) note(e *entry) (evicted []*leftover) {
	l.remove(e.serial)
	if e.left == "" {
		return nil
	}
	root := l.roots[e.key.account]
	if root == nil {
		root = &rootPile{actors: map[string]*pile{}, greedy: map[string]*pile{}}
		l.roots[e.key.account] = root
	}
	actor := root.actors[e.actor]
	if actor == nil {
		actor = &pile{}
		root.actors[e.actor] = actor
	}
	item := &leftover{key: e.key, serial: e.serial, actor: e.actor, bytes: len(e.left), writtenAt: time.Now().Unix()}
	item.inRoot, item.inActor, l.items[e.serial] = root.add(item), actor.add(item), item
	if actor.usage().exceeds(l.share) {
		root.greedy[e.actor] = actor
	}
	for root.usage().exceeds(l.limit) {
		old := l.payer(root).oldest()
		l.remove(old.serial)
		evicted = append(evicted, old)
	}
	return evicted
}

// payer returns the pile of the actor that is furthest over its share of what
// the root has run out of, or else the root's.
func (l *ledger) payer(root *rootPile) *pile {
	measure := func(u usage) int { return u.records }
	if root.bytes > l.limit.bytes {
		measure = func(u usage) int { return u.bytes }
	}
	payer, most := &root.pile, measure(l.share)
	for _, actor := range root.greedy {
		if used := measure(actor.usage()); used > most {
			payer, most = actor, used
		}
	}
	return payer
}

func (l *ledger) remove(serial uint64) {
	item := l.items[serial]
	if item == nil {
		return
	}
	delete(l.items, serial)
	root := l.roots[item.key.account]
	actor := root.actors[item.actor]
	root.remove(item.inRoot)
	actor.remove(item.inActor)
	if !actor.usage().exceeds(l.share) {
		delete(root.greedy, item.actor)
	}
	if actor.items.Len() == 0 {
		delete(root.actors, item.actor)
	}
	if root.items.Len() == 0 {
		delete(l.roots, item.key.account)
	}
}

// expire stops counting what the stream has dropped by age.
func (l *ledger) expire(before time.Time) {
	for _, root := range l.roots {
		for root.items.Len() > 0 && root.oldest().writtenAt < before.Unix() {
			l.remove(root.oldest().serial)
		}
	}
}

func (l *ledger) erase(account string) {
	for root := l.roots[account]; root != nil && root.items.Len() > 0; {
		l.remove(root.oldest().serial)
	}
}
