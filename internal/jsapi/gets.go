package jsapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// A stream queues its answers to direct gets without a bound, and reads them faster than it
// sends them. So a few kilobytes of requests for one large message can take gigabytes of a
// node's memory. A gateway therefore passes gets on only as fast as their answers leave.

// Gets matches the calls that read messages straight from a stream.
const Gets = getPrefix + ">"

const getPrefix = "DIRECT.GET."

const (
	// maxBatchBytes is where NATS itself ends a batch, with its default settings.
	maxBatchBytes = 64 << 20
	// maxBatch bounds the headers that NATS adds to each answer, and does not count among the bytes.
	maxBatch = 10_000
)

// Get is a direct get as a gateway passes it on.
type Get struct {
	Body []byte
	// IsBatch says that the answer can have many messages.
	IsBatch bool
	// Marker names a get of the same stream, to be made with MarkerBody. Its answer is
	// short, and waits behind the answers to all earlier ones.
	Marker string
}

// MarkerBody asks for a message that no stream has.
const MarkerBody = `{"seq": 18446744073709551615}`

// ReadGet reports false for a get that must be dropped. Only NATS can refuse one, since clients
// take any other answer for the stored message.
func ReadGet(call Call) (Get, bool) {
	if len(call.Name)+len(call.Reply) > maxSubjectBytes || call.Size > maxRequestBytes || strings.HasPrefix(call.Reply, "$SYS.") {
		return Get{}, false
	}
	stream, _, _ := strings.Cut(strings.TrimPrefix(call.Name, getPrefix), ".")
	get := Get{Body: call.Body, Marker: getPrefix + stream}
	// It is read as NATS reads it. So NATS refuses whatever cannot be read here.
	var asked struct {
		Batch    int
		MaxBytes int      `json:"max_bytes"`
		Subjects []string `json:"multi_last"`
	}
	if json.Unmarshal(call.Body, &asked) != nil {
		return get, true
	}
	get.IsBatch = asked.Batch > 1 || len(asked.Subjects) > 0
	if get.IsBatch {
		// Of a field that is given twice, the last counts.
		fields := call.Body[:bytes.LastIndexByte(call.Body, '}')]
		maxBytes := min(cmp.Or(asked.MaxBytes, maxBatchBytes), maxBatchBytes)
		get.Body = fmt.Appendf(nil, `%s, "batch": %d, "max_bytes": %d}`, fields, min(asked.Batch, maxBatch), maxBytes)
	}
	return get, true
}
