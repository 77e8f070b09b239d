package guard

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// ErrPrivateTarget is how a Dialer refuses an IP address.
var ErrPrivateTarget = errors.New("the target is not a public address: the operator can allow it with --webhook-allow")

var (
	// Beyond this block, IPv6 has only special uses, NAT64 among them.
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	special    = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"),    // carrier-grade NAT
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host services
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("192.0.2.0/24"),
		netip.MustParsePrefix("192.88.99.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"),
		netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("2001::/23"), // Teredo
		netip.MustParsePrefix("2001:db8::/32"),
		netip.MustParsePrefix("2002::/16"), // 6to4
		netip.MustParsePrefix("3fff::/20"),
	}
)

// permitted decides whether the gateway may connect to ip.
func permitted(ip netip.Addr, allow []netip.Prefix) bool {
	ip = ip.WithZone("").Unmap()
	holds := func(p netip.Prefix) bool { return p.Contains(ip) }
	if slices.ContainsFunc(allow, holds) {
		return true
	}
	return ip.IsGlobalUnicast() && !ip.IsPrivate() &&
		(ip.Is4() || holds(globalIPv6)) && !slices.ContainsFunc(special, holds)
}

// Dialer returns a dialer for URLs that tenants choose. It reaches public IP addresses
// and those allowed, and checks each as it is dialled, after any lookup, so a name
// cannot change its meaning in between. Use it without a proxy, which would hide
// the IP address.
func Dialer(allow []netip.Prefix) *net.Dialer {
	return &net.Dialer{
		Timeout: 10 * time.Second,
		Control: func(_, hostPort string, _ syscall.RawConn) error {
			if target, err := netip.ParseAddrPort(hostPort); err != nil || !permitted(target.Addr(), allow) {
				return ErrPrivateTarget
			}
			return nil
		},
	}
}
