// Package browsertest drives a real headless Chromium from tests.
package browsertest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// Blank is the URL of an empty page.
const Blank = "about:blank"

// patience bounds one step in a page.
const patience = 4 * time.Minute

// Missing skips a test that lacks a tool, and says so. With CI=true it fails the test.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

func findChromium(t testing.TB) string {
	t.Helper()
	if setting := os.Getenv("SCOPEWIRE_CHROMIUM"); setting != "" {
		path, err := exec.LookPath(setting)
		if err != nil {
			t.Fatalf("SCOPEWIRE_CHROMIUM: %v", err)
		}
		return path
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, "this test needs Chromium: put it on PATH, or name it in SCOPEWIRE_CHROMIUM")
	return ""
}

// unusedFeatures cost processes and processor time for each tab, and no page sees
// them. Most draw the browser's own toolbar. Chromium ignores names that it lacks.
const unusedFeatures = "Translate,InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup," +
	"PreloadTopChromeWebUI,SpareRendererForSitePerProcess,BackForwardCache,OptimizationHints,MediaRouter"

// Browser is a Chromium with an empty profile.
type Browser struct {
	ctx context.Context
	// idle holds the tabs that no test is using. Opening one costs more than most tests do.
	idle chan context.Context
}

// Start runs a browser until the test ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	dir := suite.TempDir(t)
	options := append([]chromedp.ExecAllocatorOption{}, chromedp.DefaultExecAllocatorOptions[:]...)
	options = append(options, chromedp.ExecPath(findChromium(t)), chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(patience),
		chromedp.UserDataDir(dir), chromedp.Env("TMPDIR="+dir), chromedp.Flag("disable-features", unusedFeatures),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it does not start otherwise
	// Chromium's many processes would cost more than the pages do.
	options = append(options, chromedp.Flag("enable-features", "NetworkServiceInProcess2"))
	for _, flag := range strings.Fields(`process-per-site in-process-gpu disable-site-isolation-trials
		disable-gpu disable-software-rasterizer disable-quic disable-component-update`) {
		options = append(options, chromedp.Flag(flag, true))
	}
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	ctx, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("start Chromium: %v", err)
	}
	b := &Browser{ctx: ctx, idle: make(chan context.Context, 16)}
	b.idle <- ctx // the tab that it starts with
	return b
}

// Page is a tab. Its methods fail the test on an error.
type Page struct {
	t   testing.TB
	ctx context.Context
}

// Open loads a URL in a tab that is the test's own until it ends.
func (b *Browser) Open(t testing.TB, url string) *Page {
	t.Helper()
	page := &Page{t: t}
	select {
	case page.ctx = <-b.idle:
	default:
		page.ctx, _ = chromedp.NewContext(b.ctx) // it closes with the browser
		if err := chromedp.Do(page.ctx); err != nil {
			t.Fatalf("open a tab: %v", err)
		}
	}
	t.Cleanup(func() {
		page.Eval(`try { sessionStorage.clear() } catch {}`, nil) // not every page may have storage
		page.Do(chromedp.Navigate(Blank))
		if t.Failed() {
			return // it may have stopped with another size or colour scheme set
		}
		select {
		case b.idle <- page.ctx:
		default:
		}
	})
	if url != Blank {
		page.Do(chromedp.Navigate(url))
	}
	return page
}

// Context returns the tab's context, for calling chromedp directly.
func (p *Page) Context() context.Context { return p.ctx }

// Do runs chromedp's steps.
func (p *Page) Do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	run(p, chromedp.Steps(steps...))
}

// Eval evaluates a JavaScript expression, awaits it, and decodes its value into
// result unless that is nil.
func (p *Page) Eval(expression string, result any) {
	p.t.Helper()
	value := run(p, chromedp.Evaluate[[]byte](expression, chromedp.EvalAwaitPromise))
	if result == nil {
		return
	}
	if err := json.Unmarshal([]byte(cmp.Or(string(value), "null")), result); err != nil {
		p.t.Fatalf("the value of %s: %v", expression, err)
	}
}

// Wait returns when a JavaScript expression is truthy, which must be within 30 s.
func (p *Page) Wait(expression string) {
	p.t.Helper()
	var held bool
	p.Eval(fmt.Sprintf(`(async () => {
		for (const end = performance.now() + 30000; performance.now() < end; await new Promise((r) => setTimeout(r, 20))) {
			if (%s) return true;
		}
		return false;
	})()`, expression), &held)
	if !held {
		p.t.Fatalf("waited in vain for %s", expression)
	}
}

// Screenshot writes the whole page to a PNG file.
func (p *Page) Screenshot(path string) {
	p.t.Helper()
	if err := os.WriteFile(path, run(p, chromedp.FullScreenshot(100)), 0o644); err != nil {
		p.t.Fatal(err)
	}
}

func run[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		p.t.Fatalf("in the browser: %v", err)
	}
	return result
}
