package doorkeeper

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// BenchmarkEcho has one stock client send messages to itself, with so many on their way at once.
func BenchmarkEcho(b *testing.B) {
	node := startNode(b, &server.Options{})
	_, kept, _ := keep(b, Config{}, node)
	for _, load := range []struct{ size, window int }{{128, 1}, {128, 10_000}, {100_000, 100}} {
		for _, way := range [][2]string{{"node", node.ClientURL()}, {"doorkeeper", kept}} {
			b.Run(fmt.Sprintf("bytes=%d/window=%d/%s", load.size, load.window, way[0]), func(b *testing.B) {
				conn, payload := connect(b, way[1]), make([]byte, load.size)
				echoes := listen(b, conn, b.Name())
				b.SetBytes(int64(load.size * load.window))
				for b.Loop() {
					for range load.window {
						check(b, conn.Publish(echoes.Subject, payload))
					}
					for range load.window {
						_, err := echoes.NextMsg(patience)
						check(b, err)
					}
				}
				b.ReportMetric(float64(b.N*load.window)/b.Elapsed().Seconds(), "messages/s")
			})
		}
	}
}
