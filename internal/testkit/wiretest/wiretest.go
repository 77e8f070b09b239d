// Package wiretest is a bare client of the WebSocket protocol for tests. It sends
// exactly the frames that it is given, and hides nothing that comes back.
package wiretest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/tinylib/msgp/msgp"
)

// Patience bounds every wait, unless a Client is given less. It is reached only
// when a test fails.
const Patience = 30 * time.Second

// Frame is a decoded frame. Whatever the encoding, its numbers are json.Number.
type Frame map[string]any

// String returns a field as text, or "" if it is missing.
func (f Frame) String(key string) string {
	if f[key] == nil {
		return ""
	}
	return fmt.Sprint(f[key])
}

// Encoding is what a client speaks.
type Encoding websocket.MessageType

// The two encodings.
const (
	JSON    = Encoding(websocket.MessageText)
	MsgPack = Encoding(websocket.MessageBinary)
)

// Client is one connection. It reads in the background, so it answers pings.
type Client struct {
	// Auth is the answer to Login.
	Auth Frame
	// Patience bounds each wait for a frame.
	Patience time.Duration

	t        testing.TB
	conn     *websocket.Conn
	encoding Encoding
	frames   chan Frame // closed when the connection ends
	ended    error      // set before that
	skipped  []Frame    // passed over by Ask, and next in line
	refs     int
}

// Dial connects to the gateway at an http:// base URL, without logging in.
func Dial(t testing.TB, baseURL string, encoding Encoding) *Client {
	t.Helper()
	c := &Client{Patience: Patience, t: t, conn: Socket(t, baseURL), encoding: encoding, frames: make(chan Frame, 1024)}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	t.Cleanup(func() { cancel(); <-done })
	go func() {
		defer close(done)
		defer close(c.frames)
		for c.ended == nil {
			var frame Frame
			frame, c.ended = Read(ctx, c.conn)
			if c.ended == nil {
				select {
				case c.frames <- frame:
				case <-ctx.Done():
				}
			}
		}
	}()
	return c
}

// Socket opens a connection that nothing reads.
func Socket(t testing.TB, baseURL string) *websocket.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, _, err := websocket.Dial(ctx, strings.Replace(baseURL, "http", "ws", 1)+"/ws", nil)
	if err != nil {
		t.Fatalf("dial: %v", err)
	}
	conn.SetReadLimit(8 << 20)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return conn
}

// Read decodes one frame. A heartbeat has the type "heartbeat".
func Read(ctx context.Context, conn *websocket.Conn) (Frame, error) {
	kind, data, err := conn.Read(ctx)
	if err != nil || len(data) == 0 {
		return Frame{"type": "heartbeat"}, err
	}
	if kind == websocket.MessageBinary {
		var text bytes.Buffer
		if _, err := msgp.UnmarshalAsJSON(&text, data); err != nil {
			return nil, err
		}
		data = text.Bytes()
	}
	var frame Frame
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return frame, decoder.Decode(&frame)
}

// Login connects with protocol version 2 and fails the test unless the token is
// accepted. Fields of extra are added to the auth frame.
func Login(t testing.TB, baseURL, token string, encoding Encoding, extra ...Frame) *Client {
	t.Helper()
	c := TryLogin(t, baseURL, token, encoding, extra...)
	if c.Auth["success"] != true {
		t.Fatalf("login: %v", c.Auth)
	}
	return c
}

// TryLogin is Login, but leaves the answer to the caller.
func TryLogin(t testing.TB, baseURL, token string, encoding Encoding, extra ...Frame) *Client {
	t.Helper()
	c, auth := Dial(t, baseURL, encoding), Frame{"type": "auth", "token": token, "protocolVersion": 2}
	for _, fields := range extra {
		maps.Copy(auth, fields)
	}
	c.Send(auth)
	c.Auth = c.Expect(Frame{"type": "auth"})
	return c
}

// Send encodes and sends a frame.
func (c *Client) Send(frame Frame) {
	c.t.Helper()
	data, err := json.Marshal(frame)
	if c.encoding == MsgPack {
		data, err = msgp.AppendIntf(nil, map[string]any(frame))
	}
	if err != nil {
		c.t.Fatalf("encode %v: %v", frame, err)
	}
	c.SendRaw(data)
}

// SendRaw sends bytes as one frame.
func (c *Client) SendRaw(data []byte) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if err := c.conn.Write(ctx, websocket.MessageType(c.encoding), data); err != nil {
		c.t.Fatalf("send: %v", err)
	}
}

