// Package pagetest uses the console and the demo as a person would: by what the
// page says, with real clicks and keys.
package pagetest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/scopewire/scopewire/internal/testkit/browsertest"
)

// Hostile is text that runs a script if a page takes it for markup.
const Hostile = `<img src=x onerror=alert(1)><b>bold</b>`

// User is a tab, or with In a part of one.
type User struct {
	*browsertest.Page
	t     *testing.T
	scope string
}

// Open loads a page. The test fails if the page throws, breaks its content
// security policy or asks another host for anything.
func Open(t *testing.T, browser *browsertest.Browser, url string) User {
	t.Helper()
	u := User{browser.Open(t, browsertest.Blank), t, "body"}
	ctx, stop := context.WithCancel(u.Context())
	var watching sync.WaitGroup
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range messages {
			// The network's entries are refusals, which pages show and tests expect.
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == chromedp.ConsoleError) {
				t.Errorf("the page logged %s (%s:%d)", m, m.URL, m.Line+1)
			}
		}
	})
	t.Cleanup(func() {
		defer watching.Wait()
		defer stop()
		u.Want(`performance.getEntriesByType('resource').every((entry) => new URL(entry.name).origin === location.origin)`)
	})
	u.Do(chromedp.EmulateViewport(1200, 760), chromedp.Navigate(url))
	return u
}

// In narrows the user's attention to the element that a selector finds.
func (u User) In(selector string) User {
	u.scope = selector
	return u
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

func (u User) element() string { return fmt.Sprintf("document.querySelector(%s)", quote(u.scope)) }

// Until waits for a JavaScript expression to hold, and else shows the page's text.
func (u User) Until(expression string) {
	u.t.Helper()
	var failure string
	u.Eval(fmt.Sprintf(`(async () => {
		for (const end = performance.now() + 30000; !(%s); await new Promise((r) => setTimeout(r, 20))) {
			if (performance.now() > end) return 'the page says:\n' + document.body.innerText;
		}
	})()`, expression), &failure)
	if failure != "" {
		u.t.Fatalf("waited in vain for %s; %s", expression, failure)
	}
}

// Want fails the test unless a JavaScript expression holds now.
func (u User) Want(expression string) {
	u.t.Helper()
	var held bool
	u.Eval("Boolean("+expression+")", &held)
	if !held {
		u.t.Errorf("not so: %s", expression)
	}
}

func (u User) shows(text string) string {
	return fmt.Sprintf(`%s?.innerText.replace(/\s+/g, ' ').includes(%s)`, u.element(), quote(text))
}

// Sees waits for each text to be on show. Any white space counts as one space.
func (u User) Sees(texts ...string) {
	u.t.Helper()
	for _, text := range texts {
		u.Until(u.shows(text))
	}
}

// Loses waits for a text to go.
func (u User) Loses(text string) {
	u.t.Helper()
	u.Until("!" + u.shows(text))
}

// Lacks fails the test if one of the texts is on show now.
func (u User) Lacks(texts ...string) {
	u.t.Helper()
	for _, text := range texts {
		u.Want(u.shows(text) + " === false")
	}
}

// Click presses the button or link with that text or label, once it is enabled.
func (u User) Click(label string) {
	u.t.Helper()
	find := fmt.Sprintf(`[...%s?.querySelectorAll('a, summary, button:enabled:not([aria-disabled])') ?? []]
		.find((e) => e.checkVisibility() && [e.innerText, e.ariaLabel].includes(%s))`, u.element(), quote(label))
	u.Until(find)
	var at struct{ X, Y float64 }
	u.Eval(fmt.Sprintf(`((e) => {
		e.scrollIntoView({block: 'center'});
		const box = e.getBoundingClientRect();
		return {x: box.x + box.width / 2, y: box.y + box.height / 2};
	})(%s)`, find), &at)
	u.Do(chromedp.MouseClickXY(at.X, at.Y))
}

// Fill replaces what the named field holds, and leaves the focus there.
func (u User) Fill(name, value string) {
	u.t.Helper()
	find := fmt.Sprintf(`%s?.querySelector('[name=%s]')`, u.element(), name)
	u.Until(find)
	u.Eval(fmt.Sprintf(`((e) => { e.focus(); e.value = %s; e.dispatchEvent(new Event('input')); })(%s)`, quote(value), find), nil)
}

// Press types keys into whatever has the focus.
func (u User) Press(keys ...string) {
	u.t.Helper()
	u.Do(chromedp.KeyEvent(strings.Join(keys, "")))
}

// Looks checks that the view shows no text as markup, labels its fields, and fits
// a phone and a desktop. If SCOPEWIRE_SCREENSHOTS names a folder, it writes a
// picture of each there: the phone's dark, the desktop's light.
func (u User) Looks(name string) {
	u.t.Helper()
	u.Want(`!document.querySelector('img[src=x]')`)
	u.Want(`[...document.querySelectorAll('input, select, textarea')].every((e) => e.labels.length || e.ariaLabel)`)
	for _, screen := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "dark", 375}, {"desktop", "light", 1200}} {
		u.Do(chromedp.EmulateViewport(screen.width, 760), chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
			_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
			})
			return err
		}))
		u.Want(fmt.Sprintf(`document.documentElement.scrollWidth <= innerWidth /* %s on a %s */`, name, screen.name))
		if dir := os.Getenv("SCOPEWIRE_SCREENSHOTS"); dir != "" {
			u.Screenshot(filepath.Join(dir, name+"-"+screen.name+".png"))
		}
	}
}
