package nodes

import (
	"testing"

	"github.com/scopewire/scopewire/natsauth"
)

func TestDoorNodesMakeNoMajorityAndHoldNoStorage(t *testing.T) {
	down := missesUntilDown
	c := &Cluster{keys: &natsauth.Keys{}, size: 3, routed: map[string]bool{"1": true, "4": true, "5": true}, nodes: map[string]*node{
		"1": {jetStream: true}, "2": {jetStream: true, misses: down}, "3": {jetStream: true, misses: down}, "4": {}, "5": {},
	}}
	if live, size := c.firstCell(); live != 1 || size != 3 || c.HasAllStorage() {
		t.Errorf("%d of %d nodes count as live", live, size)
	}
	c.nodes["2"].misses, c.nodes["3"].misses, c.nodes["4"].misses = 0, 0, down
	if !c.HasAllStorage() {
		t.Error("a door node that is down counts as missing storage")
	}
}