func (c *Client) receive() (Frame, bool) {
	c.t.Helper()
	select {
	case frame, open := <-c.frames:
		return frame, open
	case <-time.After(c.Patience):
		c.t.Fatalf("no frame came within %s; passed over: %v", c.Patience, c.skipped)
		return nil, false
	}
}

// Next returns the next frame.
func (c *Client) Next() Frame {
	c.t.Helper()
	if len(c.skipped) > 0 {
		frame := c.skipped[0]
		c.skipped = c.skipped[1:]
		return frame
	}
	frame, open := c.receive()
	if !open {
		c.t.Fatalf("the connection ended: %v", c.ended)
	}
	return frame
}

// Expect returns the next frame, which must match want.
func (c *Client) Expect(want Frame) Frame {
	c.t.Helper()
	return Match(c.t, c.Next(), want)
}

// Match fails the test unless got has each field of want, compared as JSON. A nil
// field must be missing or null.
func Match(t testing.TB, got, want Frame) Frame {
	t.Helper()
	for key, value := range want {
		gotText, gotErr := json.Marshal(got[key])
		wantText, wantErr := json.Marshal(value)
		if errors.Join(gotErr, wantErr) != nil || !bytes.Equal(gotText, wantText) {
			t.Fatalf("%s is %.200s, want %.200s, in %.600v", key, gotText, wantText, fmt.Sprint(got))
		}
	}
	return got
}

// Ask sends a frame with a msgRef and returns the answer that repeats it. Frames
// that come first stay in line for Next.
func (c *Client) Ask(frame Frame) Frame {
	c.t.Helper()
	c.refs++
	frame = maps.Clone(frame)
	frame["msgRef"] = "ask-" + strconv.Itoa(c.refs)
	c.Send(frame)
	for {
		got, open := c.receive()
		if !open {
			c.t.Fatalf("the connection ended before %v was answered: %v; passed over: %v", frame["type"], c.ended, c.skipped)
		}
		if got["msgRef"] == frame["msgRef"] {
			return got
		}
		c.skipped = append(c.skipped, got)
	}
}

// Want is Ask, and matches the answer.
func (c *Client) Want(frame, want Frame) Frame {
	c.t.Helper()
	return Match(c.t, c.Ask(frame), want)
}

// Subscribe returns once the subscription is acknowledged.
func (c *Client) Subscribe(topic string) Frame {
	c.t.Helper()
	return c.Want(Frame{"type": "subscribe", "topic": topic}, Frame{"type": "subscribed", "topic": topic})
}

// Publish returns once the message is acknowledged.
func (c *Client) Publish(topic string, data any) Frame {
	c.t.Helper()
	return c.Want(Frame{"type": "publish", "topic": topic, "data": data}, Frame{"type": "published", "topic": topic})
}

// Message expects the next frame to be this message.
func (c *Client) Message(topic string, data any) Frame {
	c.t.Helper()
	return c.Expect(Frame{"type": "message", "topic": topic, "data": data})
}

// Drain returns all that the gateway had queued for the client before the call.
// To show that a message does not arrive, first see a later one arrive.
func (c *Client) Drain() []Frame {
	c.t.Helper()
	c.Want(Frame{"type": "unsubscribe", "topic": "nothing"}, Frame{"type": "unsubscribed"})
	frames := c.skipped
	c.skipped = nil
	return frames
}

// Probe sends a heartbeat, which the gateway answers after all that it had queued,
// and never once it has begun to close the connection. That may have happened
// already, so a failure to send is no error.
func (c *Client) Probe() {
	ctx, cancel := context.WithTimeout(context.Background(), c.Patience)
	defer cancel()
	_ = c.conn.Write(ctx, websocket.MessageType(c.encoding), nil)
}

// Closed reads to the end of the connection, which must have this close code, and
// returns the frames that were left.
func (c *Client) Closed(code websocket.StatusCode) []Frame {
	c.t.Helper()
	frames := c.skipped
	for frame, open := c.receive(); open; frame, open = c.receive() {
		frames = append(frames, frame)
	}
	if got := websocket.CloseStatus(c.ended); got != code {
		c.t.Fatalf("the connection ended with %v, want code %d; last frames: %.600v", c.ended, code, fmt.Sprint(frames))
	}
	return frames
}

// Close drops the connection without a closing handshake.
func (c *Client) Close() { _ = c.conn.CloseNow() }
