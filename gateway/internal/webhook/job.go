package webhook

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"errors"
	"io"
)

// maxJobBytes bounds a job when it is unpacked.
const maxJobBytes = 16 << 20

var errNewerFormat = errors.New("a newer version of Scopewire wrote this record")

// job is a queued call.
//
// Its record is the format's number, a byte that says whether it is compressed,
// and, sealed to the root, this struct as a line of JSON followed by the body.
// Compression lets a large payload fit in NATS after it has grown into JSON.
type job struct {
	Request request `json:"request"`
	// Subject is what is listed should the call fail.
	Subject Failure `json:"subject"`
}

func jobLabel(l lane) string { return "webhook job " + l.String() }

func (s *Service) seal(l lane, j *job) ([]byte, error) {
	plain, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	plain = append(append(plain, '\n'), j.Request.body...)
	head := []byte{recordFormat, 0}
	if int64(len(plain)) > s.config.Conn.MaxPayload()/2 {
		var packed bytes.Buffer
		w, err := flate.NewWriter(&packed, flate.HuffmanOnly)
		if err != nil {
			return nil, err
		}
		_, err = w.Write(plain)
		if err := errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		plain, head[1] = packed.Bytes(), 1
	}
	return append(head, s.config.Keys.Seal(jobLabel(l), plain)...), nil
}

func (s *Service) unseal(l lane, record []byte) (*job, error) {
	if len(record) < 2 {
		return nil, io.ErrUnexpectedEOF
	}
	if record[0] > recordFormat {
		return nil, errNewerFormat
	}
	plain, err := s.config.Keys.Open(jobLabel(l), record[2:])
	if err == nil && record[1] == 1 {
		plain, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(plain)), maxJobBytes))
	}
	if err != nil {
		return nil, err
	}
	line, body, _ := bytes.Cut(plain, []byte("\n"))
	j := &job{Request: request{body: body}}
	return j, json.Unmarshal(line, j)
}
