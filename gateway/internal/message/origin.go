package message

import (
	"encoding/json"

	"github.com/nats-io/nats.go"
)

// ReplyHeader marks a gateway's answer to a call from another root. NATS passes
// such an answer to whatever reply subject the caller named, unchecked.
const ReplyHeader = "Scopewire-Reply"

// IsReply reports whether msg is such an answer. It belongs in an inbox; anywhere
// else, a caller has aimed it at a subject on which it may not publish.
func IsReply(msg *nats.Msg) bool { return msg.Header[ReplyHeader] != nil }

// CallerAccount reads the header that NATS appends to a message that crosses a
// service link, and which names the first account if it crosses several. It
// returns "" if there is none that can be relied on.
func CallerAccount(msg *nats.Msg) string {
	values := msg.Header["Nats-Request-Info"]
	if len(values) == 0 {
		return ""
	}
	// The client library stops reading headers at an empty line, and splits them
	// at a bare newline. A caller could use both to put a forgery where NATS does
	// not look and hide the true header behind it. Then at least that header's
	// bytes are missing from what was parsed.
	const shortestTrueHeader = len(`Nats-Request-Info: {"acc":""}`) + 56
	unparsed := msg.Size() - len(msg.Subject) - len(msg.Reply) - len(msg.Data) - len("NATS/1.0\n\n")
	for name, list := range msg.Header {
		if name == "Status" || name == "Description" {
			continue // the library may have made these from fewer bytes, in the first line
		}
		for _, value := range list {
			unparsed -= len(name) + len(":\n") + len(value)
		}
	}
	var info struct {
		Account string `json:"acc"`
	}
	if unparsed >= shortestTrueHeader || json.Unmarshal([]byte(values[len(values)-1]), &info) != nil {
		return ""
	}
	return info.Account
}
