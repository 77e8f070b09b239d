package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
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

// readBody reads up to limit bytes. A body gets 10 s, and 1 s more for each 256 KiB allowed.
func (c *call) readBody(limit int64) ([]byte, error) {
	tooLarge := fault.New(fault.BodyTooLarge, "this route takes a body of at most %d bytes", limit)
	if c.r.ContentLength > limit {
		return nil, tooLarge
	}
	// A server that embeds the gateway may not support deadlines, and then has its own.
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(time.Duration(10+limit>>18) * time.Second))
	data, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, tooLarge
	}
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "the body did not arrive whole and in time")
	}
	_ = control.SetReadDeadline(time.Time{})
	// A slow body must not keep a key alive that has been deleted meanwhile.
	return data, c.authorize()
}

// decode reads the body strictly. No body at all is an empty object.
func (c *call) decode(into any) error { return c.decodeUpTo(maxBody, into) }

func (c *call) decodeUpTo(limit int64, into any) error {
	data, err := c.readBody(limit)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		data = []byte("{}")
	}
	return textfile.Strict(data, into)
}

// sameAsPath lets a body leave out or repeat a name of the path, but not change it.
func sameAsPath(field, inBody, inPath string) error {
	if inBody != "" && inBody != inPath {
		return fault.New(fault.InvalidRequest, "%s: the path says %q, so leave the field out or make it the same; nothing can be renamed", field, inPath)
	}
	return nil
}

// patch is a JSON merge patch (RFC 7396).
type patch map[string]json.RawMessage

func (c *call) readPatch() (patch, error) {
	var (
		text json.RawMessage
		p    patch
	)
	if err := c.decode(&text); err != nil {
		return nil, err
	}
	if json.Unmarshal(text, &p) != nil || p == nil {
		return nil, fault.New(fault.InvalidRequest, "the body must be an object with the fields to change")
	}
	return p, nil
}

// apply patches current, and reads the result strictly.
func (p patch) apply(current, into any) error {
	text, err := marshal(current)
	if err != nil {
		return err
	}
	fields := p.over(text)
	for name, value := range p {
		if isNull(value) {
			fields[name] = value // which reads as absent, but has its spelling checked
		}
	}
	if text, err = marshal(fields); err != nil {
		return err
	}
	if err = textfile.Strict(text, into); err == nil {
		return nil
	}
	// The caller never saw the merged text, so its lines would mislead.
	problems := slices.Clone(fault.From(err).Problems)
	for i := range problems {
		problems[i].Line, problems[i].Column = 0, 0
	}
	return textfile.Refuse(fault.InvalidRequest, problems)
}

func (p patch) over(target json.RawMessage) map[string]any {
	var old map[string]json.RawMessage
	_ = json.Unmarshal(target, &old) // anything but an object is replaced
	fields := map[string]any{}
	for name, value := range old {
		fields[name] = value
	}
	for name, value := range p {
		var inner patch
		switch {
		case isNull(value):
			delete(fields, name)
		case json.Unmarshal(value, &inner) == nil:
			fields[name] = inner.over(old[name])
		default:
			fields[name] = value
		}
	}
	return fields
}

func isNull(value json.RawMessage) bool { return string(value) == "null" }
