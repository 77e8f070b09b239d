// Package guard holds the checks that come before a login: who is calling,
// and whether that caller has failed too often.
package guard

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ParseProxies reads IP addresses and CIDR ranges for ClientIP.
func ParseProxies(list []string) ([]netip.Prefix, error) {
	var proxies []netip.Prefix
	for _, text := range list {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			ip, err := netip.ParseAddr(text)
			if err != nil {
				return nil, fmt.Errorf("the trusted proxy %q is neither an IP address nor a range such as 10.0.0.0/8", text)
			}
			ip = ip.Unmap()
			prefix = netip.PrefixFrom(ip, ip.BitLen())
		}
		proxies = append(proxies, prefix.Masked())
	}
	return proxies, nil
}

// ClientIP returns the socket's peer or, if that is a trusted proxy, the last
// one in X-Forwarded-For that is not. Whatever stands left of that is the
// client's own word. The result is the zero Addr for a peer that has no IP address.
func ClientIP(r *http.Request, trustedProxies []netip.Prefix) netip.Addr {
	ip := parseHop(r.RemoteAddr)
	trusted := func(p netip.Prefix) bool { return p.Contains(ip) }
	if !slices.ContainsFunc(trustedProxies, trusted) {
		return ip
	}
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(hops) {
		earlier := parseHop(strings.TrimSpace(hop))
		if !earlier.IsValid() {
			break
		}
		ip = earlier
		if !slices.ContainsFunc(trustedProxies, trusted) {
			break
		}
	}
	return ip
}

func parseHop(text string) netip.Addr {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		return withPort.Addr().Unmap().WithZone("")
	}
	ip, _ := netip.ParseAddr(text) // the zero Addr stands for the error
	return ip.Unmap().WithZone("")
}
