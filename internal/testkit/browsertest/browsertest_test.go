package browsertest_test

import (
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/internal/testkit/browsertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPage(t *testing.T) {
	page := browsertest.Start(t).Open(t, "data:text/html,<script>setTimeout(() => document.title = 'late', 50)</script>")
	page.Wait(`document.title === 'late'`)
	var title string
	page.Eval(`Promise.resolve(document.title)`, &title)
	if title != "late" {
		t.Errorf("title %q, want late", title)
	}
	path := filepath.Join(t.TempDir(), "page.png")
	page.Screenshot(path)
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := png.Decode(file); err != nil {
		t.Error(err)
	}
}
