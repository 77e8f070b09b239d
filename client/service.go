package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	maxRunningRequests = 1024
	maxErrorText       = 1024
	maxRequestMs       = 120_000 // the most that the gateway accepts
)

// Request calls a service, and waits until ctx's deadline but at most two
// minutes, or without one for 5 s. Data is as for [Client.Publish].
//
// Errors include [ErrNoResponders], [ErrService] and [ErrTimeout].
func (c *Client) Request(ctx context.Context, address string, data any) (Message, error) {
	body, err := pack(data)
	if err != nil {
		return Message{}, err
	}
	frame := outgoing{Type: "request", Topic: address, payload: body}
	if deadline, ok := ctx.Deadline(); ok {
		frame.TimeoutMs = min(max(time.Until(deadline).Milliseconds(), 0)+1, maxRequestMs)
	}
	answer, err := c.ask(ctx, frame)
	switch {
	// Either end may notice the deadline first, so both give both errors.
	case errors.Is(err, context.DeadlineExceeded):
		return Message{}, fmt.Errorf("%w: %w", &Error{Code: ErrTimeout}, err)
	case errors.Is(err, ErrTimeout) && frame.TimeoutMs > 0 && frame.TimeoutMs < maxRequestMs:
		return Message{}, fmt.Errorf("%w (%w)", err, context.DeadlineExceeded)
	case err != nil:
		return Message{}, err
	}
	response := answer.message()
	response.Topic, response.Address = address, address
	return response, nil
}

// Handler answers a request, with data as for [Client.Publish]. The text of its
// error goes to the caller. Its context ends when no answer can be sent any more.
type Handler func(ctx context.Context, request Message) (any, error)

// ServeOptions may be nil.
type ServeOptions struct {
	// LoadBalance gives each request to one of the responders that set it.
	LoadBalance bool
}

// Service answers the requests on an address, and outlasts reconnects.
type Service struct {
	client  *Client
	key     interestKey
	handler Handler
	options ServeOptions
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running int // under Client.mu
}

// Serve calls handler for each request on an address or pattern, on a goroutine
// of its own. Past 1,024 at once, callers are told that the service is busy.
func (c *Client) Serve(ctx context.Context, address string, handler Handler, options *ServeOptions) (*Service, error) {
	if handler == nil {
		return nil, &Error{Code: ErrInvalidRequest, Hint: "the handler is nil"}
	}
	s := &Service{client: c, key: interestKey{kindService, address}, handler: handler, options: *cmp.Or(options, &ServeOptions{})}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	if err := c.keep(ctx, s.key, s); err != nil {
		return nil, err
	}
	return s, nil
}

// Done is closed when the service has ended.
func (s *Service) Done() <-chan struct{} { return s.ctx.Done() }

// Err is nil until Done is closed, and then [ErrClosed] or why the gateway ended it.
func (s *Service) Err() error { return context.Cause(s.ctx) }

// Close stops taking requests. Handlers that are running may still answer.
func (s *Service) Close() { s.client.drop(s.key, s) }

func (s *Service) openLocked(conn *connection, done func(error)) {
	conn.askLocked(outgoing{Type: "serve", Topic: s.key.name, LoadBalance: s.options.LoadBalance}, func(_ *incoming, err error) { done(err) })
}

func (s *Service) closeFrame() outgoing { return outgoing{Type: "unserve", Topic: s.key.name} }

func (s *Service) endLocked(err error) { s.cancel(err) }

func (s *Service) receiveLocked(conn *connection, in *incoming) {
	if s.running >= maxRunningRequests {
		conn.replyLocked(in.ID, payload{}, errors.New("the service is busy"))
		return
	}
	s.running++
	c := s.client
	// The client owns it, not the connection, so that a slow handler cannot hold up a reconnect.
	c.workers.Go(func() {
		result, err := s.handler(conn.ctx, in.message())
		var body payload
		if err == nil {
			body, err = pack(result)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		s.running--
		conn.replyLocked(in.ID, body, err)
	})
}

func (conn *connection) replyLocked(id string, body payload, err error) {
	if err == nil {
		err = conn.sendLocked(outgoing{Type: "reply", ID: id, payload: body})
	}
	if err != nil {
		text := cmp.Or(err.Error(), "the handler failed")
		conn.tellLocked(outgoing{Type: "reply", ID: id, Error: text[:min(len(text), maxErrorText)]})
	}
}
