package jsapi

import "encoding/json"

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
