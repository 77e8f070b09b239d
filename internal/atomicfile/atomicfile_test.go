package atomicfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyASectorOfTheSameLengthIsUpdatedInPlace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "mark")
	var before os.FileInfo
	for _, step := range []struct {
		content string
		inPlace bool
	}{
		{"98", false}, {"99", true}, {"100", false}, {"9", false},
		{strings.Repeat("a", 513), false}, {strings.Repeat("b", 513), false},
	} {
		if err := Update(path, []byte(step.content)); err != nil {
			t.Fatal(err)
		}
		data, readErr := os.ReadFile(path)
		after, err := os.Stat(path)
		if err != nil || readErr != nil || string(data) != step.content || os.SameFile(before, after) != step.inPlace {
			t.Fatalf("for %+v the file holds %q, and is the same file: %v (%v, %v)", step, data, os.SameFile(before, after), readErr, err)
		}
		before = after
	}
}
