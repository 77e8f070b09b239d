// Package jsapi says how a tenant's backend reaches JetStream's API, and what it may ask. No I/O.
//
// NATS sends every API request to every node, over the route that revocations take, and keeps
// one queue of them for all accounts. It has no limit for an account. So a companion account
// maps the API's subjects to others, where a gateway takes each request and passes it on in turn.
package jsapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// A mapping applies once, and permissions are checked on its result. So denying Real to a
// backend lets it write Real, and keeps it from Unlimited. NATS refuses subjects of the form
// $JS.*.API as a reply, delivery or republish subject, so a stream cannot be made to send there.
const (
	// Real starts the subjects that clients write and JetStream listens on.
	Real = "$JS.API."
	// Asked is where a publish on Real arrives.
	Asked = "$JS.ASKED.API."
	// Unlimited is what a gateway writes in order to reach Real.
	Unlimited = "$JS.UNLIMITED.API."
	// Inbox starts the subjects on which a gateway gets JetStream's answers.
	Inbox = "_GATEWAY."
)

// Probe is a call that a gateway refuses at once, which shows that it is listening.
const Probe = "STREAM.PROBE"

const (
	// maxRequestBytes leaves room for a stream with about a thousand subjects.
	maxRequestBytes = 64 << 10
	// maxSubjectBytes is for a call's subject and reply subject together. A gateway makes both a
	// little longer, and NATS closes its connection if they then pass max_control_line.
	maxSubjectBytes = 2048
)

// Call is a backend's request.
type Call struct {
	// Name is its subject, less the start.
	Name, Reply string
	Body        []byte
	// Size counts its headers too.
	Size int
}

// Pulls matches the calls that fetch a consumer's messages. They go straight to it, within the
// account, so they need no gateway.
const Pulls = "CONSUMER.MSG.NEXT.*.*"

// Proxied are the calls that a gateway answers. None matches a call twice, or one of Pulls or Gets.
func Proxied() []string {
	return []string{"INFO", "STREAM.>", "CONSUMER.*.*", "CONSUMER.*.*.*", "CONSUMER.CREATE.*.*.>", "CONSUMER.DURABLE.CREATE.*.*"}
}

// allowed leaves out the calls that move data between nodes or hold elections.
var allowed = map[string][]string{
	"INFO":     {""},
	"STREAM":   {"CREATE", "UPDATE", "NAMES", "LIST", "INFO", "DELETE", "PURGE", "SNAPSHOT", "RESTORE", "MSG"},
	"CONSUMER": {"CREATE", "DURABLE", "NAMES", "LIST", "INFO", "DELETE", "PAUSE", "UNPIN", "RESET"},
}

// OnlyDescribes reports whether a call is one of those that NATS serves only while no other
// kind waits, from any account.
func OnlyDescribes(name string) bool {
	kind, verb := kindAndVerb(name)
	return kind == "INFO" || verb == "INFO" || verb == "NAMES" || verb == "LIST"
}

// Follower returns a call that only describes, and that is served by the same node as one that
// does more. A stream's leader works on its messages, and the cluster's leader on all else.
func Follower(name string) string {
	for _, start := range []string{"STREAM.PURGE.", "STREAM.MSG.GET.", "STREAM.MSG.DELETE."} {
		if stream, isOnMessages := strings.CutPrefix(name, start); isOnMessages {
			return "STREAM.INFO." + stream
		}
	}
	return "INFO"
}

func kindAndVerb(name string) (kind, verb string) {
	kind, rest, _ := strings.Cut(name, ".")
	verb, _, _ = strings.Cut(rest, ".")
	return kind, verb
}

// Refusal is an error in the form that JetStream's clients read.
type Refusal struct {
	Code int `json:"code"`
	// Reason is one of JetStream's own codes. Some clients take an answer without one for a success.
	Reason      int    `json:"err_code"`
	Description string `json:"description"`
}

// The reasons that JetStream itself gives for a bad request, and when it is unavailable for a while.
const badRequest, notAvailable = 10003, 10008

// Answer returns the body of the reply.
func (r *Refusal) Answer() []byte {
	body, _ := json.Marshal(map[string]*Refusal{"error": r}) // numbers and a string cannot fail
	return body
}

func refuse(code int, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Reason: badRequest, Description: fmt.Sprintf(format, args...)}
}

// TooMany refuses a call that found no turn.
func TooMany(limit string) *Refusal { return refuse(429, "rate_limit_exceeded: %s", limit) }

// Unavailable answers a call that JetStream did not take.
func Unavailable() *Refusal {
	return &Refusal{Code: 503, Reason: notAvailable, Description: "broker_unavailable: JetStream did not take this call: try again"}
}

// Trust holds the settings of an allowance that let a backend do what could hurt other roots.
type Trust struct{ Replicated, MayRestore bool }

// Check returns nil if a backend may make a call. A restore must pass [CheckRoom] too.
func Check(call Call, trust Trust) *Refusal {
	kind, verb := kindAndVerb(call.Name)
	switch {
	case !slices.Contains(allowed[kind], verb):
		return refuse(403, "forbidden: a token for JetStream cannot make this call")
	case len(call.Name)+len(call.Reply) > maxSubjectBytes:
		return refuse(413, "message_too_large: the subject and reply subject of a call of JetStream's API may have %d bytes together", maxSubjectBytes)
	case call.Size > maxRequestBytes:
		return refuse(413, "message_too_large: a call of JetStream's API may have %d bytes, and this has %d", maxRequestBytes, call.Size)
	}
	switch kind + "." + verb {
	case "STREAM.CREATE":
		return checkBody(call.Body, checkStream)
	case "STREAM.UPDATE":
		if trust.Replicated {
			return checkBody(call.Body, checkStream)
		}
		return checkBody(call.Body, checkStaysPut)
	case restoreCall:
		return checkBody(call.Body, func(request restoreRequest) *Refusal {
			return cmp.Or(checkStream(request.Config), checkMayRestore(trust))
		})
	case "CONSUMER.CREATE", "CONSUMER.DURABLE":
		return checkBody(call.Body, checkConsumer)
	}
	return nil
}
