package doorkeeper

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

func withHeaders(headers, payload string) string {
	block := "NATS/1.0\r\n" + headers + "\r\n"
	return fmt.Sprintf("HPUB a %d %d\r\n%s%s\r\n", len(block), len(block)+len(payload), block, payload)
}

const traceTo = "Nats-Trace-Dest: reports\r\n"

func filter(from io.Reader) (passed string, err error) {
	var out bytes.Buffer
	p := newPipe(from, &out)
	err = passFromClient(p, func([]byte) error { return nil })
	err = errors.Join(err, p.out.Flush())
	return out.String(), err
}

func TestATraceIsFoundWhereverItLiesInTheHeaders(t *testing.T) {
	for padding := bufferSize - 60; padding < 2*bufferSize+20; padding++ {
		if padding == bufferSize+20 {
			padding = 2*bufferSize - 80
		}
		before := "A: " + strings.Repeat("x", padding) + "\r\n"
		passed, err := filter(strings.NewReader(withHeaders(before+traceTo+"B: c\r\n", "1")))
		if !errors.Is(err, errTraced) || strings.Contains(passed, "Nats-Trace-Dest:") {
			t.Fatalf("after %d bytes of headers: %v", padding, err)
		}
	}
}

func TestAllElsePassesUnchanged(t *testing.T) {
	long := strings.Repeat("x", 3*bufferSize)
	text := "connect{\"name\": \"" + long + "\"}\nping\r\nPONG\nSUB a.* q 1\r\nunsub\t1 5\r\nPUB a 0\r\n\r\npub\ta b  3 \n\r\n\n\r\n" +
		withHeaders("A: Nats-Trace-Dest: x\r\nMy-Nats-Trace-Dest: x\r\ntraceparent: 00-a-b-01\r\nB: "+long+"\r\n", "\r\n"+traceTo+long) +
		fmt.Sprintf("PUB a %d\r\n%s\r\n", len(withHeaders(traceTo, "")), withHeaders(traceTo, ""))
	for _, from := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
		if passed, err := filter(from); passed != text || !errors.Is(err, io.EOF) {
			t.Errorf("%d of %d bytes passed: %v", len(passed), len(text), err)
		}
	}
}

func TestARefusalSaysWhyAndLosesNothingBeforeIt(t *testing.T) {
	node := startNode(t, &server.Options{})
	_, url, _ := keep(t, Config{}, node)
	heard := listen(t, connect(t, node.ClientURL()), "a")
	for text, want := range map[string]refusal{
		withHeaders(traceTo, "1"):        errTraced,
		login:                            errSecondLogin,
		"UNSUB \n":                       errUnknown,
		"RMSG $G a 0\r\n\r\n":            errUnknown,
		"PUB a\rb 10\n":                  errUnknown,
		"PUB a -1\r\n":                   errUnknown,
		"PUB a 99999999999999999999\r\n": errUnknown,
		"HPUB a 5 4\r\n":                 errUnknown,
		"SUB " + strings.Repeat("a", 20*longestLine): errLongLine,
	} {
		if answer := say(t, url, login+"PUB a 6\r\nbefore\r\n"+text+"PUB a 5\r\nafter\r\n"); answer != "-ERR '"+string(want)+"'\r\n" {
			t.Errorf("%.40q got %q, want %q", text, answer, want)
		}
		if msg, err := heard.NextMsg(patience); err != nil || string(msg.Data) != "before" {
			t.Fatalf("around %.40q came %v, %v", text, msg, err)
		}
	}
}

// disguises returns input that holds a traced message, after lines that NATS and the doorkeeper
// might read differently. To one of them the last line announces a payload that covers that message.
func disguises() (all []string) {
	for _, operation := range []string{"HPUB", "hpub", "HPUB\t"} {
		for _, headers := range []string{traceTo, "A:\r\n" + traceTo, "Nats-Trace-Dest:\treports \r\n", "nats-trace-dest: reports\r\n"} {
			all = append(all, operation+withHeaders(headers, "")[len("HPUB"):])
		}
	}
	// This makes a body of 99 bytes and its line end.
	filled := func(start string) string { return start + strings.Repeat(" ", 99-len(start)) + "\r\n" }
	traced := withHeaders(traceTo, "") + "PING"
	operations, ends := []string{"PUB", "HPUB", "SUB", "UNSUB", "PING", "PONG", "CONNECT", "INFO", "+OK", "-ERR", "HMSG"}, []string{"\r\n", "\n", " \n", "\r \n"}
	for _, operation := range operations {
		for _, end := range ends {
			// The line may swallow the next.
			for _, argument := range []string{"", " ", "\t", "\r", " a", " 1"} {
				all = append(all, operation+argument+end+"PUB 99\r\n"+filled(traced), operation+argument+end+"PUB a 99\r\n"+filled(traced))
			}
			// Its size may be 9, or it may announce no payload.
			for _, argument := range []string{" a 99", " a\rb 99", "\ta\t099", " a 0 99", " a 9 9", " a 9\r9", " a\v99", " a +9"} {
				all = append(all, operation+argument+end+filled("123456789\r\n"+traced), operation+argument+end+filled(traced))
			}
		}
	}
	return all
}

// tracesAt returns a function that sends input to url, and reports whether the node traced any of it.
func tracesAt(t *testing.T, node *server.Server, url string) func(text string) bool {
	watcher := connect(t, node.ClientURL())
	reports := listen(t, watcher, "reports")
	return func(text string) (traced bool) {
		say(t, url, login+text)
		// A node sends its reports in order, so one of our own marks the end of the others.
		check(t, watcher.PublishMsg(&nats.Msg{Subject: "the-end", Header: nats.Header{"Nats-Trace-Dest": {"reports"}}}))
		for {
			report, err := reports.NextMsg(patience)
			check(t, err)
			if bytes.Contains(report.Data, []byte("the-end")) {
				return traced
			}
			traced = true
		}
	}
}

func TestNATSTracesNothingThatPasses(t *testing.T) {
	// Each way has its own node, since one can go on parsing after it has hung up.
	open, kept := startNode(t, &server.Options{}), startNode(t, &server.Options{})
	_, url, _ := keep(t, Config{}, kept)
	isTracedDirectly, isTracedWhenKept := tracesAt(t, open, open.ClientURL()), tracesAt(t, kept, url)
	works := 0
	for _, text := range disguises() {
		if !isTracedDirectly(text) {
			continue
		}
		works++
		if isTracedWhenKept(text) {
			t.Errorf("NATS traced %q", text)
		}
	}
	if works < 50 {
		t.Errorf("only %d inputs are traced even without a doorkeeper", works)
	}
}
