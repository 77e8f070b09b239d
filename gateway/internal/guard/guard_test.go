package guard

import (
	"errors"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/internal/fault"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestClientIP(t *testing.T) {
	proxies, err := ParseProxies([]string{"10.0.0.0/8", "2001:db8::1"})
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		peer      string
		forwarded []string
		want      string
	}{
		"a stranger is not believed":    {"192.0.2.1:5", []string{"198.51.100.1"}, "192.0.2.1"},
		"a proxy is":                    {"10.0.0.1:5", []string{"198.51.100.1"}, "198.51.100.1"},
		"but not what the client added": {"10.0.0.1:5", []string{"203.0.113.9, 198.51.100.1, 10.0.0.2"}, "198.51.100.1"},
		"over several lines":            {"10.0.0.1:5", []string{"203.0.113.9", "198.51.100.1:80"}, "198.51.100.1"},
		"nonsense ends the walk":        {"10.0.0.1:5", []string{"203.0.113.9, unknown"}, "10.0.0.1"},
		"no header":                     {"10.0.0.1:5", nil, "10.0.0.1"},
		"a mapped address":              {"[::ffff:10.0.0.1]:5", []string{"::ffff:198.51.100.1"}, "198.51.100.1"},
		"an IPv6 proxy":                 {"[2001:db8::1]:5", []string{"2001:db8:1::2"}, "2001:db8:1::2"},
	} {
		r := &http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": c.forwarded}}
		if got := ClientIP(r, proxies).String(); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
	if _, err := ParseProxies([]string{"proxy.test"}); err == nil {
		t.Error("a host name passed for a proxy")
	}
}

func TestBrake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		brake, ip := NewBrake(), netip.MustParseAddr("2001:db8::1")
		for i := range failureBurst {
			if err := brake.Check(ip); err != nil {
				t.Fatalf("braked after %d failures", i)
			}
			brake.Failed(ip)
		}
		if err := brake.Check(netip.MustParseAddr("2001:db8::ffff")); !errors.Is(err, fault.TooManyAttempts) {
			t.Errorf("the same /64 got %v", err)
		}
		if err := brake.Check(netip.MustParseAddr("2001:db8:0:1::1")); err != nil {
			t.Errorf("another /64 got %v", err)
		}
		time.Sleep(failureRefill)
		if err := brake.Check(ip); err != nil {
			t.Errorf("after the refill: %v", err)
		}
		brake.Failed(ip)
		if brake.Check(ip) == nil {
			t.Error("the refill gave more than one try")
		}
	})
}

func TestBrakeIsBounded(t *testing.T) {
	brake, ip := NewBrake(), netip.MustParseAddr("10.0.0.0")
	for range maxIPs + 10 {
		ip = ip.Next()
		brake.Failed(ip)
	}
	if got := brake.tries.Len(); got != maxIPs {
		t.Errorf("it remembers %d addresses, want %d", got, maxIPs)
	}
}
