package gateway_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
)

// countingReader is a WebSocket client that allocates nothing as it reads, so
// that the allocations of a benchmark are the gateway's.
type countingReader struct{ *bufio.Reader }

func subscribeRaw(b *testing.B, gw *gatewaytest.Server, token string) countingReader {
	conn, err := (&net.Dialer{}).DialContext(b.Context(), "tcp", strings.TrimPrefix(gw.URL, "http://"))
	check(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	fmt.Fprint(conn, "GET /ws HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
	r := countingReader{bufio.NewReaderSize(conn, 32<<10)}
	_, err = http.ReadResponse(r.Reader, nil) //nolint:bodyclose // an upgrade has no body
	check(b, err)
	for _, text := range []string{`{"type":"auth","token":"` + token + `"}`, `{"type":"subscribe","topic":"` + general + `"}`} {
		text = fmt.Sprintf("%-126s", text) // always the two-byte length
		_, err = conn.Write(append(append(binary.BigEndian.AppendUint16([]byte{0x81, 0x80 | 126}, uint16(len(text))), 0, 0, 0, 0), text...))
		check(b, err)
	}
	check(b, r.await([]byte(`"subscribed"`), 1))
	return r
}

// await reads until count frames have held the marker.
func (r countingReader) await(marker []byte, count int) error {
	for count > 0 {
		head, err := r.Peek(2)
		if err != nil {
			return err
		}
		size := 2 + int(head[1])
		if head[1] == 126 {
			head, err = r.Peek(4)
			if err != nil {
				return err
			}
			size = 4 + int(binary.BigEndian.Uint16(head[2:]))
		}
		whole, err := r.Peek(size)
		if err != nil || whole[0] == 0x88 {
			return fmt.Errorf("the connection ended: %q: %w", whole, io.ErrUnexpectedEOF)
		}
		if bytes.Contains(whole, marker) {
			count--
		}
		_, _ = r.Discard(size) // it has been peeked
	}
	return nil
}

// One publisher with 64 messages in flight, and 1,000 subscribers on real sockets.
// The subscribers share the process, and the allocations include the publisher's.
func BenchmarkFanOut(b *testing.B) {
	const subscribers, window = 1000, 64
	gw := gatewaytest.Start(b)
	gw.Apply(strings.Replace(desk("p"), `"name": "Desk"`, `"name": "Desk", "limits": {"rateLimit": 1000000}`, 1))
	token := gw.Token("p.north", "user").Token
	readers := make([]countingReader, subscribers)
	for i := range readers {
		readers[i] = subscribeRaw(b, gw, token)
	}
	publisher := login(b, gw, token)
	publish := fmt.Appendf(nil, `{"type":"publish","topic":%q,"msgRef":"r","data":"%s"}`, general, strings.Repeat("x", 126))
	var reading sync.WaitGroup
	for _, r := range readers {
		reading.Go(func() {
			if err := r.await([]byte(`"message"`), b.N); err != nil {
				b.Error(err)
			}
		})
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b.ResetTimer()
	for i := range b.N {
		publisher.SendRaw(publish)
		if i >= window {
			publisher.Next()
		}
	}
	reading.Wait()
	b.StopTimer()
	runtime.ReadMemStats(&after)
	deliveries := float64(b.N * subscribers)
	b.ReportMetric(deliveries/b.Elapsed().Seconds(), "deliveries/s")
	b.ReportMetric(float64(after.Mallocs-before.Mallocs)/deliveries, "allocs/delivery")
}
