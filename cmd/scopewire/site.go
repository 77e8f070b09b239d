package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/certificate"
)

// site is a gateway on its HTTP listeners, for serve and demo.
type site struct {
	listen, adminListen string
	cert, key           string
	drainTime           time.Duration

	// Set by run before it calls ready.
	url, adminURL string
	pair          *certificate.Files[*tls.Certificate] // nil without TLS
}

// run serves until ctx ends. It listens before it starts the gateway, so that a
// busy port fails at once and /health answers while NATS is waited for. handler
// gives what the main address serves, and ready runs once it does.
func (s *site) run(ctx context.Context, cfg gateway.Config, handler func(*gateway.Gateway) http.Handler, ready func(*gateway.Gateway) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if s.cert != "" {
		var err error
		s.pair, err = certificate.OpenPair(s.cert, s.key, cfg.Log)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	}
	defer heedHangUps(s.pair, cfg.Log)()
	main, err := s.open("--listen", s.listen, cfg.Log, fail)
	if err != nil {
		return err
	}
	defer main.close()
	admin := main
	if s.adminListen != "" {
		admin, err = s.open("--admin-listen", s.adminListen, cfg.Log, fail)
		if err != nil {
			return err
		}
		defer admin.close()
	}
	s.url, s.adminURL = main.url, admin.url
	host, _ := os.Hostname() // a name is only a label
	cfg.Name, cfg.Version = host+" "+main.hostAndPort, buildVersion()
	gw, err := gateway.New(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			return failure(ctx)
		}
		return err
	}
	defer gw.Close()
	if admin != main {
		admin.handler.Store(new(gw.AdminHandler()))
	}
	main.handler.Store(new(handler(gw)))
	if err := ready(gw); err != nil {
		return err
	}
	<-ctx.Done()
	cfg.Log.Info("draining")
	gw.Drain(context.WithoutCancel(ctx), s.drainTime)
	// Requests under way finish before the gateway goes.
	admin.close()
	main.close()
	return failure(ctx)
}

// heedHangUps keeps SIGHUP, which tools send after they have renewed a certificate, from ending
// the process. The next handshake would read the files anyway, but now the log tells at once.
func heedHangUps(pair *certificate.Files[*tls.Certificate], log *slog.Logger) (stop func()) {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	var heeding sync.WaitGroup
	heeding.Go(func() {
		for range hangUps {
			if pair != nil {
				pair.Current()
			}
			log.Info("got SIGHUP: new connections use the certificate files as they are now")
		}
	})
	return func() {
		signal.Stop(hangUps)
		close(hangUps)
		heeding.Wait()
	}
}

// failure returns why a listener ended ctx, or nil if a signal did.
func failure(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// listener is one HTTP server, which has no handler until the gateway is ready.
type listener struct {
	hostAndPort, url string
	handler          atomic.Pointer[http.Handler]
	close            func()
}

func (s *site) open(flag, hostAndPort string, log *slog.Logger, fail context.CancelCauseFunc) (*listener, error) {
	l := &listener{}
	server := &http.Server{
		Handler: l, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	scheme, serve := "http", server.Serve
	if s.pair != nil {
		server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
		certificate.Serve(server.TLSConfig, s.pair)
		scheme, serve = "https", func(socket net.Listener) error { return server.ServeTLS(socket, "", "") }
	}
	// WebSocket pings already find dead peers, and TCP's own cost four calls a connection.
	socket, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", hostAndPort)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	l.hostAndPort = socket.Addr().String()
	l.url = scheme + "://" + l.hostAndPort
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := serve(&watchedListener{Listener: socket, log: log, seldom: rate.Sometimes{Interval: 10 * time.Second}}); !errors.Is(err, http.ErrServerClosed) {
			fail(err)
		}
	})
	l.close = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close() // what is still running has had its time
		}
		serving.Wait()
	})
	return l, nil
}

// watchedListener warns when no descriptor is left. The HTTP server only tries again.
type watchedListener struct {
	net.Listener
	log    *slog.Logger
	seldom rate.Sometimes
}

func (l *watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		l.seldom.Do(func() {
			l.log.Error("out of file descriptors, so new connections wait: raise the open-file limit", "error", err)
		})
	}
	return conn, err
}

func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler := l.handler.Load(); handler != nil {
		(*handler).ServeHTTP(w, r)
		return
	}
	if r.URL.Path == "/health" {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"status":"ok"}`)
		return
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusServiceUnavailable)
	fmt.Fprintln(w, `{"title":"Service Unavailable","status":503,"code":"broker_unavailable","detail":"the gateway is starting, or waiting for NATS: try again shortly"}`)
}
