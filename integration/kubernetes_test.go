//go:build unix

package integration

import (
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
	Exec    struct{ Command []string }
}

type mount struct {
	Path string `yaml:"mountPath"`
}

type container struct {
	Image     string
	Args      []string
	Lifecycle struct {
		PreStop struct{ Sleep struct{ Seconds int } } `yaml:"preStop"`
	}
	Startup   probe   `yaml:"startupProbe"`
	Liveness  probe   `yaml:"livenessProbe"`
	Readiness probe   `yaml:"readinessProbe"`
	Mounts    []mount `yaml:"volumeMounts"`
}

// resource is what these tests read of a Service, a Deployment or a StatefulSet.
type resource struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Replicas    int
		ServiceName string `yaml:"serviceName"`
		Ordinals    struct{ Start int }
		NotReady    bool `yaml:"publishNotReadyAddresses"`
		Template    struct {
			Spec struct {
				GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
				Containers   []container
			}
		}
	}
}

// resourcesOf returns them by kind and name, as in Service/scopewire.
func resourcesOf(t *testing.T, text string) map[string]resource {
	t.Helper()
	all, decoder := map[string]resource{}, yaml.NewDecoder(strings.NewReader(text))
	for {
		var r resource
		err := decoder.Decode(&r)
		if errors.Is(err, io.EOF) {
			return all
		}
		rig.Check(t, err)
		all[r.Kind+"/"+r.Metadata.Name] = r
	}
}

func renderChart(t *testing.T, flags ...string) string {
	t.Helper()
	helm, err := exec.LookPath("helm")
	if err != nil {
		t.Skip("helm is not installed")
	}
	return rig.Command(t, "helm", helm, append([]string{"template", "scopewire", filepath.Join(programs.Module, "deploy", "helm")}, flags...)...).Exits(0)
}

func wantSoundRollouts(t *testing.T, text string) {
	t.Helper()
	all := resourcesOf(t, text)
	pod := all["Deployment/scopewire"].Spec.Template.Spec
	gateway := pod.Containers[0]
	drain := must(time.ParseDuration(regexp.MustCompile(`--drain-time=(\w+)`).FindStringSubmatch(text)[1]))
	if delay := gateway.Lifecycle.PreStop.Sleep.Seconds; delay < 5 || pod.GraceSeconds < delay+int(drain.Seconds())+20 {
		t.Errorf("a gateway serves for %d s more, drains for %s, and is killed after %d s", delay, drain, pod.GraceSeconds)
	}
	if !all["Service/scopewire-admin"].Spec.NotReady || all["Service/scopewire"].Spec.NotReady || all["Service/scopewire-api"].Spec.NotReady {
		t.Error("the admin service, and only that, must keep gateways that are not ready")
	}
	for _, want := range []string{"10.0.0.0/8", "nats://nats-2.nats-headless:4222"} {
		if !strings.Contains(text, want) {
			t.Errorf("nothing names %s", want)
		}
	}
}

func TestKubernetesRollouts(t *testing.T) {
	takeTurn(t)
	var manifests []string
	for _, file := range must(filepath.Glob("../deploy/kubernetes/*.yaml")) {
		manifests = append(manifests, string(must(os.ReadFile(file))))
	}
	wantSoundRollouts(t, strings.Join(manifests, "---\n"))
	wantSoundRollouts(t, renderChart(t, "--set=drainSeconds=90,ingress.enabled=true,ingress.host=rt.example.com,ingress.tlsSecret=rt"))
}

// pods runs the chart's containers as processes. Each pod's ports become free ones on
// loopback, and each mount point a folder.
type pods struct {
	t         *testing.T
	dir       string
	addresses map[string]string // by pod and port
}

func (p *pods) address(pod, port string) string {
	if p.addresses[pod+":"+port] == "" {
		p.addresses[pod+":"+port] = rig.Address(p.t)
	}
	return p.addresses[pod+":"+port]
}

var (
	podAddress = regexp.MustCompile(`(0\.0\.0\.0|127\.0\.0\.1|scopewire-nats-\d\.scopewire-nats|scopewire-doorkeeper):(\d+)`)
	mountPoint = regexp.MustCompile(`(^|=|")/(secrets|config|data)/`)
)

// localize rewrites what one pod is given.
func (p *pods) localize(pod, text string) string {
	text = podAddress.ReplaceAllStringFunc(text, func(address string) string {
		host, port, _ := strings.Cut(address, ":")
		if strings.HasPrefix(host, "scopewire") {
			return p.address(host, port)
		}
		return p.address(pod, port)
	})
	return mountPoint.ReplaceAllString(text, "${1}"+p.dir+"/${2}/")
}

