package claims

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed; -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestInvalidPrefixes(t *testing.T) {
	for cause, prefixes := range map[string][]string{
		"is empty": {""}, `".."`: {"a..b", "..", "a/../b", "a/b..c"},
		"'>'": {"a.>", "a/>", "a>b"}, "'*'": {"a.*", "a/*"}, "'+'": {"a.+", "a/+"}, "'#'": {"a.#", "a/#"},
		"NUL": {"a\x00", "a/\x00"}, "newline": {"a\nb"}, "tab": {"a/\t"}, "carriage return": {"a\r\nPING"},
		"leading dot": {".a", ".a/b", "./"}, "trailing dot": {"a.", "a/b.", "a./"},
		"empty segment": {"/a", "a/", "a//b", "a.b/c/", "/"}, "UTF-8": {"a\xff"},
		"segments": {strings.Repeat("a.", 16) + "a"}, "bytes": {strings.Repeat("a", 513)},
	} {
		for _, prefix := range prefixes {
			if _, err := ParsePrefix(prefix); !errors.Is(err, ErrInvalidPrefix) || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %v, want an error naming %s", prefix, err, cause)
			}
		}
	}
}

func TestSpellings(t *testing.T) {
	for _, row := range [][3]string{
		{"flowpad.tree", "flowpad.tree", "flowpad/tree"},
		{"flowpad/tree", "flowpad.tree", "flowpad/tree"},
		{"users/a@b.io", "users/a@b.io", "users/a@b.io"},
		{"b.io/", "b.io/", "b.io"},
	} {
		p, err := ParsePrefix(row[0])
		back, _ := ParsePrefix(p.String())
		if err != nil || p.String() != row[1] || p.Address() != row[2] || back != p {
			t.Errorf("%q: got %q, %q, %v", row[0], p, p.Address(), err)
		}
	}
}

func TestCoverage(t *testing.T) {
	var r Registry
	if c, err := r.Claim(Request{Prefix: "flowpad.tree", Owner: "flowpad/tree"}); err != nil || c.Rights.String() != "read,write,invoke,emit" {
		t.Fatal(c, err)
	}
	for dotted, want := range map[string]bool{
		"flowpad.tree": true, "flowpad.tree.child": true, "flowpad.tree.$inbox": true, "flowpad.tree.accepts.*": true,
		"flowpad": false, "flowpad.canvas": false, "flowpad.treehouse": false,
	} {
		for _, subject := range []string{dotted, strings.ReplaceAll(dotted, ".", "/")} {
			if _, got := r.Lookup(subject); got != want {
				t.Errorf("Lookup(%q) = %v", subject, got)
			}
			if p, err := ParsePrefix(subject); err == nil && Covered([]string{"", "*", "flowpad/tree"}, p) != want {
				t.Errorf("Covered(%q) = %v", subject, !want)
			}
		}
	}
	if n := testing.AllocsPerRun(100, func() { r.Lookup("flowpad/tree/child") }); n != 0 {
		t.Errorf("a look-up allocates %v times", n)
	}
}

// model is the registry as a flat map that is searched in full.
type model struct {
	claims  map[string]Claim
	parents map[string]string
}

func (m model) nearest(subject string) (best Claim, ok bool) {
	for p, c := range m.claims {
		if strings.HasPrefix(subject+".", p+".") && len(p) > len(best.Prefix) {
			best, ok = c, true
		}
	}
	return best, ok
}

func (m model) claim(req Request) (Claim, bool) {
	parent, nested := m.nearest(req.Prefix)
	if parent.Prefix == req.Prefix {
		return parent, parent.Owner == req.Owner
	}
	c := Claim{Prefix: req.Prefix, Owner: req.Owner, DelegatedBy: req.DelegatedBy, Rights: cmp.Or(req.Rights, DefaultRights), ClaimedAt: time.Now()}
	if req.TTL > 0 {
		c.ExpiresAt = time.Now().Add(req.TTL)
	}
	ok := req.DelegatedBy == ""
	if nested {
		c.Rights &= parent.Rights
		ok = c.Rights != 0 && cmp.Or(req.DelegatedBy, req.Owner) == parent.Owner
		if c.ExpiresAt.IsZero() || !parent.ExpiresAt.IsZero() && parent.ExpiresAt.Before(c.ExpiresAt) {
			c.ExpiresAt = parent.ExpiresAt
		}
	}
	for p, other := range m.claims {
		ok = ok && (other.Owner == req.Owner || !strings.HasPrefix(p, req.Prefix+"."))
	}
	if ok {
		m.claims[c.Prefix], m.parents[c.Prefix] = c, parent.Prefix
	}
	return c, ok
}

func (m model) end(prefix string) {
	delete(m.claims, prefix)
	delete(m.parents, prefix)
	for child, parent := range m.parents {
		if parent == prefix {
			m.end(child)
		}
	}
}

func TestRegistryFollowsModel(t *testing.T) {
	prefixes := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab"}), 1, 3), func(s []string) string { return strings.Join(s, ".") })
	owners := rapid.SampledFrom([]string{"x", "y"})
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var r Registry
			m := model{map[string]Claim{}, map[string]string{}}
			t.Repeat(map[string]func(*rapid.T){
				"claim": func(t *rapid.T) {
					req := Request{
						Prefix: prefixes.Draw(t, "prefix"), Owner: owners.Draw(t, "owner"),
						DelegatedBy: rapid.SampledFrom([]string{"", "", "x", "y"}).Draw(t, "by"),
						Rights:      Rights(rapid.IntRange(0, 15).Draw(t, "rights")),
						TTL:         time.Duration(rapid.IntRange(0, 4).Draw(t, "ttl")) * time.Second,
					}
					want, ok := m.claim(req)
					if got, err := r.Claim(req); ok && got != want || ok == errors.Is(err, ErrDenied) {
						t.Fatalf("got %+v, %v; want %+v, %v", got, err, want, ok)
					}
				},
				"release": func(t *rapid.T) {
					prefix, owner, before := prefixes.Draw(t, "prefix"), owners.Draw(t, "owner"), len(m.claims)
					c, held := m.claims[prefix]
					if c.Owner == owner {
						m.end(prefix)
					}
					if ended, err := r.Release(prefix, owner); (err != nil) != (held && c.Owner != owner) || len(ended) != before-len(m.claims) {
						t.Fatalf("ended %+v, %v", ended, err)
					}
				},
				"tick": func(*rapid.T) {
					time.Sleep(time.Second)
					for p, c := range m.claims {
						if !c.ExpiresAt.IsZero() && !c.ExpiresAt.After(time.Now()) {
							m.end(p)
						}
					}
				},
				"": func(t *rapid.T) {
					if got, want := r.List(), sorted(slices.Collect(maps.Values(m.claims))); !slices.Equal(got, want) {
						t.Fatalf("listed %+v, want %+v", got, want)
					}
					subject := prefixes.Draw(t, "subject")
					want, _ := m.nearest(subject)
					if got, _ := r.Lookup(subject); got != want {
						t.Fatalf("found %+v, want %+v", got, want)
					}
				},
			})
		})
	})
}

func BenchmarkLookup(b *testing.B) {
	for _, size := range []int{10, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var r Registry
			for i := range size {
				if _, err := r.Claim(Request{Prefix: fmt.Sprint("desk.t-", i), Owner: "x"}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportAllocs()
			for b.Loop() {
				r.Lookup("desk/t-7/$inbox")
			}
		})
	}
}
