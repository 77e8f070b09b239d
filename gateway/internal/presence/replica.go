package presence

import (
	"encoding/json"
)

const (
	// A root's gateways say now and then how far they are. That finds a lost last
	// message, and a Rooms that closed unheard on a gateway that lives on.
	auditBeats     = 20
	forgottenBeats = 3*auditBeats + deadBeats
	// buriedBeats is how long a gateway taken for dead is remembered.
	buriedBeats = 3600
)

type seatKey struct{ room, actor string }

// peer is the same root's Rooms on another gateway.
type peer struct {
	instance uint64
	seq      uint64
	inStep   bool // nothing was missed since its last snapshot
	heardAt  int
	knows    map[string]bool // the gateways whose members it has held
	seats    map[seatKey]struct{}
	stale    map[seatKey]struct{} // during a snapshot, the seats that it has not named yet
}

// grave remembers a gateway that was taken for dead.
type grave struct {
	at int
	// led says that this gateway reported the leaves, and so must take them back.
	led bool
}

// replica is what a Rooms knows of its peers and owes them, under its lock.
type replica struct {
	beats  int
	peers  map[string]*peer
	buried map[string]grave
	owed   owed
	echoed bool // this Rooms' first request has been through NATS
}

func (r *Rooms) receive(_ string, data []byte) {
	var n notice
	if err := json.Unmarshal(data, &n); err != nil || n.Format != noticeFormat || n.Gateway == "" {
		r.service.config.Log.Warn("ignored a presence message in an unknown format", "format", n.Format)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
	case n.Gateway != r.self:
		r.receiveLocked(&n)
	case n.Ask && !r.echoed:
		r.echoed = true
		wake(r.wakeSender)
	}
}

func (r *Rooms) receiveLocked(n *notice) {
	p := r.peers[n.Gateway]
	if p == nil {
		p = &peer{instance: n.Instance, inStep: true, seats: map[seatKey]struct{}{}, knows: map[string]bool{}}
		r.owed.audit = true // says that this gateway knows it
		r.peers[n.Gateway] = p
	}
	if n.Instance < p.instance {
		return
	}
	if n.Instance > p.instance {
		clear(p.knows)
	}
	for _, gateway := range n.Knows {
		p.knows[gateway] = true
	}
	missed := n.Instance != p.instance || n.Seq != p.seq+1
	p.instance, p.seq, p.heardAt = n.Instance, n.Seq, r.beats
	switch {
	case n.Begin:
		p.stale = make(map[seatKey]struct{}, len(p.seats))
		for key := range p.seats {
			p.stale[key] = struct{}{}
		}
	case missed:
		r.owed.ask = r.owed.ask || p.inStep
		p.inStep, p.stale = false, nil
	}
	for _, c := range n.Changes {
		r.changeLocked(n.Gateway, p, c)
	}
	if n.End && p.stale != nil {
		for key := range p.stale {
			// Its gateway has reported it, unless others were still there.
			r.changeLocked(n.Gateway, p, change{seat: seat{Room: key.room, Actor: key.actor}, Gone: true, Reported: true})
		}
		p.inStep, p.stale = true, nil
		delete(r.buried, n.Gateway)
	}
	if n.Bye {
		r.dropLocked(n.Gateway, p)
		r.forgetLocked(n.Gateway)
	}
	r.owed.snapshot = r.owed.snapshot || n.Ask
	wake(r.wakeSender)
}

// changeLocked applies a peer's change. The gateway where a member joins or
// leaves reports that; here are the cases that it cannot see.
func (r *Rooms) changeLocked(gateway string, p *peer, c change) {
	key := seatKey{c.Room, c.Actor}
	delete(p.stale, key)
	if _, held := p.seats[key]; c.Gone && !held {
		return
	}
	if c.Gone {
		delete(p.seats, key)
	} else {
		p.seats[key] = struct{}{}
	}
	rm := r.roomLocked(c.Room)
	m := rm.member(c.Actor)
	crossed := r.applyLocked(rm, m, gateway, c)
	switch {
	case crossed && !c.Reported && c.Gone && r.leadsLocked(gateway):
		// The last two left at once, or their gateway died.
		r.reportLocked(false, m.shown)
	case crossed && !c.Reported && !c.Gone && r.buried[gateway].led:
		// Their gateway had only seemed dead.
		r.reportLocked(true, m.shown)
	case c.Gone && c.Reported && p.stale == nil && m.shownBy == r.self && !crossed:
		// The actor was reported gone from there just as it came here.
		r.reportLocked(true, m.shown)
	}
}

// leadsLocked says whether this gateway is the one to report leaves from origin
// that nobody has. It is unless a sound peer with a lower name sees them too,
// which one that started after origin died does not.
func (r *Rooms) leadsLocked(origin string) bool {
	for gateway, p := range r.peers {
		if gateway < r.self && (gateway == origin || p.knows[origin]) && r.service.silentFor(gateway) < suspectBeats {
			return false
		}
	}
	return true
}

func (r *Rooms) dropLocked(gateway string, p *peer) {
	delete(r.peers, gateway)
	for key := range p.seats {
		r.changeLocked(gateway, p, change{seat: seat{Room: key.room, Actor: key.actor}, Gone: true})
	}
}

func (r *Rooms) forgetLocked(gateway string) {
	for _, p := range r.peers {
		delete(p.knows, gateway)
	}
}

// tick runs once for each of this gateway's heartbeats that came back.
func (r *Rooms) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.beats++
	for gateway, p := range r.peers {
		// A gateway's first notice can overtake its first heartbeat.
		quiet := r.beats - p.heardAt
		if quiet >= forgottenBeats || quiet >= suspectBeats && r.service.silentFor(gateway) >= deadBeats {
			r.dropLocked(gateway, p)
			r.buried[gateway] = grave{r.beats, r.leadsLocked(gateway)}
			wake(r.wakeSender) // loading may have been waiting for it
		} else if !p.inStep {
			r.owed.ask = true
		}
	}
	for gateway, g := range r.buried {
		if r.beats-g.at > buriedBeats {
			delete(r.buried, gateway)
			r.forgetLocked(gateway)
		}
	}
	// The early audit introduces two Rooms that opened at the same moment.
	if r.beats == 2 || r.beats%auditBeats == 0 && len(r.service.others()) > 0 {
		r.owed.audit = true
	}
	if r.owed.any() {
		wake(r.wakeSender)
	}
}

func (r *Rooms) gatewayAppeared(gateway string) {
	r.mu.Lock()
	_, revived := r.buried[gateway]
	r.mu.Unlock()
	if revived {
		r.Resync()
	}
}
