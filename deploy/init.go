package deploy

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/natsauth"
)

// InitConfig describes either a new cluster, by Nodes, or an operator-mode
// cluster to join, by OperatorSigningKey and SystemCreds.
type InitConfig struct {
	// Dir gets gateway.keys, and for a new cluster nats-1.conf, nats-2.conf and so on.
	Dir string
	// AdminKeyOut, if set, is a file that gets a random admin key.
	AdminKeyOut string
	// IfMissing makes a complete earlier output a success, and leaves it untouched.
	IfMissing bool
	// SecretFrom, if set, is the gateway.keys of a deployment whose backups the new one can restore.
	SecretFrom string

	Nodes []Node
	// StorageDir is where each node makes a folder of its own. The default is Dir/data.
	StorageDir string
	// OperatorKeyOut gets the operator's identity key. The default is Dir/operator.key.
	OperatorKeyOut string
	// TLS issues certificates into Dir/tls, under one CA for clients and another for routes.
	TLS bool
	// AllowedOrigins are the pages that may open the WebSocket ports. Empty admits all.
	AllowedOrigins []string

	// OperatorSigningKey is a file with the seed of one of the operator's signing keys.
	OperatorSigningKey string
	// SystemCreds is the credentials file of a user of the system account.
	SystemCreds string
}

// Validate checks what can be checked without reading a file. Init calls it.
func (cfg *InitConfig) Validate() error {
	joins := cfg.OperatorSigningKey != "" || cfg.SystemCreds != ""
	switch {
	case cfg.Dir == "":
		return errors.New("name a folder to write to")
	case joins == (len(cfg.Nodes) > 0):
		return errors.New("give either the nodes of a new cluster, or the operator signing key and system credentials of an existing one")
	case joins && (cfg.OperatorSigningKey == "" || cfg.SystemCreds == ""):
		return errors.New("joining a cluster needs both an operator signing key and system credentials")
	case joins && (cfg.TLS || cfg.StorageDir != "" || cfg.OperatorKeyOut != ""):
		return errors.New("TLS, storage and the operator's identity key apply only to a new cluster")
	case len(cfg.AllowedOrigins) > 0 && !slices.ContainsFunc(cfg.Nodes, func(n Node) bool { return n.WebSocketPort != 0 }):
		return errors.New("allowed origins need a WebSocket port")
	}
	return errors.Join(checkNodes(cfg.Nodes), checkCells(cfg.Nodes), checkOrigins(cfg.AllowedOrigins))
}

// Init writes a deployment's keys and NATS configuration, and returns the paths
// of the files, which only their owner can read. It never overwrites, and if it
// fails it leaves none of them. Paths inside the configuration are absolute.
func Init(cfg InitConfig) (written []string, err error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if err := cfg.resolvePaths(); err != nil {
		return nil, err
	}
	keys, err := cfg.gatewayKeys()
	if err != nil {
		return nil, err
	}
	var files []file
	if len(cfg.Nodes) > 0 {
		files, err = cfg.newCluster(keys)
		if err != nil {
			return nil, err
		}
	}
	if cfg.AdminKeyOut != "" {
		files = append(files, file{cfg.AdminKeyOut, []byte(rand.Text() + rand.Text() + "\n")})
	}
	// The key file comes last, so that no gateway starts from half an output.
	files = append(files, file{filepath.Join(cfg.Dir, keysFile), encodeKeys(keys)})
	if done, err := cfg.checkEarlierOutput(files); done || err != nil {
		return nil, err
	}
	for _, f := range files {
		if err := f.create(); err != nil {
			for _, path := range written {
				err = errors.Join(err, os.Remove(path))
			}
			return nil, err
		}
		written = append(written, f.path)
	}
	return written, nil
}

func (cfg *InitConfig) gatewayKeys() (keys *natsauth.Keys, err error) {
	if len(cfg.Nodes) > 0 {
		keys, err = newKeys(len(nodesOf(cfg.Nodes, cfg.Nodes[0].Cell)))
	} else {
		keys, err = joinOperator(cfg.OperatorSigningKey, cfg.SystemCreds)
	}
	if err != nil || cfg.SecretFrom == "" {
		return keys, err
	}
	return inheritSecret(cfg.SecretFrom, keys)
}

func (cfg *InitConfig) resolvePaths() (err error) {
	cfg.StorageDir = cmp.Or(cfg.StorageDir, filepath.Join(cfg.Dir, "data"))
	cfg.OperatorKeyOut = cmp.Or(cfg.OperatorKeyOut, filepath.Join(cfg.Dir, "operator.key"))
	for _, path := range []*string{&cfg.Dir, &cfg.StorageDir, &cfg.OperatorKeyOut, &cfg.AdminKeyOut} {
		if *path == "" {
			continue
		}
		*path, err = filepath.Abs(*path)
		if err != nil {
			return err
		}
	}
	return nil
}

