package guard

import (
	"net/netip"
	"strings"
	"testing"
)

// These addresses are only judged, never dialled.
func TestPermitted(t *testing.T) {
	check := func(want bool, addrs string, allow ...netip.Prefix) {
		t.Helper()
		for addr := range strings.FieldsSeq(addrs) {
			if got := permitted(netip.MustParseAddr(addr), allow); got != want {
				t.Errorf("permitted(%s, %v) = %v", addr, allow, got)
			}
		}
	}
	check(true, "1.2.3.4 100.128.0.1 172.32.0.1 2600::1 ::ffff:1.2.3.4")
	check(false, `127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 0.1.2.3
		224.0.0.1 255.255.255.255 240.0.0.1 198.18.0.1 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00::1 fec0::1 ff02::1
		::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::1 2001::1`)
	allowed := netip.MustParsePrefix("10.1.0.0/16")
	check(true, "10.1.2.3 ::ffff:10.1.2.3 1.2.3.4", allowed)
	check(false, "10.2.0.1 127.0.0.1 64:ff9b::a01:203", allowed)
}
