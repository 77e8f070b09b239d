//go:build linux

package neighbour

// Rows is the whole suite. docs/architecture.md says how to add one.
var Rows = []Row{
	{"crowded-disk", "Four roots store 48 MiB of history each on a 256 MiB disk", crowdedDisk},
	{"full-disk", "The disk is full for 5 s, then freed", fullDisk},
	{"flood", "A stock client floods a history topic for 15 s, then bursts over 2,000 addresses", flood},
	{"large-flood", "Four stock clients flood a history topic with messages of 900 KB, and then sixteen with 100 KB", largeFlood},
	{"large-messages", "32 users store messages of 900 KB on a topic that is read under four patterns", largeMessages},
	{"revocations", "Five revocations a second at another gateway, in a project of 20,000 actors", rivalRevocations},
	{"retained", "2,000 users subscribe to 100 retained values of 10 KB", retainedCrowd},
	{"many-hooks", "1,000 roots fire one webhook each", manyHooks},
	{"hung-hooks", "24 roots' webhooks hang", hungHooks},
	{"wakes", "1,000 persistent members with member hooks enter a room, close at once and are woken", wakes},
	{"first-logins", "2,000 roots with maxConnections connect at once", firstLogins},
	{"far-import", "8,000 actors are imported, with this gateway 50 ms from NATS", farImport},
	{"huge-project", "A project of 50,000 actors, in 1,000 used roots, is rewritten, suspended and deleted", hugeProject},
	{"dashboards", "A root's key has 2,000 reads under way, of its audit log and of the lists of roots and keys, in a project of 20,000 scopes", dashboards},
	{"inquiries", "A root's key has 2,000 calls under way, to explain an actor with 1,000 connections and to search 3,000 audit entries", inquiries},
	{"backups", "Backups with 256 MiB of history and 20,000 scopes are taken one after another", backups},
	{"billing", "2,000 roots are metered, while one has 2,000 reads of its usage under way and the project's is read whole", billing},
	{"own-streams", "8 roots fill allowances of 32 MiB for JetStream, each with 200 API requests under way, and are then deleted", ownStreams},
	{"stream-flood", "A backend sends messages of 256 KiB to its own stream, as fast as NATS takes them, for 10 s or 2 GB", streamFlood},
	{"replicated-flood", "The same, in a scope that has been allowed streams with three replicas", replicatedFlood},
	{"stream-moves", "A backend asks 1,000 times to move four streams of 64 MiB to other nodes, and writes to them", streamMoves},
	{"api-flood", "8 backends make and delete consumers. Four then call JetStream's API without waiting: with 1 GB of large requests, and 10,000,000 small ones", apiFlood},
	{"leaf-tokens", "A root's key has 2,000 requests for leaf tokens under way", leafTokens},
	{"sleepers", "150 users stop reading, while each is sent 11 MB of its own", sleepers},
	{"leavers", "500 connections ask for 300 history subscriptions each, more than a root may have, and close at once", leavers},
	{"many-grants", "A root is given 200,000 live grants, with 500 users connected, and one pattern is then taken from 20,000 actors", manyGrants},
	{"many-bans", "A root bans 5,000 actors, 500 of them connected, while its connections are listed without pause", manyBans},
	{"hung-judges", "8 roots' beforePublish hooks hang, with 200 users publishing in each", hungJudges},
	{"erasures", "Eight roots erase single messages as fast as they may, then 3,000 of an actor each, and one is deleted", erasures},
	{"many-queues", "2,000 work queues on one topic are made at once and given 20 jobs each, and their workers drop out", manyQueues},
	{"reconnects", "5,000 clients reconnect", reconnects},
	{"standbys", "6,000 connections stand by for one claim, and its holder lets go", standbys},
}
