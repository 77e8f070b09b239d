package deploy

import (
	"errors"
	"slices"
)

// withoutDoors returns the nodes that gateways use.
func withoutDoors(nodes []Node) []Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.Door })
}

func checkDoors(nodes []Node) error {
	others := len(withoutDoors(nodes))
	switch {
	case others == len(nodes):
		return nil
	case others < 3:
		return errors.New("a door node needs a cluster of at least three other nodes")
	case slices.ContainsFunc(nodes, func(n Node) bool { return n.Cell != "" }):
		return errors.New("door nodes do not go with cells: a message from another cell could pass through one, and lose its headers")
	case slices.ContainsFunc(nodes, func(n Node) bool { return n.Door && n.LeafPort != 0 }):
		return errors.New("a door node takes no leaf nodes")
	}
	return nil
}
