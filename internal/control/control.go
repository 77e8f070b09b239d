// Package control gives the rest of the gateway what it needs from inside an
// accounts.Store. That type is public, so it must not export any of this itself.
package control

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/fleet"
)

// Parts is the inside of one Store.
type Parts struct {
	// Conn is the connection to the control account.
	Conn *nats.Conn
	// Replicas is how many copies a stream should have.
	Replicas   int
	Journal    *journal.Journal
	Cluster    *nodes.Cluster
	Reconciler *nodes.Reconciler
	Fleet      *fleet.Fleet
	// ReserveConnection makes room for this gateway's own connection in an account that
	// limits connections, or with false gives that room back. A root that has never been
	// used gets its account in the same change.
	ReserveConnection func(ctx context.Context, account string, reserved bool) error
	// PauseCapture is [state.Tx.PauseCapture], and ending a pause succeeds only once every live node has that.
	PauseCapture func(ctx context.Context, account string, paused bool) error
	// Change commits an edit of one root, and waits a few seconds at most for it to be in force
	// everywhere. One that takes something away has the lane of revocations.
	Change func(ctx context.Context, name address.Root, takesAway bool, edit func(*state.Tx) error) (apitypes.Outcome, error)
	// Waiting counts the changes that wait for a turn, by the name of their lane.
	Waiting map[string]func() int64
	// KeyUses notes that an API key is used, and tells the last use that is not stored yet.
	KeyUses interface {
		Note(id string)
		Last(id string) time.Time
	}
	// FollowGrants, if it is set before the Store starts, is told of each root whose live grants
	// have changed. It must not block. The change is acknowledged once it has called done.
	FollowGrants func(account string, done func())
	// CellsMoved and CellsDisturbed, if they are set before the Store starts, are [nodes.Watchers].
	CellsMoved     func()
	CellsDisturbed func(cells []string)
	// OpenSince, if it is set before the Store starts, is that of [nodes.Hooks].
	OpenSince func(account string) (time.Time, bool)
	// AllowanceBytes, if it is set before the Store starts, returns the most that scopes' own
	// streams may be allowed together.
	AllowanceBytes func() int64
	// PublicURLs, if it is not nil, is what mints name instead of the gateway's own URLs: for each
	// cell, and under "" for the cells that it leaves out.
	PublicURLs map[string][]string
}

// Owner is embedded in the Store, which thereby gets a method that only Of can call.
type Owner struct{ owned Parts }

func (o *Owner) parts() *Parts { return &o.owned }

// Of returns the parts of a Store.
func Of(store interface{ parts() *Parts }) *Parts { return store.parts() }
