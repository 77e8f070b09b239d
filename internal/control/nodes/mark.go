package nodes

import (
	"context"
	"fmt"
	"time"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/natsauth"
)

// nodeMark keeps the journal's mark, which says how far state has come, as the name
// of an account that admits nobody. Every
// node stores that JWT apart from JetStream, and none ever loads the account.
type nodeMark struct {
	cluster *Cluster
}

// Marks returns a place on the nodes for the journal's mark.
func (c *Cluster) Marks() journal.MarkKeeper { return nodeMark{c} }

const markName = "scopewire-head %s %d"

func (n nodeMark) secret() natsauth.Secret { return n.cluster.keys.Secret.Derive("account", "head") }

func (n nodeMark) Read(ctx context.Context) (mark journal.Mark, err error) {
	newest, err := n.cluster.NewestAccount(ctx, n.secret().Account())
	if newest != nil {
		_, err = fmt.Sscanf(newest.Name, markName, &mark.StreamID, &mark.Seq)
	}
	return mark, err
}

func (n nodeMark) Write(ctx context.Context, mark journal.Mark) error {
	account := &natsauth.Account{Name: fmt.Sprintf(markName, mark.StreamID, mark.Seq)}
	// The issue time only orders the nodes' copies, and seconds would tie.
	token, err := n.cluster.keys.SignAccount(n.secret(), account, time.Now().UnixMilli())
	if err != nil {
		return err
	}
	// Every node gets it. One copy is enough, so no change waits for a slow node.
	_, err = n.cluster.pushUntil(ctx, token, func([][]byte) bool { return true })
	return err
}
