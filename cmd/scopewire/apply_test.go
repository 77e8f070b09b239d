package main

import (
	"strings"
	"testing"
)

// wantWarning runs a command line that must succeed, and warn once.
func wantWarning(t *testing.T, line, text string) {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(t.Context(), strings.Fields(line), strings.NewReader(""), &stdout, &stderr)
	if status != exitDone || strings.Count(stderr.String(), "warning: "+text) != 1 {
		t.Errorf("%s: status %d: %s", line, status, &stderr)
	}
}

func TestDryRunAndUndelete(t *testing.T) {
	want := startDesk(t)
	saveFile(t, "less.yaml", strings.Replace(deskDocument, ", {slug: globex, name: Globex}", "", 1))
	want(exitDone, "project apply --dry-run less.yaml", "delete  scope  globex")
	want(exitDone, "scope get desk globex", "desk.globex")
	want(exitDone, "project apply less.yaml", "scopewire scope undelete desk SCOPE")
	want(exitDone, "project apply less.yaml", "matches the document")
	want(exitDone, "scope removed desk", "Globex")
	want(exitDone, "scope undelete desk globex", "desk.globex")
	want(exitFailed, "scope undelete desk globex", "exists")
	wantWarning(t, "scope delete desk acme", "a document declares this scope")
}

func TestPrivateRoomFlags(t *testing.T) {
	want := startDesk(t)
	want(exitDone, "room put desk chat general --private --json", `"private": true`)
	wantWarning(t, "room put desk chat general", "room chat/general stays private")
	want(exitDone, "room put desk chat general --no-private --json", `"private": false`)
}
