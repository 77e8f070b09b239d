//go:build unix

package integration

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

type service struct {
	Image, Restart                       string
	Command, Environment, Volumes, Ports []string
	DependsOn                            map[string]struct{ Condition string } `yaml:"depends_on"`
	Healthcheck                          struct{ Test []string }
}

// compose runs the services of docker-compose.yml as processes. It changes only
// what containers would keep apart: hosts become loopback, ports become free
// ones, and mount points become folders.
type compose struct {
	t         *testing.T
	dir       string
	services  map[string]service
	ports     map[string]string
	processes map[string]*rig.Process
	started   map[string]bool
}

var (
	composeHost = regexp.MustCompile(`nats-\d:|0\.0\.0\.0:`)
	composePort = regexp.MustCompile(`\b\d{4}\b`)
	composePath = regexp.MustCompile(`(^|=)/(\w+)`)
)

func (c *compose) localize(text string) string {
	text = composePort.ReplaceAllStringFunc(composeHost.ReplaceAllString(text, "127.0.0.1:"), func(port string) string {
		if c.ports[port] == "" {
			c.ports[port] = strconv.Itoa(natstest.FreePort(c.t))
		}
		return c.ports[port]
	})
	return composePath.ReplaceAllString(text, "${1}"+c.dir+"/${2}")
}

func (c *compose) command(name string, args []string) *rig.Process {
	s, path := c.services[name], programs.Scopewire
	if args[0] == "nats-server" {
		path, args = programs.NATS, args[1:]
	}
	p := rig.Command(c.t, name, path)
	for _, arg := range args {
		p.Args = append(p.Args, c.localize(arg))
	}
	for _, variable := range s.Environment {
		p.Env = append(p.Env, c.localize(variable))
	}
	for _, text := range slices.Concat(args, s.Environment) {
		// init only names the storage folder, which each node mounts for itself.
		if used := composePath.FindStringSubmatch(text); used != nil && !strings.HasPrefix(text, "--storage-dir") &&
			!slices.ContainsFunc(s.Volumes, func(v string) bool { return strings.Split(v, ":")[1] == "/"+used[2] }) {
			c.t.Errorf("%s uses %s, which is on none of its volumes", name, text)
		}
	}
	return p
}

func (c *compose) start(name string) {
	if c.started[name] {
		return
	}
	s := c.services[name]
	for dependency := range s.DependsOn {
		c.start(dependency)
	}
	for dependency := range s.DependsOn {
		c.wait(dependency)
	}
	c.started[name], c.processes[name] = true, c.command(name, s.Command).Start()
}

// wait returns when a service is healthy or, if it has no health check, ready or done.
func (c *compose) wait(name string) {
	p, test := c.processes[name], c.services[name].Healthcheck.Test
	switch {
	case len(test) == 0 && c.services[name].Restart != "":
		p.Until("was ready", func() bool { return strings.Contains(p.Log(), `"ready"`) })
	case len(test) == 0:
		if status := p.Wait(); status != 0 {
			c.t.Fatalf("%s exited with %d", name, status)
		}
	case test[1] == "wget":
		url := c.localize(test[len(test)-1])
		p.Until("was healthy", func() bool { status, _ := rig.Get(nil, url, ""); return status == http.StatusOK })
	default:
		check := c.command(name, test[2:])
		p.Until("was healthy", func() bool { return check.Start().Wait() == 0 })
	}
}

func (c *compose) up() {
	c.started = map[string]bool{}
	for name := range c.services {
		c.start(name)
	}
	for name := range c.services {
		c.wait(name)
	}
}

// published returns the address at which the host reaches a service.
func (c *compose) published(name string) string {
	parts := strings.Split(c.services[name].Ports[0], ":")
	if parts[0] != "127.0.0.1" {
		c.t.Errorf("%s is published beyond loopback", name)
	}
	return "127.0.0.1:" + c.localize(parts[len(parts)-1])
}

func TestCompose(t *testing.T) {
	takeTurn(t)
	var file struct{ Services map[string]service }
	rig.Check(t, yaml.Unmarshal(must(os.ReadFile("../docker-compose.yml")), &file))
	c := &compose{t: t, dir: suite.TempDir(t), services: file.Services, ports: map[string]string{}, processes: map[string]*rig.Process{}}
	version := strings.TrimPrefix(strings.TrimSpace(rig.Command(t, "nats-server", programs.NATS, "--version").Exits(0)), "nats-server: v")
	if image := c.services["nats-1"].Image; !strings.HasPrefix(image, "nats:"+version+"-") && os.Getenv("NATS_SERVER_BINARY") == "" {
		t.Errorf("the image is %s, and the tests run %s", image, version)
	}

	c.up()
	adminKey := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(c.dir, "config", "admin.key")))))
	var gateways []*rig.Gateway
	for _, name := range []string{"gateway-1", "gateway-2"} {
		url := "http://" + c.published(name)
		gateways = append(gateways, &rig.Gateway{URL: url, API: client.NewAPI(url, adminKey)})
	}
	tokens := importHarbor(t, gateways[0].API)
	minted := mint(t, gateways[1].API, east, "guest")
	keepsRootsApart(t, gateways)
	login(t, gateways[0], tokens["edda"]).Publish(logbook, "kept")

	for _, name := range slices.Sorted(maps.Keys(c.processes)) { // nodes last
		if p := c.processes[name]; p.Running() {
			p.Stop()
		}
	}
	c.up()
	login(t, gateways[1], tokens["edda"])
	rig.Check(t, knock(c.published("doorkeeper"), minted.Token))
	for _, name := range []string{"nats-1", "nats-2", "nats-3"} {
		if len(c.services[name].Ports) > 0 {
			t.Errorf("direct clients can go round the doorkeeper to %s", name)
		}
	}
	if page, err := gateways[1].API.History(bounded(t), east, logbook, client.Page{}); err != nil || len(page.Items) != 1 {
		t.Errorf("history after the second up: %+v, %v", page.Items, err)
	}
}
