package jsapi

import (
	"encoding/json"
	"strings"
)

// NATS holds an account to its bytes, streams and consumers, but some settings of a stream or a
// consumer get round those limits. The types here name them. Each field has the type that NATS
// gives it, so that odd spellings and repeated fields mean the same here as there.

type streamConfig struct {
	// NATS takes only its zero value for no placement.
	Placement *struct {
		Cluster string
		Tags    []string
	}
	Replicas     int64 `json:"num_replicas"`
	Mirror       *struct{}
	Sources      []*struct{}
	AllowAtomic  bool `json:"allow_atomic"`
	AllowBatched bool `json:"allow_batched"`
}

type restoreRequest struct {
	Config streamConfig
	State  struct {
		Bytes     int64
		Consumers int64 `json:"consumer_count"`
	}
}

type consumerRequest struct {
	Config struct{ Direct, Sourcing bool }
}

// checkBody reads a call's body, and has check judge it.
func checkBody[T any](body []byte, check func(T) *Refusal) *Refusal {
	var request T
	if err := json.Unmarshal(body, &request); err != nil {
		return refuse(400, "invalid_request: the configuration is not JSON of the right form: %v", err)
	}
	return check(request)
}

func checkStream(config streamConfig) *Refusal {
	switch {
	case config.Mirror != nil || len(config.Sources) > 0:
		// Each makes a consumer that NATS does not count, with calls that pass no gateway.
		return refuse(403, "forbidden: a scope's stream cannot have a mirror or sources: copy messages with republish, or with a consumer")
	case config.AllowAtomic || config.AllowBatched:
		// A node keeps only so many batches open for all accounts, and a revocation needs one.
		// What an atomic batch holds is on the disk, and counts for no account.
		return refuse(403, "forbidden: a scope's stream cannot have allow_atomic or allow_batched, since all tenants share NATS's room for open batches")
	}
	return nil
}

// checkStaysPut refuses an update that could move a stream, since NATS replicates it to do so.
// Comparing with the stream's present placement would not do: another update may come between.
func checkStaysPut(config streamConfig) *Refusal {
	if p := config.Placement; p != nil && (p.Cluster != "" || p.Tags != nil) {
		return refuse(403, "forbidden: only a scope with limits.jetstream.replicated may move a stream: leave placement out of the update, and the stream stays where it is")
	}
	return checkStream(config)
}

func checkConsumer(request consumerRequest) *Refusal {
	if request.Config.Direct || request.Config.Sourcing {
		return refuse(403, "forbidden: a consumer cannot have direct or sourcing set, since NATS would not count it")
	}
	return nil
}

// IsRestore reports whether a call starts to restore a stream from a backup.
func IsRestore(name string) bool { return strings.HasPrefix(name, "STREAM.RESTORE.") }

// Room is what an allowance has left for one more stream.
type Room struct{ Bytes, Consumers int64 }

// CheckRoom refuses a restore that does not fit. A cluster would restore any number of consumers,
// and takes too many bytes for a full disk, at which its leader steps down. The backup's data
// passes no gateway, so this goes by what the request says of it.
func CheckRoom(body []byte, room Room) *Refusal {
	return checkBody(body, func(request restoreRequest) *Refusal {
		backup, replicas := request.State, max(1, request.Config.Replicas)
		switch {
		case backup.Consumers > room.Consumers:
			return refuse(403, "quota_exceeded: the stream had %d consumers, and limits.jetstream.maxConsumers is %d: raise that, "+
				"or back it up without consumers and set consumer_count to 0 in the backup's JSON file", backup.Consumers, room.Consumers)
		case backup.Bytes > room.Bytes/replicas:
			return refuse(403, "quota_exceeded: the stream has %d bytes, and limits.jetstream.maxBytes leaves %d for each replica", backup.Bytes, room.Bytes/replicas)
		}
		return nil
	})
}
