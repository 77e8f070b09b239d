package address_test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/scopewire/scopewire/address"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed later.
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "1000") != nil {
		os.Exit(2)
	}
	m.Run()
}

// universe has a segment that no pattern names, and goes deeper than any pattern.
func universe() [][]string {
	all := [][]string{nil}
	for i := 0; len(all[i]) < 4; i++ {
		for _, segment := range []string{"a", "b", "z"} {
			all = append(all, append(slices.Clone(all[i]), segment))
		}
	}
	return all[1:]
}

func matches(pattern string, addr []string) bool {
	segments := strings.Split(pattern, "/")
	for i, segment := range segments {
		if segment == "#" {
			return true
		}
		if i == len(addr) || segment != "+" && segment != addr[i] {
			return false
		}
	}
	return len(segments) == len(addr)
}

var patterns = rapid.Custom(func(t *rapid.T) string {
	segments := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "+"}), 0, 3).Draw(t, "segments")
	if len(segments) == 0 || rapid.Bool().Draw(t, "hash") {
		segments = append(segments, "#")
	}
	return strings.Join(segments, "/")
})

func TestGrantsAgreeWithBruteForce(t *testing.T) {
	all := universe()
	permissions := rapid.SampledFrom([]address.Permission{address.Publish, address.Subscribe, address.PubSub})
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) address.Grant {
			return address.Grant{Pattern: patterns.Draw(t, "pattern"), Permission: permissions.Draw(t, "permission")}
		}), 0, 6).Draw(t, "grants")
		asked, other, action := patterns.Draw(t, "asked"), patterns.Draw(t, "other"), permissions.Draw(t, "action")
		prefix := strings.Join(rapid.SampledFrom(all[:39]).Draw(t, "prefix"), "/")
		covers, overlap, touches := true, false, false
		for _, addr := range all {
			opens := func(p address.Permission) bool {
				return slices.ContainsFunc(list, func(g address.Grant) bool { return g.Permission.Includes(p) && matches(g.Pattern, addr) })
			}
			pub, sub := opens(address.Publish), opens(address.Subscribe)
			if matches(asked, addr) {
				covers = covers && (pub || action == address.Subscribe) && (sub || action == address.Publish)
				overlap = overlap || matches(other, addr)
			}
			touches = touches || (pub || sub) && matches(prefix+"/+/#", addr)
		}
		cut := rapid.IntRange(0, len(list)).Draw(t, "cut")
		grants := address.NewGrants(list[:cut]).With(list[cut:])
		got := [3]bool{grants.Covers(action, asked), address.Overlap(asked, other), grants.Touches(prefix)}
		if want := [3]bool{covers, overlap, touches}; got != want {
			t.Fatalf("Covers, Overlap, Touches = %v, want %v", got, want)
		}
	})
}

func TestReservedAppsOverrideGrants(t *testing.T) {
	all := address.NewGrants([]address.Grant{{Pattern: "#", Permission: address.PubSub}})
	for addr, open := range map[string]address.Permission{"$shared/a": address.Subscribe, "$scopes/a": address.Subscribe, "$services/a": address.Publish} {
		for _, action := range []address.Permission{address.Publish, address.Subscribe} {
			if got := all.Allows(action, addr); got != (action == open) {
				t.Errorf("Allows(%s, %s) = %t", action, addr, got)
			}
		}
	}
}

func TestSubjectRoundTrip(t *testing.T) {
	root := address.Root{Project: "p", Scope: "s"}
	rapid.Check(t, func(t *rapid.T) {
		addr := strings.Join(rapid.SliceOfN(rapid.StringMatching(`[^/+#\p{Cc}]{1,6}`), 1, 16).Draw(t, "segments"), "/")
		if got, err := root.Address(root.Subject(addr)); got != addr {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