// start returns a function that waits until each of the container's probes has passed.
func (p *pods) start(pod, program string, c container, variables *strings.Replacer) (awaitProbes func()) {
	process := rig.Command(p.t, pod, program)
	for _, arg := range c.Args {
		process.Args = append(process.Args, p.localize(pod, variables.Replace(arg)))
		if used := mountPoint.FindStringSubmatch(arg); used != nil && !slices.Contains(c.Mounts, mount{"/" + used[2]}) {
			p.t.Errorf("%s uses %s, which is on none of its volumes", pod, arg)
		}
	}
	process.Start()
	return func() {
		for _, check := range []probe{c.Startup, c.Liveness, c.Readiness} {
			url := "http://0.0.0.0:8080" + check.HTTPGet.Path
			if command := check.Exec.Command; command != nil {
				url = command[len(command)-1]
			}
			url = p.localize(pod, url)
			process.Until("answered "+url, func() bool { status, _ := rig.Get(nil, url, ""); return status == http.StatusOK })
		}
	}
}

// makeSecrets runs the init command of the docs, and puts its files where the pods mount them.
func (p *pods) makeSecrets(hosts []string) {
	documented := regexp.MustCompile(`(?s)scopewire (init --out secrets .*?[^\\])\n`).FindSubmatch(must(os.ReadFile("../docs/deploy.md")))
	args := strings.Fields(strings.NewReplacer("\\\n", "", " secrets", " "+p.dir+"/secrets").Replace(string(documented[1])))
	programs.Run(p.t, args...).Exits(0)
	rig.Check(p.t, os.Mkdir(filepath.Join(p.dir, "config"), 0o700))
	for i, host := range hosts {
		name := "nats-" + strconv.Itoa(i+1) + ".conf"
		text := string(must(os.ReadFile(filepath.Join(p.dir, "secrets", name))))
		if !strings.Contains(text, `client_advertise: "`+host+`:4222"`) {
			p.t.Fatalf("the docs' command does not make %s for %s", name, host)
		}
		rig.Check(p.t, os.WriteFile(filepath.Join(p.dir, "config", name), []byte(p.localize(host, text)), 0o600))
	}
}

func TestHelmChartAsProcesses(t *testing.T) {
	takeTurn(t)
	all := resourcesOf(t, renderChart(t, "--set=nats.enabled=true,doorkeeper.enabled=true"))
	p := &pods{t: t, dir: suite.TempDir(t), addresses: map[string]string{}}
	nodes, deployment := all["StatefulSet/scopewire-nats"], all["Deployment/scopewire"]
	node := nodes.Spec.Template.Spec.Containers[0]
	if !all["Service/"+nodes.Spec.ServiceName].Spec.NotReady || !strings.Contains(string(must(os.ReadFile("../docker-compose.yml"))), node.Image) {
		t.Errorf("the nodes cannot find each other before they are ready, or %s is not the image that Compose has", node.Image)
	}
	var hosts []string
	for i := range nodes.Spec.Replicas {
		hosts = append(hosts, nodes.Metadata.Name+"-"+strconv.Itoa(nodes.Spec.Ordinals.Start+i)+"."+nodes.Spec.ServiceName)
	}
	p.makeSecrets(hosts)

	// Kubernetes starts them all at once.
	var probes []func()
	for i, host := range hosts {
		probes = append(probes, p.start(host, programs.NATS, node, strings.NewReplacer("$(NODE)", strconv.Itoa(nodes.Spec.Ordinals.Start+i))))
	}
	adminKey := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(p.dir, "secrets", "admin.key")))))
	var gateways []*rig.Gateway
	for i := range deployment.Spec.Replicas {
		pod := "gateway-" + strconv.Itoa(i)
		probes = append(probes, p.start(pod, programs.Scopewire, deployment.Spec.Template.Spec.Containers[0], strings.NewReplacer()))
		gateways = append(gateways, &rig.Gateway{URL: "http://" + p.address(pod, "8080"), API: client.NewAPI("http://"+p.address(pod, "8081"), adminKey)})
	}
	p.start("scopewire-doorkeeper", programs.Scopewire, all["Deployment/scopewire-doorkeeper"].Spec.Template.Spec.Containers[0], strings.NewReplacer())
	for _, awaitProbes := range probes {
		awaitProbes()
	}
	importHarbor(t, gateways[0].API)
	keepsRootsApart(t, gateways)
	token := mint(t, gateways[0].API, east, "guest")
	if want := "nats://" + p.address("scopewire-doorkeeper", "4222"); string(token.NATSURLs) != want {
		t.Errorf("the mint names %s, and not the doorkeeper at %s", token.NATSURLs, want)
	}
	direct(t, string(token.NATSURLs), token).Sync()
}
