package api

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

const (
	maxExchangeBody = 64 << 10
	maxBody         = 2 << 20
	maxDocument     = 64 << 20
	maxBackup       = 512 << 20
)

// bodySize bounds a route's body. A body smaller than least may cost as much as that to parse.
type bodySize struct{ least, most int64 }

var documentBody = bodySize{least: textfile.LeastDocument, most: maxDocument}

// patience is how long a body has to arrive, and to wait for each of its turns.
func (s bodySize) patience() time.Duration { return time.Duration(10+s.most>>18) * time.Second }

// parseBody reads the body, and gives it to parse when the intake has room for
// that. Only a body that has arrived takes up room, so a slow sender holds up
// nothing but its owner's other large bodies.
func (c *call) parseBody(size bodySize, parse func([]byte) error) error {
	if c.r.ContentLength > size.most {
		return size.tooLarge()
	}
	body := http.MaxBytesReader(c.w, c.r.Body, size.most)
	data, err := c.receive(io.LimitReader(body, smallBody+1), size)
	if err != nil {
		return err
	}
	expected := int64(len(data))
	if expected > smallBody {
		expected = c.r.ContentLength
	}
	if expected < 0 {
		expected = size.most
	}
	owner := c.bodyOwner()
	leaveShare, err := c.intake.share(c.ctx, owner, max(expected, size.least), size.patience())
	if err != nil {
		return err
	}
	defer leaveShare()
	if len(data) > smallBody {
		data, err = c.receive(io.MultiReader(bytes.NewReader(data), body), size)
		if err != nil {
			return err
		}
	}
	leaveLane, err := c.intake.enter(c.ctx, owner, max(int64(len(data)), size.least), size.patience())
	if err != nil {
		return err
	}
	defer leaveLane()
	// A slow body must not keep a key alive that has been deleted meanwhile.
	if err := c.authorize(); err != nil {
		return err
	}
	return parse(data)
}

func (s bodySize) tooLarge() error {
	return fault.New(fault.BodyTooLarge, "this route takes a body of at most %d bytes", s.most)
}

func (c *call) receive(body io.Reader, size bodySize) ([]byte, error) {
	// A server that embeds the gateway may not support deadlines, and then has its own.
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(size.patience()))
	data, err := io.ReadAll(body)
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, size.tooLarge()
	}
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "the body did not arrive whole and in time")
	}
	_ = control.SetReadDeadline(time.Time{})
	return data, nil
}

// bodyOwner goes by what a key reaches, so that more keys give no more room.
func (c *call) bodyOwner() bodyOwner {
	if own, bound := c.caller.ownRoot(); bound {
		return bodyOwner{name: own.String(), project: own.Project}
	}
	if c.fileProject != "" {
		return bodyOwner{name: c.fileProject}
	}
	if c.caller.ID == "" {
		ip := c.clientIP().Unmap()
		network, _ := ip.Prefix(min(ip.BitLen(), 64)) // one IPv6 host often has a whole /64
		return bodyOwner{keyless: true, name: network.String()}
	}
	return bodyOwner{name: c.caller.Project}
}

// decode reads the body strictly. No body at all is an empty object.
func (c *call) decode(into any) error { return c.decodeUpTo(maxBody, into) }

func (c *call) decodeUpTo(limit int64, into any) error {
	return c.parseBody(bodySize{most: limit}, func(data []byte) error {
		if len(bytes.TrimSpace(data)) == 0 {
			data = []byte("{}")
		}
		return textfile.Strict(data, into)
	})
}

// sameAsPath lets a body leave out or repeat a name of the path, but not change it.
func sameAsPath(field, inBody, inPath string) error {
	if inBody != "" && inBody != inPath {
		return fault.New(fault.InvalidRequest, "%s: the path says %q, so leave the field out or make it the same; nothing can be renamed", field, inPath)
	}
	return nil
}
