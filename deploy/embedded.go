package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/internal/certificate"
	"github.com/scopewire/scopewire/natsauth"
)

// EmbeddedConfig describes a NATS server inside this process.
type EmbeddedConfig struct {
	// DataDir holds gateway.keys and the server's storage. It is made if missing.
	DataDir string
	// Listen and WebSocketListen are HOST:PORT. Port 0 picks a free port, and
	// an empty address turns that listener off. A doorkeeper holds these two ports,
	// and passes their clients on to a free port of the server's on loopback.
	Listen, WebSocketListen string
	// LeafListen is the same for leaf nodes.
	LeafListen string
	// AllowedOrigins are the pages that may open the WebSocket port, such as
	// https://app.example.com or https://*.example.com. Empty admits all; a login still needs a token.
	AllowedOrigins []string
	// TLSCert and TLSKey are PEM files that turn on TLS for every listener. They may be
	// renewed while the server runs.
	TLSCert, TLSKey string
	// Log gets the server's log. Nil discards it.
	Log *slog.Logger
}

// Embedded is a running in-process NATS server. Its methods may be called concurrently.
type Embedded struct {
	server                  *server.Server
	keys                    *natsauth.Keys
	clientURL, webSocketURL string
	close                   func() error
}

// StartEmbedded starts NATS in operator mode with JetStream, and returns once it
// takes connections. The first start makes the keys. The data folder stays locked
// until Close; ctx covers only the start. After a write that the disk refused, the
// server stores again by itself once there is room.
func StartEmbedded(ctx context.Context, cfg EmbeddedConfig) (_ *Embedded, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	node, err := cfg.node()
	if err != nil {
		return nil, err
	}
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	door, err := cfg.door(log)
	if err != nil {
		return nil, err
	}
	lock, err := lockDataDir(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, lock.Unlock())
		}
	}()
	keys, err := loadOrMakeKeys(filepath.Join(cfg.DataDir, keysFile), node.Storage)
	if err != nil {
		return nil, err
	}
	// Only this process ever sees the operator JWT, so its identity needs no
	// file, and gateway.keys is all that must be kept.
	identity := must(nkeys.FromRawSeed(nkeys.PrefixByteOperator, keys.Secret.Derive("embedded", "operator")))
	node.trust, err = newTrust(keyOf(identity), keys)
	if err != nil {
		return nil, fmt.Errorf("the key file in %s does not suit an embedded NATS: %w", cfg.DataDir, err)
	}
	if err := checkOwner(keys, node); err != nil {
		return nil, err
	}
	logger := &serverLog{log: log, errorLogged: make(chan struct{}, 1)}
	srv, err := startWithHeadroom(func(limit int64) (*server.Server, error) { return startServer(ctx, node, limit, logger) })
	if err != nil {
		return nil, fmt.Errorf("start the embedded NATS: %w", err)
	}
	keeper, err := cfg.openDoor(door, srv)
	if err != nil {
		srv.Shutdown()
		srv.WaitForShutdown()
		return nil, fmt.Errorf("start the embedded NATS: %w", err)
	}
	repairs := &repairer{server: srv, storage: node.Storage, log: log, broken: map[string]*brokenAccount{}}
	ctx, stopRepairs := context.WithCancel(context.WithoutCancel(ctx))
	var repairing sync.WaitGroup
	repairing.Go(func() { repairs.run(ctx, logger.errorLogged) })
	e := &Embedded{server: srv, keys: keys, close: sync.OnceValue(func() error {
		keeper.Close()
		stopRepairs()
		repairing.Wait()
		srv.Shutdown()
		srv.WaitForShutdown()
		return lock.Unlock()
	})}
	clientURL, webSocketURL := keeper.URLs()
	e.clientURL, e.webSocketURL = dialable(clientURL, cfg.Listen), dialable(webSocketURL, cfg.WebSocketListen)
	return e, nil
}

// Keys returns the keys that the server trusts. Callers must not change them.
func (e *Embedded) Keys() *natsauth.Keys { return e.keys }

// InProcessConn opens a connection that needs no listener. It makes Embedded an
// argument for nats.InProcessServer.
func (e *Embedded) InProcessConn() (net.Conn, error) { return e.server.InProcessConn() }

// ClientURL returns the URL of the client port, or "" if that is off.
func (e *Embedded) ClientURL() string { return e.clientURL }

// WebSocketURL returns the URL of the WebSocket port, or "" if that is off.
func (e *Embedded) WebSocketURL() string { return e.webSocketURL }

// Close stops the server, waits for it and unlocks the data folder. It may be called again.
func (e *Embedded) Close() error { return e.close() }

func (cfg *EmbeddedConfig) node() (node *nodeConfig, err error) {
	if cfg.DataDir == "" {
		return nil, errors.New("the embedded NATS needs a data folder")
	}
	if (cfg.TLSCert == "") != (cfg.TLSKey == "") {
		return nil, errors.New("TLS for the embedded NATS needs both a certificate and a key")
	}
	node = &nodeConfig{Name: "embedded", TLS: tlsFiles{Cert: cfg.TLSCert, Key: cfg.TLSKey}}
	if cfg.Listen != "" || cfg.WebSocketListen != "" {
		node.Listen = hostPort(loopback, server.RANDOM_PORT)
	}
	node.LeafListen, err = natsListen(cfg.LeafListen)
	if err != nil {
		return nil, err
	}
	node.Storage, err = filepath.Abs(filepath.Join(cfg.DataDir, "nats"))
	return node, err
}

