package address_test

import (
	"strings"
	"testing"

	"github.com/scopewire/scopewire/address"
)

func TestChecksNameTheCause(t *testing.T) {
	for _, tc := range []struct{ text, asAddress, asPattern string }{
		{"chat/a.b/李/*", "", ""},
		{strings.Repeat("a/", 15) + "a", "", ""},
		{strings.Repeat("a", 512), "", ""},
		{"chat/+/#", "wildcard", ""},
		{"chat/a+", "wildcard", "whole segment"},
		{"#/a", "wildcard", "last segment"},
		{"", "empty", "empty"},
		{"a//b", "empty segment", "empty segment"},
		{"a/", "empty segment", "empty segment"},
		{"a\nb", "newline", "newline"},
		{"a\xff", "UTF-8", "UTF-8"},
		{strings.Repeat("a/", 16) + "a", "17 segments", "17 segments"},
		{strings.Repeat("a", 513), "513 bytes", "513 bytes"},
	} {
		wantError(t, tc.text, address.Check(tc.text), tc.asAddress)
		wantError(t, tc.text, address.CheckPattern(tc.text), tc.asPattern)
	}
}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got error %v, want %q", input, err, want)
	}
}

func TestRewrite(t *testing.T) {
	for given, want := range map[string]string{
		"chat/acme/general/messages":   "chat/general/messages",
		"chat/acme/acme/general/m":     "chat/acme/general/m",
		"chat/acme/#":                  "chat/#",
		"chat/acme/messages":           "chat/acme/messages",
		"chat/globex/general/messages": "chat/globex/general/messages",
		"$scopes/acme/chat/general":    "$scopes/acme/chat/general",
	} {
		if got := address.Rewrite(given, "acme"); got != want {
			t.Errorf("Rewrite(%q) = %q, want %q", given, got, want)
		}
	}
}

func TestParseRoot(t *testing.T) {
	for text, want := range map[string]string{"p.s": "", "p._": "", "p": "project.scope", "p.": "scope", "_.s": "project", "p.s.t": "slug", "p.S": "slug", "p.-s": "slug"} {
		root, err := address.ParseRoot(text)
		wantError(t, text, err, want)
		if err == nil && root.String() != text {
			t.Errorf("%q came back as %q", text, root)
		}
	}
}

func TestSubjects(t *testing.T) {
	root := address.Root{Project: "p", Scope: "s"}
	if got, want := strings.Join(root.Subjects("a.b/*/+/李/#"), " "), "p.s.a%2Eb.%2A.*.%E6%9D%8E p.s.a%2Eb.%2A.*.%E6%9D%8E.>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for _, subject := range []string{"p.t.a", "p.ss.a", "p.s.", "p.s.%61", "p.s.a%2Fb", "p.s.a/b", "p.s.%2e", "p.s.*", "p.s.%2B", "p.s.%00"} {
		if got, err := root.Address(subject); err == nil {
			t.Errorf("%q passed for the address %q", subject, got)
		}
	}
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"chat/general/messages", "a.b/*/>/李/%41", "+/#", "a%2Eb.c", "$shared/x/y"} {
		f.Add(seed)
	}
	root := address.Root{Project: "p"}
	f.Fuzz(func(t *testing.T, s string) {
		if got, err := root.Address("p._." + s); err == nil && root.Subject(got) != "p._."+s {
			t.Fatalf("two subjects give the address %q", got)
		}
		if address.CheckPattern(s) == nil && address.CheckPattern(address.Rewrite(s, "general")) != nil {
			t.Fatalf("the rewrite broke %q", s)
		}
		if address.Check(s) != nil {
			return
		}
		subject := root.Subject(s)
		if got, err := root.Address(subject); got != s || strings.ContainsAny(subject, "*> ") || strings.Count(subject, ".") != strings.Count(s, "/")+2 {
			t.Fatalf("%q became %q and then %q, %v", s, subject, got, err)
		}
	})
}
