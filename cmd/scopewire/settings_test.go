package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/scopewire/scopewire/internal/testkit/suite"
)

const (
	adminKey = "an-admin-key-for-these-tests"
	// quietServe opens no port but one of its own choice on loopback.
	quietServe = "serve --listen 127.0.0.1:0 --nats-listen off --drain-time 0s"
)

// watcher is a command's standard error. It calls ready when serve logs that it is.
type watcher struct {
	mu    sync.Mutex
	text  strings.Builder
	ready func(url string)
}

func (w *watcher) Write(p []byte) (int, error) {
	var entry struct{ Msg, URL string }
	if json.Unmarshal(p, &entry) == nil && entry.Msg == "ready" {
		w.ready(entry.URL)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

// runWith runs a command with variables given as NAME=VALUE, less their prefix.
// If it serves, it is stopped after use, which may be nil, has had its URL.
func runWith(t *testing.T, variables, args []string, use func(url string)) (status int, output string) {
	t.Helper()
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("SCOPEWIRE_"+name, value)
		defer os.Unsetenv("SCOPEWIRE_" + name) //nolint:errcheck // Setenv has accepted the name
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var using sync.WaitGroup
	defer using.Wait()
	out := &watcher{ready: func(url string) {
		using.Go(func() { // the logger is locked until ready returns
			defer stop()
			if use != nil {
				use(url)
			}
		})
	}}
	status = run(ctx, args, strings.NewReader(""), out, out)
	return status, out.text.String()
}

func words(line string, more ...string) []string { return append(strings.Fields(line), more...) }

// hangUp returns the address of a server that answers nothing.
func hangUp(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestSecretInAnyFlagIsNotShown(t *testing.T) {
	t.Chdir(suite.TempDir(t))
	const mark = "Zq7"
	secrets := []string{
		"the-admin-key-" + mark + "-of-some-words",
		"-----BEGIN PRIVATE KEY-----\nMIGHAgEAMBMGByqGSM49AgE" + mark + "/x+\n-----END PRIVATE KEY-----\n",
		"nats://user:" + mark + "%zz@127.0.0.1:1",
		strings.Repeat("0123456789"+mark, 20),
	}
	// These take any text, or would look it up as a host.
	takesAny := regexp.MustCompile(`^--(help|version|data-dir|nats-url|accept-state-loss|(previous-)?admin-key|tls-cert|out|if-missing)$`)
	for _, command := range []string{quietServe, "init --out out", "rotate-operator-key --dir out --operator-key key", "health --url http://" + hangUp(t), "token --root a.b --actor c --api-key k --server http://" + hangUp(t)} {
		_, help := runWith(t, nil, words(command, "--help"), nil)
		for _, match := range regexp.MustCompile(`(?m)^ +(--[a-z-]+)`).FindAllStringSubmatch(help, -1) {
			flag := match[1]
			if takesAny.MatchString(flag) {
				continue
			}
			for _, secret := range secrets {
				variable := strings.ToUpper(strings.ReplaceAll(flag[2:], "-", "_")) + "=" + secret
				_, byFlag := runWith(t, nil, words(command, flag+"="+secret), nil)
				byVariable := ""
				if !strings.Contains(command, flag+" ") {
					_, byVariable = runWith(t, []string{variable}, words(command), nil)
				}
				if strings.Contains(byFlag+byVariable, mark) {
					t.Errorf("%s %s: %s%s", command, flag, byFlag, byVariable)
				}
			}
		}
	}
}

func TestMalformedSecretIsRefusedByNameAndNotShown(t *testing.T) {
	t.Chdir(suite.TempDir(t))
	host := hangUp(t)
	const external = quietServe + " --keys gateway.keys --admin-key " + adminKey
	printed(t, "init --out . --node 127.0.0.1:1:2")
	for _, c := range []struct {
		args []string
		want string
	}{
		{words(external, "--nats-url", "nats://u:Zq7%zz@"+host), "--nats-url: URL 1 of 1"},
		{words(external, "--nats-url", "nats://"+host+", nats://u:Zq7/x@"+host), "--nats-url: URL 2 of 2"},
		{words(external, "--nats-url", "nats://u:Zq7,Zq7@"+host), "--nats-url"},
		{words(external, "--nats-url", "u:Zq7 x@"+host), "--nats-url"},
		{words(external, "--nats-url", host, "--keys", `{"seed": "Zq7"}`), "--keys: there is no such file"},
		{words(quietServe, "--auth-secret", "s", "--auth-url", "http://u:Zq7 @"+host), "--auth-url must"},
		{words(quietServe, "--auth-url", "http://"+host, "--auth-secret", "Zq7\nZq7"), "--auth-secret: it holds a line break"},
		{words(quietServe, "--admin-key", adminKey+"\nZq7"), "--admin-key: it holds a line break"},
		{words(quietServe, "--previous-admin-key", "Zq7"), "--previous-admin-key"},
		{words(quietServe, "--auth-secret", "-Zq7"), "--auth-secret=VALUE"},
		{words(quietServe, "--auth-secret", "two", "zqseven"), "unexpected argument"},
		{words(quietServe, "--auth-secret Zq7"), "--auth-secret and its value are in one argument"},
		{words(quietServe, "--auth-secretZq7"), "unknown flag"},
		{words(quietServe, "--pprof=Zq7"), "--pprof"},
		{words(quietServe, "--log-level=Zq7"), "--log-level must be"},
		{words(quietServe, "--log-format=Zq7"), "--log-format must be"},
		{words(quietServe, "--drain-time=Zq7"), "--drain-time"},
		{words("serve --listen 8080"), "--listen"},
		{words("project list --api-key k --server", "http://Zq7@"+host+"/?key=Zq7"), host},
		{words("project list --server http://"+host, "--api-key", "Zq7\nZq7"), "--api-key"},
		{words("health --url", "http://Zq7@"+host+"/?key=Zq7"), host},
		{words("pub a/b/c 1 --token t --server", "http://Zq7@"+host+"/?key=Zq7"), "connect"},
		{words("pub a/b/c 1 --token t --server", "http://Zq7:x@"+host), "connect"},
	} {
		status, output := runWith(t, nil, c.args, nil)
		if status == exitDone || !strings.Contains(output, c.want) || strings.Contains(output, "Zq7") || strings.Contains(output, "zqseven") {
			t.Errorf("%q: status %d, want %q: %s", c.args, status, c.want, output)
		}
	}
}

func TestSettingsAsPeopleSupplyThem(t *testing.T) {
	t.Chdir(suite.TempDir(t))
	saveFile(t, "desk.yaml", deskDocument)
	asked := make(chan string, 1)
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.URL.String() + " " + r.Header.Get("Authorization")
		_, _ = w.Write([]byte(`{"result": "deny"}`))
	}))
	defer backend.Close()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(adminKey + "\r\n")
	saveFile(t, "wide.key", wide)
	status, output := runWith(t, []string{
		"ADMIN_KEY=" + adminKey + "\n", "ADMIN_KEY_FILE=", "PREVIOUS_ADMIN_KEY='the-previous-key-of-these-tests'", `ADMIN_LISTEN=`, `TLS_CERT=""`, "NATS_LISTEN=", "DRAIN_TIME=\"0s\"\r",
		"AUTH_URL=" + backend.URL + "/auth/?code=1\n", "AUTH_SECRET=backend-secret\n", "AUTH_RECHECK=", "TLS_CERT=", "LOG_FORMAT=", "LOG_LEVEL= ", "DATA_DIR=",
		"ALLOWED_ORIGINS=https://a.test, https://b.test,", "TRUSTED_PROXIES=10.0.0.0/8, ::1", "PPROF=On", "ENFORCE_CLAIMS=off", "PROJECT=desk.yaml",
		"PORT=tcp://10.0.0.1:8080", "SERVICE_HOST=10.0.0.1", "SERVICE_PORT_HTTP=8080", "ADMIN_PORT_8081_TCP_ADDR=10.0.0.2", "MONITOR_PORT=tcp://10.0.0.3:8222",
	}, words("serve --listen 127.0.0.1:0"), func(url string) {
		// These run in serve's environment, as they would in its container.
		server := "--server=" + url
		wantRun(t, exitDone, "desk", "audit", server, "--api-key", adminKey)
		wantRun(t, exitDone, "", "key", "create", "k", "--root", "desk.acme", server, "--api-key-file", "wide.key")
		wantRun(t, exitDone, "desk", "project", "list", server, "--api-key", "the-previous-key-of-these-tests")
		wantRun(t, exitDone, "Wrote", "init", "--out", "out", "--node", "a:1:2")
		wantRun(t, exitFailed, "access_denied", "pub", "a/b/c", "1", server, "--token", "t\n")
	})
	if status != exitDone || !strings.Contains(output, `"nats":""`) || strings.Contains(output, "is ignored") || !strings.Contains(output, "SCOPEWIRE_PREVIOUS_ADMIN_KEY is in quotes") {
		t.Fatalf("status %d: %s", status, output)
	}
	if len(asked) == 0 || <-asked != "/auth/validate?code=1 Bearer backend-secret" {
		t.Error("the backend was not asked at its URL with its secret")
	}
}