// natsListen respells HOST:PORT for NATS, where port 0 means the default
// port and -1 a free one.
func natsListen(hostAndPort string) (string, error) {
	if hostAndPort == "" {
		return "", nil
	}
	host, portText, splitErr := net.SplitHostPort(hostAndPort)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil {
		return "", fmt.Errorf("NATS cannot listen on %q: write HOST:PORT, such as 127.0.0.1:4222", hostAndPort)
	}
	return hostPort(host, cmp.Or(int(port), server.RANDOM_PORT)), nil
}

func lockDataDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("the data folder %s is in use by another Scopewire: stop that one, or choose another folder", dir)
	}
	return lock, nil
}

// loadOrMakeKeys runs under the data folder's lock, and before the storage is made.
func loadOrMakeKeys(path, storage string) (*natsauth.Keys, error) {
	hasKeys, keysErr := exists(path)
	hasData, dataErr := exists(storage)
	if err := errors.Join(keysErr, dataErr); err != nil {
		return nil, fmt.Errorf("read the data folder: %w", err)
	}
	if hasKeys {
		keys, err := natsauth.ReadKeys(path)
		if err != nil {
			return nil, err
		}
		keys.Nodes = 1 // the file may come from a cluster whose backup is restored here
		return keys, nil
	}
	if hasData {
		return nil, fmt.Errorf("%s is missing, and the data in %s cannot be opened without it: put the file back, or start afresh in an empty data folder", path, storage)
	}
	keys, err := newKeys(1)
	if err != nil {
		return nil, err
	}
	return keys, file{path, encodeKeys(keys)}.replace()
}

// checkOwner refuses storage that was written under other keys, before NATS puts
// new, empty accounts beside the old ones. Every start leaves the system account
// in the resolver's folder, and JetStream has a folder for each account with data.
func checkOwner(keys *natsauth.Keys, node *nodeConfig) error {
	ranBefore, systemErr := exists(filepath.Join(node.Storage, "jwt", node.SystemAccount+".jwt"))
	folders, dataErr := os.ReadDir(filepath.Join(node.Storage, server.JetStreamStoreDir))
	if errors.Is(dataErr, fs.ErrNotExist) {
		return nil
	}
	if err := errors.Join(systemErr, dataErr); err != nil {
		return fmt.Errorf("read the data folder: %w", err)
	}
	hasData := false
	for _, folder := range folders {
		ranBefore = ranBefore || folder.Name() == keys.ControlSecret().Account()
		hasData = hasData || nkeys.IsValidPublicAccountKey(folder.Name())
	}
	if hasData && !ranBefore {
		return fmt.Errorf("%s belongs to another deployment than the data in %s: put that data's own key file back, or start afresh in an empty data folder", keysFile, node.Storage)
	}
	return nil
}

// startServer takes JetStream's storage limit, or 0 to have NATS derive one from the disk.
func startServer(ctx context.Context, node *nodeConfig, limit int64, logger *serverLog) (*server.Server, error) {
	text, err := node.render()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(node.Storage, 0o700); err != nil {
		return nil, err
	}
	opts := &server.Options{NoSigs: true, DontListen: node.Listen == ""}
	var srv *server.Server
	err = opts.ProcessConfigString(text)
	if err == nil {
		opts.JetStreamMaxStore = cmp.Or(limit, opts.JetStreamMaxStore)
		err = secureLeavesOnly(opts, node.TLS, logger.log)
	}
	if err == nil {
		srv, err = server.NewServer(opts)
	}
	if err != nil {
		if opts.AccountResolver != nil {
			opts.AccountResolver.Close() // reading the configuration started its goroutine
		}
		return nil, errors.New(redact(err.Error()))
	}
	srv.SetLoggerV2(logger, false, false, false)
	srv.Start() // returns once the listeners are open or have failed
	err = ctx.Err()
	if fatal := logger.fatal.Load(); fatal != nil {
		err = errors.New(*fatal)
	}
	if err != nil {
		srv.Shutdown()
		srv.WaitForShutdown()
		return nil, err
	}
	return srv, nil
}

// secureLeavesOnly leaves TLS on the port for leaf nodes. For all other clients the doorkeeper does it.
func secureLeavesOnly(opts *server.Options, files tlsFiles, log *slog.Logger) error {
	if files.Cert == "" {
		return nil
	}
	opts.TLSConfig, opts.TLS = nil, false
	opts.AuthTimeout = 5 // seconds, which include the client's handshake with the doorkeeper
	if opts.LeafNode.TLSConfig == nil {
		return nil
	}
	pair, err := certificate.OpenPair(files.Cert, files.Key, log)
	if err == nil {
		certificate.Serve(opts.LeafNode.TLSConfig, pair)
	}
	return err
}
