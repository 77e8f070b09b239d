package jsapi

const restoreCall = "STREAM.RESTORE"

type restoreRequest struct {
	Config streamConfig
	State  struct {
		Bytes     int64
		Consumers int64 `json:"consumer_count"`
	}
}

// IsRestore reports whether a call starts to restore a stream from a backup.
func IsRestore(name string) bool {
	kind, verb := kindAndVerb(name)
	return kind+"."+verb == restoreCall
}

// checkMayRestore is needed because a backup's data passes no gateway, and NATS believes it.
func checkMayRestore(trust Trust) *Refusal {
	if !trust.MayRestore {
		return refuse(403, "forbidden: only a scope with limits.jetstream.mayRestore may restore a stream: have it set while you restore")
	}
	return nil
}

// Room is what an allowance has left for one more stream.
type Room struct{ Bytes, Consumers int64 }

// CheckRoom returns the bytes that a restore will take, or refuses one that does not fit. A cluster
// would restore any number of consumers, and takes too many bytes for a full disk, at which its
// leader steps down. This goes by what the request says of the backup.
func CheckRoom(body []byte, room Room) (bytes int64, _ *Refusal) {
	refusal := checkBody(body, func(request restoreRequest) *Refusal {
		backup, replicas := request.State, max(1, request.Config.Replicas)
		switch {
		case backup.Consumers > room.Consumers:
			return refuse(403, "quota_exceeded: the stream had %d consumers, and limits.jetstream.maxConsumers is %d: raise that, "+
				"or back it up without consumers and set consumer_count to 0 in the backup's JSON file", backup.Consumers, room.Consumers)
		case backup.Bytes > room.Bytes/replicas:
			return refuse(403, "quota_exceeded: the stream has %d bytes, and limits.jetstream.maxBytes leaves %d for each replica, "+
				"counting any restore that began in the last few seconds", backup.Bytes, room.Bytes/replicas)
		}
		bytes = max(0, backup.Bytes) * replicas
		return nil
	})
	return bytes, refusal
}