func TestVariablesAreNamedInWarningsAndErrors(t *testing.T) {
	t.Chdir(suite.TempDir(t))
	// The last flag is refused, so that no gateway starts.
	const serve = "serve --drain-time=-1s"
	for variable, want := range map[string]string{
		"ADMINKEY=x":                    "SCOPEWIRE_ADMINKEY is ignored; did you mean SCOPEWIRE_ADMIN_KEY?",
		"nats_url=x":                    "did you mean SCOPEWIRE_NATS_URL?",
		"API_KYE=x":                     "did you mean SCOPEWIRE_API_KEY?",
		"ALLOWED_ORIGIN=https://a.test": "did you mean SCOPEWIRE_ALLOWED_ORIGINS?",
		"PORT=8080":                     "SCOPEWIRE_PORT is ignored",
		"ADMIN_KEY=${ADMIN_KEY}":        "--admin-key (SCOPEWIRE_ADMIN_KEY) holds a reference",
		"AUTH_SECRET=$(SECRET)":         "--auth-secret (SCOPEWIRE_AUTH_SECRET) holds a reference",
		"NATS_URL=nats://u:${P}@a":      "--nats-url (SCOPEWIRE_NATS_URL) holds a reference",
		"AUTH_RECHECK=30":               "(set by SCOPEWIRE_AUTH_RECHECK)",
		"ALLOWED_ORIGINS=,":             "only empty items (set by SCOPEWIRE_ALLOWED_ORIGINS)",
	} {
		if _, output := runWith(t, []string{variable}, words(serve), nil); !strings.Contains(output, want) {
			t.Errorf("%s: want %q: %s", variable, want, output)
		}
	}
	if _, output := runWith(t, []string{"API_KEY=k", "VERSION=1", "AUTH_SECRET=pa$$word"}, words(serve), nil); strings.Contains(output, "warning") {
		t.Errorf("a needless warning: %s", output)
	}
}

