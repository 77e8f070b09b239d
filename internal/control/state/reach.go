package state

import (
	"maps"
	"slices"

	"github.com/scopewire/scopewire/address"
)

// reach names the roots that a record bears on: one root, or all of a project's.
type reach struct {
	root    address.Root
	project string
}

func recheckRoot(_ *State, k string) reach { return reach{root: rootOf(k)} }

func recheckProject(_ *State, k string) reach { return reach{project: projectOf(k)} }

func recheckActorsRoot(s *State, k string) reach {
	return reach{root: get[actorRecord](s, k).root(projectOf(k))}
}

// TouchedAccounts returns the accounts of the roots whose rules, limits, links or
// tokens may differ between two states that differ in these keys.
func TouchedAccounts(before, now *State, keys []string) []string {
	accounts, projects := map[string]bool{}, map[string]bool{}
	for _, k := range keys {
		for _, s := range []*State{before, now} {
			if s.record(k) == nil {
				continue
			}
			reached := kindOf(k).recheck(s, k)
			if kindOf(k).shapesRules(s.record(k)) {
				reached = recheckProject(s, k)
			}
			if reached.project != "" {
				projects[reached.project] = true
			} else if root := get[rootRecord](s, kindRoot, reached.root.String()); root != nil {
				accounts[root.Account] = true
			}
		}
	}
	for slug := range projects {
		for _, root := range under[rootRecord](now, kindRoot, slug) {
			accounts[root.Account] = true
		}
	}
	return slices.Collect(maps.Keys(accounts))
}