// checkEarlierOutput fails if anything is in the way, unless IfMissing finds the work done.
func (cfg *InitConfig) checkEarlierOutput(files []file) (done bool, err error) {
	var present, missing []string
	for _, f := range files {
		found, err := exists(f.path)
		switch {
		case err != nil:
			return false, err
		case found:
			present = append(present, f.path)
		case f.path != cfg.OperatorKeyOut: // which is meant to be taken away
			missing = append(missing, f.path)
		}
	}
	switch {
	case cfg.IfMissing && len(missing) == 0:
		_, err := natsauth.ReadKeys(filepath.Join(cfg.Dir, keysFile))
		return true, err
	case cfg.IfMissing && len(present) > 0:
		return false, fmt.Errorf("an earlier output is incomplete: put back %s, or to start afresh remove %s",
			strings.Join(missing, ", "), strings.Join(present, ", "))
	case len(present) > 0:
		return false, fmt.Errorf("%s already exists, and init never overwrites: choose another place", present[len(present)-1])
	}
	for i := range cfg.Nodes {
		// A folder that cannot be read here may well belong to another machine.
		if entries, _ := os.ReadDir(cfg.storage(i)); len(entries) > 0 {
			return false, fmt.Errorf("%s holds data that new keys could not open: move it away, or choose another place", cfg.storage(i))
		}
	}
	return false, nil
}

func nodeName(i int) string { return fmt.Sprintf("nats-%d", i+1) }

func (cfg *InitConfig) storage(i int) string { return filepath.Join(cfg.StorageDir, nodeName(i)) }

func (cfg *InitConfig) newCluster(keys *natsauth.Keys) ([]file, error) {
	ownRoutes, err := placeholders(keys)
	if err != nil {
		return nil, err
	}
	identity := newKey(nkeys.PrefixByteOperator)
	trust, err := newTrust(identity, keys)
	if err != nil {
		return nil, err
	}
	nodes := cfg.nodeConfigs(trust, ownRoutes)
	files := []file{{cfg.OperatorKeyOut, []byte(identity.seed + "\n")}}
	if cfg.TLS {
		certificates, err := cfg.addTLS(nodes)
		if err != nil {
			return nil, err
		}
		files = append(files, certificates...)
	}
	for _, node := range nodes {
		text, err := node.render()
		if err != nil {
			return nil, err
		}
		files = append(files, file{filepath.Join(cfg.Dir, node.Name+".conf"), []byte(text)})
	}
	return files, nil
}

func (cfg *InitConfig) nodeConfigs(trust trust, ownRoutes map[string]string) []*nodeConfig {
	routePassword, cellPassword := rand.Text(), rand.Text()
	var nodes []*nodeConfig
	for i, n := range cfg.Nodes {
		node := &nodeConfig{
			trust: trust, Name: nodeName(i), Storage: cfg.storage(i), AllowedOrigins: cfg.AllowedOrigins,
			Listen: hostPort(n.listenHost(), n.ClientPort), Advertise: hostPort(n.Host, n.ClientPort),
			RouteListen: hostPort(n.listenHost(), n.RoutePort), RouteAdvertise: hostPort(n.Host, n.RoutePort), RoutePassword: routePassword,
		}
		if peers := nodesOf(cfg.Nodes, n.Cell); len(peers) > 1 {
			for _, peer := range peers {
				node.Routes = append(node.Routes, hostPort(peer.Host, peer.RoutePort))
			}
		}
		if n.Cell != "" {
			node.Cell, node.CellPassword, node.CellLinks = n.Cell, cellPassword, linksFrom(cfg.Nodes, n.Cell)
			node.CellListen, node.CellAdvertise = hostPort(n.listenHost(), n.CellPort), hostPort(n.Host, n.CellPort)
			node.WithoutJetStream = n.Cell != cfg.Nodes[0].Cell
		}
		if node.Routes != nil && !node.WithoutJetStream {
			node.OwnRoutes = ownRoutes
		}
		if n.WebSocketPort != 0 {
			node.WebSocket = hostPort(n.listenHost(), n.WebSocketPort)
		}
		if n.LeafPort != 0 {
			node.LeafListen, node.LeafAdvertise = hostPort(n.listenHost(), n.LeafPort), hostPort(n.Host, n.LeafPort)
		}
		if n.MonitorPort != 0 {
			node.Monitor = hostPort(loopback, n.MonitorPort)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// addTLS points the nodes at new certificates, and returns those. Routes and the links
// between cells have a CA of their own, so that a certificate for clients cannot join the cluster.
func (cfg *InitConfig) addTLS(nodes []*nodeConfig) ([]file, error) {
	var files []file
	issue := func(purpose, prefix string, use func(*nodeConfig, tlsFiles)) error {
		ca, caPath := newAuthority("Scopewire NATS "+purpose), filepath.Join(cfg.Dir, "tls", prefix+"ca.pem")
		files = append(files, ca.file(caPath))
		for i, node := range nodes {
			base := filepath.Join(cfg.Dir, "tls", prefix+node.Name)
			paths := tlsFiles{Cert: base + ".pem", Key: base + ".key", CA: caPath}
			issued, err := ca.issue(node.Name, cfg.Nodes[i].Host, paths)
			if err != nil {
				return err
			}
			files = append(files, issued...)
			use(node, paths)
		}
		return nil
	}
	err := issue("clients", "", func(node *nodeConfig, paths tlsFiles) { node.TLS = paths })
	if err == nil && len(nodes) > 1 {
		err = issue("routes", "route-", func(node *nodeConfig, paths tlsFiles) { node.RouteTLS = paths })
	}
	return files, err
}