func TestProjectVariableStillNamesAProject(t *testing.T) {
	startDesk(t)
	t.Setenv("SCOPEWIRE_PROJECT", "desk")
	wantRun(t, exitDone, `"project": "desk"`, "key", "create", "k", "--json")
}

func TestUnexpandedSecretInAFileIsWarnedOf(t *testing.T) {
	t.Chdir(suite.TempDir(t))
	saveFile(t, "auth.yaml", "tokens:\n  ${TOKEN}: {actorTokenId: a, projectId: p}")
	saveFile(t, "desk.yaml", strings.Replace(deskDocument, "accessMode:", "webhookSigningSecrets: ['${HOOK}'], accessMode:", 1))
	for file, want := range map[string]string{"auth.yaml": "tokens[0]: it holds a reference", "desk.yaml": "apps[0].webhookSigningSecrets: it holds a reference"} {
		if status, output := runWith(t, nil, words("check", file), nil); status != exitDone || !strings.Contains(output, want) {
			t.Errorf("%s: status %d, want %q: %s", file, status, want, output)
		}
	}
}

func TestABlankVariableOpensNothing(t *testing.T) {
	for _, variable := range []string{"SCOPEWIRE_ALLOWED_ORIGINS=\n", `SCOPEWIRE_ADMIN_LISTEN=""`} {
		name, value, _ := strings.Cut(variable, "=")
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			wantRun(t, exitUsage, name+" holds only white space", words("serve --drain-time=-1s")...)
		})
	}
}

func TestALongSlugIsNoSecret(t *testing.T) {
	want := startDesk(t)
	want(exitFailed, "project get customer-support-desk-prod", `no project "customer-support-desk-prod"`)
}

func TestAFileMayBeDenserThanABody(t *testing.T) {
	want := startDesk(t)
	saveFile(t, "room.yaml", "metadata:\n  grid:\n"+strings.Repeat("  - [12, 3]\n", 4000))
	want(exitDone, "room put desk chat grid --file room.yaml", "grid")
}
