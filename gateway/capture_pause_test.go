package gateway_test

import (
	"testing"

	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// This is what a gateway finds that takes over from one that died during a flood.
func TestAPauseOfCaptureThatWasLeftEndsWithAGap(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(deskWithHistory("p"))
	parts, token := control.Of(gw.Accounts()), gw.Token("p.north", "stock", general)
	stock := direct(t, gw.NATSURL(), token)
	paused, neighbour := login(t, gw, gw.Token("p.north", "ann", general).Token, general), login(t, gw, gw.Token("p.south", "bob", general).Token, general)
	imports := func() int {
		held, err := parts.Cluster.NewestAccount(t.Context(), token.Account)
		check(t, err)
		return len(held.Imports)
	}
	capturing := imports()

	check(t, parts.PauseCapture(t.Context(), token.Account, true))
	paused.Expect(frame{"type": "gap"})
	natstest.Eventually(t, "the pause to end", func() bool { return len(state.PausedCaptures(parts.Journal.State())) == 0 && imports() == capturing })
	neighbour.Probe()
	natstest.Eventually(t, "a direct publish to be stored", func() bool {
		stock.Send("p.north.chat.general.messages", "1")
		page := paused.Ask(frame{"type": "history", "topic": general})
		messages, _ := page["messages"].([]any)
		return len(messages) > 0
	})
}
